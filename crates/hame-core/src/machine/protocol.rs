//! What a driver tells the machine, and what the machine asks of it.
//!
//! Nothing here holds a message, an argument or a result: only references, digests and counts. These types are stored
//! in the journal and in Temporal's history, so variants and defaulted fields may be added, and nothing else changed.

use serde::{Deserialize, Serialize};

use crate::message::Usage;
use crate::{Ref, Risk};

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// Begins a turn. Calls that the last turn left open are closed.
    Prompt { prompt: Ref, plan: Plan },
    /// Goes on with a turn that stopped short. In a running turn it means that all work in flight was lost.
    Resume { plan: Plan },
    /// A person decided the call that `request` describes. `note` says who, when and why.
    Decide {
        request: Ref,
        decision: Decision,
        note: Ref,
        plan: Plan,
        /// The digests of patterns that are approved with it, for the session.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        grants: Vec<String>,
    },
    /// Shrinks the context between turns. The last turn then stops as it had, with its open calls closed.
    Compact { plan: Plan },
    /// Adds a message from the user to the open turn.
    Steer { prompt: Ref },
    /// Takes [`Machine::unseen_steering`](super::Machine::unseen_steering) out of a turn that has stopped. This starts nothing.
    WithdrawSteering,
    /// Stops the turn at once.
    Cancel,
    /// Stops the turn as cancelled once the call that is running has its result. See `Machine::cancel_input`.
    WindDown,
    /// A session that has had no turn takes the conversation that ends at the link `head`. This starts nothing.
    Imported { head: Ref, tokens: u64 },
    /// Closes every open call unrun, and stops the turn as cancelled unless it has ended. This starts nothing.
    Withdraw,
    /// The deadline may have passed.
    Tick,
    /// Work ended. An outcome whose ticket is no longer awaited is ignored.
    Done { ticket: Ticket, outcome: Outcome },
    /// A worker has taken the turn up, with its own limits. The wait for it does not count against them.
    Planned { plan: Plan },
    /// The workspace moved to another machine, and the model is to be told `note`.
    Moved { note: Option<Text> },
    /// The driver died with a span open. `end` is the workspace as it left it, and `latest` as it is now.
    /// This starts nothing: `Resume` or `Cancel` follows.
    Sealed { end: Option<String>, latest: Option<String> },
    /// This earlier state has taken the place of a later one, which had read untrusted text from `tainted_by`.
    Rewound { tainted_by: Option<String> },
    /// The driver took two snapshots of its own, such as around a hook, and what differs between them is the turn's.
    /// This starts nothing.
    Spanned { before: String, after: String },
    /// `files` lists what the turn with this number has changed so far. This starts nothing.
    Listed { turn: u64, files: Ref },
}

/// What the machine must know of the harness, as it stands when a turn begins or goes on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub steps: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nano_usd: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub millis: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u64>,
    /// Where the agent's own model is compacted if `context_tokens` is not set. A context that cannot shrink may pass it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_context_tokens: Option<u64>,
    /// The longest that the waits between one reply and the next may take together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_millis: Option<u64>,
    /// Whether there is a sandbox to prepare before calls.
    pub workspace: bool,
    /// The span of whoever gives a prompt. The turn keeps it to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_parent: Option<TraceParent>,
    /// Whether a span ends with the calls that can write, rather than when the turn stops.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub call_spans: bool,
    /// Whether a reply that a hook or a check refuses is told of.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retractions: bool,
    /// Whether messages that the last turn stopped short of go before a new prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_inbox: bool,
    /// The record of a schema that a prompt gives for its answer, in place of the agent's. The turn keeps it to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Ref>,
}

impl Plan {
    /// The size at which the agent's own context is compacted, if that is known.
    pub fn window(&self) -> Option<u64> {
        self.context_tokens.into_iter().chain(self.default_context_tokens).min()
    }
}

/// A person's answer to a waiting call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Once,
    ForSession,
    Deny,
}

/// Pairs work with its outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// What the driver must do, once the input that caused it is stored.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "an effect is moved once, and a box would cost an allocation a step")]
pub enum Effect {
    /// Do this, side by side with other work, and report with [`Input::Done`].
    Start(Ticket, Work),
    /// Drop all work in flight.
    Abort,
    /// Tell whoever is watching.
    Tell(Note),
}

