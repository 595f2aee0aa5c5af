//! A session whole, as people read it: every message, with uncut results, verdicts and approvals.

use std::collections::HashMap;

use hame_core::machine::{Machine, Piece, Transcript};
use hame_core::message::{CallStatus, Image, Message, Usage};
use hame_core::{Part, Ref, Verdict};
use serde::Serialize;
use serde_json::Value;

use crate::executor::{arguments_of, result_of};
use crate::records::{Author, DecisionNote, Entry, Link, Records};
use crate::{Result, RunResult};

/// A session whole, from its first prompt, whatever compaction has taken from the model's context.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct History {
    /// What happened, in order.
    pub items: Vec<HistoryItem>,
    /// Where its last turn stands.
    pub last_turn: RunResult,
}

/// One thing that happened. `at` is in milliseconds since 1970, and 0 if it is not known.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum HistoryItem {
    /// The user's prompt or steering, or a subagent's task.
    #[non_exhaustive]
    Prompt {
        text: String,
        /// The name of each PDF and the media type of each image. Text files are in `text`.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<String>,
        at: u64,
    },
    /// What hame told the model: feedback or a warning.
    #[non_exhaustive]
    Feedback { text: String, at: u64 },
    /// What took the place of earlier messages in the model's context.
    #[non_exhaustive]
    Summary {
        text: String,
        at: u64,
        /// If the model has a price.
        #[serde(skip_serializing_if = "Option::is_none")]
        cost_usd: Option<f64>,
    },
    /// A reply. Its calls follow as items of their own.
    #[non_exhaustive]
    Reply {
        text: String,
        reasoning: String,
        model: String,
        usage: Usage,
        /// If the model has a price.
        #[serde(skip_serializing_if = "Option::is_none")]
        cost_usd: Option<f64>,
        seconds: f64,
        at: u64,
    },
    /// A call, with its result if it has one.
    Call(Box<RecordedCall>),
}

/// A call, and what came of it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RecordedCall {
    /// The call's id, which is unique in the session.
    pub call: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments that were judged; a string if the model wrote no JSON.
    pub arguments: Value,
    /// How it ended, if it has.
    pub status: Option<CallStatus>,
    /// The whole result, of which the model may have seen only the head and the tail.
    pub output: String,
    /// How many bytes of that the model saw.
    pub shown_bytes: usize,
    /// The command's exit code, if the call ran one to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The images that the tool returned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    /// Whether the call itself was malformed.
    pub invalid: bool,
    /// What the rules and policies said, if it came as far as them.
    #[serde(flatten)]
    pub verdict: Option<Verdict>,
    /// What a person said, if one was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<RecordedDecision>,
    /// How long it took.
    pub seconds: f64,
    /// When it ended, in milliseconds since 1970.
    pub at: u64,
    /// If it started a subagent, what that did.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagent: Vec<HistoryItem>,
}

/// Who decided a call, when and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecordedDecision {
    /// Whether they let it run.
    pub approved: bool,
    /// Who they are.
    pub by: String,
    /// When, in milliseconds since 1970.
    pub at: u64,
    /// The reason for a denial.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

pub async fn read(records: &Records, machine: &Machine, session: &str, is_priced: bool) -> Result<History> {
    let at_work = machine.children().into_iter().map(|(call, child)| ((call.reply, call.index), child.transcript));
    let items = items(records, machine.transcript(), &at_work.collect()).await?;
    Ok(History { items, last_turn: result_of(records, machine, session, is_priced).await? })
}

/// Every piece of a transcript, in order.
async fn pieces(records: &Records, transcript: &Transcript) -> Result<Vec<Piece>> {
    let (mut stretches, mut next) = (vec![transcript.tail.clone()], transcript.head);
    while let Some(record) = next {
        let link: Link = records.get(record).await?;
        next = link.parent;
        stretches.push(link.pieces);
    }
    Ok(stretches.into_iter().rev().flatten().collect())
}

