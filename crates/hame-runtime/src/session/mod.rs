//! A session: many turns over one harness, in this process.

mod controls;
mod decision;
pub(crate) mod history;
mod replay;
mod run;
mod runner;

use std::any::Any;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hame_core::message::Message;
use hame_core::size;
use serde_json::Value;

pub use decision::Decision;
pub use replay::{Difference, Replay};
pub use run::Run;
pub use runner::{check_prompt, title_of};

use crate::executor::{Executor, Seat, pending_calls};
use crate::store::{Header, Row};
use crate::tools::context::Deps;
use crate::{Agent, Error, ErrorKind, History, PendingCall, Result, Rewind, SessionInfo, SkippedFile, Store, lock};
use controls::{Control, Controls};
use runner::Start;

/// A conversation of many turns. Clones are the same session. Its sandbox lasts until the last one is dropped.
#[derive(Clone)]
pub struct Session(Arc<Live>);

struct Live {
    agent: Agent,
    id: String,
    options: Options,
    /// It was made for one run, and is worth keeping only if it waits.
    passing: bool,
    executor: Mutex<Option<Arc<Executor>>>,
    controls: Controls,
}

#[derive(Default)]
struct Options {
    context: Option<Value>,
    origin: Option<Value>,
    deps: Deps,
    folder: Option<PathBuf>,
}

/// The settings of a session that is about to be opened.
#[must_use]
pub struct SessionBuilder {
    agent: Agent,
    id: Option<String>,
    existing: bool,
    options: Options,
}

impl SessionBuilder {
    pub(crate) fn new(agent: Agent) -> Self {
        Self { agent, id: None, existing: false, options: Options::default() }
    }

    /// Sets the id. If a session has it already, that one goes on. The default is a new, random id.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Sets the id of a session that must exist.
    pub fn existing(self, id: impl Into<String>) -> Self {
        Self { existing: true, ..self.id(id) }
    }

    /// Stores JSON that tools, hooks and policies can read and the model never sees, in place of any stored before.
    pub fn context(mut self, context: Value) -> Self {
        self.options.context = Some(context);
        self
    }

    /// Gives tools, hooks and policies a live object, which they find by its type. It is never stored.
    pub fn deps<T: Any + Send + Sync>(mut self, deps: T) -> Self {
        self.options.deps.insert(deps);
        self
    }

    /// Works in this folder, in place of the sandbox's own workspace.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.folder = Some(folder.into());
        self
    }

    pub(crate) fn origin(mut self, origin: Value) -> Self {
        self.options.origin = Some(origin);
        self
    }

    pub(crate) fn passing(self) -> Result<Session> {
        self.check()?;
        Ok(Session::new(self.agent, crate::random_id(), self.options, true))
    }

    fn check(&self) -> Result<()> {
        self.agent.assembly()?;
        self.options.context.iter().try_for_each(check_context)
    }

    /// Opens the session, and stores it if it is new.
    pub async fn open(self) -> Result<Session> {
        self.check()?;
        let session = Session::new(self.agent, self.id.unwrap_or_else(crate::random_id), self.options, false);
        let (live, store) = (&session.0, session.store());
        let stored = match store.row(&live.id).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.existing => None,
            row => Some(row?.header),
        };
        if stored.as_ref().is_none_or(|header| live.updated(header) != *header) {
            let mut claim = store.claim(&live.id, !self.existing).await?;
            claim.row.header = live.updated(&claim.row.header);
            claim.commit(&store.records(&claim.row), true, false).await?;
            claim.release().await;
        }
        Ok(session)
    }
}

/// Whether `context` can be stored with a session.
pub fn check_context(context: &Value) -> Result<()> {
    if context.to_string().len() > size::CONFIG {
        return Err(Error::config(format!("a session's context may be at most {}", size::describe(size::CONFIG))));
    }
    Ok(())
}

impl Session {
    fn new(agent: Agent, id: String, options: Options, passing: bool) -> Self {
        Self(Arc::new(Live { agent, id, options, passing, executor: Mutex::default(), controls: Controls::default() }))
    }