/// A job for the executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Pass a prompt through its hooks, and read the workspace's instructions if there is no `briefing` yet.
    Open { prompt: Ref, briefing: Option<Ref> },
    /// Wait, then ask the model.
    Ask { thread: ThreadView, delay_millis: u64 },
    /// Wait, then shrink the context to well under `budget` tokens, keeping `task` word for word.
    Compact { thread: ThreadView, task: Option<Ref>, budget: u64, delay_millis: u64 },
    /// Hold an answer against the output schema and the hooks.
    Check {
        answer: Ref,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        output_schema: Option<Ref>,
    },
    /// Start the sandbox and run its setup; then, if asked, take a snapshot.
    Prepare { snapshot: bool },
    /// Take a snapshot.
    Snapshot,
    /// Judge a call and, if it is allowed, run it.
    Call(CallWork),
    /// Make a subagent's answer the result of the call that started it.
    Conclude { thread: ThreadView, call: CallRef, task: Option<Ref>, answer: Ref, child: ThreadView },
}

/// A call for the gate, with all that its verdict may rest on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallWork {
    pub thread: ThreadView,
    pub call: CallRef,
    /// The risk for which it was scheduled and recorded. The gate runs nothing riskier.
    pub risk: Risk,
    pub approval: Option<Approval>,
    pub tainted_by: Option<String>,
    /// The digests of the calls and patterns that were approved for the session.
    pub grants: Vec<String>,
}

impl Work {
    /// Whether it may simply be done again when it is not known to have ended.
    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Call(call) if call.risk != Risk::Read || call.approval.is_some())
    }
}

/// How work ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Opened {
        prompt: Text,
        briefing: Ref,
    },
    /// Ends `Open`: a hook refused the message, which has been erased. `stand_in` says so to the model.
    Barred {
        reason: Ref,
        stand_in: Text,
    },
    Replied(Replied),
    /// Ends `Ask` and `Compact` when the model was asked, and gave no reply that can be used.
    Unanswered(Unanswered),
    /// `head` is the whole new transcript, of `tokens`.
    Compacted {
        head: Ref,
        tokens: u64,
        spent: Spent,
    },
    Accepted {
        answer: Ref,
    },
    /// A hook has changed the answer, and `reply` takes its place in the transcript.
    Replaced {
        reply: Ref,
    },
    /// The answer goes back. A `misfit` failed the schema, which is allowed only a few times.
    Rejected {
        feedback: Text,
        misfit: bool,
    },
    /// Ends `Prepare` and `Snapshot`.
    Ready {
        snapshot: Option<String>,
    },
    /// `digest` covers tool, arguments and output. `untrusted` names the tool, if its text is not to be trusted.
    Called {
        result: Text,
        digest: u64,
        untrusted: Option<String>,
    },
    NeedsApproval {
        request: Ref,
        digest: String,
    },
    Delegated {
        agent: String,
        task: Text,
    },
    /// The tool has become riskier since the call was scheduled, so it did not run.
    Riskier(Risk),
    /// The work could not be done. A call that fails so has not started.
    Failed {
        fault: Fault,
        reason: Ref,
    },
    /// The work vanished with its worker, and may or may not have happened.
    Lost,
}

/// A model's reply, as the machine sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replied {
    /// The transcript that was sent, now linked whole.
    pub head: Ref,
    pub reply: Ref,
    /// The size of the context, with this reply.
    pub tokens: u64,
    pub spent: Spent,
    /// The risk of each call.
    pub calls: Vec<Risk>,
    /// The places of the calls that a cancel lets finish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finishing: Vec<usize>,
    /// Why a hook refused the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Text>,
    /// Whether an answer must pass [`Work::Check`].
    pub check: bool,
    /// Set if it has no calls, and is no whole answer either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incomplete: Option<Incomplete>,
    /// As [`Plan::default_context_tokens`], for the model that replied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u64>,
}

/// A reply that is empty, cut short, or a call written as text.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incomplete {
    /// What the model is told.
    pub feedback: Text,
    /// Why the turn fails, if it does.
    pub reason: Ref,
}

/// An attempt on a model that failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unanswered {
    pub setback: Setback,
    pub reason: Ref,
    /// What it cost all the same.
    pub spent: Spent,
    /// How many models the thread has: its own, and the fallbacks.
    pub models: usize,
    /// Whether the cause could be an overflow in words that are not known as one.
    pub may_be_too_large: bool,
}

/// Why an attempt on a model failed, as far as it bears on what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// Another try may go better.
    Passing { retry_after_millis: Option<u64> },
    /// A rate limit or an overload, which ends by itself.
    Busy { retry_after_millis: Option<u64> },
    /// The request is too large. `context_tokens` would fit, if the provider said.
    Overflow { context_tokens: Option<u64> },
    /// This model will not take the request, though another may.
    Rejected,
    /// No model is to be asked again.
    Final,
}

