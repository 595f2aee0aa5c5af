//! Turns a session's events into AG-UI's.

use hame_runtime::{Event, PendingCall, RunResult, Session, Status};
use serde_json::{Value, json};

use super::input::interrupt_id;

const VERSION: &str = "1.0";

/// One run. Its events collect in `out`.
pub struct Translator {
    thread: String,
    run: String,
    /// What the ids of its messages begin with.
    prefix: String,
    count: u64,
    /// The open message, and what it has said.
    text: Option<(String, String)>,
    reasoning: Option<String>,
    /// The message of the latest reply, to which its calls belong, and what that said.
    reply: Option<(String, String)>,
    pub out: Vec<Value>,
}

impl Translator {
    pub fn start(thread: &str, run: &str) -> Self {
        let started = json!({ "type": "RUN_STARTED", "threadId": thread, "runId": run, "protocolVersion": VERSION });
        Self {
            thread: thread.into(),
            run: run.into(),
            prefix: Session::generate_id(),
            count: 0,
            text: None,
            reasoning: None,
            reply: None,
            out: vec![started],
        }
    }

    /// A subagent's own steps are left out: to the page it is one call.
    pub fn take(&mut self, event: Event) {
        match event {
            Event::Text { text, subagent: None, .. } => self.say(&text),
            Event::Reasoning { text, subagent: None, .. } => self.think(&text),
            Event::Reply { text, subagent: None, .. } => {
                let id = self.complete(&text).unwrap_or_else(|| self.new_id());
                self.reply = Some((id, text));
            }
            Event::ToolCall { call, tool, arguments, subagent: None, .. } => self.call(&call, &tool, &arguments),
            Event::ApprovalNeeded(pending) if pending.subagent.is_some() => {
                self.call(&pending.call, &pending.tool, &pending.arguments);
            }
            Event::ToolResult { call, output, edit, subagent: None, .. } => {
                let id = self.new_id();
                let result =
                    json!({ "type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call, "content": output });
                self.out.push(result);
                if let Some(edit) = edit {
                    self.custom("edit", json!({ "toolCallId": call, "edit": edit }));
                }
            }
            Event::Plan { steps, subagent: None, .. } => self.custom("plan", json!({ "steps": steps })),
            Event::Retracted { reason, subagent: None, .. } => {
                let message = self.reply.as_ref().map(|(id, _)| id.clone());
                self.custom("retracted", json!({ "messageId": message, "reason": reason }));
            }
            Event::Retry { message, subagent: None, .. } => {
                // Text that has been sent cannot be taken back, so the next attempt is a message of its own.
                self.close();
                self.custom("retry", json!({ "message": message }));
            }
            Event::Notice { message, .. } => self.notice(&message),
            _ => {}
        }
    }

    pub fn notice(&mut self, message: &str) {
        self.custom("notice", json!({ "message": message }));
    }

    /// Ends the run as the turn has stopped.
    pub fn finish(&mut self, result: &RunResult) {
        let outcome = match result.status {
            Status::Completed => {
                // A hook may have changed it.
                if self.reply.as_ref().is_some_and(|(_, said)| said.trim() != result.answer.trim()) {
                    self.complete(&result.answer);
                }
                json!({ "type": "success" })
            }
            Status::Waiting => {
                json!({ "type": "interrupt", "interrupts": result.pending.iter().map(interrupt).collect::<Vec<_>>() })
            }
            Status::Cancelled => json!({ "type": "cancelled" }),
            status => {
                let stopped = format!("the turn is {status}; send the message again to go on");
                return self.fail(status.name(), result.reason.as_deref().unwrap_or(&stopped));
            }
        };
        self.end(outcome);
        if let Some(finished) = self.out.last_mut() {
            let (input, output) = (result.usage.input_tokens, result.usage.output_tokens);
            finished["usage"] = json!([{ "inputTokens": input, "outputTokens": output }]);
            if result.status == Status::Completed {
                finished["result"] = result.answer.as_str().into();
            }
        }
    }

    pub fn end(&mut self, outcome: Value) {
        self.close();
        self.out
            .push(json!({ "type": "RUN_FINISHED", "threadId": self.thread, "runId": self.run, "outcome": outcome }));
    }

    pub fn fail(&mut self, code: &str, message: &str) {
        self.close();
        self.out.push(json!({ "type": "RUN_ERROR", "message": message, "code": code }));
    }

    fn say(&mut self, delta: &str) {
        if delta.is_empty() {
            return;
        }
        self.close_reasoning();
        if self.text.is_none() {
            let id = self.new_id();
            self.out.push(json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant" }));
            self.text = Some((id, String::new()));
        }
        if let Some((id, said)) = &mut self.text {
            said.push_str(delta);
            self.out.push(json!({ "type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": delta }));
        }
    }

    /// Sends what the open message lacks of `whole`, or all of it afresh if the two differ. Gives the message's id.
    fn complete(&mut self, whole: &str) -> Option<String> {
        let said = self.text.as_ref().map_or("", |(_, said)| said);
        match whole.strip_prefix(said) {
            Some(rest) => self.say(rest),
            None if said.trim() == whole.trim() => {}
            None => {
                self.close();
                self.say(whole);
            }
        }
        let id = self.text.as_ref().map(|(id, _)| id.clone());
        self.close();
        id
    }

    fn think(&mut self, delta: &str) {
        if self.reasoning.is_none() {
            let id = self.new_id();
            self.out.push(json!({ "type": "REASONING_START", "messageId": id }));
            self.out.push(json!({ "type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning" }));
            self.reasoning = Some(id);
        }
        self.out.push(json!({ "type": "REASONING_MESSAGE_CONTENT", "messageId": self.reasoning, "delta": delta }));
    }

    fn call(&mut self, call: &str, tool: &str, arguments: &Value) {
        self.close();
        let mut start = json!({ "type": "TOOL_CALL_START", "toolCallId": call, "toolCallName": tool });
        if let Some((message, _)) = &self.reply {
            start["parentMessageId"] = message.as_str().into();
        }
        self.out.push(start);
        self.out.push(json!({ "type": "TOOL_CALL_ARGS", "toolCallId": call, "delta": arguments.to_string() }));
        self.out.push(json!({ "type": "TOOL_CALL_END", "toolCallId": call }));
    }

    fn custom(&mut self, name: &str, value: Value) {
        self.out.push(json!({ "type": "CUSTOM", "name": format!("hame.{name}"), "value": value }));
    }

    fn close(&mut self) {
        self.close_reasoning();
        if let Some((id, _)) = self.text.take() {
            self.out.push(json!({ "type": "TEXT_MESSAGE_END", "messageId": id }));
        }
    }

    fn close_reasoning(&mut self) {
        if let Some(id) = self.reasoning.take() {
            self.out.push(json!({ "type": "REASONING_MESSAGE_END", "messageId": id }));
            self.out.push(json!({ "type": "REASONING_END", "messageId": id }));
        }
    }

    fn new_id(&mut self) -> String {
        self.count += 1;
        format!("{}-{}", self.prefix, self.count)
    }
}

fn interrupt(call: &PendingCall) -> Value {
    let properties = json!({ "approved": { "type": "boolean" }, "reason": { "type": "string" } });
    json!({
        "id": interrupt_id(call),
        "reason": "tool_call",
        "toolCallId": call.call,
        "message": format!("{} needs approval: {}", call.tool, call.reason),
        "responseSchema": { "type": "object", "properties": properties, "required": ["approved"] },
        "metadata": call,
    })
}
