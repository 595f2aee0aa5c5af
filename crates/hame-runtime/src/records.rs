//! The immutable records of a session, and the buffer that holds them until a driver stores them.
//!
//! The types here are the stored format, in SQLite and in a durable store alike. Only add defaulted fields.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use hame_core::machine::{CallRef, Closure, Input, Piece, Text, Transcript};
use hame_core::message::{Call, CallStatus, Message, ToolResult};
use hame_core::rules::Facts;
use hame_core::{Ref, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, PendingCall, Result, lock, text};

/// How many entries stay decoded. Those of the live context are also held by its conversation.
const CACHED: usize = 256;
const IMAGE_TOKENS: u64 = 1_500;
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub nano_usd: u64,
    /// For a result, and for a subagent's task: the call behind it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Box<CallRecord>>,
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
    /// The arguments that were judged, if the hooks changed them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judgement: Option<Judgement>,
    /// A [`DecisionNote`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Ref>,
    #[serde(skip_serializing_if = "is_default")]
    pub invalid: bool,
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
}

/// Who decided a call, when and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DecisionNote {
    pub approved: bool,
    pub by: String,
    pub at: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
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

/// One input of the machine, linked to the one before.
#[derive(Serialize, Deserialize)]
pub(crate) struct JournalEntry<I = Input> {
    pub previous: Option<Ref>,
    pub now: u64,
    pub input: I,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn now_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

impl Entry {
    pub fn new(message: Message) -> Self {
        let (micros, author, pinned, model, nano_usd, call) = Default::default();
        Self { message: Arc::new(message), at: now_millis(), micros, author, pinned, model, nano_usd, call }
    }

    /// What hame says to the model in the user's place.
    pub fn aside(text: impl Into<String>) -> Self {
        Self { author: Author::Harness, ..Self::new(Message::User(text.into())) }
    }

    pub fn seconds(&self) -> f64 {
        self.micros as f64 / 1e6
    }

    pub fn calls(&self) -> &[Call] {
        if let Message::Assistant(reply) = &*self.message { &reply.calls } else { &[] }
    }

    pub fn tokens(&self) -> u64 {
        let calls: usize = self.calls().iter().map(|call| call.id.len() + call.tool.len() + call.arguments.len()).sum();
        let images = if let Message::Tool(result) = &*self.message { result.images.len() as u64 } else { 0 };
        MESSAGE_TOKENS + text::tokens(self.message.text().len() + calls) + images * IMAGE_TOKENS
    }
}

/// Where stored records are read from.
#[async_trait]
pub trait Shelf: Send + Sync + 'static {
    async fn read(&self, record: Ref) -> Result<Arc<[u8]>>;
}

/// Reads a session's records, and holds new ones until the driver has stored them.
pub struct Records {
    shelf: Arc<dyn Shelf>,
    inner: Mutex<Inner>,
}

struct Inner {
    next: Ref,
    unsaved: Vec<(Ref, Arc<[u8]>)>,
    entries: HashMap<Ref, Arc<Entry>>,
}

impl Records {
    /// New records are numbered from `next`, which no one else may use.
    pub fn new(shelf: Arc<dyn Shelf>, next: Ref) -> Self {
        Self { shelf, inner: Mutex::new(Inner { next, unsaved: Vec::new(), entries: HashMap::new() }) }
    }

    /// The name that the next record will get.
    pub fn next(&self) -> Ref {
        lock(&self.inner).next
    }

    /// Goes on from `next`, and says whether that meant forgetting anything.
    pub(crate) fn restart(&self, next: Ref) -> bool {
        let mut inner = lock(&self.inner);
        let differs = inner.next != next || !inner.unsaved.is_empty();
        if differs {
            *inner = Inner { next, unsaved: Vec::new(), entries: HashMap::new() };
        }
        differs
    }

    /// The records that are not stored yet. They stay readable here until [`saved`](Self::saved).
    pub fn unsaved(&self) -> Vec<(Ref, Arc<[u8]>)> {
        lock(&self.inner).unsaved.clone()
    }

    /// The same, and numbers the next record with a multiple of `round`, so that a number tells which batch it is in.
    pub fn unsaved_batch(&self, round: u64) -> Vec<(Ref, Arc<[u8]>)> {
        let mut inner = lock(&self.inner);
        inner.next.number = inner.next.number.next_multiple_of(round);
        inner.unsaved.clone()
    }

    /// Lets go of the records numbered below `number`.
    pub fn saved(&self, number: u64) {
        lock(&self.inner).unsaved.retain(|(record, _)| record.number >= number);
    }

    /// Stores plain text, such as a prompt or a reason.
    pub fn put_text(&self, text: &str) -> Ref {
        self.put_bytes(text.as_bytes().into())
    }

    pub fn put(&self, value: &impl Serialize) -> Ref {
        self.put_bytes(serde_json::to_vec(value).expect("records have only string keys").into())
    }

    pub(crate) fn put_bytes(&self, bytes: Arc<[u8]>) -> Ref {
        let mut inner = lock(&self.inner);
        let record = inner.next;
        inner.next.number += 1;
        inner.unsaved.push((record, bytes));
        record
    }

