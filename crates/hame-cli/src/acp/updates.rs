//! What the editor is shown of one session: events and history, as its updates.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate, ToolCallStatus, ToolCallUpdateFields, ToolKind};
use hame::words::{call_summary, one_line, visible};
use hame::{CallStatus, Event, HistoryItem, PendingCall, PlanStep, StepStatus};
use serde::Deserialize;
use serde_json::Value;

use super::wire::Editor;

/// Each update replaces a call's content, so only the end of its output is kept while it runs.
const OUTPUT_KEPT: usize = 8 * 1024;

pub struct Updates {
    editor: Rc<Editor>,
    session: String,
    workspace: Option<PathBuf>,
    shows_notices: bool,
    /// How many calls have had each id, since the editor needs a new one each time.
    uses: HashMap<String, u64>,
    /// The calls that have no result yet, with their output so far.
    open: HashMap<String, String>,
    /// How much of the current reply has been sent.
    streamed: usize,
}

impl Updates {
    pub fn new(editor: Rc<Editor>, session: String, workspace: Option<PathBuf>, shows_notices: bool) -> Self {
        Self { editor, session, workspace, shows_notices, uses: HashMap::new(), open: HashMap::new(), streamed: 0 }
    }

    pub fn send(&self, update: SessionUpdate) {
        self.editor.notify("session/update", acp::SessionNotification::new(self.session.clone(), update));
    }

    pub fn event(&mut self, event: &Event) {
        match event {
            Event::Text { text, subagent: None, .. } => {
                self.streamed += text.len();
                self.say(text);
            }
            Event::Reasoning { text, subagent: None, .. } => self.send(SessionUpdate::AgentThoughtChunk(chunk(text))),
            Event::Reply { text, subagent: None, .. } => {
                let sent = std::mem::take(&mut self.streamed);
                self.say(text.get(sent..).unwrap_or_default());
            }
            Event::Retracted { reason, replacement, subagent: None, .. } => {
                self.note(&format!("that reply is withdrawn ({reason})"));
                self.say(replacement.as_deref().unwrap_or_default());
            }
            Event::Retry { message, subagent, .. } => {
                if subagent.is_none() && std::mem::take(&mut self.streamed) > 0 {
                    self.note(&format!("that reply broke off, and begins again: {message}"));
                } else if self.shows_notices {
                    self.notice(&format!("trying again: {message}"));
                }
            }
            Event::ToolCall { call, tool, arguments, subagent, .. } => {
                self.begin(call, tool, arguments, subagent.as_deref())
            }
            Event::Progress { call, message, .. } => self.progress(call, message),
            Event::Plan { steps, subagent: None, .. } => self.plan(steps),
            Event::ToolResult { call, status, output, exit_code, edit, .. } => {
                let diff = edit
                    .as_ref()
                    .map(|edit| acp::Diff::new(self.path(&edit.path), &edit.new).old_text(edit.old.clone()));
                // The result of a call that was cut off lacks what it had printed.
                let printed = self.open.get(call).filter(|_| *status == CallStatus::Error);
                let printed = printed.filter(|printed| !output.contains(printed.trim_end()));
                let output = printed.cloned().unwrap_or_default() + output;
                let content = diff.map_or_else(|| fenced("", &output), Into::into);
                self.end(call, *status == CallStatus::Ok && exit_code.unwrap_or(0) == 0, content);
            }
            Event::Notice { message, .. } => self.notice(message),
            Event::Finished(_) => self.streamed = 0,
            _ => {}
        }
    }

