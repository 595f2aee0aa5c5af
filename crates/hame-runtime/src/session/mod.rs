//! A session: many turns over one harness, wherever they run.

mod agent;
mod builder;
mod claim;
mod controls;
mod decision;
mod expiry;
mod files;
pub(crate) mod history;
pub mod host;
mod import;
mod journal;
mod keys;
mod listing;
mod local;
mod replay;
mod rewind;
mod run;
mod steering;
mod store;
mod stream;
mod totals;
mod transfer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use hame_core::Prompt;
use hame_core::machine::Input;
use hame_core::message::Message;
use hame_store::{Head, now_millis};
use serde_json::Value;

pub use builder::SessionBuilder;
pub use listing::{SessionFilter, SessionInfo};
pub use replay::{Difference, Replay};
pub use rewind::Rewind;
pub use run::Run;
pub use store::Store;
pub use stream::EventStream;
pub use totals::Totals;

use crate::executor::{Executor, ExecutorSetup, pending_calls};
use crate::records::Records;
use crate::workspace::context::Deps;
use crate::workspace::snapshots::Snapshots;
use crate::{Agent, Decision, Diff, Error, ErrorKind, History, PendingCall, Result, SkippedFile, Status, lock, real};
use claim::{Claim, CommitOptions};
use controls::{Control, Controls};
use host::{Change, Start};

/// How long a cancel waits for someone else's turn to stop.
const TIME_TO_STOP: Duration = Duration::from_secs(5);

/// A conversation of many turns, in which the model sees the earlier ones. [`Agent::session`] opens one.
///
/// Its [`Store`] decides where the turns run: in this process, or on Temporal's workers. Clones are handles on the same
/// session. A local session's sandbox lasts until the last handle is dropped.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Reply, ScriptedModel};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let model = ScriptedModel::new([Reply::say("Hello, Ada."), Reply::say("You are Ada.")]);
/// let session = Agent::with_model(model).session().id("chat-1").open().await?;
/// session.run("I am Ada.").await?;
/// session.run("Who am I?").await?;
/// assert_eq!(session.messages().await?.len(), 4);
///
/// session.rewind().await?;
/// assert_eq!(session.messages().await?.len(), 2);
/// # Ok(()) }
/// ```
///
/// [`Decision`] shows a turn that waits for approval.
#[derive(Clone)]
pub struct Session(Arc<Handle>);

struct Handle {
    agent: Agent,
    store: Store,
    id: String,
    given: Given,
    /// It was made for one turn, which has not begun.
    is_unstored: AtomicBool,
    /// Whether it outlasts that turn.
    is_kept: AtomicBool,
    /// That of the last local run, so that its sandbox lives on.
    executor: Mutex<Option<Arc<Executor>>>,
    /// Those of the run that this handle began.
    controls: Mutex<Weak<Controls>>,
    /// Steering that such a run accepted, and ended without storing. The next one takes it.
    unstored_steering: Mutex<Vec<Prompt>>,
}

/// What a handle was opened with.
#[derive(Default)]
struct Given {
    context: Option<Value>,
    origin: Option<Value>,
    owner: Option<String>,
    deps: Deps,
    folder: Option<PathBuf>,
    id_generated: bool,
    /// The agent only stands in for the session's own, to redact its secrets.
    lacks_agent: bool,
}

impl Session {
    fn new(agent: Agent, store: Store, id: String, given: Given) -> Self {
        Self(Arc::new(Handle {
            agent,
            store,
            id,
            given,
            is_unstored: AtomicBool::new(false),
            is_kept: AtomicBool::new(true),
            executor: Mutex::default(),
            controls: Mutex::default(),
            unstored_steering: Mutex::default(),
        }))
    }

    /// A new, random id.
    pub fn generate_id() -> String {
        format!("{:016x}", hame_store::unique())
    }

    /// Whether `id` can name a session: 1 to 200 bytes, with no control character.
    pub fn check_id(id: &str) -> Result<()> {
        builder::check_name("a session's id", id)
    }

    /// The id by which it is opened again.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Where it is kept.
    pub fn store(&self) -> &Store {
        &self.0.store
    }

    /// Runs one turn. It is refused while another runs or a call waits. After a crash or a cancel, the calls that were
    /// open are closed as interrupted.
    pub fn run(&self, prompt: impl Into<Prompt>) -> Run {
        self.prompted(prompt.into(), None)
    }

    /// Runs one turn, as [`run`](Self::run) does, but is refused if one of the session's last 16 prompts had this `key`.
    /// A client that is unsure whether its prompt arrived can so send it again.
    pub fn run_once(&self, key: &str, prompt: impl Into<Prompt>) -> Run {
        let prompt = prompt.into();
        let order = keys::order_of(key, &prompt);
        self.prompted(prompt, Some(order))
    }

