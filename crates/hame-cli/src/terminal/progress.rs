//! A running turn on standard error: its text, each call with what came of it, the plan, and what hame is waiting for.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anstyle::Style;
use hame::words::{call_summary as summary, took};
use hame::{CallStatus, Event, PlanStep, RunResult, Status, StepStatus};

use super::diff::Diff;
use super::line::Line;
use super::markdown::Markdown;
use super::screen::{Cursor, Screen};
use super::streams::{self, BOLD, CYAN, DIM, GREEN, PLAIN, RED, YELLOW};

/// How often [`Progress::tick`] is to be called during a turn.
pub const TICK: Duration = Duration::from_millis(50);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// The last lines that are shown of a command that runs or has succeeded, and of one that has failed.
const TAIL: usize = 4;
const FAILED_TAIL: usize = 12;
const DIFF_LINES: usize = 40;
const CHANGED_FILES: usize = 20;
const LONGEST_SUMMARY: usize = 400;

/// How much is shown of what calls gave.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The last lines of those that failed.
    Failures,
    /// Also those of each command, and the start of each diff.
    Work,
    Everything,
}

impl Detail {
    /// A person at a terminal sees the work, and a log only what went wrong.
    pub fn new(verbose: bool) -> Self {
        match (verbose, io::stderr().is_terminal()) {
            (true, _) => Self::Everything,
            (false, true) => Self::Work,
            (false, false) => Self::Failures,
        }
    }
}

pub struct Progress {
    screen: Screen,
    live: bool,
    detail: Detail,
    markdown: Markdown,
    /// What has streamed of the latest reply.
    streamed: String,
    reply_ended: bool,
    /// With no terminal, a reply's text waits until a call shows that it was not the answer.
    held: String,
    running: Vec<RunningCall>,
    plan: Vec<PlanStep>,
    /// Whether this turn has set the plan. An earlier turn's may have been given up.
    is_following_plan: bool,
    is_thinking: bool,
    /// When the present wait began, while a turn runs.
    since: Option<Instant>,
    last_block: Block,
    /// What the chat has below the turn's own rows.
    footer: Vec<Line>,
    cursor: Cursor,
    drawn: Option<Instant>,
}

struct RunningCall {
    id: String,
    summary: String,
    tail: VecDeque<String>,
}

/// A kind of thing in the scrollback. A blank line parts one kind from the next.
#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    Gap,
    Prompt,
    Reply,
    Calls,
    Notes,
}

impl Progress {
    pub fn new(detail: Detail) -> Self {
        Self {
            screen: Screen::default(),
            live: streams::is_live(),
            detail,
            markdown: Markdown::default(),
            streamed: String::new(),
            reply_ended: false,
            held: String::new(),
            running: Vec::new(),
            plan: Vec::new(),
            is_following_plan: false,
            is_thinking: false,
            since: None,
            last_block: Block::Gap,
            footer: Vec::new(),
            cursor: Cursor::Resting,
            drawn: None,
        }
    }

    /// Shows from now on that hame is at work.
    pub fn begin(&mut self) {
        self.since = Some(Instant::now());
    }

    /// Ends that, with whatever text had streamed.
    pub fn end(&mut self) {
        self.end_reply();
        self.held.clear();
        self.since = None;
    }

    /// Forgets the plan and the open calls, which were another session's.
    pub fn forget_turn(&mut self) {
        self.plan.clear();
        self.running.clear();
    }

