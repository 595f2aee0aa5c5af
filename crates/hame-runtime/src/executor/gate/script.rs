//! The calls that a command makes with `hame-call`. They take the same path as the model's, and meet more refusals.

use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use hame_core::machine::{CallRef, CallWork, Outcome, Piece, ThreadView, Transcript};
use hame_core::message::{Call, CallStatus, Message, Reply};
use hame_core::{Risk, Verdict, size};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Stopped;
use crate::Context;
use crate::executor::Scope;
use crate::executor::Toolbox;
use crate::executor::WorkContext;
use crate::executor::conversation::unlocked_tools;
use crate::records::{Author, Entry};
use crate::tools::tool::{Action, SubjectArgument};
use crate::workspace::shell::ScriptGate;
use crate::{Result, Tool, ToolCall, lock, text};

const HOLDS_SECRET: &str = "the arguments hold a secret";
const MOST_CALLS: usize = 10_000;
/// Their records stay in memory until the command ends.
const MOST_BYTES: usize = 256 << 20;

/// The calls of one command.
pub(super) struct Script {
    /// Weak, since a job that the scope owns may keep this.
    scope: Weak<Scope>,
    thread: ThreadView,
    tainted_by: Option<String>,
    unlocked: OnceCell<Vec<String>>,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    /// Each call, then its result.
    pieces: Vec<Piece>,
    calls: usize,
    bytes: usize,
}

impl Script {
    pub fn new(scope: &Arc<Scope>, work: &CallWork) -> Self {
        let (thread, tainted_by) = (work.thread.clone(), work.tainted_by.clone());
        Self { scope: Arc::downgrade(scope), thread, tainted_by, unlocked: OnceCell::new(), made: Mutex::default() }
    }

    /// The record of its calls, if it made any.
    pub fn transcript(&self) -> Option<Transcript> {
        let tail = std::mem::take(&mut lock(&self.made).pieces);
        (!tail.is_empty()).then_some(Transcript { head: None, tail })
    }

    /// Why no script may call this tool, if none may.
    pub async fn refusal(&self, context: &WorkContext, toolbox: &Toolbox, tool: &Tool) -> Result<Option<Stopped>> {
        let (name, traits) = (tool.name(), &tool.traits);
        let why = if tool.risk != Risk::Read
            || matches!(tool.action, Action::Delegate)
            || matches!(traits.subject, SubjectArgument::Harmless)
        {
            "is no tool that only reads"
        } else if context.scope.rules().any(|rules| rules.is_untrusted(name, traits.alias.as_deref())) {
            "is untrusted"
        } else if traits.open_world {
            "reaches the world outside the sandbox"
        } else if traits.deferred && !self.is_offered(context, toolbox, name).await? {
            "is not on offer yet"
        } else {
            return Ok(None);
        };
        Ok(Some(refused(&format!("{name} {why}"))))
    }

    async fn is_offered(&self, context: &WorkContext, toolbox: &Toolbox, name: &str) -> Result<bool> {
        let reading = || unlocked_tools(&context.scope.records, &self.thread.transcript);
        let unlocked = self.unlocked.get_or_try_init(reading).await?;
        Ok(toolbox.offered(context.subagent(), unlocked).iter().any(|spec| spec.name == name))
    }

    /// Gives the call's number, unless the command has used up its share.
    fn count(&self, bytes: usize) -> Result<usize, String> {
        let mut made = lock(&self.made);
        if made.calls >= MOST_CALLS || made.bytes > MOST_BYTES {
            return Err(format!(
                "one command makes at most {MOST_CALLS} calls, of {} in all",
                size::describe(MOST_BYTES)
            ));
        }
        made.calls += 1;
        made.bytes += bytes;
        Ok(made.calls)
    }

    async fn pass(&self, context: &WorkContext, call: Call, holds_secret: bool) -> Result<Result<String, String>> {
        let records = &context.scope.records;
        let mut reply = Reply::default();
        reply.calls.push(call.clone());
        let reply =
            records.put_entry(Entry { author: Author::Harness, ..Entry::new(Message::Assistant(reply)) }).record;
        lock(&self.made).pieces.push(Piece::Stored(reply));

        let outcome = if holds_secret {
            super::Passage::new(&call).stopped(context, refused(HOLDS_SECRET))
        } else {
            let work = CallWork {
                thread: self.thread.clone(),
                call: CallRef { reply, index: 0 },
                risk: Risk::Read,
                approval: None,
                tainted_by: self.tainted_by.clone(),
                grants: Vec::new(),
            };
            super::pass_for(context.clone(), work, Some(self)).await?
        };
        let Outcome::Called { result, .. } = outcome else { return Ok(Err("call the tool directly".into())) };
        lock(&self.made).pieces.push(Piece::Stored(result.record));
        let entry = records.entry(result.record).await?;
        let output = records.uncut(&entry).await?;
        lock(&self.made).bytes += output.len();
        let is_ok = matches!(&*entry.message, Message::Tool(result) if result.status == CallStatus::Ok);
        Ok(if is_ok { Ok(output) } else { Err(output) })
    }
}

#[async_trait]
impl ScriptGate for Script {
    async fn call(&self, context: &Context, tool: &str, arguments: &str) -> Result<String, String> {
        let scope = self.scope.upgrade().ok_or("the session has ended")?;
        let context = &WorkContext { scope, public: context.clone() };
        let number = self.count(arguments.len())?;
        let id = format!("{}.{number}", context.call().unwrap_or_default());
        let tool = text::clip(&context.redact(tool), 200).into_owned();
        // Escapes can spell a secret in many ways, and the record must hold none of them.
        let plain = serde_json::from_str::<Value>(arguments).map_or(arguments.into(), |parsed| parsed.to_string());
        let redacted = context.redact(&plain);
        let holds_secret = redacted != plain;
        let passed = self.pass(context, Call::new(id, tool, redacted), holds_secret).await;
        passed.unwrap_or_else(|error| Err(context.redact(&error.to_string())))
    }
}

/// Why a script may not make this call of a tool that it may use, if it may not.
pub(super) fn refusal_of_call(context: &WorkContext, call: &ToolCall, verdict: &Verdict) -> Option<Stopped> {
    let arguments = call.arguments.to_string();
    match verdict {
        _ if context.redact(&arguments) != arguments => Some(refused(HOLDS_SECRET)),
        Verdict::Ask(reason) => Some(refused(&format!("it needs approval ({reason})"))),
        _ => None,
    }
}

fn refused(why: &str) -> Stopped {
    Stopped::Blocked(format!("{why}, so a script cannot make this call; call the tool directly"))
}
