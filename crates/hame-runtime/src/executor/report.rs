//! Turns the machine's notes and stops, which hold only references, into events and results.

use hame_core::machine::{Limit, Machine, Note, Stop};
use hame_core::message::Message;

use crate::records::{Author, Entry, Records, Request};
use crate::tools::tool::arguments_of;
use crate::{Event, Failure, FailureKind, PendingCall, Result, RunResult};

pub async fn event_of(records: &Records, note: Note) -> Result<Event> {
    Ok(match note {
        Note::Reply { agent: subagent, reply } => {
            let entry = records.entry(reply).await?;
            let usage = if let Message::Assistant(reply) = &*entry.message { reply.usage } else { Default::default() };
            Event::Reply { text: entry.message.text().into(), usage, seconds: entry.seconds(), subagent, seq: None }
        }
        Note::Call { agent: subagent, call } => {
            let call = records.call(call).await?;
            Event::ToolCall { arguments: arguments_of(&call), call: call.id, tool: call.tool, subagent, seq: None }
        }
        Note::Result { agent: subagent, piece } => {
            let entry = records.piece(&piece).await?;
            let Message::Tool(result) = &*entry.message else {
                return Err(crate::Error::store("the store is damaged: a call's result is another kind of message"));
            };
            let (call, tool, output) = (result.call.clone(), result.tool.clone(), result.output.clone());
            let exit_code = entry.call.as_ref().and_then(|call| call.exit_code);
            let edit = match entry.call.as_ref().and_then(|call| call.edit) {
                Some(edit) => Some(records.get(edit).await?),
                None => None,
            };
            let (status, seconds) = (result.status, entry.seconds());
            Event::ToolResult { call, tool, status, output, seconds, exit_code, edit, subagent, seq: None }
        }
        Note::ApprovalNeeded { request } => Event::ApprovalNeeded(records.get::<Request>(request).await?.pending),
        Note::Retrying { agent: subagent, reason, delay_millis } => Event::Retry {
            message: records.message_text(reason).await?,
            seconds: delay_millis as f64 / 1e3,
            subagent,
            seq: None,
        },
        Note::Refused { agent: subagent, feedback } => {
            Event::Retracted { reason: records.message_text(feedback).await?, replacement: None, subagent, seq: None }
        }
        Note::Replaced { reply } => Event::Retracted {
            reason: "a post_agent_turn hook changed the answer".into(),
            replacement: Some(records.message_text(reply).await?),
            subagent: None,
            seq: None,
        },
        Note::Compacted { agent, from_tokens, to_tokens } => {
            let whose = agent.map_or("the".into(), |agent| format!("subagent {agent}'s"));
            Event::notice(format!("compacted {whose} context from about {from_tokens} to {to_tokens} tokens"))
        }
        Note::Restored { agent } => {
            let whose = agent.map_or("the".into(), |agent| format!("subagent {agent}'s"));
            Event::notice(format!("compacting did not help, so {whose} context is again as it was"))
        }
        Note::Warning { reason } => Event::notice(records.message_text(reason).await?),
    })
}

/// The calls that wait for a person, in the order of [`Machine::waiting`].
pub async fn pending_calls(records: &Records, machine: &Machine) -> Result<Vec<PendingCall>> {
    let mut calls = Vec::new();
    for request in machine.waiting() {
        calls.push(records.get::<Request>(request).await?.pending);
    }
    Ok(calls)
}

/// Where the last turn stands. Its cost is given if the agent is `priced` or anything was charged, unless part of it
/// has no price.
pub async fn result_of(records: &Records, machine: &Machine, session: &str, priced: bool) -> Result<RunResult> {
    let (answer, reason) = match machine.stop() {
        Some(Stop::Completed { answer }) => (records.message_text(*answer).await?, None),
        Some(Stop::Failed { reason }) => (String::new(), Some(records.message_text(*reason).await?)),
        Some(Stop::Limit(limit)) => (String::new(), Some(describe(*limit))),
        _ => (String::new(), None),
    };
    let failure = match machine.stop() {
        Some(Stop::Failed { reason }) => Some(failure_of(&*records.entry(*reason).await?)),
        _ => None,
    };
    let changed = match machine.changed() {
        Some(record) => records.get(record).await?,
        None => Vec::new(),
    };
    let output_schema = match machine.output_schema() {
        Some(record) => Some(Box::new(records.get(record).await?)),
        None => None,
    };
    let spent = machine.spent();
    Ok(RunResult {
        session: session.into(),
        status: machine.status(),
        answer,
        output_schema,
        usage: spent.usage,
        cost_usd: ((priced || spent.nano_usd > 0) && !spent.unpriced).then_some(spent.nano_usd as f64 / 1e9),
        steps: machine.steps(),
        reason,
        failure,
        outage: failure.is_some_and(Failure::is_outage),
        pending: pending_calls(records, machine).await?,
        changed,
        seq: None,
    })
}

/// A reason that was stored without its kind tells only whose fault it was.
fn failure_of(reason: &Entry) -> Failure {
    let kind = if reason.author == Author::Provider { FailureKind::Unavailable } else { FailureKind::Harness };
    reason.failure.unwrap_or(kind.into())
}

fn describe(limit: Limit) -> String {
    let (reached, key) = match limit {
        Limit::Steps(steps) => (hame_core::count(steps, "step"), "steps"),
        Limit::Tokens(tokens) => (hame_core::count(tokens, "token"), "tokens"),
        Limit::NanoUsd(nano) => (format!("${}", nano as f64 / 1e9), "cost_usd"),
        Limit::Millis(millis) => (hame_core::count(millis as f64 / 1e3, "second"), "seconds"),
        Limit::Circles(times) => {
            let remedy = "send a new prompt that helps it, or resume to let it try again";
            return format!("the model made the same call and got the same result {times} times in a row; {remedy}");
        }
        Limit::Context => {
            let remedy = "raise limits.context_tokens or use a model with a larger context, then resume";
            return format!("the context does not fit even after compaction; {remedy}");
        }
    };
    format!("the turn reached its limit of {reached}; resume to go on with a fresh count, or raise limits.{key}")
}
