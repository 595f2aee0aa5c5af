//! Sees a turn through: shows its events, passes signals on, asks for approvals, and says how it ended.

use std::io::{self, IsTerminal};
use std::time::Duration;

use hame_core::message::Usage;
use hame_runtime::{Decision, ErrorKind, Event, PendingCall, Run, RunResult, Status};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::exit::{self, Exit, Failure};
use crate::session::{self, Place, Session};
use crate::setup::{self, AgentArgs};
use crate::signals::Signals;
use crate::terminal::approval::{self, Answer};
use crate::terminal::progress::Progress;
use crate::terminal::streams::{self, DIM, YELLOW, paint, tell};
use crate::terminal::visible::{json_line, shell_word, visible};

const TICK: Duration = Duration::from_millis(100);

/// The options of every command that runs a turn.
#[derive(clap::Args)]
pub struct TurnArgs {
    #[command(flatten)]
    pub agent: AgentArgs,
    /// Print events as JSON, one a line, and never prompt
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    place: Place,
}

/// Whether a command may begin the session that it names.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    AnySession,
    StoredSession,
}

impl TurnArgs {
    /// Opens the session `id`, lets `start` set its turn going, and follows that to its end.
    pub async fn run(&self, id: &str, needs: Needs, start: impl FnOnce(&Session) -> Run) -> Exit {
        let mut watcher = Watcher::new(self.json)?;
        let turn = async {
            if self.place.durable {
                let session = tokio::select! {
                    opened = session::durable(&self.agent, id, needs) => opened?,
                    _ = watcher.signals.next() => return Err(Failure { code: exit::CANCELLED, message: "cancelled".into() }),
                };
                return Ok(report(&watcher.follow(&session, start(&session)).await?, &session));
            }
            let store = setup::store()?;
            let stored = match needs {
                Needs::AnySession => setup::stored(&store, id).await?,
                Needs::StoredSession => Some(store.info(id).await?),
            };
            let setup = self.agent.setup(stored.as_ref())?;
            let agent = setup.agent(store)?;
            let session = Session::Local(setup.open(&agent, id).await?);
            setup.notices.iter().for_each(|notice| watcher.notice(notice));
            let result = watcher.follow(&session, start(&session)).await;
            agent.close().await;
            Ok(report(&result?, &session))
        };
        turn.await.inspect_err(|failure| never_began(self.json && !watcher.finished, id, failure))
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

/// Follows turns for a person, or for a program that reads JSON.
pub struct Watcher {
    pub signals: Signals,
    /// How many of each result's last lines a person sees.
    pub tail: usize,
    json: bool,
    /// Whether the `finished` line has been written.
    finished: bool,
}

impl Watcher {
    pub fn new(json: bool) -> Result<Self, Failure> {
        Ok(Self { signals: Signals::catch()?, tail: 0, json, finished: false })
    }

    pub fn notice(&self, message: &str) {
        if self.json {
            let _ = streams::write_line(json_line(&json!({"type": "notice", "message": message})));
        } else {
            streams::tell_note(message);
        }
    }

    /// Follows `run` until the turn stops, putting each waiting call to the person if there is one. Prints the answer.
    pub async fn follow(&mut self, session: &Session, mut run: Run) -> Result<RunResult, Failure> {
        loop {
            let result = self.watch(session, run).await?;
            let Some(pending) = result.pending.first().filter(|_| result.status == Status::Waiting) else {
                return Ok(result);
            };
            if self.json || !approval::can_ask() || self.signals.leaving() {
                result.pending.iter().for_each(approval::show);
                return Ok(result);
            }
            match self.ask(session, pending).await {
                Some(next) => run = next,
                None => return Ok(result),
            }
        }
    }

    /// The run that the person's answer sets going, unless the call is to go on waiting.
    async fn ask(&mut self, session: &Session, pending: &PendingCall) -> Option<Run> {
        approval::show(pending);
        let answer = tokio::select! {
            answer = approval::ask() => Some(answer?),
            _ = self.signals.next() => None,
        };
        let decision = match answer {
            Some(Answer::Once) => Decision::approve(),
            Some(Answer::ForSession) => Decision::approve_for_session(),
            Some(Answer::No(reason)) => Decision::deny(reason),
            None => {
                tell("");
                // Only a run can be cancelled, and resuming approves nothing.
                let run = (!self.signals.leaving()).then(|| session.resume())?;
                session.cancel().await;
                return Some(run);
            }
        };
        Some(session.decide(Some(&pending.call), decision.by(user())))
    }

    async fn watch(&mut self, session: &Session, mut run: Run) -> Result<RunResult, Failure> {
        let mut progress = Progress::new(self.tail);
        let mut ticks = interval_at(Instant::now() + 3 * TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut cancelled, mut finished) = (false, None);
        loop {
            let event = tokio::select! {
                biased;
                _ = self.signals.next() => {
                    progress.begin_line();
                    if self.signals.leaving() && matches!(session, Session::Durable(_)) {
                        let again = resume_command(session);
                        return Err(Failure::failed(format!("detached, and the turn goes on; to attach again: {again}")));
                    }
                    if std::mem::replace(&mut cancelled, true) {
                        return Err(Failure { code: exit::CANCELLED, message: "stopped at once; the turn can be resumed".into() });
                    }
                    session.cancel().await;
                    continue;
                }
                event = run.next() => event,
                _ = ticks.tick(), if !self.json && streams::is_live() => {
                    progress.tick();
                    continue;
                }
            };
            let Some(event) = event else { break };
            if !self.json {
                progress.show(&event);
            } else if streams::write_line(json_line(&event)).is_err() && matches!(session, Session::Local(_)) {
                // Nobody is reading, so nobody wants more spent. The turn can be resumed.
                session.cancel().await;
            }
            if let Event::Finished(result) = event {
                (finished, self.finished) = (Some(result), true);
            }
        }
        let result = match (run.await, finished) {
            (Err(error), Some(result)) if error.kind() == ErrorKind::Failed => result,
            (Err(error), _) if error.kind() == ErrorKind::Refused => return Err(refusal(session, error.into()).await),
            (result, _) => result?,
        };
        let on_screen = streams::share_a_terminal() && progress.has_shown(&result.answer);
        if result.status == Status::Completed && !self.json && !on_screen {
            let answer = if io::stdout().is_terminal() { &visible(&result.answer) } else { &result.answer };
            streams::print(answer.strip_suffix('\n').unwrap_or(answer))?;
        }
        Ok(result)
    }
}

/// Adds the commands that would get a waiting session going.
async fn refusal(session: &Session, mut failure: Failure) -> Failure {
    if let Ok(pending) = session.pending().await {
        failure.message.extend(decision_commands(session, &pending).map(|line| format!("\n{line}")));
    }
    failure
}

fn decision_commands(session: &Session, pending: &[PendingCall]) -> impl Iterator<Item = String> {
    let (flag, session) = (session.flag(), session.id());
    pending.iter().flat_map(move |pending| {
        let dashes = if session.starts_with('-') || pending.call.starts_with('-') { "-- " } else { "" };
        let words = format!("{flag}{dashes}{} {}", shell_word(session), shell_word(&pending.call));
        [format!("  hame approve {words}"), format!("  hame deny {words}")]
    })
}

fn resume_command(session: &Session) -> String {
    format!("hame resume {}{}", session.flag(), shell_word(session.id()))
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
        _ => tell(format_args!("{} {}", paint(YELLOW, "Stopped:"), visible(reason))),
    }
    tell(format_args!("To go on: {resume}"));
}

/// Says how the turn ended, and gives the exit code.
fn report(result: &RunResult, session: &Session) -> i32 {
    explain(result, session, &resume_command(session));
    let session = shell_word(&result.session);
    let cost = result.cost_usd.map(|dollars| format!(", ${dollars:.4}")).unwrap_or_default();
    let (steps, tokens) = (count(result.steps, "step"), count(result.usage.total(), "token"));
    tell(paint(DIM, format_args!("session {session}: {}, {steps}, {tokens}{cost}", result.status)));
    exit::of(result.status)
}

/// Such as `1 step` or `3 steps`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Who is at the keyboard, for the record of approvals.
pub fn user() -> String {
    let named = ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
