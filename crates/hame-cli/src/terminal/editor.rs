//! Reads the chat's prompts: with line editing and history at a terminal, and plainly from anything else.

use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use hame_core::size;
use hame_runtime::Store;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::streams::{self, tell_part};
use crate::exit::Failure;
use crate::signals::Signals;

const HISTORY_LINES: usize = 1000;

pub enum Typed {
    Line(String),
    /// Input has ended.
    End,
    /// A signal asks hame to leave.
    Stop,
}

pub struct Editor {
    /// Absent with no terminal, and while a thread is reading with it.
    editor: Option<DefaultEditor>,
    history: PathBuf,
}

impl Editor {
    pub fn open() -> Result<Self, Failure> {
        let history = Store::default_folder()?.join("history");
        let open = || {
            // Drawing on the terminal itself keeps standard output for the answers.
            let config = Config::builder().behavior(Behavior::PreferTerm).max_history_size(HISTORY_LINES)?;
            DefaultEditor::with_config(config.build())
        };
        let can_edit = super::approval::can_ask() && streams::is_live();
        let mut editor = can_edit.then(open).transpose().map_err(unreadable)?;
        if let Some(editor) = &mut editor {
            // The first chat has none, and a damaged one is no reason to refuse a chat.
            let _ = editor.load_history(&history);
        }
        Ok(Self { editor, history })
    }

    /// The next line. What `redact` makes of it goes into the history.
    pub async fn read(&mut self, signals: &mut Signals, redact: impl Fn(&str) -> String) -> Result<Typed, Failure> {
        let (mut editor, settings) = (self.editor.take(), tcgetattr(io::stdin()));
        let is_plain = editor.is_none();
        let mut reading = tokio::task::spawn_blocking(move || {
            let line = editor.as_mut().map_or_else(read_plainly, |editor| editor.readline("> "));
            (editor, line)
        });
        let line;
        (self.editor, line) = loop {
            tokio::select! {
                read = &mut reading => break read.map_err(unreadable)?,
                _ = signals.next() => if signals.leaving() || settings.is_err() {
                    // The reading thread cannot be stopped, so the terminal is put back on its behalf.
                    if let (Ok(settings), false) = (&settings, is_plain) {
                        let _ = tcsetattr(io::stdin(), OptionalActions::Now, settings);
                        tell_part("\x1b[?2004l\n");
                    }
                    return Ok(Typed::Stop);
                },
            }
        };
        match (line, &mut self.editor) {
            (Ok(line), Some(editor)) => {
                let _ = editor.add_history_entry(redact(&line)).and_then(|_| editor.append_history(&self.history));
                Ok(Typed::Line(line))
            }
            (Ok(line), None) => Ok(Typed::Line(line)),
            (Err(ReadlineError::Interrupted), _) => Ok(Typed::Line(String::new())),
            (Err(ReadlineError::Eof), _) => Ok(Typed::End),
            (Err(error), _) => Err(unreadable(error)),
        }
    }
}

/// A line that is too long comes back too long, and the turn refuses it.
fn read_plainly() -> Result<String, ReadlineError> {
    if super::approval::can_ask() {
        tell_part("> ");
    }
    let mut line = Vec::new();
    match io::stdin().lock().take(size::PROMPT as u64 + 3).read_until(b'\n', &mut line)? {
        0 => Err(ReadlineError::Eof),
        _ => {
            Ok(String::from_utf8_lossy(&line).trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
        }
    }
}

fn unreadable(error: impl std::fmt::Display) -> Failure {
    Failure::failed(format!("cannot read the next prompt: {error}"))
}
