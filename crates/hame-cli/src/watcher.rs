//! Follows a running turn: shows its events, passes signals on, and asks for approvals.

use std::io::{self, IsTerminal};

use hame::{ErrorKind, Event, PendingCall, Run, RunResult, Session, Status};
use serde_json::json;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::MissedTickBehavior;

use crate::approvals::{Answer, HostQuestion, HostQuestions, ProjectApprovals};
use crate::exit::{self, Failure};
use crate::signals::Signals;
use crate::terminal::progress::{Detail, Progress, TICK};
use crate::terminal::question::{Question, can_ask};
use crate::terminal::streams::{self, tell};
use crate::terminal::visible::{json_line, visible};
use crate::turn::{decision_commands, resume_command};

/// Follows turns for a person, or for a program that reads JSON.
pub struct Watcher {
    pub signals: Signals,
    progress: Progress,
    /// For the session's sandbox, if there is a person to ask.
    pub host_questions: Option<HostQuestions>,
    hosts: UnboundedReceiver<HostQuestion>,
    json: bool,
    /// Whether the `finished` line has been written.
    pub finished: bool,
}

impl Watcher {
    pub fn new(json: bool, detail: Detail) -> Result<Self, Failure> {
        let (questions, hosts) = HostQuestions::channel();
        let host_questions = (can_ask() && !json).then_some(questions);
        Ok(Self {
            signals: Signals::catch()?,
            progress: Progress::new(detail),
            host_questions,
            hosts,
            json,
            finished: false,
        })
    }

    /// Follows `run` until the turn stops, putting each question to the person if there is one. Prints the answer.
    pub async fn follow(
        &mut self,
        session: &Session,
        mut run: Run,
        approvals: &ProjectApprovals,
    ) -> Result<RunResult, Failure> {
        loop {
            self.progress.begin();
            let result = self.watch(session, run, approvals).await;
            self.progress.end();
            self.progress.flush();
            let result = result?;
            let on_screen = streams::share_a_terminal() && self.progress.has_shown(&result.answer);
            if result.status == Status::Completed && !self.json && !on_screen {
                print_answer(&result.answer)?;
            }
            let Some(pending) = result.pending.first().filter(|_| result.status == Status::Waiting) else {
                return Ok(result);
            };
            if self.json || !can_ask() || self.signals.leaving() {
                for pending in &result.pending {
                    Question::about_call(pending).show();
                }
                return Ok(result);
            }
            match self.ask(session, pending, approvals).await? {
                Some(next) => run = next,
                None => return Ok(result),
            }
        }
    }

    /// The run that the person's answer sets going, unless the call is to go on waiting.
    async fn ask(
        &mut self,
        session: &Session,
        pending: &PendingCall,
        approvals: &ProjectApprovals,
    ) -> Result<Option<Run>, Failure> {
        let question = Question::about_call(pending);
        let answer = tokio::select! {
            answer = question.ask() => answer,
            _ = self.signals.next() => {
                tell("");
                return Ok(if self.signals.leaving() { None } else { Some(cancelling(session).await) });
            }
        };
        let decision = answer.map(|answer| approvals.decision(pending, answer)).transpose()?;
        Ok(decision.map(|decision| session.decide(Some(&pending.call), decision)))
    }

    /// Puts a host to the person. Says whether a signal came in place of an answer.
    async fn ask_about_host(&mut self, mut host: HostQuestion, approvals: &ProjectApprovals) -> bool {
        self.progress.flush();
        let question = Question::about_host(&host.host);
        let (answer, is_signalled) = tokio::select! {
            answer = question.ask() => (answer, false),
            () = host.withdrawn() => (None, false),
            _ = self.signals.next() => (None, true),
        };
        if answer.is_none() {
            tell("");
        }
        if let Err(failure) = approvals.answer_host(host, &answer.unwrap_or(Answer::No(String::new()))) {
            streams::tell_note(&failure.message);
        }
        is_signalled
    }

    async fn watch(
        &mut self,
        session: &Session,
        mut run: Run,
        approvals: &ProjectApprovals,
    ) -> Result<RunResult, Failure> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_cancelled = false;
        let mut finished = None;
        let waiting = if self.json { Vec::new() } else { session.pending().await.unwrap_or_default() };
        loop {
            let event = tokio::select! {
                biased;
                _ = self.signals.next() => {
                    stop(session, &self.signals, &mut is_cancelled).await?;
                    continue;
                }
                event = run.next() => event,
                Some(host) = self.hosts.recv() => {
                    if self.ask_about_host(host, approvals).await {
                        stop(session, &self.signals, &mut is_cancelled).await?;
                    }
                    continue;
                }
                _ = ticks.tick(), if !self.json && streams::is_live() => {
                    self.progress.tick();
                    continue;
                }
            };
            let Some(event) = event else { break };
            if !self.json {
                if let Event::ToolResult { call, .. } = &event
                    && let Some(pending) = waiting.iter().find(|pending| pending.call == *call)
                {
                    name_call(&mut self.progress, pending);
                }
                self.progress.show(&event);
            } else if streams::write_line(json_line(&event)).is_err() && !session.store().is_durable() {
                // Nobody is reading, so nobody wants more spent. The turn can be resumed.
                let _ = session.cancel().await;
            }
            if let Event::Finished(result) = event {
                finished = Some(result);
                self.finished = true;
            }
        }
        match (run.await, finished) {
            (Err(error), Some(result)) if error.kind() == ErrorKind::Failed => Ok(result),
            (Err(error), _) if error.kind() == ErrorKind::Refused => Err(refusal(session, error.into()).await),
            (result, _) => Ok(result?),
        }
    }
}

/// Tells of something before the turn, in the form that its events will have.
pub fn notice(json: bool, message: &str) {
    if json {
        let _ = streams::write_line(json_line(&json!({"type": "notice", "message": message})));
    } else {
        streams::tell_note(message);
    }
}

/// Says what a call is, since another process may have been the one to see it begin.
pub fn name_call(progress: &mut Progress, pending: &PendingCall) {
    progress.call_began(&pending.call, hame::words::call_summary(&pending.tool, &pending.arguments, 400));
}

/// Obeys a request to stop the turn. It is an error if the turn is to be left as it is: at the second request, or when
/// hame must leave one that is durable.
pub async fn stop(session: &Session, signals: &Signals, is_cancelled: &mut bool) -> Result<(), Failure> {
    if signals.leaving() && session.store().is_durable() {
        let again = resume_command(session);
        return Err(Failure::failed(format!("detached, and the turn goes on; to attach again: {again}")));
    }
    if std::mem::replace(is_cancelled, true) {
        return Err(Failure { code: exit::CANCELLED, message: "stopped at once; the turn can be resumed".into() });
    }
    let _ = session.cancel().await;
    Ok(())
}

/// Cancels a waiting turn as a run, so that it ends with a result as any other does. Resuming approves nothing.
pub async fn cancelling(session: &Session) -> Run {
    let run = session.resume();
    let _ = session.cancel().await;
    run
}

/// Writes an answer to standard output: as it is to a pipe or a file, and made safe to a terminal.
pub fn print_answer(answer: &str) -> Result<(), Failure> {
    let answer = if io::stdout().is_terminal() { &visible(answer) } else { answer };
    streams::print(answer.strip_suffix('\n').unwrap_or(answer))
}

/// Adds the commands that would get a waiting session going.
async fn refusal(session: &Session, mut failure: Failure) -> Failure {
    if let Ok(pending) = session.pending().await {
        failure.message.extend(decision_commands(session, &pending).map(|line| format!("\n{line}")));
    }
    failure
}
