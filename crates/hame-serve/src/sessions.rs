//! The sessions that the server has open, and the turns that it runs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hame_core::{Prompt, lock};
use hame_runtime::{Agent, ErrorKind, Result, Run, Session, SessionBuilder, SessionFilter, SessionInfo, Status};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use crate::failure::{Answer, Failure};

/// How long a session's sandbox, with its jobs and its `/tmp`, outlasts its last use.
const IDLE_TIME: Duration = Duration::from_secs(600);
/// Past this many idle sessions, the sandboxes of those that were used longest ago end early.
const MOST_IDLE: usize = 256;
const STREAMS_PER_TURN: usize = 4;
/// How long a cancelled turn has to stop.
const TIME_TO_CANCEL: Duration = Duration::from_secs(10);
/// How long a prompt waits for its twin, which came at the same moment, to be stored.
const TWIN_TIME: Duration = Duration::from_secs(2);

type Prepare = dyn Fn(&str, SessionBuilder) -> Result<SessionBuilder> + Send + Sync;

/// What the server's owner has chosen.
pub struct Choices {
    pub max_turns: u32,
    pub serves: Box<dyn Fn(&SessionInfo) -> bool + Send + Sync>,
    pub prepare: Box<Prepare>,
}

impl Default for Choices {
    fn default() -> Self {
        Self { max_turns: 1024, serves: Box::new(|_| true), prepare: Box::new(|_, builder| Ok(builder)) }
    }
}

pub struct Sessions {
    agent: Agent,
    choices: Choices,
    open: Mutex<HashMap<String, Open>>,
    turns: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    /// No more turns begin.
    pub draining: CancellationToken,
    /// Running turns are cancelled.
    overdue: CancellationToken,
    /// No more connections are taken.
    pub stopping: CancellationToken,
    /// All that is left is dropped.
    pub closed: CancellationToken,
}

struct Open {
    session: Session,
    used: Instant,
    /// Each running turn holds a clone.
    running: Arc<()>,
}

impl Sessions {
    pub fn new(agent: Agent, choices: Choices) -> Self {
        let max_turns = choices.max_turns as usize;
        Self {
            agent,
            choices,
            open: Mutex::default(),
            turns: Arc::new(Semaphore::new(max_turns)),
            streams: Arc::new(Semaphore::new(max_turns * STREAMS_PER_TURN)),
            draining: CancellationToken::new(),
            overdue: CancellationToken::new(),
            stopping: CancellationToken::new(),
            closed: CancellationToken::new(),
        }
    }

    pub fn agent_name(&self) -> &str {
        self.agent.spec().name()
    }

    /// One page of the sessions that are served.
    pub async fn list(
        &self,
        status: Option<Status>,
        mut after: Option<String>,
        limit: usize,
    ) -> Answer<Vec<SessionInfo>> {
        const LEAST_READ: usize = 100;
        let step = limit.max(LEAST_READ);
        let mut served = Vec::new();
        loop {
            let filter = SessionFilter::from(status).limit(step);
            let page = self.agent.sessions(if let Some(after) = after { filter.after(after) } else { filter }).await?;
            after = page.get(step - 1).map(|last| last.id.clone());
            served.extend(page.into_iter().filter(|info| (self.choices.serves)(info)));
            if served.len() >= limit || after.is_none() {
                served.truncate(limit);
                return Ok(served);
            }
        }
    }

    /// What is known of a session that is served.
    pub async fn info(&self, id: &str) -> Answer<SessionInfo> {
        Session::check_id(id).map_err(|_| Failure::no_session(id))?;
        match self.agent.session_store().info(id).await {
            Ok(info) if (self.choices.serves)(&info) => Ok(info),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Err(Failure::no_session(id)),
        }
    }

    /// A session that exists and is served.
    pub async fn get(&self, id: &str) -> Answer<Session> {
        self.info(id).await?;
        if let Some(open) = self.open().get_mut(id) {
            open.used = Instant::now();
            return Ok(open.session.clone());
        }
        Ok(self.keep(self.agent.session().existing(id).open().await?))
    }