    fn prompted(&self, prompt: Prompt, order: Option<u64>) -> Run {
        let trace_parent = cfg_select! {
            feature = "traces" => crate::telemetry::current_trace(),
            _ => None,
        };
        Run::new(
            self,
            self.checked(prompt).map(|prompt| Start::Prompt { prompt, trace_parent, order, output_schema: None }),
        )
    }

    /// Begins a turn that goes on by itself. See [`Run::start`], which does the same for a resume or a decision.
    pub async fn start(&self, prompt: impl Into<Prompt>) -> Result<EventStream> {
        self.run(prompt).start().await
    }

    /// Reads the stored events after the position `after`, or else those of the latest turn from its start, and goes on
    /// with new ones until that turn stops.
    pub fn events(&self, after: impl Into<Option<u64>>) -> EventStream {
        EventStream::new(self.store(), self.id(), after.into())
    }

    /// Goes on with a turn that a crash, a cancel, a failure or a limit cut short. It approves nothing. If the turn has
    /// completed, this gives its result. If a durable turn is still running, this follows it from now on.
    pub fn resume(&self) -> Run {
        Run::new(self, Ok(Start::Resume))
    }

    /// Sums up the earlier conversation now, as happens by itself when the context is nearly full. A notice says what came
    /// of it, and the result is the last turn's once more. It is refused while a turn is running, interrupted or waiting.
    pub fn compact(&self) -> Run {
        Run::new(self, Ok(Start::Compact))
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
        Run::new(self, Ok(Start::Decide(call.map(str::to_owned), decision)))
    }

    /// Stops the turn that is running or waiting, whoever began it, and says whether there was one. That ends its
    /// commands and withdraws its questions, so a new prompt is taken. It can also be resumed.
    /// An irreversible function that is running is first left to finish, within its time limit.
    ///
    /// A [`Run`] of this handle is told at once, also if this is never awaited.
    pub fn cancel(&self) -> BoxFuture<'static, Result<bool>> {
        let was_own = self.tell_own_run(Control::Cancel);
        let session = self.clone();
        Box::pin(async move { Ok(was_own || session.cancel_running().await? || session.cancel_waiting().await?) })
    }

    fn tell_own_run(&self, control: Control) -> bool {
        let own_run = lock(&self.0.controls).upgrade();
        own_run.is_some_and(|controls| controls.send(control, None))
    }

    /// Cancels a turn that someone else runs, and waits a moment for it to stop, so that a new prompt is taken.
    async fn cancel_running(&self) -> Result<bool> {
        let turn = self.head().await?.state.machine.turns();
        if !self.0.store.host().control(self.id(), Control::Cancel).await? {
            return Ok(false);
        }
        let goes_on = |head: Head| head.state.machine.turns() == turn && (head.is_claimed || head.state.is_under_way());
        let began = Instant::now();
        while began.elapsed() < TIME_TO_STOP && self.head().await.is_ok_and(goes_on) {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Ok(true)
    }

    async fn cancel_waiting(&self) -> Result<bool> {
        if self.head().await?.status() != Status::Waiting {
            return Ok(false);
        }
        let mut claim = Claim::take(self.0.store.host(), self.id(), Change::State).await?;
        let waits = claim.head().status() == Status::Waiting;
        if waits {
            claim.state().step(now_millis(), Input::Cancel, None).map_err(|why| Error::refused(self.id(), why))?;
            claim.state().finish(now_millis());
            claim.commit(&claim.records(), CommitOptions::default()).await?;
        }
        claim.release().await;
        Ok(waits)
    }

    /// Its sandbox, started and set up, for the program's own use: no rule or hook applies, and nothing is recorded.
    /// A durable session's is on its worker, so this is refused.
    pub async fn sandbox(&self) -> Result<Arc<dyn hame_sandbox::Workspace>> {
        if self.0.store.is_durable() {
            return Err(Error::new(ErrorKind::Refused, "a durable session's sandbox is on its worker"));
        }
        self.require_agent()?;
        let executor = self.0.executor(&self.head().await?)?;
        executor.context(&Default::default(), None).workspace().await
    }

    /// Its status, title and context.
    pub async fn info(&self) -> Result<SessionInfo> {
        self.0.store.info(self.id()).await
    }

    /// Its conversation from the start, with results as the model saw them.
    pub async fn messages(&self) -> Result<Vec<Message>> {
        let head = self.head().await?;
        history::messages(&self.0.store.records(&head), &head.state.machine).await
    }

    /// All that happened in it, with uncut results, verdicts and approvals.
    pub async fn history(&self) -> Result<History> {
        self.0.store.history(self.id()).await
    }

    /// The calls that wait for a person.
    pub async fn pending(&self) -> Result<Vec<PendingCall>> {
        let head = self.head().await?;
        pending_calls(&self.0.store.records(&head), &head.state.machine).await
    }

    /// A new session that goes on from where this one stands, with the same deps. See [`Store::fork`].
    pub async fn fork(&self, id: impl Into<String>) -> Result<Self> {
        let id = id.into();
        self.0.store.fork(self.id(), &id).await?;
        let Given { deps, folder, lacks_agent, .. } = &self.0.given;
        let given = Given { deps: deps.clone(), folder: folder.clone(), lacks_agent: *lacks_agent, ..Given::default() };
        Ok(Self::new(self.0.agent.clone(), self.0.store.clone(), id, given))
    }

    /// Takes back the last turn, with what it did to the workspace's files. See [`Store::rewind`].
    pub async fn rewind(&self) -> Result<Rewind> {
        self.0.store.rewind(self.id()).await
    }

    /// Takes back the last rewind, conversation and files. See [`Store::undo_rewind`].
    pub async fn undo_rewind(&self) -> Result<Rewind> {
        self.0.store.undo_rewind(self.id()).await
    }

    /// What one turn changed in the workspace, counting from 1, or with `None` what the whole session did.
    pub async fn diff(&self, turn: Option<u64>) -> Result<Diff> {
        self.0.store.diff(self.id(), turn).await
    }

    /// Writes the last workspace snapshot into `folder`, which must be new or empty. Returns what it left out.
    pub async fn write_files(&self, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        self.0.store.write_files(self.id(), folder).await
    }

    /// Writes the files from just before a rewind, where 1 is the latest. See [`Store::write_files_before_rewind`].
    pub async fn write_files_before_rewind(&self, nth: usize, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        self.0.store.write_files_before_rewind(self.id(), nth, folder).await
    }

    /// Erases it. See [`Store::delete`].
    pub async fn delete(self) -> Result<()> {
        self.0.store.delete(self.id()).await
    }

    async fn head(&self) -> Result<Head> {
        self.0.store.host().head(self.id()).await
    }

    fn checked(&self, prompt: Prompt) -> Result<Prompt> {
        if prompt.is_blank() {
            return Err(Error::config("the prompt is empty"));
        }
        prompt.check().map_err(|error| Error::config(error.to_string()))?;
        self.0.store.host().share_secrets(&self.0.agent)?;
        let agent = self.0.agent.assembly()?;
        Ok(prompt.map_text(|text| agent.secrets.redact(text).into_owned()))
    }

    fn require_agent(&self) -> Result<()> {
        if self.0.given.lacks_agent {
            return Err(Error::config(format!("session {} was opened without its agent, which this needs", self.id())));
        }
        Ok(())
    }
}

