//! The claims that this process holds, and the thread that keeps them alive.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio_postgres::types::Type;

use super::pool::{Parameters, Pool};
use super::settings::Settings;
use crate::{Error, Result, lock, unique};

/// A lease is renewed this many times in its length, so a few late renewals lose nothing.
const RENEWALS: u32 = 5;

pub(super) struct Lease {
    /// This host's name in the database.
    pub host: i64,
    settings: Arc<Settings>,
    claims: Arc<Mutex<OwnClaims>>,
    /// Asks the thread to renew at once. The thread starts with the first claim, and ends when this is dropped.
    renewer: Mutex<Option<mpsc::Sender<()>>>,
}

#[derive(Default)]
struct OwnClaims {
    /// The number of the latest claim. Each gets one before the database hears of it.
    latest: i64,
    /// By the session's id.
    numbers: HashMap<String, i64>,
    /// By the session's key, for the claims that were granted.
    ids: HashMap<u64, String>,
}

/// What `hame_is_claimed` must know of this host.
pub(super) struct Standing {
    pub latest: i64,
    pub held: Vec<i64>,
}

/// A claim that has been asked for. Dropping it gives it up, in case it was granted.
pub(super) struct Attempt<'a> {
    lease: &'a Lease,
    id: Option<String>,
    pub number: i64,
}

impl OwnClaims {
    fn standing(&self) -> Standing {
        Standing { latest: self.latest, held: self.numbers.values().copied().collect() }
    }
}

impl Lease {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { host: unique() as i64, settings, claims: Arc::default(), renewer: Mutex::default() }
    }

    pub fn millis(&self) -> i64 {
        self.settings.lease.as_millis() as i64
    }

    pub fn standing(&self) -> Standing {
        lock(&self.claims).standing()
    }

    /// The standing, as far as it bears on one session.
    pub fn standing_for(&self, id: &str) -> Standing {
        let claims = lock(&self.claims);
        Standing { latest: claims.latest, held: claims.numbers.get(id).copied().into_iter().collect() }
    }

    pub fn attempt(&self, id: &str) -> Result<Attempt<'_>> {
        self.start_renewing().map_err(|error| Error::Failed(format!("the store cannot start a thread: {error}")))?;
        let mut claims = lock(&self.claims);
        if claims.numbers.contains_key(id) {
            return Err(Error::Busy(id.into()));
        }
        claims.latest += 1;
        let number = claims.latest;
        claims.numbers.insert(id.into(), number);
        Ok(Attempt { lease: self, id: Some(id.into()), number })
    }

    /// Ends a claim for this process, and gives its number. The next renewal ends it for others, at the latest.
    pub fn let_go(&self, key: u64) -> Option<i64> {
        let mut claims = lock(&self.claims);
        let id = claims.ids.remove(&key)?;
        claims.numbers.remove(&id)
    }

    /// Renewing on a thread of its own, a program that blocks its runtime for a while keeps its claims.
    fn start_renewing(&self) -> std::io::Result<()> {
        let mut renewer = lock(&self.renewer);
        if renewer.is_some() {
            return Ok(());
        }
        let (sender, requests) = mpsc::channel(1);
        let renewing = renew(Arc::clone(&self.settings), self.host, Arc::clone(&self.claims), requests);
        std::thread::Builder::new().name("hame-lease".into()).spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().map(|runtime| runtime.block_on(renewing))
        })?;
        *renewer = Some(sender);
        Ok(())
    }

    pub fn renewal(&self) -> Renewal {
        Renewal(lock(&self.renewer).clone())
    }
}

/// Has the lease renewed when it is dropped, so that a release which was never awaited, or failed, is soon seen.
pub(super) struct Renewal(Option<mpsc::Sender<()>>);

impl Renewal {
    pub fn call_off(mut self) {
        self.0 = None;
    }
}

impl Drop for Renewal {
    fn drop(&mut self) {
        if let Some(renewer) = &self.0 {
            // If it is full, a renewal is due already.
            let _ = renewer.try_send(());
        }
    }
}

impl Attempt<'_> {
    pub fn keep(mut self, key: u64) {
        if let Some(id) = self.id.take() {
            lock(&self.lease.claims).ids.insert(key, id);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            lock(&self.lease.claims).numbers.remove(id);
        }
    }
}

async fn renew(settings: Arc<Settings>, host: i64, claims: Arc<Mutex<OwnClaims>>, mut requests: mpsc::Receiver<()>) {
    let lease = settings.lease;
    let millis = lease.as_millis() as i64;
    let pool = Pool::new(settings, 1);
    loop {
        let Standing { latest, held } = lock(&claims).standing();
        let parameters: &Parameters<'_> =
            &[(&host, Type::INT8), (&latest, Type::INT8), (&held, Type::INT8_ARRAY), (&millis, Type::INT8)];
        // If the server cannot be reached, the turns' own commits will say so.
        let _ = tokio::time::timeout(lease, pool.query("SELECT hame_renew($1, $2, $3, $4)", parameters)).await;
        if let Ok(None) = tokio::time::timeout(lease / RENEWALS, requests.recv()).await {
            return;
        }
    }
}
