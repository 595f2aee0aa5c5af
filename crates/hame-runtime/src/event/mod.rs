//! What a turn tells whoever is watching. These are also the CLI's JSON lines.

mod plan;
mod queue;

use std::fmt;

use hame_core::Risk;
use hame_core::message::{CallStatus, Usage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use plan::{PlanStep, StepStatus};
pub use queue::Events;

use crate::{Error, Result};

/// Something that happened in a turn. `subagent` is set when it happened in one.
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
    },
    /// A request failed and is made again after `seconds`. Text since the last `Reply` is void.
    #[non_exhaustive]
    Retry {
        message: String,
        seconds: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
    },
    /// A call has reached the gate. `arguments` is a string if the model wrote no JSON.
    #[non_exhaustive]
    ToolCall {
        call: String,
        tool: String,
        arguments: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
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
        #[serde(default, skip_serializing_if = "Option::is_none")]
        subagent: Option<String>,
    },
    /// Something that a person should know.
    #[non_exhaustive]
    Notice { message: String },
    /// The turn has stopped. This is always the last event.
    Finished(RunResult),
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
    /// The subagent that made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<String>,
}

/// Where a session stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has had no turn.
    New,
    /// A turn is under way.
    Running,
    /// Whatever ran its turn died. It can be resumed.
    Interrupted,
    /// The model answered.
    Completed,
    /// The turn failed. It can be resumed.
    Failed,
    /// A call waits for a person.
    Waiting,
    /// The turn reached a limit. It can be resumed.
    Limit,
    /// The turn was cancelled. It can be resumed.
    Cancelled,
}

impl Status {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Running => "running",
            Self::Interrupted => "interrupted",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Waiting => "waiting",
            Self::Limit => "limit",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How a turn stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunResult {
    /// The session's id.
    pub session: String,
    /// Completed, failed, waiting, limit or cancelled.
    pub status: Status,
    /// The model's answer. It is empty unless the turn completed.
    pub answer: String,
    /// The tokens of the whole turn, subagents included.
    pub usage: Usage,
    /// What they cost, if the agent has a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
    /// The model's replies in the whole turn.
    pub steps: u64,
    /// What failed, or which limit was reached and how to go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Whether it failed because the model's provider did, rather than through anything that the model or the harness did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outage: bool,
    /// The calls that wait for a person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending: Vec<PendingCall>,
}

impl RunResult {
    /// The answer as a `T`, for an agent that was given [`output`](crate::Agent::output).
    pub fn output<T: DeserializeOwned>(&self) -> Result<T> {
        if self.status != Status::Completed {
            return Err(Error::failed(format!("there is no answer: the turn's status is {}", self.status)));
        }
        serde_json::from_str(&self.answer).map_err(|error| Error::failed(format!("the answer does not fit: {error}")))
    }
}
