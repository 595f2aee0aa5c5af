//! The chat's two ends: what the person types, and what is drawn around it. A dumb terminal or a pipe gets plain lines.

use std::io;
use std::time::Instant;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Interval, MissedTickBehavior};

use super::completion::Completion;
use super::keyboard::{self, Keyboard, Timed};
use super::line::Line;
use super::progress::{Block, Detail, Progress, TICK};
use super::prompt::{Action, PromptLine};
use super::question::{Question, WHY_NOT, can_ask};
use super::screen::{Cursor, Screen};
use super::streams::{self, BOLD, DIM, YELLOW, tell_part};
use super::visible::visible;
use crate::approvals::Answer;
use crate::chat::history::PromptHistory;

/// How many lines of a prompt stay in the scrollback.
const ECHOED_LINES: usize = 20;

pub enum Typed {
    Line(String),
    /// To the question that is open.
    Answer(Answer),
    /// Esc or Ctrl-C, while there is something to stop.
    Stop,
    /// Ctrl-D at the prompt.
    End,
    /// Nothing more can be read.
    Closed,
}

pub struct Console {
    /// Declared first, so that the last frame is drawn before the terminal is given back.
    pub progress: Progress,
    input: Input,
    asking: Option<Asking>,
    /// The model, and then the figures, of the status line.
    status: (String, String),
    /// Takes the status line's place until the next key.
    hint: Option<&'static str>,
    ticks: Interval,
}

enum Input {
    Inline(Box<PromptLine>),
    Plain {
        lines: Receiver<io::Result<Timed<String>>>,
        /// Text that was given back, and goes with the next line.
        unsent: String,
        has_prompted: bool,
    },
}

struct Asking {
    question: Question,
    since: Instant,
    wants_reason: bool,
}

impl Asking {
    fn text(&self) -> &str {
        if self.wants_reason { WHY_NOT } else { &self.question.choices }
    }
}

