//! Follows a running turn: shows its events, passes signals on, and asks for approvals.

use std::io::{self, IsTerminal};
use std::time::Duration;

use hame_runtime::{Decision, ErrorKind, Event, PendingCall, Run, RunResult, Session, Status};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::exit::{self, Failure};
use crate::signals::Signals;
use crate::terminal::approval::{self, Answer};
use crate::terminal::progress::Progress;
use crate::terminal::streams::{self, tell};
use crate::terminal::visible::{json_line, visible};
use crate::turn::{decision_commands, resume_command, user};

const TICK: Duration = Duration::from_millis(100);

/// Follows turns for a person, or for a program that reads JSON.
pub struct Watcher {
    pub signals: Signals,
    /// How many of each result's last lines a person sees.
    pub tail: usize,
    json: bool,
    /// Whether the `finished` line has been written.
    pub finished: bool,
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
                let _ = session.cancel().await;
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
                    if self.signals.leaving() && session.store().is_durable() {
                        let again = resume_command(session);
                        return Err(Failure::failed(format!("detached, and the turn goes on; to attach again: {again}")));
                    }
                    if std::mem::replace(&mut cancelled, true) {
                        return Err(Failure { code: exit::CANCELLED, message: "stopped at once; the turn can be resumed".into() });
                    }
                    let _ = session.cancel().await;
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
            } else if streams::write_line(json_line(&event)).is_err() && !session.store().is_durable() {
                // Nobody is reading, so nobody wants more spent. The turn can be resumed.
                let _ = session.cancel().await;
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