impl Handle {
    /// The folder to use in place of the sandbox's own. Only a session that was never given one moves with its agent,
    /// and only when its own is gone.
    fn folder(&self, head: &Head) -> Option<PathBuf> {
        let stored = head.header.workspace.as_ref()?;
        // The stored form of a path that is not UTF-8 leads nowhere.
        let given = self.given.folder.clone().filter(|folder| folder.to_string_lossy() == *stored);
        let folder = given.unwrap_or_else(|| stored.into());
        if head.header.workspace_given {
            return Some(folder);
        }
        let own = self.agent.assembly().ok()?.sandbox.as_ref()?.folder.clone()?;
        (folder.is_dir() && real(&folder) != real(&own)).then_some(folder)
    }

    fn executor_setup(
        &self,
        head: &Head,
        records: Arc<Records>,
        snapshots: Option<Arc<dyn Snapshots>>,
    ) -> ExecutorSetup {
        ExecutorSetup {
            session: self.id.clone(),
            context: head.header.context.clone(),
            owner: head.header.owner.clone(),
            deps: self.given.deps.clone(),
            records,
            folder: self.folder(head),
            snapshots,
            client_permissions: None,
        }
    }

    /// The executor of the last run, unless the session has since been bound to something else.
    fn executor(&self, head: &Head) -> Result<Arc<Executor>> {
        let mut kept = lock(&self.executor);
        let folder = self.folder(head);
        let is_current = |executor: &&Arc<Executor>| {
            executor.records().next().writer == head.key
                && executor.is_bound_to(&head.header.context, folder.as_deref())
        };
        if let Some(executor) = kept.as_ref().filter(is_current) {
            return Ok(Arc::clone(executor));
        }
        let setup = self.executor_setup(head, Arc::new(self.store.records(head)), self.store.snapshots(head));
        Ok(Arc::clone(kept.insert(Arc::new(Executor::new(&self.agent, setup)?))))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id()).finish_non_exhaustive()
    }
}