/// What requests cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub usage: Usage,
    pub nano_usd: u64,
    /// Whether some of the usage has no known price, so that `nano_usd` is not the whole cost.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub unpriced: bool,
}

impl Spent {
    /// The whole cost, if it is known.
    pub fn known_nano_usd(&self) -> Option<u64> {
        (!self.unpriced).then_some(self.nano_usd)
    }

    pub(super) fn add(&mut self, other: Self) {
        self.usage += other.usage;
        self.nano_usd = self.nano_usd.saturating_add(other.nano_usd);
        self.unpriced |= other.unpriced;
    }
}

/// Why work failed. The first two come only from stored histories, where they stand for a [`Setback`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Passing { retry_after_millis: Option<u64> },
    Overflow,
    Lasting,
}

/// A stored message and its estimated size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text {
    pub record: Ref,
    pub tokens: u64,
}

/// One call of a stored reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallRef {
    pub reply: Ref,
    pub index: usize,
}

/// The call that was shown, and the note of who approved it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub request: Ref,
    pub note: Ref,
}

/// One conversation: the session's own, or a subagent's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadView {
    /// 0 for the session's own.
    pub id: u64,
    /// The subagent's name.
    pub agent: Option<String>,
    pub briefing: Option<Ref>,
    pub transcript: Transcript,
    #[serde(default)]
    pub stretch: Stretch,
    /// Which model to ask: 0 for the thread's own, and then the fallbacks.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub model: usize,
    /// As [`Plan::output_schema`]. A subagent has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<Ref>,
}

/// A turn's run from its prompt, or from where it went on, to its next stop. Traces are named after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stretch {
    pub turn: u64,
    pub turn_began: u64,
    pub began: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace_parent: Option<TraceParent>,
}

/// A span of the caller's own trace, under which a turn belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceParent {
    pub trace: [u8; 16],
    pub span: [u8; 8],
    pub is_sampled: bool,
}

/// A conversation: a chain of stored links that ends at `head`, then the pieces that no link holds yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transcript {
    pub head: Option<Ref>,
    pub tail: Vec<Piece>,
}

/// One message of a transcript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Piece {
    Stored(Ref),
    /// The result of a call that the machine closed by itself.
    Closed {
        call: CallRef,
        why: Closure,
    },
    /// The warning to a model that has repeated itself so many times.
    Circling(u64),
}

/// Why a call has no result of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Closure {
    /// It had started, so its effect is unknown.
    Interrupted,
    /// The same, for a call that a person had approved.
    InterruptedAfter(Approval),
    /// A new prompt came before it started.
    NeverStarted,
    /// A new prompt came while its subagent had got this far.
    Abandoned(Transcript),
    /// A person said no.
    Denied(Approval),
    /// A hook refused the whole reply, for this reason.
    Refused(Ref),
}

/// News for whoever is watching. `agent` names the subagent that it concerns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Reply {
        agent: Option<String>,
        reply: Ref,
    },
    Call {
        agent: Option<String>,
        call: CallRef,
    },
    Result {
        agent: Option<String>,
        piece: Piece,
    },
    ApprovalNeeded {
        request: Ref,
    },
    Retrying {
        agent: Option<String>,
        reason: Ref,
        delay_millis: u64,
    },
    /// The latest reply was refused, and the model is told `feedback`.
    Refused {
        agent: Option<String>,
        feedback: Ref,
    },
    /// A hook has put `reply` in the place of the answer.
    Replaced {
        reply: Ref,
    },
    Compacted {
        agent: Option<String>,
        from_tokens: u64,
        to_tokens: u64,
    },
    Warning {
        reason: Ref,
    },
    /// Compacting did not get a request accepted, so the context is again as it was.
    Restored {
        agent: Option<String>,
    },
}

/// Why a turn is not running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Completed { answer: Ref },
    Failed { reason: Ref },
    Waiting,
    Limit(Limit),
    Cancelled,
}

/// The limit that a turn reached, with its setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Steps(u64),
    Tokens(u64),
    NanoUsd(u64),
    Millis(u64),
    Circles(u64),
    Context,
}

/// Why an input does not fit the machine's state. The state is then unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("a turn is still running")]
    Running,
    #[error("a call is waiting for approval; approve or deny it first")]
    Waiting,
    #[error("no such call is waiting for approval")]
    NotWaiting,
    #[error("no turn is under way")]
    NoTurn,
}
