//! Begins a session with a conversation from elsewhere.

use std::collections::HashSet;

use hame_core::machine::{Input, Piece};
use hame_core::message::{Message, Reply, ToolResult};
use hame_core::{Prompt, size};
use hame_store::now_millis;

use super::Session;
use super::claim::{Claim, CommitOptions};
use super::host::{Change, title_of};
use crate::records::{Entry, Link};
use crate::text::redact::Secrets;
use crate::{Error, ErrorKind, Result};

/// The messages as a provider takes them: redacted, with unique ids, and each call's result after it in call order.
pub(super) fn checked(messages: Vec<Message>, secrets: &Secrets) -> Result<Vec<Message>> {
    let mut checked = Vec::new();
    let mut ids = HashSet::new();
    let mut messages = messages.into_iter().enumerate().peekable();
    while let Some((place, message)) = messages.next() {
        let wrong = |problem: String| Error::config(format!("messages[{place}] cannot be imported: {problem}"));
        let mut added = match message {
            Message::User(text) => vec![checked_prompt(text.into(), secrets).map_err(wrong)?],
            Message::UserParts(prompt) => vec![checked_prompt(prompt, secrets).map_err(wrong)?],
            Message::Assistant(reply) => {
                let mut results = Vec::new();
                while let Some((_, Message::Tool(result))) = messages.next_if(|(_, it)| matches!(it, Message::Tool(_)))
                {
                    results.push(result);
                }
                checked_step(reply, results, &mut ids, secrets).map_err(wrong)?
            }
            _ => return Err(wrong("it is a result that follows no call".into())),
        };
        if added.iter().any(|message| message.text().len() > size::RESULT) {
            return Err(wrong(format!("a message may be at most {}", size::describe(size::RESULT))));
        }
        checked.append(&mut added);
    }
    Ok(checked)
}

fn checked_prompt(prompt: Prompt, secrets: &Secrets) -> Result<Message, String> {
    if prompt.is_blank() {
        return Err("it is empty".into());
    }
    prompt.check().map_err(|error| error.to_string())?;
    Ok(prompt.map_text(|text| secrets.redact(text).into_owned()).into())
}

/// A reply, and then its results. Its reasoning is left out, since providers take that only with their signature.
fn checked_step(
    given: Reply,
    mut results: Vec<ToolResult>,
    ids: &mut HashSet<String>,
    secrets: &Secrets,
) -> Result<Vec<Message>, String> {
    if given.text.trim().is_empty() && given.calls.is_empty() {
        return Err("it is empty".into());
    }
    let mut reply = Reply::say(secrets.redact(&given.text));
    let mut step = Vec::new();
    for mut call in given.calls {
        let place = results.iter().position(|result| result.call == call.id);
        let mut result = results.remove(place.ok_or_else(|| format!("its call {:?} has no result", call.id))?);
        if call.id.is_empty() || !ids.insert(call.id.clone()) {
            call.id = format!("imported_{}", ids.len());
            ids.insert(call.id.clone());
        }
        secrets.scrub_written_json(&mut call.arguments);
        secrets.scrub(&mut result.output);
        result.call.clone_from(&call.id);
        result.tool.clone_from(&call.tool);
        reply.calls.push(call);
        step.push(Message::Tool(result));
    }
    if let Some(stray) = results.first() {
        return Err(format!("the result for {:?} answers none of its calls", stray.call));
    }
    step.insert(0, Message::Assistant(reply));
    Ok(step)
}

impl Session {
    /// Importing the same messages again does nothing, so a program that was cut short can start over.
    pub(super) async fn import(&self, messages: Vec<Message>) -> Result<()> {
        if self.messages().await?.starts_with(&messages) {
            return Ok(());
        }
        let mut claim = Claim::take(self.0.store.host(), self.id(), Change::State).await?;
        let machine = &claim.head().state.machine;
        if machine.turns() > 0 || machine.transcript().head.is_some() {
            let problem = format!("session {} has begun with other messages; import these under a new id", self.id());
            return Err(Error::new(ErrorKind::Refused, problem));
        }
        let first_prompt = messages.iter().find(|it| matches!(it, Message::User(_) | Message::UserParts(_)));
        claim.header().title = title_of(first_prompt.map_or("", Message::text));

        let records = claim.records();
        let mut link = Link { parent: None, pieces: Vec::new(), floor: None };
        let mut tokens = 0;
        for message in messages {
            let stored = records.put_entry(Entry { at: 0, ..Entry::new(message) });
            link.pieces.push(Piece::Stored(stored.record));
            tokens += stored.tokens;
        }
        let input = Input::Imported { head: records.put(&link), tokens };
        claim.state().step(now_millis(), input, None).map_err(|why| Error::refused(self.id(), why))?;
        claim.commit(&records, CommitOptions::default()).await?;
        claim.release().await;
        Ok(())
    }
}