    pub fn history(&mut self, items: &[HistoryItem], subagent: Option<&str>) {
        for item in items {
            match item {
                HistoryItem::Prompt { text, .. } if subagent.is_none() => {
                    self.send(SessionUpdate::UserMessageChunk(chunk(text)))
                }
                HistoryItem::Reply { text, reasoning, .. } if subagent.is_none() => {
                    if !reasoning.is_empty() {
                        self.send(SessionUpdate::AgentThoughtChunk(chunk(reasoning)));
                    }
                    self.say(text);
                }
                HistoryItem::Call(call) => {
                    self.begin(&call.call, &call.tool, &call.arguments, subagent);
                    self.history(&call.subagent, Some(&call.tool));
                    let Some(status) = call.status else { continue };
                    let is_done = status == CallStatus::Ok && call.exit_code.unwrap_or(0) == 0;
                    let diff = self.diff(&call.tool, &call.arguments).filter(|_| is_done);
                    let seen = &call.output[..call.output.floor_char_boundary(call.shown_bytes)];
                    self.end(&call.call, is_done, diff.unwrap_or_else(|| fenced("", seen)));
                    if let ("plan", true, Ok(steps)) =
                        (&*call.tool, is_done, Vec::deserialize(&call.arguments["steps"]))
                    {
                        self.plan(&steps);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn say(&self, text: &str) {
        if !text.is_empty() {
            self.send(SessionUpdate::AgentMessageChunk(chunk(text)));
        }
    }

    /// hame's own words among the model's. They may quote anything.
    pub fn note(&self, text: &str) {
        self.say(&format!("\n\n{}\n\n", fence("", text)));
    }

    pub fn patch(&self, diff: &hame::Diff) {
        self.say(&fence("diff", &diff.patch));
        for file in &diff.left_out {
            self.note(&format!("Changed too: {} ({})", file.path.display(), file.reason));
        }
    }

    pub fn notice(&self, message: &str) {
        if !self.shows_notices {
            return self.note(&format!("hame: {message}"));
        }
        self.send(SessionUpdate::Notice(acp::Notice::new(acp::NoticeSeverity::Info, visible(message))));
    }

    /// Shows a call, unless it is shown already.
    pub fn begin(&mut self, call: &str, tool: &str, arguments: &Value, subagent: Option<&str>) {
        if self.open.contains_key(call) {
            return;
        }
        self.open.insert(call.into(), String::new());
        *self.uses.entry(call.into()).or_default() += 1;
        let title = match (tool, arguments["command"].as_str()) {
            ("bash", Some(command)) => one_line(command, 400),
            _ => call_summary(tool, arguments, 200),
        };
        let title = subagent.map(|name| format!("{name}: ")).unwrap_or_default() + &title;
        let kind = kind_of(tool);
        let path = arguments["path"].as_str().filter(|_| matches!(kind, ToolKind::Read | ToolKind::Edit));
        let locations = path.map(|path| acp::ToolCallLocation::new(self.path(path)));
        let shown = acp::ToolCall::new(self.id(call), title).kind(kind).status(ToolCallStatus::InProgress);
        self.send(SessionUpdate::ToolCall(
            shown.locations(locations.into_iter().collect()).raw_input(arguments.clone()),
        ));
    }

    pub fn end(&mut self, call: &str, is_done: bool, content: acp::ToolCallContent) {
        if self.open.remove(call).is_some() {
            let status = if is_done { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
            self.update(call, ToolCallUpdateFields::new().status(status).content(vec![content]));
        }
    }

    /// Ends the calls that a stopped turn has left without a result.
    pub fn end_open(&mut self) {
        for call in self.open.keys().cloned().collect::<Vec<_>>() {
            self.end(&call, false, "Stopped.".into());
        }
    }

    pub fn mark_running(&self, call: &str) {
        self.update(call, ToolCallUpdateFields::new().status(ToolCallStatus::InProgress));
    }

    /// All that the person approves: why it asks, every argument, and an edit's diff.
    pub fn question(&mut self, call: &PendingCall) -> acp::ToolCallUpdate {
        self.begin(&call.call, &call.tool, &call.arguments, call.subagent.as_deref());
        let only_command =
            call.arguments.as_object().is_some_and(|arguments| arguments.len() == 1 && call.tool == "bash");
        let whole = match (&call.preview, call.arguments["command"].as_str()) {
            (Some(patch), _) => fenced("diff", patch),
            (_, Some(command)) if only_command => fenced("sh", command),
            _ => fenced("json", &format!("{:#}", call.arguments)),
        };
        let content = vec![fenced("", &call.reason), whole];
        let fields = ToolCallUpdateFields::new().status(ToolCallStatus::Pending).content(content);
        acp::ToolCallUpdate::new(self.id(&call.call), fields.raw_input(call.arguments.clone()))
    }

    /// The id by which the editor knows the latest call that had this one.
    pub fn id(&self, call: &str) -> String {
        match self.uses.get(call) {
            Some(uses @ 2..) => format!("{call}#{uses}"),
            _ => call.into(),
        }
    }

    fn progress(&mut self, call: &str, lines: &str) {
        let Some(output) = self.open.get_mut(call) else { return };
        output.extend([lines.trim_end_matches('\n'), "\n"]);
        output.drain(..output.floor_char_boundary(output.len().saturating_sub(OUTPUT_KEPT)));
        let content = vec![fenced("", output)];
        self.update(call, ToolCallUpdateFields::new().content(content));
    }

    fn plan(&self, steps: &[PlanStep]) {
        let entry = |step: &PlanStep| {
            let status = match step.status {
                StepStatus::Done => acp::PlanEntryStatus::Completed,
                StepStatus::Doing => acp::PlanEntryStatus::InProgress,
                _ => acp::PlanEntryStatus::Pending,
            };
            acp::PlanEntry::new(&step.text, acp::PlanEntryPriority::Medium, status)
        };
        self.send(SessionUpdate::Plan(acp::Plan::new(steps.iter().map(entry).collect())));
    }

    /// A recorded edit, as far as its arguments tell.
    fn diff(&self, tool: &str, arguments: &Value) -> Option<acp::ToolCallContent> {
        let text = |key| arguments[key].as_str().map(str::to_owned);
        let (old, new) = match tool {
            "edit_file" => (text("old_string"), text("new_string")?),
            "write_file" => (None, text("content")?),
            _ => return None,
        };
        Some(acp::Diff::new(self.path(&text("path")?), new).old_text(old).into())
    }

    fn update(&self, call: &str, fields: ToolCallUpdateFields) {
        self.send(SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(self.id(call), fields)));
    }

    fn path(&self, path: &str) -> PathBuf {
        self.workspace.clone().unwrap_or_else(|| "/".into()).join(path).components().collect()
    }
}

fn kind_of(tool: &str) -> ToolKind {
    match tool {
        "read_file" | "read_output" => ToolKind::Read,
        "edit_file" | "write_file" => ToolKind::Edit,
        "grep" | "list_files" | "find_tools" => ToolKind::Search,
        "bash" | "job" => ToolKind::Execute,
        "plan" => ToolKind::Think,
        "connect" => ToolKind::Fetch,
        _ => ToolKind::Other,
    }
}

fn chunk(text: &str) -> acp::ContentChunk {
    acp::ContentChunk::new(text.into())
}

fn fenced(language: &str, text: &str) -> acp::ToolCallContent {
    fence(language, text).into()
}

/// Editors read text as Markdown, and nothing in `text` can close this block.
fn fence(language: &str, text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}", visible(text.replace("\r\n", "\n").trim_end_matches('\n')))
}