/// Every message of the session's own conversation, with results as the model saw them.
pub async fn messages(records: &Records, machine: &Machine) -> Result<Vec<Message>> {
    let mut messages = Vec::new();
    for piece in pieces(records, machine.transcript()).await? {
        let entry = records.piece(&piece).await?;
        messages.extend((entry.author != Author::Summary).then(|| Message::clone(&entry.message)));
    }
    Ok(messages)
}

type AtWork = HashMap<(Ref, usize), Transcript>;

async fn items(records: &Records, transcript: &Transcript, at_work: &AtWork) -> Result<Vec<HistoryItem>> {
    // Results come in call order, so `open` is the place of the call that the next one belongs to.
    let (mut all, mut open) = (Vec::new(), 0);
    for piece in pieces(records, transcript).await? {
        let entry = records.piece(&piece).await?;
        let text = entry.message.text().to_owned();
        let at = entry.at;
        let cost_usd = entry.nano_usd.map(|nano| nano as f64 / 1e9);
        match (&*entry.message, entry.author) {
            (Message::Assistant(reply), _) => {
                let (reasoning, model) = (reply.reasoning.clone(), entry.model.clone().unwrap_or_default());
                let (usage, seconds) = (reply.usage, entry.seconds());
                // A script's call is recorded as a reply that no model gave.
                if entry.author != Author::Harness {
                    all.push(HistoryItem::Reply { text, reasoning, model, usage, cost_usd, seconds, at });
                }
                open = all.len();
                for (index, call) in reply.calls.iter().enumerate() {
                    let (arguments, tool) = (arguments_of(call), call.tool.clone());
                    let mut call = RecordedCall { call: call.id.clone(), tool, arguments, at, ..Default::default() };
                    if let Piece::Stored(reply) = piece
                        && let Some(child) = at_work.get(&(reply, index))
                    {
                        call.subagent = Box::pin(items(records, child, at_work)).await?;
                    }
                    all.push(HistoryItem::Call(Box::new(call)));
                }
            }
            (Message::Tool(_), _) => {
                if let Some(HistoryItem::Call(call)) = all.get_mut(open) {
                    complete(records, call, &entry, at_work).await?;
                }
                open += 1;
            }
            (message, Author::User) => all.push(HistoryItem::Prompt { text, attachments: attachments_of(message), at }),
            (_, Author::Harness | Author::Provider) => all.push(HistoryItem::Feedback { text, at }),
            (_, Author::Summary) => all.push(HistoryItem::Summary { text, at, cost_usd }),
        }
    }
    Ok(all)
}

fn attachments_of(message: &Message) -> Vec<String> {
    let Message::UserParts(prompt) = message else { return Vec::new() };
    let label = |part: &Part| match part {
        Part::Image(image) => Some(image.media_type.clone()),
        Part::Pdf { name, .. } => Some(name.clone()),
        _ => None,
    };
    prompt.parts().iter().filter_map(label).collect()
}

async fn complete(records: &Records, call: &mut RecordedCall, entry: &Entry, at_work: &AtWork) -> Result<()> {
    let Message::Tool(result) = &*entry.message else { return Ok(()) };
    let record = entry.call.as_deref().cloned().unwrap_or_default();
    (call.status, call.output, call.shown_bytes) =
        (Some(result.status), records.uncut(entry).await?, result.output.len());
    (call.images, call.invalid, call.seconds, call.at) =
        (result.images.clone(), record.invalid, entry.seconds(), entry.at);
    call.exit_code = record.exit_code;
    call.verdict = record.judgement.map(|judgement| judgement.verdict);
    call.arguments = record.arguments.unwrap_or(call.arguments.take());
    if let Some(note) = record.decision {
        let DecisionNote { approved, by, at, reason, .. } = records.get(note).await?;
        call.decision = Some(RecordedDecision { approved, by, at, reason });
    }
    if let Some(child) = record.thread {
        call.subagent = Box::pin(items(records, &child, at_work)).await?;
    }
    Ok(())
}
