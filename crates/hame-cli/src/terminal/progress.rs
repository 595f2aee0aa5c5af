//! A running turn on standard error: text as it streams, and each call with its outcome and time.

use std::time::Instant;

use hame_core::message::CallStatus;
use hame_runtime::Event;

use super::call::summary;
use super::streams::{self, DIM, GREEN, RED, YELLOW, paint, tell, tell_part};
use super::visible::{one_line, visible};
use crate::figures::took;

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// Room on a call's line for its mark, outcome and time.
const OUTCOME_WIDTH: usize = 32;

pub struct Progress {
    live: bool,
    /// How many of a result's last lines to show.
    tail: usize,
    cursor: Cursor,
    /// What has streamed of the latest reply.
    streamed: String,
    reply_ended: bool,
    /// With no terminal, a reply's text waits until a call shows that it was not the answer.
    held: String,
    /// The id and summary of each call that has no result yet.
    running: Vec<(String, String)>,
    activity: Option<String>,
    since: Instant,
}

#[derive(PartialEq)]
enum Cursor {
    AtStart,
    InText,
    InStatus,
}

impl Progress {
    pub fn new(tail: usize) -> Self {
        Self {
            live: streams::is_live(),
            tail,
            cursor: Cursor::AtStart,
            streamed: String::new(),
            reply_ended: false,
            held: String::new(),
            running: Vec::new(),
            activity: None,
            since: Instant::now(),
        }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Text { text, subagent: None, .. } if self.live => self.stream(text),
            Event::Reasoning { .. } => self.activity = Some("thinking".into()),
            Event::Progress { message, .. } => self.activity = Some(one_line(message, 60)),
            Event::Reply { text, subagent: None, .. } => {
                if !self.live {
                    self.held.clone_from(text);
                } else if self.reply_ended || self.streamed.is_empty() {
                    self.stream(text);
                }
                self.reply_ended = true;
                self.begin_line();
            }
            Event::Retry { message, seconds, .. } => {
                self.reply_ended = true;
                self.line(paint(YELLOW, format_args!("{}; asking again in {seconds:.1} s", visible(message))));
            }
            Event::ToolCall { call, tool, arguments, subagent, .. } => {
                let said = std::mem::take(&mut self.held);
                if !said.trim().is_empty() {
                    self.line(visible(said.trim_end()));
                }
                let name = subagent.as_ref().map_or(tool.clone(), |subagent| format!("{subagent} › {tool}"));
                let width = streams::width().saturating_sub(OUTCOME_WIDTH).max(30);
                self.running.retain(|(id, _)| id != call);
                self.running.push((call.clone(), summary(&name, arguments, width)));
                self.since = Instant::now();
            }
            Event::ToolResult { call, tool, status, output, seconds, .. } => {
                let known = self.running.iter().position(|(id, _)| id == call);
                let name = known.map_or_else(|| one_line(tool, 64), |index| self.running.remove(index).1);
                self.result(&name, *status, output, *seconds);
            }
            Event::Notice { message, .. } => {
                self.begin_line();
                streams::tell_note(message);
            }
            Event::Finished(_) => self.begin_line(),
            _ => {}
        }
    }

    /// Whether `answer` is what last streamed, and so is on the screen already.
    pub fn has_shown(&self, answer: &str) -> bool {
        self.live && self.streamed.trim() == answer.trim()
    }

    /// Redraws the line that says what hame is waiting for.
    pub fn tick(&mut self) {
        if !self.live || self.cursor == Cursor::InText {
            return;
        }
        let waited = self.since.elapsed();
        let mark = SPINNER[(waited.as_millis() / 100) as usize % SPINNER.len()];
        let doing: Vec<_> =
            self.running.last().map(|(_, name)| name).into_iter().chain(&self.activity).cloned().collect();
        let status = paint(DIM, format_args!("{mark} {} s  {}", waited.as_secs(), doing.join("  ")));
        // Wrapping is off while it is written, since a line that wrapped could not be erased.
        tell_part(&format!("\r\x1b[K\x1b[?7l{status}\x1b[?7h"));
        self.cursor = Cursor::InStatus;
    }

    /// Leaves the cursor at the start of an empty line.
    pub fn begin_line(&mut self) {
        match std::mem::replace(&mut self.cursor, Cursor::AtStart) {
            Cursor::AtStart => {}
            Cursor::InText => tell_part("\n"),
            Cursor::InStatus => tell_part("\r\x1b[K"),
        }
        (self.activity, self.since) = (None, Instant::now());
    }

    fn line(&mut self, line: String) {
        self.begin_line();
        tell(line);
    }

    fn stream(&mut self, text: &str) {
        if std::mem::take(&mut self.reply_ended) {
            self.streamed.clear();
        }
        if text.is_empty() {
            return;
        } else if self.cursor == Cursor::InStatus {
            self.begin_line();
        }
        tell_part(&visible(text));
        self.streamed.push_str(text);
        self.cursor = if text.ends_with('\n') { Cursor::AtStart } else { Cursor::InText };
    }

    fn result(&mut self, name: &str, status: CallStatus, output: &str, seconds: f64) {
        let last = output.trim_end().lines().next_back().unwrap_or_default();
        let exit_code = last.strip_prefix("exit code ").filter(|code| code.parse::<i32>().is_ok());
        let (style, mark, outcome) = match (status, exit_code) {
            (CallStatus::Ok, None) => (GREEN, '✓', status.to_string()),
            (CallStatus::Ok, Some(_)) => (YELLOW, '✗', last.to_owned()),
            _ => (RED, '✗', status.to_string()),
        };
        self.line(format!("{} {name}  {} {}", paint(style, mark), paint(style, outcome), paint(DIM, took(seconds))));
        let lines = output.lines().filter(|line| !line.trim().is_empty());
        let mut shown: Vec<&str> = match status {
            CallStatus::Ok => lines.rev().skip(exit_code.iter().len()).take(self.tail).collect(),
            _ if last.starts_with("timed out") => vec![last],
            _ => lines.take(1).collect(),
        };
        shown.reverse();
        for line in shown {
            tell(paint(DIM, format_args!("    {}", one_line(&line.replace('\t', "  "), 240))));
        }
    }
}
