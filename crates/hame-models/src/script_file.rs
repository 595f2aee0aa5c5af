//! `script/FILE`: a model that plays replies from a JSON file.
//!
//! Each reply carries its own place in the script, so a session goes on in any process, also after a fork or a rewind.

use std::io::Read;
use std::path::Path;

use async_trait::async_trait;
use hame_core::message::{Message, Reply, Usage};
use hame_core::{size, text};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Delta, Model, ModelError, ModelErrorKind, OpenError, Request, scripted};

const VERSION: u64 = 1;

#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    #[serde(rename = "version")]
    _version: u64,
    #[serde(default)]
    replies: Vec<Line>,
    #[serde(default)]
    conversations: Vec<Conversation>,
}

/// The replies for a conversation whose first message contains `when`, such as a subagent's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Conversation {
    when: String,
    replies: Vec<Line>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Line {
    text: String,
    reasoning: String,
    calls: Vec<LineCall>,
    usage: Usage,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LineCall {
    tool: String,
    arguments: Option<Value>,
}

/// Where a reply came from.
#[derive(Deserialize)]
struct Place {
    conversation: Option<usize>,
    reply: usize,
}

pub struct ScriptFile {
    name: String,
    script: Script,
}

impl ScriptFile {
    pub fn load(path: &Path) -> Result<Self, OpenError> {
        let file = path.display();
        let fail = |message| OpenError::new("model", message);
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|opened| opened.take(size::REPLY as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| fail(format!("cannot read the script {file}: {error}")))?;
        if bytes.len() > size::REPLY {
            return Err(fail(format!("the script {file} is larger than {}", size::describe(size::REPLY))));
        }
        let json = text::plain(&bytes);
        let invalid = |error: serde_json::Error| fail(format!("{file}:{}: not a script: {error}", error.line()));
        let Versioned { version } = serde_json::from_str(&json).map_err(invalid)?;
        if version != VERSION {
            return Err(fail(format!(
                "the script {file} has version {version}, and this hame reads version {VERSION}"
            )));
        }
        let script = serde_json::from_str(&json).map_err(invalid)?;
        let short_name = path.file_name().unwrap_or_default().display();
        Ok(Self { name: format!("script/{short_name} (scripted)"), script })
    }

    fn next_place(&self, request: &Request<'_>) -> Place {
        let last = request.messages.iter().rev().find_map(|message| match &**message {
            Message::Assistant(reply) => {
                let opaque =
                    reply.opaque.as_ref().filter(|it| it["version"] == VERSION && it["model"] == *self.name)?;
                Place::deserialize(opaque).ok()
            }
            _ => None,
        });
        if let Some(last) = last {
            return Place { reply: last.reply.saturating_add(1), ..last };
        }
        let first = request.messages.first().map_or("", |message| message.text());
        Place { conversation: self.script.conversations.iter().position(|each| first.contains(&each.when)), reply: 0 }
    }
}

#[async_trait]
impl Model for ScriptFile {
    fn name(&self) -> &str {
        &self.name
    }

    fn takes_attachments(&self) -> bool {
        true
    }

    async fn reply(
        &self,
        request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        let place = self.next_place(&request);
        let conversation = place.conversation.and_then(|position| self.script.conversations.get(position));
        let lines = conversation.map_or(&self.script.replies, |conversation| &conversation.replies);
        let line = lines.get(place.reply).ok_or_else(|| {
            let message = format!("{} has no reply left after {}; add one to the file", self.name, lines.len());
            ModelError::new(ModelErrorKind::BadRequest, message)
        })?;
        let mut reply = line.calls.iter().fold(Reply::say(&line.text), |reply, call| {
            reply.and_call(&call.tool, call.arguments.clone().unwrap_or_else(|| json!({})))
        });
        reply.reasoning.clone_from(&line.reasoning);
        reply.usage = line.usage;
        reply.opaque = Some(
            json!({"version": VERSION, "model": self.name, "conversation": place.conversation, "reply": place.reply}),
        );
        scripted::play(&reply, stream);
        Ok(reply)
    }
}