    pub fn is_at_work(&self) -> bool {
        self.since.is_some()
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Text { text, subagent: None, .. } if self.live => self.stream(text),
            Event::Reasoning { .. } => self.is_thinking = true,
            Event::Progress { call, message, .. } => self.take_output(call, message),
            Event::Reply { text, subagent: None, .. } => {
                if !self.live {
                    self.held.clone_from(text);
                } else if self.reply_ended || self.streamed.is_empty() {
                    self.stream(text);
                } else if let Some(rest) = text.strip_prefix(&self.streamed) {
                    self.stream(rest);
                }
                self.end_reply();
            }
            Event::Retracted { reason, .. } => {
                self.held.clear();
                self.say(
                    YELLOW,
                    "",
                    &format!("that reply is withdrawn ({})", reason.lines().next().unwrap_or_default()),
                );
            }
            Event::Retry { message, seconds, .. } => {
                self.end_reply();
                // With no wait, a fallback or a compaction comes next, and has a notice of its own.
                let wait = if *seconds > 0.0 { format!("; asking again in {seconds:.1} s") } else { String::new() };
                self.say(YELLOW, "", &format!("{message}{wait}"));
            }
            Event::ToolCall { call, tool, arguments, subagent, .. } => {
                let said = std::mem::take(&mut self.held);
                self.print(Block::Reply, said.trim_end().lines().map(Line::plain));
                let name = subagent.as_ref().map_or(tool.clone(), |subagent| format!("{subagent} › {tool}"));
                self.call_began(call, summary(&name, arguments, LONGEST_SUMMARY));
            }
            Event::ToolResult { call, tool, status, output, seconds, exit_code, edit, .. } => {
                let most_lines = if self.detail == Detail::Everything { usize::MAX } else { DIFF_LINES };
                let diff =
                    edit.as_ref().map(|edit| Diff::new(edit.old.as_deref().unwrap_or(""), &edit.new, most_lines));
                let (status, exit_code, seconds) = (*status, *exit_code, *seconds);
                self.call_ended(call, CallEnd { tool, status, exit_code, output, diff, seconds });
            }
            Event::Plan { steps, subagent: None, .. } => {
                self.is_following_plan = true;
                self.show_plan(steps);
            }
            Event::Notice { message, .. } => self.note(message),
            Event::Finished(result) => self.finish(result),
            _ => {}
        }
        if !self.live || self.drawn.is_none_or(|drawn| drawn.elapsed() >= TICK) {
            self.tick();
        }
    }

    /// Whether `answer` is what last streamed, and so is on the screen already.
    pub fn has_shown(&self, answer: &str) -> bool {
        self.live && self.streamed.trim() == answer.trim()
    }

    /// Adds lines to the scrollback, at the next frame.
    pub fn print(&mut self, block: Block, lines: impl IntoIterator<Item = Line>) {
        for line in lines {
            if self.live && self.last_block != block && self.last_block != Block::Gap {
                self.screen.print(&Line::default());
            }
            self.last_block = block;
            self.screen.print(&line);
        }
    }

    /// Ends the scrollback with a blank line.
    pub fn gap(&mut self) {
        if self.live && std::mem::replace(&mut self.last_block, Block::Gap) != Block::Gap {
            self.screen.print(&Line::default());
        }
    }

    /// Prints a message of hame's own after a label in `style`, or without a label all of it in that style.
    pub fn say(&mut self, style: Style, label: &str, message: &str) {
        for (index, text) in message.lines().enumerate() {
            let line = Line::new(style, if index == 0 { label } else { "" });
            self.print_wrapped(Block::Notes, &line.with(if label.is_empty() { style } else { PLAIN }, text));
        }
    }

    pub fn note(&mut self, message: &str) {
        self.say(YELLOW, "note: ", message);
    }

    /// Prints a whole reply.
    pub fn reply(&mut self, text: &str) {
        if self.live {
            self.end_reply();
            self.stream(text);
            self.end_reply();
        } else {
            self.print(Block::Reply, text.lines().map(Line::plain));
        }
    }

    pub fn set_footer(&mut self, rows: Vec<Line>, cursor: Cursor) {
        self.footer = rows;
        self.cursor = cursor;
    }

    /// Draws a frame.
    pub fn tick(&mut self) {
        let mut rows = if self.live { self.work_rows() } else { Vec::new() };
        rows.extend(self.footer.iter().cloned());
        self.screen.draw(&rows, self.cursor);
        self.drawn = Some(Instant::now());
    }

    /// Writes what is finished and takes the live rows away, so that something else can use the terminal.
    pub fn flush(&mut self) {
        self.screen.flush();
    }

    pub fn clear(&mut self) {
        self.screen.clear();
    }

    pub fn call_began(&mut self, id: &str, summary: String) {
        self.running.retain(|call| call.id != id);
        self.running.push(RunningCall { id: id.into(), summary, tail: VecDeque::new() });
        self.begin();
    }

    /// Takes all that a call has written so far.
    pub fn replace_output(&mut self, id: &str, output: &str) {
        if let Some(call) = self.running.iter_mut().find(|call| call.id == id) {
            call.tail.clear();
        }
        self.take_output(id, output);
    }

    fn take_output(&mut self, id: &str, output: &str) {
        if let Some(call) = self.running.iter_mut().find(|call| call.id == id) {
            call.tail.extend(last_lines(output, TAIL).1.into_iter().map(str::to_owned));
            call.tail.drain(..call.tail.len().saturating_sub(TAIL));
        }
    }

    pub fn call_ended(&mut self, id: &str, end: CallEnd) {
        let known = self.running.iter().position(|call| call.id == id);
        let name = known.map_or_else(|| end.tool.into(), |index| self.running.remove(index).summary);
        self.since = self.since.map(|_| Instant::now());
        let failed_code = end.exit_code.filter(|&code| code != 0);
        let (style, mark, outcome) = match (end.status, failed_code, &end.diff) {
            // The plan itself has been shown.
            (CallStatus::Ok, ..) if end.tool == "plan" && !self.plan.is_empty() => return,
            (CallStatus::Ok, Some(code), _) => (RED, "✗ ", format!("exit code {code}")),
            (CallStatus::Ok, None, Some(diff)) => (GREEN, "✓ ", format!("+{} -{}", diff.added, diff.removed)),
            (CallStatus::Ok, None, None) => (GREEN, "✓ ", end.status.to_string()),
            _ => (RED, "✗ ", end.status.to_string()),
        };
        let outcome = Line::new(style, format!("  {outcome} ")).with(DIM, took(end.seconds));
        let room = if self.live { Screen::width().saturating_sub(2 + outcome.width()) } else { LONGEST_SUMMARY };
        let name = Line::plain(name).cut(room.max(8));
        self.print(Block::Calls, [Line::new(style, mark).followed_by(&name).followed_by(&outcome)]);

        let shows_work = self.detail != Detail::Failures;
        let has_failed = end.status != CallStatus::Ok || failed_code.is_some();
        if let Some(diff) = end.diff {
            if shows_work {
                self.print_inside(diff.lines);
                self.print_inside(more(diff.left_out, "more"));
            }
        } else if self.detail == Detail::Everything || end.tool == SHELL_ESCAPE {
            self.print(Block::Calls, end.output.lines().map(|text| margin().with(DIM, text)));
        } else if end.status != CallStatus::Ok && !is_command(&end) {
            // hame's own messages give the cause first.
            let lines = end.output.lines().take(TAIL).map(|text| Line::new(DIM, text).cut(LONGEST_SUMMARY));
            self.print(Block::Calls, lines.flat_map(|line| line.wrap(Screen::width(), &margin(), &margin())));
        } else if has_failed || (shows_work && is_command(&end)) {
            let ending = failed_code.map(|code| format!("exit code {code}")).unwrap_or_default();
            let output = end.output.trim_end();
            let output = output.strip_suffix(&ending).unwrap_or(output);
            let (left_out, lines) = last_lines(output, if has_failed { FAILED_TAIL } else { TAIL });
            self.print_inside(more(left_out, "earlier"));
            self.print_inside(lines.into_iter().map(|text| Line::new(DIM, text)));
        }
    }

    /// Prints the lines below a call. The bar also keeps a CI runner from taking one for a command to itself.
    fn print_inside(&mut self, lines: impl IntoIterator<Item = Line>) {
        let width = if self.live { Screen::width() } else { LONGEST_SUMMARY };
        for line in lines {
            let line = margin().followed_by(&line);
            self.print(Block::Calls, [if self.detail == Detail::Everything { line } else { line.cut(width) }]);
        }
    }

    /// Wraps between words at a terminal that can be drawn on, and leaves the line whole in a log.
    pub fn print_wrapped(&mut self, block: Block, line: &Line) {
        if self.live && line.width() > Screen::width() {
            self.print(block, line.wrap(Screen::width(), &Line::default(), &Line::plain("  ")));
        } else {
            self.print(block, [line.clone()]);
        }
    }

    fn stream(&mut self, text: &str) {
        if std::mem::take(&mut self.reply_ended) {
            self.streamed.clear();
        }
        self.is_thinking = false;
        self.streamed.push_str(text);
        let lines = self.markdown.push(text, Screen::width());
        self.print(Block::Reply, lines);
    }

    fn end_reply(&mut self) {
        let lines = self.markdown.finish(Screen::width());
        self.print(Block::Reply, lines);
        self.reply_ended = true;
        self.is_thinking = false;
    }

    /// Shows a new plan whole, and of one that has only advanced the steps that changed.
    pub fn show_plan(&mut self, steps: &[PlanStep]) {
        let old = std::mem::replace(&mut self.plan, steps.to_vec());
        let is_new = !old.iter().map(|step| &step.text).eq(steps.iter().map(|step| &step.text));
        if is_new {
            self.print(Block::Notes, [Line::new(BOLD, "Plan")]);
        }
        for (index, step) in steps.iter().enumerate() {
            if is_new || old[index].status != step.status {
                self.print_wrapped(Block::Notes, &step_line(step));
            }
        }
    }

    fn finish(&mut self, result: &RunResult) {
        self.end();
        if result.status != Status::Waiting {
            self.is_following_plan = false;
            for call in std::mem::take(&mut self.running) {
                let line = Line::new(YELLOW, "✗ ").with(PLAIN, call.summary);
                self.print(Block::Calls, [line.cut(Screen::width().saturating_sub(9)).with(YELLOW, "  stopped")]);
            }
            if !result.changed.is_empty() {
                let mut names: Vec<String> = result.changed.iter().take(CHANGED_FILES).cloned().collect();
                if result.changed.len() > CHANGED_FILES {
                    names.push(format!("and {} more", result.changed.len() - CHANGED_FILES));
                }
                self.print_wrapped(Block::Notes, &Line::new(BOLD, "Changed: ").with(PLAIN, names.join(", ")));
            }
        }
        self.tick();
    }

    /// The text that is still coming, and what hame is waiting for.
    fn work_rows(&self) -> Vec<Line> {
        let Some(waited) = self.since.map(|since| since.elapsed()) else { return Vec::new() };
        let mut rows = self.markdown.preview(Screen::width());
        if !rows.is_empty() && !matches!(self.last_block, Block::Reply | Block::Gap) {
            rows.insert(0, Line::default());
        }
        rows.push(Line::default());
        let mark = SPINNER[(waited.as_millis() / 100) as usize % SPINNER.len()];
        let spinner = Line::new(CYAN, format!("{mark} ")).with(DIM, format!("{} s  ", waited.as_secs()));
        if self.running.is_empty() {
            rows.push(spinner.clone().with(DIM, if self.is_thinking { "thinking" } else { "" }));
        }
        for call in &self.running {
            rows.push(spinner.clone().with(PLAIN, &call.summary));
            rows.extend(call.tail.iter().map(|text| margin().with(DIM, text)));
        }
        let doing = self.plan.iter().position(|step| step.status == StepStatus::Doing);
        if let Some(index) = doing.filter(|_| self.is_following_plan) {
            rows.push(step_line(&self.plan[index]).with(DIM, format!("  {}/{}", index + 1, self.plan.len())));
        }
        rows
    }
}

