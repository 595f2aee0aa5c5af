//! What an AG-UI client sends, and what is new in it.

use hame_core::{Part, Prompt};
use hame_runtime::{Decision, PendingCall, Session};
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Answer, Failure};
use crate::request::from_base64;

/// Its other fields are the page's own tools and state, which the agent does not use.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub thread_id: String,
    pub run_id: String,
    messages: Vec<Message>,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    role: String,
    #[serde(default)]
    content: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: ResumeStatus,
    #[serde(default)]
    payload: Value,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ResumeStatus {
    Resolved,
    Cancelled,
}

/// A person's answer to an interrupt.
pub enum Answered {
    Decided(Decision),
    Abandoned,
}

/// The user's latest words.
pub struct Said {
    /// That of the last message, by which the session knows whether it has had them.
    pub key: String,
    pub prompt: Prompt,
    /// Why some parts are not in the prompt.
    pub skipped: Vec<String>,
}

/// It differs when a call asks once more for a new reason, so that an answer counts only for what was shown.
pub fn interrupt_id(call: &PendingCall) -> String {
    let shown = serde_json::json!([call.arguments, call.reason, call.preview]).to_string();
    format!("{}.{}", call.call, &blake3::hash(shown.as_bytes()).to_hex()[..8])
}

impl Input {
    pub fn has_answers(&self) -> bool {
        self.resume.as_ref().is_some_and(|entries| !entries.is_empty())
    }

    /// The answers to these calls, by their interrupts' ids. Entries for other ids are left out.
    pub fn answers(&self, pending: &[PendingCall]) -> Answer<Vec<(String, Answered)>> {
        let mut answers = Vec::new();
        for id in pending.iter().map(interrupt_id) {
            let Some(entry) = self.resume.iter().flatten().find(|entry| entry.interrupt_id == id) else { continue };
            let decision = match entry.payload["approved"].as_bool() {
                _ if entry.status == ResumeStatus::Cancelled => {
                    answers.push((id, Answered::Abandoned));
                    continue;
                }
                Some(true) => Decision::approve(),
                Some(false) => Decision::deny(entry.payload["reason"].as_str().unwrap_or_default()),
                None => return Err(Failure::invalid(r#"an interrupt's payload must be {"approved": true} or false"#)),
            };
            answers.push((id, Answered::Decided(decision.by(entry.payload["by"].as_str().unwrap_or("AG-UI")))));
        }
        Ok(answers)
    }

    /// Whether the conversation ends with the user's words.
    pub fn ends_with_user(&self) -> bool {
        self.messages.last().is_some_and(|message| message.role == "user")
    }

    /// The user's messages at the end of the conversation, from after the last that `session` has had. If it has had them
    /// all, this is the last alone. What comes before them is the session's to know, whatever the client has made of it.
    pub async fn said(&self, session: &Session) -> Answer<Option<Said>> {
        let mut new = Vec::new();
        for message in self.messages.iter().rev().take_while(|message| message.role == "user") {
            let is_known = session.has_run(&message.id).await?;
            if !is_known || new.is_empty() {
                new.push(message);
            }
            if is_known {
                break;
            }
        }
        let Some(key) = new.first().map(|last| last.id.clone()) else { return Ok(None) };
        let mut parts = Vec::new();
        let mut skipped = Vec::new();
        for content in new.iter().rev().map(|message| &message.content) {
            for part in content.as_array().map_or(std::slice::from_ref(content), Vec::as_slice) {
                match part_of(part) {
                    Ok(part) => parts.push(part),
                    Err(why) => skipped.push(format!("a part of the message is left out: {why}")),
                }
            }
        }
        Ok(Some(Said { key, prompt: parts.into(), skipped }))
    }
}

fn part_of(part: &Value) -> Result<Part, String> {
    if let Some(text) = part.as_str().or(part["text"].as_str()) {
        return Ok(Part::Text(text.into()));
    }
    let source = &part["source"];
    match (source["type"].as_str(), source["value"].as_str(), source["mimeType"].as_str()) {
        (Some("data"), Some(base64), Some(media_type)) => {
            let bytes = from_base64(base64).map_err(|failure| failure.message)?;
            Part::from_media(media_type, &bytes).map_err(|error| error.to_string())
        }
        _ => Err("only text, and files that are sent as data, can be used".into()),
    }
}
