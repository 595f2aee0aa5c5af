//! Reads standard input on a thread of its own: as keys from a terminal that can be drawn on, or else as lines.

use std::io::{self, BufRead, IsTerminal, Read};
use std::time::Instant;

use crossterm::event::Event;
use rustix::process::{Signal, kill_current_process_group};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::mpsc::{Receiver, channel};

use super::streams::tell_part;

/// How much a person can type ahead before the terminal itself holds the rest.
const TYPE_AHEAD: usize = 4096;
const PASTE_ON: &str = "\x1b[?2004h";
const PASTE_OFF: &str = "\x1b[?2004l";

/// Something that was typed, and when. What came before a question is no answer to it.
pub type Timed<T> = (T, Instant);

/// Holds the terminal in raw mode until it is dropped.
pub struct Keyboard {
    pub events: Receiver<Timed<Event>>,
    settings: Termios,
}

impl Keyboard {
    pub fn open() -> io::Result<Self> {
        let (sender, events) = channel(TYPE_AHEAD);
        let keyboard = Self { events, settings: tcgetattr(io::stdin())? };
        keyboard.take_terminal()?;
        std::thread::Builder::new().spawn(move || {
            while let Ok(event) = crossterm::event::read()
                && sender.blocking_send((event, Instant::now())).is_ok()
            {}
        })?;
        Ok(keyboard)
    }

    /// Does what Ctrl-Z does outside raw mode, and returns when hame is in the foreground again.
    pub fn suspend(&self) {
        self.release_terminal();
        let _ = kill_current_process_group(Signal::TSTP);
        let _ = self.take_terminal();
    }

    fn take_terminal(&self) -> io::Result<()> {
        let mut raw = self.settings.clone();
        raw.make_raw();
        // A line feed still returns the carriage, so whatever else writes to the terminal stays readable.
        raw.output_modes = self.settings.output_modes;
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        tell_part(PASTE_ON);
        Ok(())
    }

    fn release_terminal(&self) {
        tell_part(PASTE_OFF);
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.settings);
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        self.release_terminal();
    }
}

/// The lines of standard input. One that is over `limit` comes cut but still over it, so that it is refused.
pub fn lines(limit: usize) -> io::Result<Receiver<io::Result<Timed<String>>>> {
    let (sender, lines) = channel(if io::stdin().is_terminal() { TYPE_AHEAD } else { 1 });
    std::thread::Builder::new().spawn(move || {
        while let Some(line) = read_line(limit).transpose() {
            let has_failed = line.is_err();
            if sender.blocking_send(line.map(|line| (line, Instant::now()))).is_err() || has_failed {
                break;
            }
        }
    })?;
    Ok(lines)
}

fn read_line(limit: usize) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    let length = io::stdin().lock().take(limit as u64 + 6).read_until(b'\n', &mut line)?;
    let text = String::from_utf8_lossy(&line);
    Ok((length > 0).then(|| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}