/// Stands for the tool of a command that the person ran, whose output is shown whole.
pub const SHELL_ESCAPE: &str = "!";

/// How a call ended.
pub struct CallEnd<'a> {
    pub tool: &'a str,
    pub status: CallStatus,
    pub exit_code: Option<i32>,
    pub output: &'a str,
    pub diff: Option<Diff>,
    pub seconds: f64,
}

/// Whether its output is a program's, which says the most at its end.
fn is_command(end: &CallEnd) -> bool {
    end.status != CallStatus::Blocked && (end.exit_code.is_some() || matches!(end.tool, "bash" | "job"))
}

fn margin() -> Line {
    Line::new(DIM, "  │ ")
}

fn more(lines: usize, which: &str) -> Option<Line> {
    (lines > 0).then(|| Line::new(DIM, format!("… {lines} {which} line{}", if lines == 1 { "" } else { "s" })))
}

/// How many lines that are not blank come before the last `count`, and those.
fn last_lines(output: &str, count: usize) -> (usize, Vec<&str>) {
    let mut lines = output.lines().rev().filter(|line| !line.trim().is_empty());
    let mut last: Vec<&str> = lines.by_ref().take(count).map(|it| &it[..it.floor_char_boundary(2_000)]).collect();
    last.reverse();
    (lines.count(), last)
}

fn step_line(step: &PlanStep) -> Line {
    match step.status {
        StepStatus::Done => Line::new(GREEN, "[x] ").with(DIM, &step.text),
        StepStatus::Doing => Line::new(CYAN, "[>] ").with(PLAIN, &step.text),
        _ => Line::plain("[ ] ").with(PLAIN, &step.text),
    }
}