    pub(crate) fn put_entry(&self, entry: Entry) -> Text {
        let text = Text { record: self.put(&entry), tokens: entry.tokens() };
        self.remember(text.record, Arc::new(entry));
        text
    }

    /// Stores what hame says to the model in the user's place.
    pub fn put_aside(&self, text: impl Into<String>) -> Text {
        self.put_entry(Entry::aside(text))
    }

    fn remember(&self, record: Ref, entry: Arc<Entry>) {
        let entries = &mut lock(&self.inner).entries;
        if entries.len() >= CACHED {
            entries.clear();
        }
        entries.insert(record, entry);
    }

    pub(crate) async fn bytes(&self, record: Ref) -> Result<Arc<[u8]>> {
        let unsaved = lock(&self.inner).unsaved.iter().find(|(each, _)| *each == record).map(|(_, b)| Arc::clone(b));
        match unsaved {
            Some(bytes) => Ok(bytes),
            None => self.shelf.read(record).await,
        }
    }

    pub async fn text(&self, record: Ref) -> Result<String> {
        str::from_utf8(&self.bytes(record).await?).map(str::to_owned).map_err(|error| damaged(record, error))
    }

    pub async fn get<T: DeserializeOwned>(&self, record: Ref) -> Result<T> {
        serde_json::from_slice(&self.bytes(record).await?).map_err(|error| damaged(record, error))
    }

    pub(crate) async fn entry(&self, record: Ref) -> Result<Arc<Entry>> {
        if let Some(entry) = lock(&self.inner).entries.get(&record) {
            return Ok(Arc::clone(entry));
        }
        let entry: Arc<Entry> = Arc::new(self.get(record).await?);
        self.remember(record, Arc::clone(&entry));
        Ok(entry)
    }

    /// The text of a stored message.
    pub async fn message_text(&self, record: Ref) -> Result<String> {
        Ok(self.entry(record).await?.message.text().into())
    }

    pub(crate) async fn call(&self, call: CallRef) -> Result<Call> {
        let reply = self.entry(call.reply).await?;
        reply.calls().get(call.index).cloned().ok_or_else(|| damaged(call.reply, "a call is missing"))
    }

    /// A message's text as it was before it was cut for the model.
    pub(crate) async fn uncut(&self, entry: &Entry) -> Result<String> {
        match entry.call.as_ref().and_then(|call| call.uncut) {
            Some(uncut) => self.text(uncut).await,
            None => Ok(entry.message.text().into()),
        }
    }

    /// The message that a piece stands for.
    pub(crate) async fn piece(&self, piece: &Piece) -> Result<Arc<Entry>> {
        match piece {
            Piece::Stored(record) => self.entry(*record).await,
            Piece::Closed { call, why } => Ok(Arc::new(Box::pin(self.closed(*call, why)).await?)),
            Piece::Circling(times) => {
                let warning = format!(
                    "Warning: you have made the same call and got the same result {times} times in a row. \
                     Try something else or give your answer; if you keep repeating it, the turn will be stopped."
                );
                Ok(Arc::new(Entry { at: 0, ..Entry::aside(warning) }))
            }
        }
    }

    async fn closed(&self, call: CallRef, why: &Closure) -> Result<Entry> {
        let (mut record, mut at) = (CallRecord::default(), self.entry(call.reply).await?.at);
        if let Closure::Denied(approval) | Closure::InterruptedAfter(approval) = why {
            let request: Request = self.get(approval.request).await?;
            (record.arguments, record.judgement) = (Some(request.pending.arguments), Some(request.judgement));
            (record.decision, at) = (Some(approval.note), self.get::<DecisionNote>(approval.note).await?.at);
        }
        let (status, text) = match why {
            Closure::Interrupted | Closure::InterruptedAfter(_) => {
                let advice = "It may or may not have had its effect; check before you repeat it.";
                (CallStatus::Error, format!("the call was interrupted while it ran. {advice}"))
            }
            Closure::NeverStarted => (CallStatus::Error, "the turn was interrupted before this call ran.".into()),
            Closure::Abandoned(transcript) => {
                record.thread = Some(transcript.clone());
                (CallStatus::Error, "the subagent was interrupted; it may have done part of the task.".into())
            }
            Closure::Refused(reason) => (CallStatus::Blocked, self.message_text(*reason).await?),
            Closure::Denied(approval) => {
                let note: DecisionNote = self.get(approval.note).await?;
                let reason = if note.reason.is_empty() { "no reason was given" } else { &note.reason };
                (CallStatus::Blocked, format!("a person denied this call: {reason}"))
            }
        };
        let Call { id, tool, .. } = self.call(call).await?;
        let result = ToolResult::new(id, tool, status, format!("{status}: {text}"));
        Ok(Entry { at, call: Some(Box::new(record)), ..Entry::new(Message::Tool(result)) })
    }
}

pub(crate) fn damaged(record: Ref, why: impl std::fmt::Display) -> Error {
    Error::store(format!("the store is damaged at record {record} ({why}); restore it from a backup"))
}
