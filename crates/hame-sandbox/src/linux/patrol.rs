//! Looks after protected files while anything runs inside, and not only when a command ends.
//!
//! An editor on the host runs git every few seconds, so a planted setting must not wait for a long command. And what the
//! user edits while a server sleeps must not be taken for that server's doing.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::link::Link;
use crate::policy::{Glance, Guard};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const PAUSE: Duration = Duration::from_millis(250);
/// How many times as long as a look took the next one waits, at least.
const PAUSE_FACTOR: u32 = 50;

pub(super) struct Patrol {
    guard: Arc<Guard>,
    link: Arc<Mutex<Arc<Link>>>,
    /// The last glance, with the activity inside just before it.
    last: tokio::sync::Mutex<Option<(u64, Glance)>>,
}

impl Patrol {
    pub fn new(guard: Arc<Guard>, link: Arc<Mutex<Arc<Link>>>) -> Arc<Self> {
        Arc::new(Self { guard, link, last: tokio::sync::Mutex::default() })
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        let is_quiet = || async { self.link().is_quiet().await.unwrap_or(false) };
        tokio::join!(self.guard.await_lingering(is_quiet), self.look_while_busy());
    }

    fn link(&self) -> Arc<Link> {
        self.link.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn look_while_busy(&self) {
        let mut lingering = self.guard.lingering().subscribe();
        let mut pause = PAUSE;
        loop {
            self.guard.until_busy().await;
            if tokio::time::timeout(pause, lingering.changed()).await.is_ok() {
                // A server has just been left behind. The sooner it is seen asleep, the sooner an edit is the user's.
                pause = FIRST_PAUSE;
                continue;
            }
            let began = Instant::now();
            self.look().await;
            pause = if pause < PAUSE { pause * 2 } else { PAUSE.max(began.elapsed() * PAUSE_FACTOR) };
        }
    }

    pub async fn look(&self) {
        if !self.guard.is_busy() {
            return;
        }
        let mut last = self.last.lock().await;
        let link = self.link();
        let before = link.activity().await.ok();
        let glance = self.guard.glance();
        if !glance.is_empty() {
            let after = link.activity().await.ok();
            let quiet_since = last.as_ref().filter(|(activity, _)| Some(*activity) == after);
            self.guard.act_on(&glance, quiet_since.map(|(_, glance)| glance));
        }
        *last = before.map(|activity| (activity, glance));
    }
}
