//! The turns that run through one store in this process, and how other handles and processes reach them.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use hame_store::Claims;
use tokio::sync::broadcast;
use tokio::task::JoinHandle;

use crate::event::Events;
use crate::session::controls::{Control, Controls};
use crate::{Error, ErrorKind, Event, Result, lock};

/// How often the store is asked for what other processes have done.
pub(super) const POLL: Duration = Duration::from_millis(100);
/// How long another process has to take a command.
const ANSWER_TIME: Duration = Duration::from_secs(15);
/// A reader that falls this far behind goes on from the store, and misses what is live only.
const READER_BACKLOG: usize = 128;

/// An event with the position of the latest stored one.
type Placed = (u64, Event);

pub(super) struct Running {
    store: Arc<dyn Claims>,
    is_shared: bool,
    /// By the session's key.
    turns: Mutex<HashMap<u64, Arc<RunningTurn>>>,
    /// One task fetches the commands for all of them.
    fetcher: Mutex<Option<JoinHandle<()>>>,
}

pub(super) struct RunningTurn {
    pub controls: Arc<Controls>,
    /// What its work emits, before the runner has given it a position.
    pub emitted: Events,
    /// Made for the first reader, since most turns have none.
    readers: OnceLock<broadcast::Sender<Placed>>,
    /// The reply that is being written, for a reader that comes in its middle.
    reply_so_far: Mutex<Vec<Placed>>,
}

/// Keeps a turn among those that are running.
pub(super) struct Registration {
    running: Arc<Running>,
    key: u64,
    pub turn: Arc<RunningTurn>,
}

impl Running {
    pub fn new(store: Arc<dyn Claims>, is_shared: bool) -> Self {
        Self { store, is_shared, turns: Mutex::default(), fetcher: Mutex::default() }
    }

    pub fn register(self: &Arc<Self>, key: u64, controls: Arc<Controls>) -> Registration {
        let (emitted, readers, reply_so_far) = (Events::recording(), OnceLock::new(), Mutex::default());
        let turn = Arc::new(RunningTurn { controls, emitted, readers, reply_so_far });
        lock(&self.turns).insert(key, Arc::clone(&turn));
        let mut fetcher = lock(&self.fetcher);
        if self.is_shared && fetcher.as_ref().is_none_or(JoinHandle::is_finished) {
            *fetcher = Some(tokio::spawn(fetch_commands(Arc::downgrade(self))));
        }
        Registration { running: Arc::clone(self), key, turn }
    }

    pub fn find(&self, key: u64) -> Option<Arc<RunningTurn>> {
        lock(&self.turns).get(&key).cloned()
    }

    /// Hands `control` to the session's turn, wherever on this store that runs, and says whether there was one.
    pub async fn control(&self, id: &str, control: Control) -> Result<bool> {
        let not_found = || hame_store::Error::NotFound(id.into());
        let head = self.store.head(id).await?.ok_or_else(not_found)?;
        if let Some(turn) = self.find(head.key) {
            return Ok(turn.controls.send(control, None));
        }
        if !head.is_claimed || !head.state.is_under_way() {
            return Ok(false);
        }
        let body = serde_json::to_string(&control).map_err(|error| Error::failed(error.to_string()))?;
        let number = self.store.send(head.key, body).await?;
        let began = Instant::now();
        while self.store.is_pending(number).await? {
            let is_running = self.store.head(id).await?.is_some_and(|head| head.is_claimed);
            if (!is_running || began.elapsed() > ANSWER_TIME) && self.store.withdraw(number).await? {
                let silent = format!("the process that runs session {id} does not answer; it may be suspended");
                return if is_running { Err(Error::new(ErrorKind::Busy, silent)) } else { Ok(false) };
            }
            tokio::time::sleep(POLL / 4).await;
        }
        Ok(true)
    }
}

/// Runs while any turn does.
async fn fetch_commands(running: Weak<Running>) {
    loop {
        tokio::time::sleep(POLL).await;
        let Some(running) = running.upgrade() else { return };
        {
            let mut fetcher = lock(&running.fetcher);
            if lock(&running.turns).is_empty() {
                *fetcher = None;
                return;
            }
        }
        // If the store has failed, the turns' own commits will say so.
        for command in running.store.commands().await.unwrap_or_default() {
            if let (Some(turn), Ok(control)) = (running.find(command.key), serde_json::from_str(&command.body)) {
                turn.controls.send(control, Some(command.number));
            }
        }
    }
}

impl RunningTurn {
    /// What there is of the reply that is being written, and all that follows it.
    pub fn subscribe(&self) -> (Vec<Placed>, broadcast::Receiver<Placed>) {
        self.emitted.want_live(true);
        let so_far = lock(&self.reply_so_far);
        (so_far.clone(), self.readers.get_or_init(|| broadcast::Sender::new(READER_BACKLOG)).subscribe())
    }

    pub fn wants_events(&self) -> bool {
        self.expects_readers() || self.readers().is_some()
    }

    fn expects_readers(&self) -> bool {
        self.controls.expects_readers.load(Ordering::Relaxed)
    }

    fn readers(&self) -> Option<&broadcast::Sender<Placed>> {
        self.readers.get().filter(|readers| readers.receiver_count() > 0)
    }

    pub fn tell_readers(&self, position: u64, event: &Event) {
        let mut so_far = lock(&self.reply_so_far);
        match (so_far.last_mut(), event) {
            (_, Event::Progress { .. }) => {}
            _ if !event.is_live_only() || !self.expects_readers() => so_far.clear(),
            (Some((_, Event::Text { text, subagent })), Event::Text { text: more, subagent: writer })
            | (Some((_, Event::Reasoning { text, subagent })), Event::Reasoning { text: more, subagent: writer })
                if subagent == writer =>
            {
                text.push_str(more);
            }
            _ => so_far.push((position, event.clone())),
        }
        if let Some(readers) = self.readers() {
            let _ = readers.send((position, event.clone()));
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.turn.emitted.close();
        let mut turns = lock(&self.running.turns);
        if turns.get(&self.key).is_some_and(|turn| Arc::ptr_eq(turn, &self.turn)) {
            turns.remove(&self.key);
        }
    }
}
