//! One session's stay on a worker: its executor, its records and its private copy of the workspace.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hame_core::Risk;
use hame_core::machine::{Machine, Outcome, Ticket, Work};
use hame_runtime::driver::{self, Deps, Events, Executor, Seat};
use hame_runtime::{Error, ErrorKind, Result};
use hame_snapshot::{Options, Reason};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, RwLock};
use tokio_util::sync::CancellationToken;

use super::said::Said;
use super::{Worker, folder};
use crate::lock;
use crate::store::{Feed, Files, Store, Writer};
use crate::workflow::wire::Report;

/// How much of what is ignored the snapshot keeps when a session lets go of its worker.
const IGNORED_BYTES: u64 = 1 << 30;
/// How long a result waits for a store that is failing.
const STORE_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Lease {
    pub session: String,
    pub writer: Writer,
    /// Work reads it, so whoever can write it knows that none is running.
    executor: RwLock<Option<Executor>>,
    ended: CancellationToken,
    used: Mutex<Instant>,
    store: Store,
    copy: Option<PrivateCopy>,
    _place: OwnedSemaphorePermit,
}

struct PrivateCopy {
    /// It holds the workspace, and the stat cache beside it.
    folder: PathBuf,
    files: Files,
    /// How many snapshots have been taken. They are taken one at a time, so a later one holds all of an earlier one.
    taken: tokio::sync::Mutex<u64>,
}

impl Lease {
    pub fn new(
        worker: &Worker,
        parent: &std::path::Path,
        session: &str,
        context: Value,
        place: OwnedSemaphorePermit,
    ) -> Result<Self> {
        let (store, mut deps) = (worker.cluster.store.clone(), Deps::default());
        worker.deps.iter().for_each(|add| add(&mut deps, session, &context));
        let writer = Writer::new(&store);
        let has_files = driver::sandbox_traits(&worker.agent)?.is_some_and(|sandbox| sandbox.folder.is_some());
        let own = has_files.then(|| parent.join(format!("{:x}", writer.id())));
        let (records, folder) = (Arc::clone(&writer.records), own.as_ref().map(|own| own.join("workspace")));
        let seat = Seat { session: session.into(), context, deps, records, folder, snapshots: None };
        let executor = Executor::new(&worker.agent, seat)?;
        let (files, taken) = (Files::new(&store), Default::default());
        Ok(Self {
            session: session.into(),
            writer,
            executor: RwLock::new(Some(executor)),
            ended: CancellationToken::new(),
            used: Mutex::new(Instant::now()),
            store,
            copy: own.map(|folder| PrivateCopy { folder, files, taken }),
            _place: place,
        })
    }

    pub async fn restore(&self, snapshot: Option<&str>) -> Result<()> {
        let Some(copy) = &self.copy else { return Ok(()) };
        let unusable = |error| Error::new(ErrorKind::Failed, format!("cannot make {:?}: {error}", copy.folder));
        tokio::fs::create_dir_all(copy.workspace()).await.map_err(unusable)?;
        if let Some(snapshot) = snapshot {
            copy.files.write_out(snapshot, copy.workspace()).await?;
        }
        *lock(&self.used) = Instant::now();
        Ok(())
    }

    /// How long it has had no work.
    pub fn idle_time(&self) -> Option<Duration> {
        self.executor.try_write().is_ok().then(|| lock(&self.used).elapsed())
    }

    /// Does the work, and stores all that its report names. An error means that it may or may not have happened.
    pub async fn perform(&self, ticket: Ticket, work: Work) -> Result<Report> {
        let executor = self.executor.read().await;
        let Some(executor) = executor.as_ref() else { return Ok(Report::Expired) };
        let report = tokio::select! {
            biased;
            () = self.ended.cancelled() => Err(Error::new(ErrorKind::Failed, "the lease has ended")),
            report = self.work_and_record(executor, ticket, work) => report,
        };
        *lock(&self.used) = Instant::now();
        report
    }

    async fn work_and_record(&self, executor: &Executor, ticket: Ticket, work: Work) -> Result<Report> {
        let is_repeatable = work.is_repeatable();
        let may_write = matches!(&work, Work::Call(call) if call.risk > Risk::Read);
        let mut said = Said::new(&self.store, Feed { writer: self.writer.id(), ticket });
        let events = said.events.clone();
        let performed = tokio::select! {
            performed = Box::pin(executor.perform(work, &events)) => performed,
            never = said.send_ahead() => match never {},
        };
        // A record that cannot be read here cannot be read by another worker either, so the turn is not moved.
        let outcome = performed.unwrap_or_else(|error| match is_repeatable {
            true => executor.lasting_failure(&error.to_string()),
            false => Outcome::Lost,
        });
        let ran = may_write && matches!(outcome, Outcome::Called { .. } | Outcome::Lost);
        let files = if ran { self.snapshot(executor.snapshot_options(), &events).await? } else { None };
        let said = said.record(&self.writer);
        patiently(|| self.writer.save()).await?;
        Ok(Report::Done { outcome, files, said })
    }

    /// Ends its work, and with it the sandbox and every process inside.
    pub async fn end(&self) {
        self.ended.cancel();
        self.executor.write().await.take();
    }

    pub async fn release(&self, stopped: Option<&Machine>) -> Result<Report> {
        let options = {
            let executor = self.executor.read().await;
            let Some(executor) = executor.as_ref() else { return Ok(Report::Expired) };
            stopped.into_iter().for_each(|machine| executor.stopped(machine));
            executor.snapshot_options().with_ignored(IGNORED_BYTES)
        };
        self.end().await;
        let said = Said::new(&self.store, Feed { writer: self.writer.id(), ticket: Ticket(0) });
        let files = self.snapshot(options, &said.events).await?.map(|(_, files)| files);
        if let Some((copy, files)) = self.copy.as_ref().zip(files.as_deref()) {
            let matters = |reason| !matches!(reason, Reason::Hidden | Reason::Special);
            if let Some(left_out) = patiently(|| copy.files.left_out(files, matters)).await? {
                said.events.emit(|| driver::notice(left_out));
            }
        }
        let said = said.record(&self.writer);
        patiently(|| self.writer.save()).await?;
        Ok(Report::Released { files, said })
    }

    async fn snapshot(&self, options: Options, events: &Events) -> Result<Option<(u64, String)>> {
        let Some(copy) = &self.copy else { return Ok(None) };
        let mut taken = copy.taken.lock().await;
        let options = options.cache(copy.folder.join("cache"));
        match patiently(|| copy.files.take(copy.workspace(), options.clone())).await {
            Ok(files) => {
                *taken += 1;
                Ok(Some((*taken, files)))
            }
            Err(error) if error.kind() == ErrorKind::Store => Err(error),
            // Such as a workspace that has grown too large, which only a later call can mend.
            Err(error) => {
                events.emit(|| driver::notice(format!("the latest changes to files are not saved: {error}")));
                Ok(None)
            }
        }
    }
}

impl PrivateCopy {
    fn workspace(&self) -> PathBuf {
        self.folder.join("workspace")
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        let copy = std::mem::take(&mut self.folder);
        // If no thread can start, the copy goes with the worker's folder.
        let _ = std::thread::Builder::new().spawn(move || folder::remove(&copy));
    }
}

/// Tries again while the store fails: giving up would turn a call that has had its effect into an interrupted one.
async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::Store && began.elapsed() < STORE_PATIENCE => {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            result => return result,
        }
    }
}