impl Console {
    pub fn open(detail: Detail, history: PromptHistory) -> io::Result<Self> {
        let input = if can_ask() && streams::is_live() {
            Input::Inline(Box::new(PromptLine::new(Keyboard::open()?, history)))
        } else {
            let lines = keyboard::lines(hame::size::PROMPT)?;
            Input::Plain { lines, unsent: String::new(), has_prompted: false }
        };
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { progress: Progress::new(detail), input, asking: None, status: Default::default(), hint: None, ticks })
    }

    pub fn is_inline(&self) -> bool {
        matches!(self.input, Input::Inline(_))
    }

    pub fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    pub fn completion(&mut self) -> Option<&mut Completion> {
        match &mut self.input {
            Input::Inline(prompt) => Some(&mut prompt.completion),
            Input::Plain { .. } => None,
        }
    }

    pub fn set_status(&mut self, model: String, figures: String) {
        self.status = (model, figures);
        self.lay_out();
    }

    /// Opens a question. Lines that do not answer it are messages, as at any other time.
    pub fn ask(&mut self, question: Question) {
        self.progress.gap();
        self.progress.print_wrapped(Block::Notes, &question.heading);
        self.progress.print(Block::Notes, question.details.iter().cloned());
        self.asking = Some(Asking { question, since: Instant::now(), wants_reason: false });
        self.prompt_again();
        streams::ring();
        self.redraw();
    }

    pub fn withdraw_question(&mut self) {
        self.asking = None;
        self.lay_out();
    }

    /// Returns a message that did not reach the model to the person.
    pub fn give_back(&mut self, text: &str) {
        match &mut self.input {
            Input::Inline(prompt) => {
                let draft = prompt.editor.text();
                prompt.editor.replace(if draft.is_empty() { text.into() } else { format!("{text}\n{draft}") });
            }
            Input::Plain { unsent, .. } => {
                unsent.extend([text, "\n"]);
                self.progress.note(&format!("the model has not seen this, so it goes with your next prompt: {text}"));
            }
        }
        self.lay_out();
    }

    /// Takes a line out of those that can be recalled.
    pub fn forget(&mut self, line: &str) {
        if let Input::Inline(prompt) = &mut self.input {
            prompt.forget(line);
        }
    }

    /// Puts a prompt into the scrollback.
    pub fn echo(&mut self, text: &str) {
        let mut lines = text.lines().enumerate();
        for (index, line) in lines.by_ref().take(ECHOED_LINES) {
            let mark = Line::new(BOLD, if index == 0 { "> " } else { "  " });
            let line = Line::new(BOLD, line).cut(2_000);
            self.progress.print(Block::Prompt, line.wrap(Screen::width(), &mark, &Line::plain("  ")));
        }
        if let more @ 1.. = lines.count() {
            self.progress.print(Block::Prompt, [Line::new(DIM, format!("  … and {more} more"))]);
        }
    }

    /// Draws a frame with all that has changed.
    pub fn redraw(&mut self) {
        self.lay_out();
        self.progress.tick();
    }

    /// Takes the prompt off the screen for good.
    pub fn close(&mut self) {
        self.progress.end();
        self.progress.set_footer(Vec::new(), Cursor::Resting);
        self.progress.flush();
    }

    /// The next thing that the person types. It keeps the screen drawn meanwhile, and dropping it loses nothing.
    pub async fn next(&mut self) -> io::Result<Typed> {
        loop {
            let is_at_work = self.progress.is_at_work();
            let line = match &mut self.input {
                Input::Inline(prompt) => {
                    let is_listing = prompt.completion.is_listing();
                    let action = tokio::select! {
                        biased;
                        action = prompt.next() => action,
                        _ = self.ticks.tick(), if is_at_work || is_listing => {
                            if is_listing {
                                prompt.completion.update(prompt.editor.before_cursor());
                            }
                            self.redraw();
                            continue;
                        }
                    };
                    match self.act(action) {
                        Ok(line) => line,
                        Err(Some(typed)) => return Ok(typed),
                        Err(None) => continue,
                    }
                }
                Input::Plain { lines, has_prompted, .. } => {
                    let wants_line = !is_at_work || self.asking.is_some();
                    if can_ask() && wants_line && !std::mem::replace(has_prompted, true) {
                        self.progress.flush();
                        tell_part(&format!("{} ", visible(self.asking.as_ref().map_or(">", Asking::text))));
                    }
                    // A pipe's next line is the next turn's.
                    tokio::select! {
                        line = lines.recv(), if can_ask() || wants_line => match line {
                            Some(line) => line?,
                            None => return Ok(Typed::Closed),
                        },
                        _ = self.ticks.tick(), if is_at_work => {
                            self.progress.tick();
                            continue;
                        }
                    }
                }
            };
            self.prompt_again();
            let typed = self.take_line(line);
            self.redraw();
            if let Some(typed) = typed {
                return Ok(typed);
            }
        }
    }

    /// Gives the line that a key submits, or else anything that the chat must know of.
    fn act(&mut self, action: Action) -> Result<Timed<String>, Option<Typed>> {
        let Input::Inline(prompt) = &mut self.input else { return Err(None) };
        self.hint = None;
        match action {
            Action::Submit(line) => return Ok(line),
            Action::End => return Err(Some(Typed::End)),
            Action::Closed => return Err(Some(Typed::Closed)),
            Action::Escape | Action::Interrupt if self.progress.is_at_work() || self.asking.is_some() => {
                return Err(Some(Typed::Stop));
            }
            Action::Interrupt if prompt.editor.text().is_empty() => self.hint = Some("Ctrl-D or /exit leaves."),
            Action::Interrupt => drop(prompt.take()),
            Action::Clear => self.progress.clear(),
            Action::Suspend => {
                self.progress.flush();
                prompt.keyboard.suspend();
            }
            Action::Escape | Action::Redraw => {}
        }
        // Keys that come in a burst share a frame.
        if prompt.keyboard.events.is_empty() {
            self.redraw();
        }
        Err(None)
    }

    fn take_line(&mut self, (line, began): Timed<String>) -> Option<Typed> {
        let is_command = line.starts_with('/');
        if let Some(asking) = self.asking.as_mut().filter(|asking| began > asking.since && !is_command) {
            let answer =
                if asking.wants_reason { Some(Answer::No(line.trim().into())) } else { asking.question.parse(&line) };
            match answer {
                Some(Answer::No(reason))
                    if reason.is_empty() && asking.question.takes_reason && !asking.wants_reason =>
                {
                    asking.wants_reason = true;
                    return None;
                }
                Some(answer) => {
                    self.asking = None;
                    if self.is_inline() {
                        self.progress.say(DIM, "", &format!("Answer: {answer}"));
                    }
                    return Some(Typed::Answer(answer));
                }
                // One word is more likely a slip than a message.
                None if !line.trim().contains(char::is_whitespace) => {
                    self.hint = Some("Answer with one of the letters.");
                    return None;
                }
                None => {}
            }
        }
        if line.trim().is_empty() {
            return None;
        }
        match &mut self.input {
            Input::Inline(_) => self.echo(&line),
            Input::Plain { unsent, .. } if !line.starts_with(['/', '!']) => {
                return Some(Typed::Line(std::mem::take(unsent) + &line));
            }
            Input::Plain { .. } => {}
        }
        Some(Typed::Line(line))
    }

    /// Has a plain terminal show its prompt once more, since something has been written after it.
    pub fn prompt_again(&mut self) {
        if let Input::Plain { has_prompted, .. } = &mut self.input {
            *has_prompted = false;
        }
    }

    /// Sets the rows below the turn: the question, the editor, and the choices or else the status line.
    fn lay_out(&mut self) {
        let Input::Inline(prompt) = &self.input else { return };
        let (width, none) = (Screen::width(), Line::default());
        let is_at_work = self.progress.is_at_work();
        let mut rows = Vec::new();
        if is_at_work {
            rows.push(Line::default());
        }
        for text in self.asking.iter().flat_map(|asking| asking.text().lines()) {
            rows.extend(Line::new(YELLOW, text).wrap(width, &none, &none));
        }

        let mut below = prompt.completion.rows();
        if below.is_empty() {
            below.push(self.hint.map_or_else(|| self.status_line(width), |hint| Line::new(DIM, hint)));
        }
        below.truncate(Screen::height() / 2);
        let room = Screen::height().saturating_sub(rows.len() + below.len());
        let layout = prompt.editor.layout(width, if is_at_work { room / 2 } else { room }, rows.is_empty());
        rows.extend(layout.rows);
        rows.extend(below);
        self.progress.set_footer(rows, layout.column.map_or(Cursor::Hidden, Cursor::At));
    }

    /// In a narrow window the advice goes first, and then the end of the model's name.
    fn status_line(&self, width: usize) -> Line {
        let (model, figures) = &self.status;
        let figures = Line::new(DIM, figures);
        let line = Line::new(DIM, model).cut(width.saturating_sub(figures.width()).max(8)).followed_by(&figures);
        let advice = if self.progress.is_at_work() { " · type to steer, Esc stops" } else { " · /help" };
        let advised = line.clone().with(DIM, advice);
        if advised.width() <= width { advised } else { line }
    }
}
