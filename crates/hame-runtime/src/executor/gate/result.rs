//! The end of the gate: a call's output becomes its one recorded result.

use std::borrow::Cow;
use std::time::Instant;

use hame_core::machine::Outcome;
use hame_core::message::{Call, CallStatus, Message, ToolResult};
use hame_core::size;

use super::Stopped;
use super::arguments::as_shell_call;
use crate::executor::WorkContext;
use crate::executor::arguments_of;
use crate::executor::hooks::Hooks;
use crate::records::{CallRecord, Entry};
use crate::tools::read_output;
use crate::{Edit, Output, ToolCall, text};

const MOST_IMAGES: usize = 8;
/// A pinned result, such as a skill's body, is cut only above this size.
const LONGEST_PINNED: usize = 256 << 10;
/// Whatever the limit, the head of a cut result has room for `blocked: `.
const SHORTEST_SHOWN: usize = 20;

/// What is noted of a call on its way through the gate.
pub(super) struct Passage {
    call: String,
    tool: String,
    /// Of the tool's name and the model's arguments.
    digest: u64,
    began: Instant,
    pub earlier_micros: u64,
    pub record: CallRecord,
}

impl Passage {
    pub fn new(call: &Call) -> Self {
        // A call is the same whatever the order and the spacing of its arguments.
        let mut arguments = arguments_of(call);
        arguments.sort_all_objects();
        let (digest, began) = (crate::digest(&[&call.tool, &arguments.to_string()]), Instant::now());
        Self {
            call: call.id.clone(),
            tool: call.tool.clone(),
            digest,
            began,
            earlier_micros: 0,
            record: Default::default(),
        }
    }

    /// The result of a call that did not run.
    pub fn stopped(mut self, context: &WorkContext, stopped: Stopped) -> Outcome {
        self.record.invalid = matches!(stopped, Stopped::Invalid(_));
        let (status, reason) = match stopped {
            Stopped::Blocked(reason) => (CallStatus::Blocked, reason),
            Stopped::Invalid(reason) => (CallStatus::Error, reason),
        };
        self.store(context, status, Output::text(context.redact(&reason)), None)
    }

    /// The result of a call that was allowed.
    pub async fn finish(
        self,
        context: &WorkContext,
        alias: Option<&str>,
        call: &ToolCall,
        ran: Result<Output, String>,
    ) -> Outcome {
        // What holds for the output of `bash` holds for a job's.
        let line = ran.as_ref().ok().and_then(|output| output.shell_line.as_deref());
        let as_shell = line.map(|line| as_shell_call(call, line));
        let alias = as_shell.as_ref().map(|shell| shell.tool.as_str()).or(alias);
        let is_untrusted = context.scope.rules().any(|rules| rules.is_untrusted(&call.tool, alias));
        let untrusted = is_untrusted.then(|| call.tool.clone());
        // The call may have made the file that it printed.
        if context.scope.secrets.is_due() {
            context.scope.find_secrets().await;
        }
        let passed = match ran {
            Ok(mut output) => {
                if let Cow::Owned(redacted) = context.scope.redact(&output.text) {
                    output.text = redacted;
                }
                let mut hooked = Ok(());
                if let Some(as_shell) = &as_shell {
                    hooked = Hooks(context).post_tool_call(as_shell, &mut output).await;
                }
                if hooked.is_ok() {
                    hooked = Hooks(context).post_tool_call(call, &mut output).await;
                }
                match hooked {
                    Ok(()) => Ok(output),
                    Err(reason) => Err(format!("the tool ran, but its result is withheld, because {reason}")),
                }
            }
            Err(reason) => Err(context.redact(&reason)),
        };
        let (status, output) = match passed {
            Ok(output) if output.is_error => (CallStatus::Error, output),
            Ok(output) => (CallStatus::Ok, output),
            Err(reason) => (CallStatus::Blocked, Output::text(reason)),
        };
        self.store(context, status, output, untrusted)
    }

    fn store(
        mut self,
        context: &WorkContext,
        status: CallStatus,
        output: Output,
        untrusted: Option<String>,
    ) -> Outcome {
        let records = &context.scope.records;
        let Output { text: mut whole, mut images, unlocks, pinned, seen, exit_code, edit, is_waiting, plan, .. } =
            output;
        self.record.plan = plan;
        self.record.exit_code = exit_code;
        self.record.edit = edit.map(|edit| {
            let old = edit.old.map(|old| context.redact(&old));
            records.put(&Edit { path: context.redact(&edit.path), old, new: context.redact(&edit.new) })
        });
        if status != CallStatus::Ok {
            whole.insert_str(0, &format!("{status}: "));
        }
        if let Some((head, tail)) = text::ends(&whole, size::RESULT) {
            whole = format!("{head}\n[cut: a result keeps at most {}]\n{tail}", size::describe(size::RESULT));
        }
        let given = images.len();
        images.retain(|image| image.base64.len() / 4 * 3 <= size::IMAGE + 2);
        images.truncate(MOST_IMAGES);
        if images.len() < given {
            let (dropped, each) = (given - images.len(), size::describe(size::IMAGE));
            whole += &format!("\n[{dropped} of its images left out: a result holds {MOST_IMAGES}, of {each} each]");
        }
        let pictured = images.iter().map(|image| image.base64.as_str());
        // A call's id is unique, so with it in the digest a wait never counts as a repeat.
        let parts = [whole.as_str()].into_iter().chain(pictured).chain(is_waiting.then_some(self.call.as_str()));
        let digest = self.digest ^ crate::digest(&parts.collect::<Vec<_>>());

        self.record.unlocks = unlocks;
        self.record.seen = seen;
        let limit =
            context.scope.agent.limits.tool_output_bytes.max(if pinned { LONGEST_PINNED } else { SHORTEST_SHOWN });
        if let Some(cut) = text::cut_result(&self.call, &whole, limit) {
            self.record.uncut = Some(records.put_text(&std::mem::replace(&mut whole, cut)));
            self.record.unlocks.push(read_output::NAME.into());
        }
        let mut result = ToolResult::new(self.call, self.tool, status, whole);
        result.images = images;
        let micros = self.earlier_micros + self.began.elapsed().as_micros() as u64;
        let entry = Entry { micros, pinned, call: Some(Box::new(self.record)), ..Entry::new(Message::Tool(result)) };
        Outcome::Called { result: records.put_entry(entry), digest, untrusted }
    }
}
