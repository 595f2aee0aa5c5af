//! The questions that hame puts to a person, about a call or a host, and what counts as an answer.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use hame::PendingCall;
use rustix::termios::{QueueSelector, tcflush};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::call::in_lines;
use super::line::Line;
use super::streams::{self, PLAIN, YELLOW, tell, tell_part};
use crate::approvals::Answer;

pub const WHY_NOT: &str = "Why not? The model is told. (Enter for no reason):";

pub struct Question {
    pub heading: Line,
    /// All that the person would be agreeing to.
    pub details: Vec<Line>,
    pub choices: String,
    letters: &'static str,
    /// Whether a no is followed by [`WHY_NOT`].
    pub takes_reason: bool,
}

/// Whether a person can both see a question and answer it.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

impl Question {
    pub fn about_call(pending: &PendingCall) -> Self {
        let who = pending.subagent.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        let heading = Line::new(YELLOW, format!("Approval needed{who}: ")).with(PLAIN, &pending.reason);
        let details = in_lines(&pending.tool, &pending.arguments, pending.preview.as_deref());
        let mut choices = String::from("Run it? [y] once, [s] for this session, [n] no:");
        let mut letters = "ysn";
        if !pending.patterns.is_empty() {
            let rules: Vec<&str> = pending.patterns.iter().map(|pattern| pattern.rule.as_str()).collect();
            choices.insert_str(0, &format!("Allow {}: [p] for this session, [a] always here.\n", rules.join(" and ")));
            letters = "yspan";
        }
        Self { heading, details, choices, letters, takes_reason: true }
    }

    pub fn about_host(host: &str) -> Self {
        let heading = Line::new(YELLOW, "Network: ").with(PLAIN, format!("a command wants to reach {host}"));
        let choices = "Let it? [y] once, [s] for this session, [a] always here, [n] no:".into();
        Self { heading, details: Vec::new(), choices, letters: "ysan", takes_reason: false }
    }

    pub fn show(&self) {
        tell(&self.heading);
        for line in &self.details {
            tell(line);
        }
    }

    /// A reason may follow a no on the same line. A yes with more after it may be a condition, so it is not taken.
    pub fn parse(&self, line: &str) -> Option<Answer> {
        let line = line.trim();
        let (word, rest) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
        let (letter, answer) = match (word.to_lowercase().as_str(), rest.trim()) {
            ("y" | "yes" | "once", "") => ('y', Answer::Once),
            ("s" | "session", "") => ('s', Answer::ForSession),
            ("p", "") => ('p', Answer::Patterns),
            ("a" | "always", "") => ('a', Answer::Always),
            ("n" | "no", "") => ('n', Answer::No(String::new())),
            _ if !self.takes_reason => return None,
            // Without its first word, "no need to push" would say the opposite.
            ("no", _) if line[word.len()..].starts_with(' ') => ('n', Answer::No(line.into())),
            ("n" | "no", reason) => ('n', Answer::No(reason.into())),
            _ => return None,
        };
        self.letters.contains(letter).then_some(answer)
    }

    /// Asks line by line, until the answer is clear. `None` means that input has ended.
    pub async fn ask(&self) -> Option<Answer> {
        self.show();
        streams::ring();
        // What was typed before the question was on the screen is no answer to it.
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        loop {
            tell_part(&format!("{} ", super::visible::visible(&self.choices)));
            match self.parse(&read_line().await?) {
                Some(Answer::No(reason)) if reason.is_empty() && self.takes_reason => {
                    tell_part(&format!("{WHY_NOT} "));
                    return Some(Answer::No(read_line().await.unwrap_or_default().trim().to_owned()));
                }
                Some(answer) => return Some(answer),
                None => {}
            }
        }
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
    fn only_a_plain_yes_that_was_offered_approves() {
        let question = Question { letters: "ysn", takes_reason: true, ..Question::about_host("") };
        assert_eq!(question.parse(" Y\n"), Some(Answer::Once));
        assert_eq!(question.parse("s\r\n"), Some(Answer::ForSession));
        assert_eq!(question.parse("no, use staging\n"), Some(Answer::No("use staging".into())));
        assert_eq!(question.parse("No need to push"), Some(Answer::No("No need to push".into())));
        for unclear in ["", "\n", "yes but not prod", "stop", "yn", "a", "p"] {
            assert_eq!(question.parse(unclear), None, "{unclear:?}");
        }
    }
}