    /// Begins a session, unless the id is taken.
    pub async fn create(&self, id: Option<&str>) -> Answer<Session> {
        let builder = self.agent.session();
        let (id, builder) = match id {
            Some(id) => {
                Session::check_id(id)?;
                if matches!(id, "." | "..") {
                    return Err(Failure::invalid(format!(
                        "clients drop {id:?} from a URL, so it cannot be a session's id"
                    )));
                }
                match self.agent.session_store().info(id).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => (id.to_owned(), builder.id(id)),
                    Err(error) => return Err(error.into()),
                    Ok(_) => {
                        return Err(Failure::refused(format!("there is already a session {id:?}; choose another id")));
                    }
                }
            }
            None => {
                let id = Session::generate_id();
                (id.clone(), builder.generated_id(id))
            }
        };
        Ok(self.keep((self.choices.prepare)(&id, builder)?.open().await?))
    }

    pub async fn get_or_create(&self, id: &str) -> Answer<Session> {
        match self.get(id).await {
            Err(failure) if failure.kind == "not_found" => self.create(Some(id)).await,
            found => found,
        }
    }

    pub async fn delete(&self, id: &str) -> Answer<()> {
        self.get(id).await?.delete().await?;
        self.open().remove(id);
        Ok(())
    }

    fn keep(&self, session: Session) -> Session {
        let new = Open { session, used: Instant::now(), running: Arc::default() };
        self.open().entry(new.session.id().into()).or_insert(new).session.clone()
    }

    /// Sets a turn going, whatever becomes of the request. Gives the position after which its events begin, or `None` if
    /// there was nothing to go on with.
    pub async fn start(&self, session: &Session, run: impl FnOnce() -> Run) -> Answer<Option<u64>> {
        if self.draining.is_cancelled() {
            return Err(Failure::draining());
        }
        let at_limit = |_| Failure::at_limit(format!("the server is at its limit of {} turns", self.choices.max_turns));
        let place = Arc::clone(&self.turns).try_acquire_owned().map_err(at_limit)?;
        let running = self.open().get(session.id()).map(|open| Arc::clone(&open.running));
        let (begun, beginning) = oneshot::channel();
        let turn = carry_out(session.clone(), run(), begun, self.overdue.clone());
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(async move {
            turn.await;
            drop((running, place));
        }));
        Ok(beginning.await.map_err(|_| Failure::draining())??)
    }

    /// Begins a turn, unless this prompt has begun one with this key. The same key with another prompt is refused.
    pub async fn prompt(&self, session: &Session, prompt: Prompt, key: Option<&str>) -> Answer<Option<u64>> {
        let Some(key) = key else { return self.start(session, || session.run(prompt)).await };
        let began = Instant::now();
        let mut refusal = None;
        while !session.has_run_prompt(key, &prompt).await? {
            match refusal {
                None => match self.start(session, || session.run_once(key, prompt.clone())).await {
                    Err(failure) if matches!(failure.kind, "busy" | "refused") => refusal = Some(failure),
                    started => return started,
                },
                Some(failure) if failure.kind == "refused" || began.elapsed() > TWIN_TIME => return Err(failure),
                Some(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
        self.resume_if_interrupted(session).await.map(|()| None)
    }

    /// What a prompt does that is sent again.
    pub async fn resume_if_interrupted(&self, session: &Session) -> Answer<()> {
        if session.info().await?.status == Status::Interrupted {
            self.start(session, || session.resume()).await?;
        }
        Ok(())
    }

    /// Cancels the turn, and says whether there was one. Once this returns, a new prompt is taken.
    pub async fn cancel(&self, session: &Session) -> Answer<bool> {
        // Through a handle of its own, since the one that runs the turn would only be told.
        Ok(session.store().attach(session.id()).await?.cancel().await?)
    }

    /// The right to one stream of events.
    pub fn stream_place(&self) -> Answer<OwnedSemaphorePermit> {
        let most = self.choices.max_turns as usize * STREAMS_PER_TURN;
        let at_limit = |_| Failure::at_limit(format!("the server is at its limit of {most} streams"));
        Arc::clone(&self.streams).try_acquire_owned().map_err(at_limit)
    }

    /// Lets go of idle sessions, for as long as it is polled.
    pub async fn close_idle(&self) -> Infallible {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut open = self.open();
            let mut idle = Vec::new();
            for each in open.values_mut() {
                match Arc::strong_count(&each.running) {
                    1 => idle.push(each.used),
                    _ => each.used = Instant::now(),
                }
            }
            idle.sort_unstable();
            let too_many = idle.len().checked_sub(MOST_IDLE + 1).map(|place| idle[place]);
            open.retain(|_, each| each.used.elapsed() < IDLE_TIME && Some(each.used) > too_many);
        }
    }

    /// Refuses new turns, and ends once the local ones have stopped. Durable turns need no server.
    pub async fn drain(&self, time: Duration) {
        self.draining.cancel();
        let all_stopped = || self.turns.acquire_many(self.choices.max_turns);
        if !self.agent.session_store().is_durable() && tokio::time::timeout(time, all_stopped()).await.is_err() {
            self.overdue.cancel();
            let _ = tokio::time::timeout(TIME_TO_CANCEL, all_stopped()).await;
        }
    }

    pub async fn close(&self) {
        self.closed.cancel();
        self.open().clear();
        self.agent.close().await;
    }

    fn open(&self) -> MutexGuard<'_, HashMap<String, Open>> {
        lock(&self.open)
    }
}

async fn carry_out(
    session: Session,
    mut run: Run,
    begun: oneshot::Sender<Result<Option<u64>>>,
    overdue: CancellationToken,
) {
    let beginning = run.begin().await;
    let has_begun = beginning.is_ok();
    let _ = begun.send(beginning);
    // How it ends is in its events.
    if has_begun && overdue.run_until_cancelled(&mut run).await.is_none() {
        let _ = tokio::join!(session.cancel(), run);
    }
}
