//! The immutable records of a session, and the buffer that holds them until a driver stores them.

mod format;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hame_core::machine::{CallRef, Closure, Piece, Text};
use hame_core::message::{Call, CallStatus, Message, ToolResult};
use hame_core::state::{Journal, Written};
use hame_core::{Part, Prompt, Ref};
pub(crate) use hame_store::now_millis;
use hame_store::{Body, RecordReader};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use format::{Author, Basis, CallRecord, DecisionNote, Entry, Floor, Judgement, Link, Request, Seen};

use crate::{Error, Result, lock};

/// How many entries stay decoded. Those of the live context are also held by its conversation.
const CACHED: usize = 256;
/// Starts the record of a prompt with parts, which is JSON. No UTF-8 starts so, and any other prompt is plain text.
const PARTS_MARK: u8 = 0xff;

/// Reads a session's records, and holds new ones until the driver has stored them.
pub struct Records {
    reader: Arc<dyn RecordReader>,
    inner: Mutex<Inner>,
}

struct Inner {
    next: Ref,
    unsaved: Vec<(Ref, Body)>,
    entries: HashMap<Ref, Arc<Entry>>,
}

impl Records {
    /// New records are numbered from `next`, which no one else may use.
    pub fn new(reader: Arc<dyn RecordReader>, next: Ref) -> Self {
        Self { reader, inner: Mutex::new(Inner { next, unsaved: Vec::new(), entries: HashMap::new() }) }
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

    /// The records that are not stored yet. They stay readable here until [`saved`](Self::saved). The next record is
    /// numbered with a multiple of `round`, so that a number can tell which batch it is in.
    pub fn unsaved_batch(&self, round: u64) -> Vec<(Ref, Body)> {
        let mut inner = lock(&self.inner);
        inner.next.number = inner.next.number.next_multiple_of(round);
        inner.unsaved.clone()
    }

    /// Lets go of the records numbered below `number`.
    pub fn saved(&self, number: u64) {
        lock(&self.inner).unsaved.retain(|(record, _)| record.number >= number);
    }

    /// Stores a prompt, for `Input::Prompt` or `Input::Steer`.
    pub fn put_prompt(&self, prompt: &Prompt) -> Ref {
        self.put_bytes(prompt_bytes(prompt))
    }

    /// Erases a stored prompt, and puts this one in its place.
    pub(crate) async fn overwrite_prompt(&self, record: Ref, prompt: &Prompt) -> Result<()> {
        Ok(self.reader.overwrite(record, hame_store::Record::new(prompt_bytes(prompt))).await?)
    }

    /// Erases a stored prompt with its files. It then reads as a blank one.
    pub(crate) async fn erase_prompt(&self, record: Ref) -> Result<()> {
        self.overwrite_prompt(record, &Prompt::default()).await
    }

    /// Stores plain text, such as a reason.
    pub fn put_text(&self, text: &str) -> Ref {
        self.put_bytes(text.as_bytes().into())
    }

    /// Stores what is unwritten of a journal.
    pub fn put_journal(&self, journal: &Journal) -> Written {
        journal.write(|record| self.put_value(Arc::new(record)))
    }

    pub fn put(&self, value: &impl Serialize) -> Ref {
        self.put_bytes(serde_json::to_vec(value).expect("records have only string keys").into())
    }

    /// The same as [`put`](Self::put), but the value is encoded only if its store needs that.
    pub(crate) fn put_value(&self, value: Arc<dyn hame_store::ToJson>) -> Ref {
        self.put_body(Body::Value(value))
    }

    pub(crate) fn put_bytes(&self, bytes: Arc<[u8]>) -> Ref {
        self.put_body(Body::Bytes(bytes))
    }

    fn put_body(&self, body: Body) -> Ref {
        let mut inner = lock(&self.inner);
        let record = inner.next;
        inner.next.number += 1;
        inner.unsaved.push((record, body));
        record
    }

    pub(crate) fn put_entry(&self, entry: Entry) -> Text {
        let entry = Arc::new(entry);
        let text = Text { record: self.put_value(Arc::clone(&entry) as _), tokens: entry.tokens() };
        self.remember(text.record, entry);
        text
    }

    /// Stores what hame says to the model in the user's place.
    pub fn put_aside(&self, text: impl Into<String>) -> Text {
        self.put_entry(Entry::aside(text))
    }

    /// The same, for a note that says that the sandbox's processes are gone.
    pub fn put_restart_note(&self, text: &str) -> Text {
        self.put_entry(Entry { restarted_at: Some(now_millis()), ..Entry::aside(text) })
    }

    fn remember(&self, record: Ref, entry: Arc<Entry>) {
        let entries = &mut lock(&self.inner).entries;
        if entries.len() >= CACHED {
            entries.clear();
        }
        entries.insert(record, entry);
    }

    pub(crate) async fn bytes(&self, record: Ref) -> Result<Arc<[u8]>> {
        let unsaved = lock(&self.inner).unsaved.iter().find(|(each, _)| *each == record).cloned();
        match unsaved {
            Some((_, body)) => Ok(body.into_bytes()),
            None => Ok(self.reader.read(record).await?.verified(record)?),
        }
    }

    pub async fn text(&self, record: Ref) -> Result<String> {
        str::from_utf8(&self.bytes(record).await?).map(str::to_owned).map_err(|error| damaged(record, error))
    }

    /// Reads what [`put_prompt`](Self::put_prompt) stored.
    pub async fn prompt(&self, record: Ref) -> Result<Prompt> {
        match &*self.bytes(record).await? {
            [PARTS_MARK, json @ ..] => serde_json::from_slice(json).map_err(|error| damaged(record, error)),
            text => str::from_utf8(text).map(Prompt::from).map_err(|error| damaged(record, error)),
        }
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
            Closure::NeverStarted => (
                CallStatus::Error,
                "the turn was interrupted before this call ran to its end. It changed nothing.".into(),
            ),
            Closure::Abandoned(transcript) => {
                record.thread = Some(transcript.clone());
                (CallStatus::Error, "the subagent was interrupted; it may have done part of the task.".into())
            }
            Closure::Refused(reason) => (CallStatus::Blocked, self.message_text(*reason).await?),
            Closure::Denied(approval) => {
                let note: DecisionNote = self.get(approval.note).await?;
                let reason = if note.reason.is_empty() { "no reason was given" } else { &note.reason };
                let what = if note.is_expiry { "this call did not run" } else { "a person denied this call" };
                (CallStatus::Blocked, format!("{what}: {reason}"))
            }
        };
        let Call { id, tool, .. } = self.call(call).await?;
        let result = ToolResult::new(id, tool, status, format!("{status}: {text}"));
        Ok(Entry { at, call: Some(Box::new(record)), ..Entry::new(Message::Tool(result)) })
    }
}

fn prompt_bytes(prompt: &Prompt) -> Arc<[u8]> {
    if let [Part::Text(text)] = prompt.parts() {
        return text.as_bytes().into();
    }
    let mut bytes = vec![PARTS_MARK];
    serde_json::to_writer(&mut bytes, prompt).expect("a prompt holds only strings");
    bytes.into()
}

pub(crate) fn damaged(record: Ref, why: impl std::fmt::Display) -> Error {
    hame_store::Error::damaged_record(record, why).into()
}
