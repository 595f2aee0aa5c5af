//! Holds a turn's answer against the output schema and the hooks.

use hame_core::Ref;
use hame_core::machine::Outcome;
use hame_core::message::{Message, Reply};
use serde_json::Value;

use crate::executor::WorkContext;
use crate::executor::hooks::{Hooks, guarded};
use crate::records::Entry;
use crate::schema::Schema;
use crate::{Error, FailureKind, Result};

/// `own_schema` is the record of the turn's own schema, which takes the place of the agent's.
pub(super) async fn check(context: &WorkContext, reply: Ref, own_schema: Option<Ref>) -> Result<Outcome> {
    let records = &context.scope.records;
    let own_schema: Option<Value> = match own_schema {
        Some(record) => Some(records.get(record).await?),
        None => None,
    };
    let compiled = own_schema.as_ref().map(Schema::compile).transpose();
    let compiled = compiled.map_err(|why| Error::failed(format!("the turn's output schema is invalid: {why}")))?;
    let schema = compiled.as_ref().or(context.scope.agent.answer_schema.as_ref());
    let reject = |feedback: String, misfit: bool| {
        // Too many misfits fail the turn, with the last feedback as the reason.
        let failure = misfit.then(|| FailureKind::InvalidAnswer.into());
        Ok(Outcome::Rejected { feedback: records.put_entry(Entry { failure, ..Entry::aside(feedback) }), misfit })
    };
    let said = records.message_text(reply).await?;
    let answer = if schema.is_some() { unfenced(&said) } else { &said };
    if let Some(feedback) = schema.and_then(|schema| misfit(schema, answer)) {
        return reject(feedback, true);
    }
    let hooked = match Hooks(context).post_agent_turn(answer.into()).await {
        Ok(hooked) => context.redact(&hooked),
        Err(reason) => return reject(format!("Your answer was not accepted, because {reason}"), false),
    };
    if let Some(feedback) = schema.filter(|_| hooked != answer).and_then(|schema| misfit(schema, &hooked)) {
        return reject(format!("A hook changed your answer. {feedback}"), true);
    }
    if let Err(reason) = Hooks(context).validate_answer(&hooked).await {
        return reject(format!("Your answer was not accepted, because {reason}"), true);
    }
    if let Some(type_check) = context.scope.agent.type_check.as_ref().filter(|_| schema.is_some()) {
        let checking = type_check(context.public.clone(), hooked.clone(), own_schema);
        if let Err(reason) = guarded(context.scope.agent.limits.call_time(), checking).await {
            return reject(format!("Your answer was not accepted, because {}", context.redact(&reason)), true);
        }
    }
    if hooked != answer {
        return Ok(Outcome::Replaced {
            reply: records.put_entry(with_text(&*records.entry(reply).await?, hooked)).record,
        });
    }
    Ok(Outcome::Accepted { answer: if hooked == said { reply } else { records.put_aside(hooked).record } })
}

/// The reply with another text. Its reasoning and its provider's own parts may repeat the old one, so they go.
fn with_text(entry: &Entry, text: String) -> Entry {
    let mut reply = Reply::say(text);
    if let Message::Assistant(original) = &*entry.message {
        reply.usage = original.usage;
    }
    Entry { message: Message::Assistant(reply).into(), ..entry.clone() }
}

fn misfit(schema: &Schema, answer: &str) -> Option<String> {
    let problem = match serde_json::from_str::<Value>(answer) {
        Ok(answer) => format!("does not fit the output schema: {}", schema.misfit(&answer)?),
        Err(error) => format!("is not the JSON that the output schema demands: {error}"),
    };
    Some(format!("The answer {problem}. Give the whole answer again, as JSON alone."))
}

/// The inside of the code fence, if the answer is not JSON as it stands and has one.
fn unfenced(answer: &str) -> &str {
    let answer = answer.trim();
    let fenced = || {
        let inside = answer.split_once("```")?.1.rsplit_once("```")?.0;
        // No JSON starts with these letters, so they are the fence's label, such as `json5`.
        let labelled = inside.trim_start().starts_with(['j', 'J']);
        Some(if labelled { inside.trim().trim_start_matches(char::is_alphanumeric).trim() } else { inside.trim() })
    };
    if serde_json::from_str::<serde::de::IgnoredAny>(answer).is_ok() { answer } else { fenced().unwrap_or(answer) }
}
