//! What a turn tells whoever is watching. These are also the CLI's JSON lines.

pub(crate) mod decision;
mod plan;
mod queue;

use hame_core::message::{CallStatus, Usage};
use hame_core::rules::CallPattern;
use hame_core::{Risk, Status};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use plan::{PlanStep, StepStatus};
pub use queue::Events;

use crate::{Error, Failure, FailureKind, Result};

/// Something that happened in a turn, for showing progress or keeping a log. A [`Run`](crate::Run) gives these.
///
/// An event serialises to the JSON line that `hame run --json` prints. `subagent` is set when it happened in one. All
/// but text, reasoning and progress are stored, and have a position in their session: see [`seq`](Self::seq). Later
/// versions may add variants and fields.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Event, Reply, ScriptedModel};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let agent = Agent::with_model(ScriptedModel::new([Reply::say("Hello.")]));
/// let mut run = agent.run("Say hello.");
/// let mut shown = String::new();
/// while let Some(event) = run.next().await {
///     match event {
///         Event::Text { text, .. } => shown += &text,
///         Event::ToolCall { tool, .. } => println!("calling {tool}"),
///         _ => {}
///     }
/// }
/// assert_eq!(shown, "Hello.");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// More of a reply's text.
    #[non_exhaustive]
    Text {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
    },
    /// More of a reply's reasoning.
    #[non_exhaustive]
    Reasoning {
        text: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
    },
    /// A reply is whole, and recorded.
    #[non_exhaustive]
    Reply {
        text: String,
        usage: Usage,
        seconds: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// The latest `Reply` is void, since a hook or a check refused it or put `replacement` in its place.
    #[non_exhaustive]
    Retracted {
        reason: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replacement: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// A request failed and is made again after `seconds`. Text since the last `Reply` is void.
    #[non_exhaustive]
    Retry {
        message: String,
        seconds: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// A call has reached the gate. `arguments` is a string if the model wrote no JSON.
    #[non_exhaustive]
    ToolCall {
        call: String,
        tool: String,
        arguments: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// A running call says how far it has come. For a shell, `message` is its latest lines of output.
    #[non_exhaustive]
    Progress { call: String, message: String },
    /// The model has replaced its plan. `steps` is all of it.
    #[non_exhaustive]
    Plan {
        steps: Vec<PlanStep>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// A call waits for a person.
    ApprovalNeeded(PendingCall),
    /// A call's result, as the model sees it. Results come in call order.
    #[non_exhaustive]
    ToolResult {
        call: String,
        tool: String,
        status: CallStatus,
        output: String,
        seconds: f64,
        /// The command's exit code, if the call ran one to its end.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exit_code: Option<i32>,
        /// What the call did to a file.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edit: Option<Edit>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// Something that a person should know.
    #[non_exhaustive]
    Notice {
        message: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        seq: Option<u64>,
    },
    /// The turn has stopped. This is always the last event.
    Finished(RunResult),
}

impl Event {
    /// An [`Event::Notice`] that has no position, for a front end to show among a turn's own.
    pub fn notice(message: impl Into<String>) -> Self {
        Self::Notice { message: message.into(), seq: None }
    }

    /// Its position, which rises through the session. [`Session::events`](crate::Session::events) reads on from one.
    pub fn seq(&self) -> Option<u64> {
        match self {
            Self::Text { .. } | Self::Reasoning { .. } | Self::Progress { .. } => None,
            Self::Reply { seq, .. }
            | Self::Retracted { seq, .. }
            | Self::Retry { seq, .. }
            | Self::ToolCall { seq, .. }
            | Self::Plan { seq, .. }
            | Self::ApprovalNeeded(PendingCall { seq, .. })
            | Self::ToolResult { seq, .. }
            | Self::Notice { seq, .. }
            | Self::Finished(RunResult { seq, .. }) => *seq,
        }
    }

    /// Whether it is of a kind that is never stored.
    pub fn is_live_only(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::Reasoning { .. } | Self::Progress { .. })
    }

    pub(crate) fn at(mut self, position: u64) -> Self {
        match &mut self {
            Self::Text { .. } | Self::Reasoning { .. } | Self::Progress { .. } => {}
            Self::Reply { seq, .. }
            | Self::Retracted { seq, .. }
            | Self::Retry { seq, .. }
            | Self::ToolCall { seq, .. }
            | Self::Plan { seq, .. }
            | Self::ApprovalNeeded(PendingCall { seq, .. })
            | Self::ToolResult { seq, .. }
            | Self::Notice { seq, .. }
            | Self::Finished(RunResult { seq, .. }) => *seq = Some(position),
        }
        self
    }
}

/// What a call did to one file, as two whole texts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Edit {
    /// The file's path, relative to the workspace if it lies there.
    pub path: String,
    /// The file's text before the call, or `None` if the call made the file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old: Option<String>,
    /// The file's text after the call.
    pub new: String,
}

/// A call that waits for a person. What is approved is exactly what is here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PendingCall {
    /// The call's id.
    pub call: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, as the hooks left them.
    pub arguments: Value,
    /// Why it asks.
    pub reason: String,
    /// The tool's risk.
    pub risk: Risk,
    /// For a change to a file, its diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// What [`Decision::approve_patterns`](crate::Decision::approve_patterns) would approve: its file, or the prefix of
    /// each command that asks. There are none if only the call itself can be approved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patterns: Vec<CallPattern>,
    /// The subagent that made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<String>,
    /// When it began to wait, in milliseconds since 1970, or 0 if that is not known.
    #[serde(default)]
    pub asked_at: u64,
    /// When it can no longer be approved, if the agent's limits give approvals a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<u64>,
    /// Its position, as an event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
}

impl PendingCall {
    /// Whether its time is over, so that it counts as denied.
    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|time| time <= hame_store::now_millis())
    }
}

