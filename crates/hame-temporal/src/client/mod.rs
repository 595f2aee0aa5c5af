//! A durable session, as any process sees it.

mod turn;
mod view;
mod watch;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use hame_core::machine::{Input, Refusal};
use hame_core::message::Message;
use hame_models::ScriptedModel;
use hame_runtime::driver::{self, Records};
use hame_runtime::{
    Agent, Decision, Error, ErrorKind, Harness, History, PendingCall, Result, Run, SessionInfo, SkippedFile,
};
use serde_json::Value;
use temporalio_client::errors::WorkflowInteractionError;
use temporalio_client::{Client, WorkflowHandle};

use crate::store::{Card, Files, Writer};
use crate::workflow::wire::Order;
use crate::workflow::{self, SessionWorkflow, course};
use crate::{Cluster, lock, unique};
use turn::{Controls, Start};
use view::View;

/// A conversation that lives in Temporal and the store. Any number of processes can have it open.
///
/// It has the calls of a local session, with two differences: a turn goes on when its [`Run`] is dropped, and reading
/// or steering it takes a request. While no worker answers, a run waits, and says so in a notice.
#[derive(Clone)]
pub struct Session(Arc<Handle>);

struct Handle {
    cluster: Cluster,
    id: String,
    /// If the session was opened without its agent, one that has only its secrets.
    agent: Agent,
    workspace: Option<PathBuf>,
    /// Those of the run that this handle began, while it lasts.
    controls: Mutex<Weak<Controls>>,
}

/// The settings of a durable session that is about to be opened.
#[must_use]
pub struct SessionBuilder {
    cluster: Cluster,
    agent: Agent,
    id: Option<String>,
    existing: bool,
    context: Option<Value>,
    workspace: Option<PathBuf>,
}

impl SessionBuilder {
    pub(crate) fn new(cluster: Cluster, agent: Agent) -> Self {
        Self { cluster, agent, id: None, existing: false, context: None, workspace: None }
    }

    /// Sets the id, which is unique in the namespace. If a session has it already, that one goes on. The default is a
    /// new, random id.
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
        self.context = Some(context);
        self
    }

    /// Starts from a snapshot of this folder, in place of the sandbox's own workspace.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.workspace = Some(folder.into());
        self
    }

    /// Opens the session, and stores it if it is new. Its workspace is read when its first turn begins.
    pub async fn open(self) -> Result<Session> {
        let Self { cluster, agent, id, existing, context, workspace } = self;
        let (id, name) = (id.unwrap_or_else(hame_runtime::random_id), driver::name(&agent));
        driver::check_id(&id)?;
        context.iter().try_for_each(driver::check_context)?;
        cluster.hide_secrets_from(&agent)?;

        let stored = cluster.store.card(&id).await?;
        let mut card = match stored.clone() {
            Some(card) if card.agent != name => {
                let problem = format!("session {id} belongs to the agent {:?}, not {name:?}", card.agent);
                return Err(Error::new(ErrorKind::Refused, format!("{problem}; choose another id")));
            }
            Some(card) => card,
            None if existing => return Err(driver::not_found(&id)),
            None => {
                let header = driver::Header { created: driver::now_millis(), ..Default::default() };
                Card { id: id.clone(), agent: name.into(), header, ..Card::default() }
            }
        };
        (card.harness, card.priced) = (driver::fingerprint(&agent)?, driver::is_priced(&agent));
        card.secrets = driver::secret_variables(&agent)?;
        card.header.context = context.unwrap_or(card.header.context);
        if stored.is_none_or(|stored| stored != card) {
            cluster.store.put_card(&card).await?;
        }
        let workspace = workspace.and_then(|folder| std::path::absolute(folder).ok());
        Ok(Session(Arc::new(Handle { cluster, id, agent, workspace, controls: Mutex::default() })))
    }
}

