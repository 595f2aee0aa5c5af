//! What a record holds. This is the stored format, in SQLite and in a durable store alike: only add defaulted fields.

use std::sync::Arc;

use hame_core::machine::{Piece, Transcript};
use hame_core::message::{Call, Message};
use hame_core::rules::Facts;
use hame_core::{Ref, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::now_millis;
use crate::{Failure, PendingCall, PlanStep, text};

/// A guess for an image or a PDF, until the provider has counted it.
const MEDIA_TOKENS: u64 = 1_500;
const MESSAGE_TOKENS: u64 = 6;

/// One message, with what the model does not see of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub message: Arc<Message>,
    /// When it was made, in milliseconds since 1970.
    pub at: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub micros: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub author: Author,
    /// Compaction keeps it word for word.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// What a reply or a summary cost, if its model has a price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nano_usd: Option<u64>,
    /// For a result, and for a subagent's task: the call behind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Box<CallRecord>>,
    /// For a message that can be the reason why a turn failed: the kind of that failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// On a note to the model: it says that what commands left running before this time is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarted_at: Option<u64>,
    /// On a note to the model: the folder and the network that it tells of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setting: Option<String>,
}

/// Who wrote a message that has the user's role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Author {
    #[default]
    User,
    Harness,
    Summary,
    /// The reason why a request failed. It is in no transcript.
    Provider,
}

/// What the gate did with a call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallRecord {
    /// The arguments that were judged, if they are not as the model wrote them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
    /// A [`DecisionNote`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Ref>,
    #[serde(skip_serializing_if = "is_default")]
    pub invalid: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// An [`Edit`](crate::Edit).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<Ref>,
    /// The whole output, as plain text, if the message holds only its ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uncut: Option<Ref>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unlocks: Vec<String>,
    /// On a subagent's result, its conversation. On its task, its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Transcript>,
    /// Digests of the ids of a subagent's calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inner_ids: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
    /// Whether `thread` holds the calls that a command made with `hame-call`, and no subagent's.
    #[serde(skip_serializing_if = "is_default")]
    pub by_script: bool,
    /// The plan that it set. Compaction carries the latest one on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Vec<PlanStep>>,
}

/// A file as the model knows it after a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub path: String,
    /// Of its whole text, after redaction.
    pub digest: u64,
    /// That text, unless it is long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Ref>,
}

/// A verdict and what it rested on, so that a replay can judge the call again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Judgement {
    pub facts: Facts,
    pub verdict: Verdict,
}

/// A call that was put to a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub pending: PendingCall,
    pub digest: String,
    pub judgement: Judgement,
    #[serde(default, skip_serializing_if = "is_default")]
    pub basis: Basis,
}

/// How the workspace stood when a person was asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Basis {
    /// A digest of the diff that the call would make.
    pub diff: Option<u64>,
    /// For a call that runs a command.
    pub snapshot: Option<String>,
    /// Digests of the paths that they have been told changed during an earlier wait.
    pub named: Vec<u64>,
}

/// Who decided a call, when and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DecisionNote {
    pub approved: bool,
    pub by: String,
    pub at: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Whether it was denied because its time was over, and not by a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_expiry: bool,
}

/// One link of a transcript's chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Link {
    pub parent: Option<Ref>,
    pub pieces: Vec<Piece>,
    /// Set by compaction: the model's context starts here, while the record goes on back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Floor {
    pub context: Vec<Piece>,
    pub unlocked: Vec<String>,
    /// Lists of the digests of all earlier call ids, each with its length.
    pub ids: Vec<(Ref, usize)>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Entry {
    pub fn new(message: Message) -> Self {
        Self {
            message: Arc::new(message),
            at: now_millis(),
            micros: 0,
            author: Author::User,
            pinned: false,
            model: None,
            nano_usd: None,
            call: None,
            failure: None,
            restarted_at: None,
            setting: None,
        }
    }

    /// What hame says to the model in the user's place.
    pub fn aside(text: impl Into<String>) -> Self {
        Self { author: Author::Harness, ..Self::new(Message::User(text.into())) }
    }

    /// Whether it is a person's prompt, or a subagent's task.
    pub fn is_prompt(&self) -> bool {
        self.author == Author::User && !matches!(*self.message, Message::Assistant(_) | Message::Tool(_))
    }

    pub fn seconds(&self) -> f64 {
        self.micros as f64 / 1e6
    }

    pub fn calls(&self) -> &[Call] {
        if let Message::Assistant(reply) = &*self.message { &reply.calls } else { &[] }
    }

    pub fn tokens(&self) -> u64 {
        let calls: usize = self.calls().iter().map(|call| call.id.len() + call.tool.len() + call.arguments.len()).sum();
        let media = match &*self.message {
            Message::Tool(result) => result.images.len(),
            Message::UserParts(prompt) => prompt.media().count(),
            _ => 0,
        };
        MESSAGE_TOKENS + text::tokens(self.message.text().len() + calls) + media as u64 * MEDIA_TOKENS
    }
}
