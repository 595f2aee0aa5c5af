//! Shows a waiting call, and asks the person at the terminal about it.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use hame_runtime::PendingCall;
use rustix::termios::{QueueSelector, tcflush};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::call::in_full;
use super::streams::{YELLOW, paint, tell, tell_part};
use super::visible::one_line;

#[derive(Debug, PartialEq)]
pub enum Answer {
    Once,
    ForSession,
    No(String),
}

/// Whether a person can both see a question and answer it.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Prints all that the person would be approving.
pub fn show(pending: &PendingCall) {
    let who = pending.subagent.as_ref().map(|name| format!(" for {}", one_line(name, 64))).unwrap_or_default();
    let heading = paint(YELLOW, format_args!("Approval needed{who}:"));
    tell(format_args!("{heading} {}", one_line(&pending.reason, 1000)));
    tell(in_full(&pending.tool, &pending.arguments, pending.preview.as_deref()));
}

/// Asks until the answer is clear. `None` means that input has ended, and the call goes on waiting.
pub async fn ask() -> Option<Answer> {
    // What was typed before the call was on the screen is no answer to it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    loop {
        tell_part("Run it? [y] once, [s] for this session, [n] no: ");
        match parse(&read_line().await?) {
            Some(Answer::No(reason)) if reason.is_empty() => {
                tell_part("Why not? The model is told. (Enter for no reason): ");
                return Some(Answer::No(read_line().await.unwrap_or_default().trim().to_owned()));
            }
            Some(answer) => return Some(answer),
            None => {}
        }
    }
}

/// A reason may follow "no" on the same line. A yes with more after it may be a condition, so it is not taken.
fn parse(line: &str) -> Option<Answer> {
    let (word, rest) = line.trim().split_once([' ', ',', ':']).unwrap_or((line.trim(), ""));
    match (word.to_lowercase().as_str(), rest.trim()) {
        ("y" | "yes" | "once", "") => Some(Answer::Once),
        ("s" | "session", "") => Some(Answer::ForSession),
        ("n" | "no", reason) => Some(Answer::No(reason.to_owned())),
        _ => None,
    }
}

/// Reads only once a line is there, so that dropping this leaves no thread behind to swallow the next one.
async fn read_line() -> Option<String> {
    let descriptor = io::stdin().as_fd().try_clone_to_owned().ok()?;
    // SAFETY: the descriptor is owned, so it stays open and the same for as long as the `AsyncFd` holds it.
    let terminal = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }.ok()?;
    drop(terminal.readable().await.ok()?);
    let mut line = [0; 4096];
    let length = rustix::io::read(io::stdin(), &mut line).unwrap_or(0);
    if length == 0 {
        tell("");
    }
    (length > 0).then(|| String::from_utf8_lossy(&line[..length]).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_approves() {
        assert_eq!(parse(" Y\n"), Some(Answer::Once));
        assert_eq!(parse("s\r\n"), Some(Answer::ForSession));
        assert_eq!(parse("no, use staging\n"), Some(Answer::No("use staging".into())));
        for unclear in ["", "\n", "yes but not prod", "stop", "yn"] {
            assert_eq!(parse(unclear), None, "{unclear:?}");
        }
    }
}