impl Session {
    pub(crate) async fn attach(cluster: Cluster, id: &str) -> Result<Self> {
        let card = card_of(&cluster, id).await?;
        let harness = card.secrets.into_iter().fold(Harness::new(), Harness::secret);
        let agent = Agent::with_model(ScriptedModel::new([])).harness(harness);
        cluster.hide_secrets_from(&agent)?;
        Ok(Self(Arc::new(Handle { cluster, id: card.id, agent, workspace: None, controls: Mutex::default() })))
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Runs one turn. It is refused while another runs or a call waits.
    pub fn run(&self, prompt: impl Into<String>) -> Run {
        self.begin(Start::Prompt(prompt.into()))
    }

    /// Watches the running turn from now on, or goes on with one that a cancel, a failure or a limit cut short. For a
    /// turn that has completed or waits, it gives the result.
    pub fn resume(&self) -> Run {
        self.begin(Start::Resume)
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
        self.begin(Start::Decide(call.map(str::to_owned), decision))
    }

    fn begin(&self, start: Start) -> Run {
        // Made before the first poll, so that a cancel straight after `run` is not missed.
        let controls = Arc::new(Controls { cancelled: Default::default(), early: Mutex::new(Some(Vec::new())) });
        let mut current = lock(&self.0.controls);
        if current.strong_count() == 0 {
            *current = Arc::downgrade(&controls);
        }
        driver::run(self.id(), |events| Box::pin(turn::run(self.clone(), start, controls, events)))
    }

    /// Adds a message to the running turn, whoever began it. The model sees it at its next step.
    pub async fn steer(&self, message: impl Into<String>) -> Result<()> {
        let message = message.into();
        driver::check_prompt(&message)?;
        if let Some(controls) = self.controls()
            && let Some(early) = lock(&controls.early).as_mut()
        {
            early.push(message);
            return Ok(());
        }
        self.send_steering(&message).await
    }

    async fn send_steering(&self, message: &str) -> Result<()> {
        let writer = Writer::new(&self.0.cluster.store);
        let input = Input::Steer { prompt: writer.records.put_text(&driver::redact(&self.0.agent, message)?) };
        course::admits(&self.view().await?.machine, &input).map_err(|refusal| turn::refused(self.id(), refusal))?;
        writer.save().await?;
        match turn::send(self, &Order { id: unique(), input }).await? {
            Ok(true) => Ok(()),
            Ok(false) => Err(turn::refused(self.id(), Refusal::NoTurn)),
            Err(status) => {
                Err(self.0.cluster.failure(format_args!("no worker took the message: {}", status.message())))
            }
        }
    }

    /// Stops the turn that is running or waiting, whoever began it, and says whether there was one. It can be resumed.
    pub async fn cancel(&self) -> Result<bool> {
        let has_run = self.controls().map(|controls| controls.cancelled.cancel()).is_some();
        // That run sends the cancel when it is next polled, and a second one could reach a later turn.
        if has_run {
            return Ok(true);
        }
        let is_under_way = course::admits(&self.view().await?.machine, &Input::Cancel).is_ok();
        if is_under_way {
            self.send_cancel(None).await?;
        }
        Ok(is_under_way)
    }

    async fn send_cancel(&self, order: Option<u64>) -> Result<()> {
        match self.workflow().signal(SessionWorkflow::cancel, order, Default::default()).await {
            Ok(()) | Err(WorkflowInteractionError::NotFound(_)) => Ok(()),
            Err(error) => Err(self.0.cluster.failure(format_args!("the turn is not cancelled: {error}"))),
        }
    }

    /// Its status, title and context.
    pub async fn info(&self) -> Result<SessionInfo> {
        info_of(&self.0.cluster, card_of(&self.0.cluster, self.id()).await?).await
    }

    /// Its conversation from the start, with results as the model saw them.
    pub async fn messages(&self) -> Result<Vec<Message>> {
        driver::messages(&self.records(), &self.view().await?.machine).await
    }

    /// All that happened in it, with uncut results, verdicts and approvals.
    pub async fn history(&self) -> Result<History> {
        driver::history(&self.records(), &self.view().await?.machine, self.id()).await
    }

    /// The calls that wait for a person.
    pub async fn pending(&self) -> Result<Vec<PendingCall>> {
        driver::pending_calls(&self.records(), &self.view().await?.machine).await
    }

    /// Writes the last workspace snapshot into `folder`, which must be new or empty. Returns what it left out.
    pub async fn write_files(&self, folder: impl AsRef<Path>) -> Result<Vec<SkippedFile>> {
        let Some(snapshot) = self.view().await?.files else {
            let problem = format!("session {} has no snapshot of its files", self.id());
            return Err(Error::new(ErrorKind::Refused, format!("{problem}; it has had no turn, or has no sandbox")));
        };
        Files::new(&self.0.cluster.store).write_out(&snapshot, folder.as_ref().into()).await
    }

    fn controls(&self) -> Option<Arc<Controls>> {
        lock(&self.0.controls).upgrade()
    }

    fn records(&self) -> Arc<Records> {
        Writer::new(&self.0.cluster.store).records
    }

    fn workflow(&self) -> WorkflowHandle<Client, SessionWorkflow> {
        self.0.cluster.client.get_workflow_handle(workflow::id_of(self.id()))
    }

    async fn view(&self) -> Result<View> {
        View::read(&self.0.cluster, self.id()).await
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.id()).finish_non_exhaustive()
    }
}

async fn card_of(cluster: &Cluster, id: &str) -> Result<Card> {
    let missing = || Error::new(ErrorKind::NotFound, format!("{} in {}", driver::not_found(id), cluster.store.place()));
    cluster.store.card(id).await?.ok_or_else(missing)
}

pub(crate) async fn info_of(cluster: &Cluster, card: Card) -> Result<SessionInfo> {
    let view = View::read(cluster, &card.id).await?;
    let updated = view.updated.max(card.header.created);
    Ok(card.header.into_info(card.id, &view.machine, updated))
}