/// How a turn stopped, with its answer and what it used. Awaiting a [`Run`](crate::Run) gives one.
///
/// Check [`status`](Self::status) before you use the answer: a turn that waits for approval, reaches a limit or is
/// cancelled also gives `Ok`. A turn that fails gives an [`Error`] instead.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Reply, ScriptedModel, Status};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let agent = Agent::with_model(ScriptedModel::new([Reply::say("Done.")]));
/// let result = agent.run("Tidy up.").await?;
/// match result.status {
///     Status::Completed => println!("{} ({} steps)", result.answer, result.steps),
///     Status::Waiting => println!("{} needs approval", result.pending[0].tool),
///     other => println!("stopped as {other}: {:?}", result.reason),
/// }
/// # assert_eq!((result.status, result.steps), (Status::Completed, 1));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunResult {
    /// The session's id.
    pub session: String,
    /// Completed, failed, waiting, limit or cancelled. A reader of events may also find a turn interrupted.
    pub status: Status,
    /// The model's answer. It is empty unless the turn completed.
    pub answer: String,
    /// The schema of the answer, if the run [chose its own](crate::Run::output_schema).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Box<Value>>,
    /// The tokens of the whole turn, subagents included.
    pub usage: Usage,
    /// What they cost, if each model that answered has a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// The model's replies in the whole turn.
    pub steps: u64,
    /// What failed, or which limit was reached and how to go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why it failed, for a program to act on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// Whether it failed because the model's provider did, rather than through anything that the model or the harness did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outage: bool,
    /// The calls that wait for a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<PendingCall>,
    /// The files that the turn has changed, from the workspace's root and in order, `.git` and ignored ones aside.
    #[serde(default)]
    pub changed: Vec<String>,
    /// The position of the turn's last event, from which a reader can go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
}

impl RunResult {
    /// The error that stands for a turn which failed.
    pub(crate) fn into_error(self) -> Error {
        let failure = self.failure.unwrap_or(FailureKind::Harness.into());
        Error::of_turn(self.reason.unwrap_or_default(), failure, self.usage, self.cost_usd)
    }

    /// The answer as a `T`, for an [agent](crate::Agent::output) or a [run](crate::Run::output) that demanded one.
    pub fn output<T: DeserializeOwned>(&self) -> Result<T> {
        if self.status != Status::Completed {
            return Err(Error::failed(format!("there is no answer: the turn's status is {}", self.status)));
        }
        serde_json::from_str(&self.answer).map_err(|error| Error::failed(format!("the answer does not fit: {error}")))
    }
}
