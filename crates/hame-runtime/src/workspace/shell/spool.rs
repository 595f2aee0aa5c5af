//! What a running command has written, on its way to the result, to whoever is watching, and to the gate.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use hame_sandbox::Stream;
use tokio::sync::Notify;

use crate::workspace::program::Capture;
use crate::workspace::terminal::render;
use crate::{Context, lock};

/// A job may go unread for hours, and there may be many.
const JOB_OUTPUT: usize = 4 << 20;
/// A command that ends sooner than this after its first output sends no progress.
const FIRST_PAUSE: Duration = Duration::from_millis(300);
/// The pause between two events grows by this much for each [`SLOWING_BYTES`] that were shown.
const PAUSE: Duration = Duration::from_millis(100);
const SLOWING_BYTES: usize = 256 << 10;
const EVENT_BYTES: usize = 4 << 10;
/// Far more is kept than is shown, so that a secret is redacted before any cut can part it.
const UNSHOWN_BYTES: usize = 64 << 10;
/// On standard error, this byte, a process id and a newline say that a `hame-call` waits.
const BELL: u8 = 1;
const MOST_CALLERS: usize = 1024;

pub(super) struct Spool {
    state: Mutex<State>,
    printed: Notify,
    rung: Notify,
}

#[derive(Default)]
struct State {
    unread: Capture,
    unshown: Vec<u8>,
    /// The process id that is being read after a bell.
    ringing: Option<u32>,
    callers: VecDeque<u32>,
}

impl Spool {
    pub fn for_command() -> Self {
        Self { state: Mutex::default(), printed: Notify::new(), rung: Notify::new() }
    }

    pub fn for_job() -> Self {
        let state = State { unread: Capture::new(JOB_OUTPUT), ..State::default() };
        Self { state: Mutex::new(state), ..Self::for_command() }
    }

    /// The shell sends both of a command's streams to standard output. Only its own first errors and the bells of
    /// `hame-call` come on standard error.
    pub fn push(&self, stream: Stream, bytes: &[u8]) {
        let mut state = lock(&self.state);
        if stream == Stream::Stdout {
            state.print(bytes);
        } else {
            let printed: Vec<u8> = bytes.iter().copied().filter(|byte| !state.takes_as_bell(*byte)).collect();
            state.print(&printed);
            self.rung.notify_one();
        }
        self.printed.notify_one();
    }

    /// The output that has not been taken yet.
    pub fn take_all(&self) -> String {
        let mut state = lock(&self.state);
        state.unshown = Vec::new();
        state.unread.take_text()
    }

    /// The same, but for the start of a character that is still to be finished.
    pub fn take_so_far(&self) -> String {
        let mut state = lock(&self.state);
        state.unshown = Vec::new();
        state.unread.take_whole_characters()
    }

    /// The process id of the next `hame-call` that waits.
    pub async fn next_caller(&self) -> u32 {
        loop {
            if let Some(caller) = lock(&self.state).callers.pop_front() {
                return caller;
            }
            self.rung.notified().await;
        }
    }

    /// Sends the latest whole lines as progress, ever less often if there are very many.
    pub async fn show_progress(&self, context: &Context) -> Infallible {
        let (mut pause, mut shown, mut held) = (FIRST_PAUSE, 0, String::new());
        loop {
            self.printed.notified().await;
            tokio::time::sleep(pause).await;
            let lines = lock(&self.state).take_unshown_lines();
            let lines = context.redact_piece(&mut held, &render(&String::from_utf8_lossy(&lines)));
            let latest = latest_lines(&lines);
            if !latest.trim().is_empty() {
                context.progress(latest);
            }
            shown += latest.len();
            pause = PAUSE * (1 + shown / SLOWING_BYTES) as u32;
        }
    }
}

impl State {
    fn print(&mut self, bytes: &[u8]) {
        self.unread.push(bytes);
        self.unshown.extend_from_slice(bytes);
        if self.unshown.len() > 2 * UNSHOWN_BYTES {
            self.unshown.drain(..self.unshown.len() - UNSHOWN_BYTES);
        }
    }

    fn takes_as_bell(&mut self, byte: u8) -> bool {
        self.ringing = match (self.ringing, byte) {
            (_, BELL) => Some(0),
            (None, _) => return false,
            (Some(id), b'0'..=b'9') => Some(id.saturating_mul(10).saturating_add((byte - b'0').into())),
            (Some(id), _) => {
                if self.callers.len() < MOST_CALLERS {
                    self.callers.push_back(id);
                }
                None
            }
        };
        true
    }

    /// A line that is being redrawn counts as whole.
    fn take_unshown_lines(&mut self) -> Vec<u8> {
        let end = self.unshown.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map_or(0, |at| at + 1);
        self.unshown.drain(..end).collect()
    }
}

fn latest_lines(lines: &str) -> &str {
    let latest = &lines[lines.ceil_char_boundary(lines.len().saturating_sub(EVENT_BYTES))..];
    match latest.split_once('\n') {
        Some((_, whole)) if latest.len() < lines.len() && !whole.is_empty() => whole,
        _ => latest,
    }
}
