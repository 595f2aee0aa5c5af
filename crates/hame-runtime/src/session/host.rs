//! What runs a session's turns: this process, or Temporal's workers. The `hame` crate exports none of this.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hame_core::Prompt;
use hame_core::machine::{Input, Machine, Plan, Refusal, TraceParent};
use hame_store::{Filter, Head, Header, Summary};
use serde_json::Value;
use tokio::sync::oneshot;

pub use super::controls::{Control, Controls};
pub use super::journal::Cursor;
pub use super::keys::check_order;
pub use super::rewind::state_before_turn;
pub use super::store::store_on;
pub use crate::event::Events;
pub use crate::executor::{Executor, ExecutorSetup, event_of, result_of};
pub use crate::records::Records;
pub use crate::workspace::context::Deps;
pub use crate::workspace::snapshots::SnapshotReader;
use crate::{Agent, Decision, Error, Event, Result, RunResult, Session, Status};

/// Takes commands for sessions, and gives their events. All else about a session is written once, above it.
#[async_trait]
pub trait Host: Send + Sync + 'static {
    fn store(&self) -> Arc<dyn hame_store::Store>;

    /// Whether its turns go on without this process.
    fn is_durable(&self) -> bool;

    /// Adds what it must know of `agent` to the header of a session that is being opened, or refuses the agent.
    fn describe(&self, _id: &str, _agent: &Agent, _header: &mut Header) -> Result<()> {
        Ok(())
    }

    /// Has `agent` redact the host's own credentials.
    fn share_secrets(&self, _agent: &Agent) -> Result<()> {
        Ok(())
    }

    /// For a host whose turns run elsewhere: stores a snapshot of the session's folder on this machine, if it has one.
    async fn upload(&self, _session: &Session, _head: &Head) -> Result<Option<String>> {
        Ok(None)
    }

    /// The session as it stands.
    async fn head(&self, id: &str) -> Result<Head>;

    async fn list(&self, filter: &Filter) -> Result<Vec<Summary>>;

    /// The head to commit a change on. It is refused while a turn runs, unless the change can be made beside that.
    async fn claim(&self, id: &str, change: Change) -> Result<Head>;

    /// Ends a claim at once for this process. The future need not be awaited.
    fn release(&self, head: &Head) -> BoxFuture<'static, ()>;

    async fn delete(&self, ids: &[String]) -> Result<()>;

    /// Carries out a turn until it stops. It emits every event but `Finished`.
    async fn run(self: Arc<Self>, turn: Turn) -> Result<RunResult>;

    /// Hands a message or a cancel to the turn that is running, and says whether there was one.
    async fn control(&self, id: &str, control: Control) -> Result<bool>;

    /// Emits the session's events after a position, or else those of its latest turn, until that stops.
    async fn watch(&self, id: &str, after: Option<u64>, out: &Events) -> Result<()>;

    /// What reads the session's snapshots, if this build keeps any.
    async fn snapshots(&self, head: &Head) -> Result<Option<SnapshotReader>>;
}

/// What a claim is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    /// What no running turn relies on.
    Description,
    State,
}

/// What sets a turn going. A prompt is checked and redacted already.
pub enum Start {
    Prompt {
        prompt: Prompt,
        /// The span of whoever gave it.
        trace_parent: Option<TraceParent>,
        /// What stands for its key, if it has one.
        order: Option<u64>,
        /// What its answer must fit, in place of the agent's schema.
        output_schema: Option<Box<Value>>,
    },
    Resume,
    Compact,
    Decide(Option<String>, Decision),
}

/// A turn for a host to carry out.
pub struct Turn {
    pub session: Session,
    pub start: Start,
    pub controls: Arc<Controls>,
    /// Whether another run of the same handle is under way.
    pub is_second: bool,
    pub events: Events,
    /// Gets the position after which the turn's events begin, once its start can no longer be lost.
    pub begun: Begun,
}

pub struct Begun(pub(super) Option<oneshot::Sender<u64>>);

impl Begun {
    pub fn after(&mut self, position: u64) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(position);
        }
    }
}

/// What a host that runs an agent elsewhere must know of it.
pub struct Profile {
    pub name: String,
    pub plan: Plan,
    /// A digest of each of its parts.
    pub digests: BTreeMap<String, u64>,
    /// Whether its workspace is a folder on this machine.
    pub has_folder: bool,
}

impl Profile {
    pub fn of(agent: &Agent) -> Result<Self> {
        let assembly = agent.assembly()?;
        Ok(Self {
            name: assembly.name.clone(),
            plan: assembly.plan(),
            digests: agent.digests(),
            has_folder: assembly.sandbox.as_ref().is_some_and(|sandbox| sandbox.folder.is_some()),
        })
    }
}

/// An executor for `session` that knows its workspace and its approver, and is given no work.
pub fn client_executor(session: &Session, head: &Head, records: Arc<Records>) -> Result<Executor> {
    Executor::new(&session.0.agent, session.0.executor_setup(head, records, None))
}

/// The machine's input for a decision on `call`, or on the one call that waits.
pub async fn decision_input(
    session: &Session,
    decision: Decision,
    call: Option<&str>,
    records: &Records,
    machine: &Machine,
) -> Result<Input> {
    decision
        .redacted(&session.0.agent.assembly()?.secrets)
        .into_input(records, machine, call, machine.plan().clone())
        .await
}

/// A prompt without the secrets of the session's folder on this machine.
pub async fn redacted_for_elsewhere(session: &Session, prompt: Prompt) -> Result<Prompt> {
    session.redacted_for_elsewhere(prompt).await
}

/// Hands a message to the turn that is running, past the handle's own run.
pub async fn steer_through_host(session: &Session, message: Prompt) -> Result<()> {
    session.steer_through_host(message).await
}

/// Withdraws the calls that wait, and says whether there were any.
pub async fn cancel_waiting(session: &Session) -> Result<bool> {
    session.cancel_waiting().await
}

/// The error for an input that the machine refused.
pub fn refused(session: &str, refusal: Refusal) -> Error {
    Error::refused(session, refusal)
}

/// An [`Event::Retry`] with no wait, which voids the text since the last reply.
pub fn retry(message: String, subagent: Option<String>) -> Event {
    Event::Retry { message, seconds: 0.0, subagent, seq: None }
}

/// The title of a session that begins with this text, as its hooks left it.
pub fn title_of(prompt: &str) -> String {
    const TITLE_CHARS: usize = 80;
    prompt.trim().lines().next().unwrap_or_default().chars().take(TITLE_CHARS).collect()
}

/// Logs that a turn has stopped. The reason is hame's or the provider's, and no part of the conversation.
pub fn log_stop(result: &RunResult) {
    let RunResult { session, status, steps, .. } = result;
    let tokens = result.usage.total();
    if *status == Status::Failed {
        let reason = result.reason.as_deref().and_then(|reason| reason.lines().next()).unwrap_or_default();
        tracing::warn!(session, steps, tokens, reason, "turn failed");
    } else {
        tracing::info!(session, %status, steps, tokens, "turn stopped");
    }
}
