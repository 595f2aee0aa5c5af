//! What the commands that run a turn share: opening its session, and saying how it ended.

use hame::words::count;
use hame::{PendingCall, Run, RunResult, Session, Status, Usage};
use serde_json::json;

use crate::exit::{self, Exit, Failure};
use crate::opening::{Opening, Which};
use crate::session::{self, StoreArgs};
use crate::setup::AgentArgs;
use crate::terminal::progress::Detail;
use crate::terminal::streams::{self, DIM, YELLOW, paint, tell};
use crate::terminal::visible::{json_line, shell_word, visible};
use crate::watcher::{self, Watcher};

/// The options of every command that runs a turn.
#[derive(clap::Args)]
pub struct TurnArgs {
    #[command(flatten)]
    pub agent: AgentArgs,
    /// Print events as JSON, one a line, and never prompt
    #[arg(long)]
    pub json: bool,
    /// Show every result and diff whole
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    store: StoreArgs,
}

impl TurnArgs {
    /// Opens the session, lets `start` set its turn going, and follows that to its end.
    pub async fn run(&self, which: Which, start: impl FnOnce(&Session) -> Run) -> Exit {
        let mut watcher = Watcher::new(self.json, Detail::new(self.verbose))?;
        let name = which.name().to_owned();
        let turn = async {
            let opening = async { Opening::new(&self.agent, self.store.open().await?, which).await };
            let opening = tokio::select! {
                biased;
                opening = opening => opening?,
                _ = watcher.signals.next() => return Err(Failure { code: exit::CANCELLED, message: "cancelled".into() }),
            };
            let session = opening.open(watcher.host_questions.as_ref()).await?;
            for notice in opening.notices() {
                watcher::notice(self.json, notice);
            }
            let result = watcher.follow(&session, start(&session), &opening.approvals).await;
            opening.close().await;
            Ok(report(&result?, &session))
        };
        turn.await.inspect_err(|failure| never_began(self.json && !watcher.finished, &name, failure))
    }
}

/// Keeps the promise that `finished` is the last line of JSON, for a turn that could not write its own.
pub fn never_began(json: bool, id: &str, failure: &Failure) {
    if json {
        let status = if failure.code == exit::CANCELLED { Status::Cancelled } else { Status::Failed };
        let _ = streams::write_line(json_line(&json!({
            "type": "finished", "session": id, "status": status, "answer": "", "usage": Usage::default(), "steps": 0,
            "reason": failure.message,
        })));
    }
}

pub fn decision_commands(session: &Session, pending: &[PendingCall]) -> impl Iterator<Item = String> {
    let (flag, session) = (session::flag(session.store()), session.id());
    pending.iter().flat_map(move |pending| {
        let dashes = if session.starts_with('-') || pending.call.starts_with('-') { "-- " } else { "" };
        let words = format!("{flag}{dashes}{} {}", shell_word(session), shell_word(&pending.call));
        [format!("  hame approve {words}"), format!("  hame deny {words}")]
    })
}

pub fn resume_command(session: &Session) -> String {
    format!("hame resume {}", session::words(session))
}

/// Says why a turn stopped short, and how to go on: by the command `resume`, unless a call waits.
pub fn explain(result: &RunResult, session: &Session, resume: &str) {
    let reason = result.reason.as_deref().unwrap_or_default();
    match result.status {
        Status::Completed => return,
        Status::Waiting => {
            tell("To go on:");
            return decision_commands(session, &result.pending).for_each(tell);
        }
        Status::Failed => streams::tell_error(reason),
        Status::Cancelled => tell(paint(YELLOW, "Cancelled.")),
        Status::Interrupted => tell(paint(YELLOW, "Interrupted: the process that ran it is gone.")),
        _ => tell(format_args!("{} {}", paint(YELLOW, "Stopped:"), visible(reason))),
    }
    tell(format_args!("To go on: {resume}"));
}

/// Says how the turn ended, and gives the exit code.
pub fn report(result: &RunResult, session: &Session) -> i32 {
    explain(result, session, &resume_command(session));
    let session = shell_word(&result.session);
    let cost = result.cost_usd.map(|dollars| format!(", ${dollars:.4}")).unwrap_or_default();
    let (steps, tokens) = (count(result.steps, "step"), count(result.usage.total(), "token"));
    tell(paint(DIM, format_args!("session {session}: {}, {steps}, {tokens}{cost}", result.status)));
    exit::of(result.status)
}

/// Who is at the keyboard, for the record of approvals.
pub fn user() -> String {
    let named = ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