    pub(crate) fn passing(agent: Agent) -> Self {
        Self::new(agent, crate::random_id(), Options::default(), true)
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Runs one turn. It is refused while a call waits. After a crash or a cancel, open calls are closed as interrupted.
    pub fn run(&self, prompt: impl Into<String>) -> Run {
        Run::new(self, Start::Prompt(prompt.into()))
    }

    /// Goes on with a turn that a crash, a cancel, a failure or a limit cut short. It approves nothing.
    pub fn resume(&self) -> Run {
        Run::new(self, Start::Resume)
    }

    /// Lets a waiting call run once, and goes on with the turn. `by` says who approved it.
    pub fn approve(&self, call: &str, by: impl Into<String>) -> Run {
        self.decide(Some(call), Decision::approve().by(by))
    }

    /// Blocks a waiting call, and goes on with the turn. The model is told `reason`.
    pub fn deny(&self, call: &str, by: impl Into<String>, reason: impl Into<String>) -> Run {
        self.decide(Some(call), Decision::deny(reason).by(by))
    }

    /// Decides a waiting call, and goes on with the turn. `call` can be left out if only one waits.
    pub fn decide(&self, call: Option<&str>, decision: Decision) -> Run {
        Run::new(self, Start::Decide(call.map(str::to_owned), decision))
    }

    /// Adds a message to the running turn. The model sees it at its next step, and does not answer without it.
    pub fn steer(&self, message: impl Into<String>) -> Result<()> {
        let message = message.into();
        runner::check_prompt(&message)?;
        if self.0.controls.send(Control::Steer(message)) {
            return Ok(());
        }
        Err(Error::refused(self.id(), hame_core::machine::Refusal::NoTurn))
    }

    /// Stops the running turn, ending its commands, and says whether there was one. It can be resumed.
    pub fn cancel(&self) -> bool {
        self.0.controls.send(Control::Cancel)
    }

    /// Its sandbox, started and set up, for the program's own use: no rule or hook applies, and nothing is recorded.
    pub async fn sandbox(&self) -> Result<Arc<dyn hame_sandbox::Workspace>> {
        let executor = self.0.executor(&self.store().row(self.id()).await?)?;
        executor.context(&Default::default(), None).workspace().await
    }

    /// Its status, title and context.
    pub async fn info(&self) -> Result<SessionInfo> {
        self.store().info(self.id()).await
    }

    /// Its conversation from the start, with results as the model saw them.
    pub async fn messages(&self) -> Result<Vec<Message>> {
        let row = self.store().row(self.id()).await?;
        history::messages(&self.store().records(&row), &row.state.machine).await
    }

    /// All that happened in it, with uncut results, verdicts and approvals.
    pub async fn history(&self) -> Result<History> {
        self.store().history(self.id()).await
    }

    /// The calls that wait for a person.
    pub async fn pending(&self) -> Result<Vec<PendingCall>> {
        let row = self.store().row(self.id()).await?;
        pending_calls(&self.store().records(&row), &row.state.machine).await
    }

    /// A new session that goes on from where this one stands. It has the same deps, and shares the workspace.
    pub async fn fork(&self, id: impl Into<String>) -> Result<Self> {
        let (id, Options { deps, folder, .. }) = (id.into(), &self.0.options);
        self.store().fork(self.id(), &id).await?;
        let options = Options { deps: deps.clone(), folder: folder.clone(), ..Options::default() };
        Ok(Self::new(self.0.agent.clone(), id, options, false))
    }

    /// Takes back the last turn, with what it did to the workspace's files. See [`Store::rewind`].
    pub async fn rewind(&self) -> Result<Rewind> {
        self.store().rewind(self.id()).await
    }

    /// Writes the last workspace snapshot into `folder`, which must be new or empty. Returns what it left out.
    pub async fn write_files(&self, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        self.store().write_files(self.id(), folder).await
    }

    fn store(&self) -> &Store {
        &self.0.agent.definition.store
    }
}

impl Live {
    /// `header` with what this handle was given.
    fn updated(&self, header: &Header) -> Header {
        let Options { context, origin, .. } = &self.options;
        let context = context.as_ref().unwrap_or(&header.context).clone();
        Header { context, origin: origin.as_ref().unwrap_or(&header.origin).clone(), ..header.clone() }
    }

    fn seat(&self, row: &Row) -> Seat {
        let store = &self.agent.definition.store;
        Seat {
            session: self.id.clone(),
            context: row.header.context.clone(),
            deps: self.options.deps.clone(),
            records: Arc::new(store.records(row)),
            folder: self.options.folder.as_ref().and_then(|folder| std::path::absolute(folder).ok()),
            snapshots: store.snapshots(row),
        }
    }

    /// The executor of the last run, so that its sandbox lives on.
    fn executor(&self, row: &Row) -> Result<Arc<Executor>> {
        let mut kept = lock(&self.executor);
        match kept.as_ref().filter(|executor| *executor.stored_context() == row.header.context) {
            Some(executor) => Ok(Arc::clone(executor)),
            None => Ok(Arc::clone(kept.insert(Arc::new(Executor::new(&self.agent, self.seat(row))?)))),
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id()).finish_non_exhaustive()
    }
}
