//! The chat at a terminal: it reads a line, does what that says, and listens while the turn runs.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use hame::sandbox::Command;
use hame::words::count;
use hame::{
    CallStatus, ErrorKind, Event, FailureKind, History, HistoryItem, Part, PendingCall, Run, RunResult, Session, Status,
};
use tokio::sync::mpsc::UnboundedReceiver;

use super::console::{Console, Typed};
use super::diff::patch_line;
use super::progress::{Block, CallEnd, Detail, SHELL_ESCAPE};
use super::question::{Question, can_ask};
use super::streams::{self, DIM, PLAIN, RED, YELLOW};
use crate::approvals::{Answer, HostQuestion};
use crate::chat::Conversation;
use crate::chat::commands::{self, CommandInfo, Outcome};
use crate::chat::history::{PromptHistory, typed_part};
use crate::exit::{self, Exit, Failure};
use crate::figures::{dollars, thousands};
use crate::signals::Signals;
use crate::{turn, watcher};

const KEYS: &str = "\
@FILE                Attach a file or an image; Tab completes
!COMMAND             Run it in the sandbox, and show the model
Enter                Send; during a turn, steer it
Alt-Enter, \\ Enter   Begin a new line
Esc, Ctrl-C          Stop the turn
Up, Ctrl-R           Recall a prompt, or one that holds what is typed";
/// After a turn this long, the person may be in another window.
const LONG_TURN: Duration = Duration::from_secs(10);
/// How much of the end of a `!` command's output is kept.
const SHELL_OUTPUT_BYTES: usize = 30_000;

pub struct Chat {
    conversation: Conversation,
    console: Console,
    signals: Signals,
    hosts: UnboundedReceiver<HostQuestion>,
    host_question: Option<HostQuestion>,
    /// Lines that wait for the turn to go on, or to stop.
    queued: VecDeque<String>,
    /// The lines that have begun or steered this turn.
    sent: Vec<String>,
    command_list: Fuse<BoxFuture<'static, Vec<CommandInfo>>>,
    has_input_ended: bool,
    wants_to_leave: bool,
}

/// What came from the person, or from the system on their behalf.
enum Heard {
    Line(String),
    Answer(Answer),
    Stop,
    /// Input has ended, or a signal asks hame to leave.
    Leave,
}

impl Chat {
    pub fn new(
        conversation: Conversation,
        hosts: UnboundedReceiver<HostQuestion>,
        detail: Detail,
    ) -> Result<Self, Failure> {
        let signals = Signals::catch()?;
        let console = Console::open(detail, PromptHistory::new(conversation.store().clone())).map_err(unreadable)?;
        Ok(Self {
            conversation,
            console,
            signals,
            hosts,
            host_question: None,
            queued: VecDeque::new(),
            sent: Vec::new(),
            command_list: Fuse::terminated(),
            has_input_ended: false,
            wants_to_leave: false,
        })
    }

    /// Converses until the person leaves.
    pub async fn run(&mut self, first_prompt: Option<String>) -> Exit {
        let greeting =
            format!("Session {}. /help lists the commands.", super::visible::shell_word(self.conversation.id()));
        let mut code = self.arrive(&greeting).await;
        if let Some(prompt) = first_prompt {
            self.console.echo(&prompt);
            self.queued.push_back(prompt);
        }
        let code = loop {
            let last = code.unwrap_or_else(|failure| {
                self.console.progress.end();
                self.console.progress.say(RED, "error: ", &failure.message);
                failure.code
            });
            // With nobody there to see a turn stop short, the lines after it would build on nothing.
            if self.signals.leaving() || last == exit::WAITING || (last != exit::OK && !can_ask()) {
                break Ok(last);
            }
            if self.wants_to_leave {
                break Ok(exit::OK);
            }
            self.signals.settle();
            code = match self.next_line().await {
                Ok(Some(line)) => self.obey(&line).await,
                Ok(None) => break Ok(if self.signals.leaving() { exit::CANCELLED } else { exit::OK }),
                Err(failure) => break Err(failure),
            };
        };
        if can_ask() {
            for line in &self.queued {
                self.console.progress.say(YELLOW, "Not sent: ", line);
            }
        }
        self.console.close();
        code
    }

    /// Gives the terminal back.
    pub fn into_conversation(self) -> Conversation {
        self.conversation
    }

    async fn next_line(&mut self) -> Result<Option<String>, Failure> {
        self.console.progress.gap();
        self.show_status();
        self.console.redraw();
        if let Some(line) = self.queued.pop_front() {
            return Ok(Some(line));
        }
        while !self.has_input_ended {
            match self.listen().await? {
                Heard::Line(line) => return Ok(Some(line)),
                Heard::Stop if can_ask() => {
                    self.signals.settle();
                    self.console.prompt_again();
                }
                Heard::Stop => return Err(Failure { code: exit::CANCELLED, message: "cancelled".into() }),
                Heard::Leave => break,
                Heard::Answer(_) => {}
            }
        }
        Ok(None)
    }

    /// Waits for the person, and puts questions about hosts to them meanwhile. Dropping this loses nothing.
    async fn listen(&mut self) -> Result<Heard, Failure> {
        loop {
            let is_free = !self.console.is_asking();
            let typed = tokio::select! {
                biased;
                _ = self.signals.next() => return Ok(if self.signals.leaving() { Heard::Leave } else { Heard::Stop }),
                typed = self.console.next(), if !self.has_input_ended => typed.map_err(unreadable)?,
                Some(question) = self.hosts.recv(), if is_free => {
                    if !self.has_input_ended {
                        self.console.ask(Question::about_host(&question.host));
                        self.host_question = Some(question);
                    }
                    continue;
                }
                () = withdrawn(&mut self.host_question) => {
                    self.withdraw_host_question();
                    self.console.progress.note("the command has stopped waiting for that host");
                    self.console.redraw();
                    continue;
                }
                commands = &mut self.command_list => {
                    if let Some(completion) = self.console.completion() {
                        completion.commands = commands;
                    }
                    continue;
                }
            };
            match typed {
                Typed::Line(line) => return Ok(Heard::Line(line)),
                Typed::Answer(answer) => match self.host_question.take() {
                    Some(question) => {
                        if let Err(failure) = self.conversation.approvals().answer_host(question, &answer) {
                            self.console.progress.note(&failure.message);
                        }
                    }
                    None => return Ok(Heard::Answer(answer)),
                },
                Typed::Stop => {
                    self.withdraw_host_question();
                    return Ok(Heard::Stop);
                }
                // The keys must go on working until the turn has stopped.
                Typed::End if self.console.is_inline() && self.console.progress.is_at_work() => {}
                Typed::End | Typed::Closed => {
                    self.withdraw_host_question();
                    self.has_input_ended = true;
                    return Ok(Heard::Leave);
                }
            }
        }
    }

    fn withdraw_host_question(&mut self) {
        if self.host_question.take().is_some() {
            self.console.withdraw_question();
        }
    }

    async fn obey(&mut self, line: &str) -> Exit {
        if let Some(command) = shell_command(line) {
            return self.run_shell(command).await;
        }
        let Some((name, argument)) = commands::parse(line) else { return self.send(line).await };
        let outcome = tokio::select! {
            outcome = self.conversation.command(name, argument) => outcome?,
            _ = self.signals.next() => return Ok(exit::CANCELLED),
        };
        let progress = &mut self.console.progress;
        match outcome {
            Outcome::Text(text) => progress.say(PLAIN, "", &text),
            Outcome::Help(text) => progress.say(PLAIN, "", &format!("{text}\n\n{KEYS}")),
            Outcome::Diff(diff) => {
                progress.print(Block::Notes, diff.patch.lines().map(patch_line));
                for file in &diff.left_out {
                    progress.say(YELLOW, "Changed too: ", &super::paths::with_reason(file));
                }
            }
            Outcome::Switched(text) => return self.arrive(&text).await,
            Outcome::Prompt(text) => return self.send(&text).await,
            Outcome::Turn(run) => return self.follow(run).await,
            Outcome::Compaction(run) => drop(self.watch(run, false).await?),
            Outcome::Exit => self.wants_to_leave = true,
        }
        Ok(exit::OK)
    }

    /// Shows where a session that the chat has just come to stands, and takes up a turn that waits or runs.
    async fn arrive(&mut self, greeting: &str) -> Exit {
        self.console.progress.forget_turn();
        self.console.progress.say(DIM, "", greeting);
        for notice in self.conversation.notices() {
            self.console.progress.note(notice);
        }
        if let Some(completion) = self.console.completion() {
            completion.commands = commands::list(&[]);
            completion.look_in(self.conversation.workspace());
            let skills = self.conversation.skills();
            self.command_list = async { commands::list(&skills.await.unwrap_or_default()) }.boxed().fuse();
        }
        let history = self.conversation.load().await?;
        self.show_status();
        let Some(history) = history else { return Ok(exit::OK) };
        if can_ask() {
            self.recap(&history);
        }
        let session = match history.last_turn.status {
            Status::Waiting => self.conversation.session().await?,
            Status::Running if self.conversation.store().is_durable() => self.conversation.session().await?,
            _ => return Ok(exit::OK),
        };
        self.follow(session.resume()).await
    }

    fn recap(&mut self, history: &History) {
        let is_prompt = |item: &HistoryItem| matches!(item, HistoryItem::Prompt { .. });
        let (earlier, latest) = history.items.split_at(history.items.iter().rposition(is_prompt).unwrap_or(0));
        if let prompts @ 1.. = earlier.iter().filter(|item| is_prompt(item)).count() {
            self.console.progress.say(DIM, "", &format!("After {}:", count(prompts, "earlier prompt")));
        }
        if let Some(HistoryItem::Prompt { text, .. }) = latest.first() {
            self.console.echo(typed_part(text));
        }
        let progress = &mut self.console.progress;
        let plan = history.items.iter().rev().find_map(|item| match item {
            HistoryItem::Call(call) if call.tool == "plan" && call.status == Some(CallStatus::Ok) => Some(call),
            _ => None,
        });
        if let Some(steps) =
            plan.and_then(|call| serde_json::from_value::<Vec<_>>(call.arguments["steps"].clone()).ok())
        {
            progress.show_plan(&steps);
        }
        let last_words = latest.iter().rev().find_map(|item| match item {
            HistoryItem::Reply { text, .. } if !text.trim().is_empty() => Some(text),
            _ => None,
        });
        progress.reply(last_words.map_or("", String::as_str));
        if !matches!(history.last_turn.status, Status::Waiting | Status::Running) {
            self.explain(&history.last_turn);
        }
    }

    async fn send(&mut self, text: &str) -> Exit {
        let session = self.conversation.session().await?;
        let prompt = self.with_attachments(text)?;
        self.conversation.totals.begin_turn();
        self.sent.push(text.into());
        self.follow(session.run(prompt)).await
    }

    fn with_attachments(&mut self, text: &str) -> Result<hame::Prompt, Failure> {
        let (prompt, notes) = self.conversation.prompt(text, can_ask())?;
        for note in notes {
            self.console.progress.say(DIM, "", &note);
        }
        Ok(prompt)
    }

    /// Follows a turn to its end, through the approvals that it needs.
    async fn follow(&mut self, run: Run) -> Exit {
        let began = Instant::now();
        let session = self.conversation.session().await?;
        let result = self.follow_to_stop(&session, run).await;
        if let Ok(result) = &result {
            if result.failure.is_some_and(|failure| failure.kind == FailureKind::Guard) {
                self.forget_refused(&session).await;
            }
            if !matches!(result.status, Status::Completed | Status::Waiting) {
                self.give_back_unseen(&session).await;
            }
        }
        self.sent.clear();
        if let Some(completion) = self.console.completion() {
            completion.look_in(self.conversation.workspace());
        }
        if began.elapsed() >= LONG_TURN {
            streams::ring();
        }

        let result = result?;
        if result.status == Status::Waiting {
            self.console.close();
            turn::explain(&result, &session, "");
        } else if result.status == Status::Completed {
            self.print_answer(&result.answer)?;
        }
        self.explain(&result);
        if can_ask() && !self.console.is_inline() {
            let (model, figures) = self.status();
            self.console.progress.say(DIM, "", &(model + &figures));
        }
        Ok(exit::of(result.status))
    }

    async fn follow_to_stop(&mut self, session: &Session, mut run: Run) -> Result<RunResult, Failure> {
        loop {
            let result = self.watch(run, true).await?;
            let Some(pending) = result.pending.first().filter(|_| result.status == Status::Waiting) else {
                return Ok(result);
            };
            if !can_ask() || self.has_input_ended || self.signals.leaving() {
                self.console.close();
                for pending in &result.pending {
                    Question::about_call(pending).show();
                }
                return Ok(result);
            }
            match self.ask(session, pending).await? {
                Some(next) => run = next,
                None => return Ok(result),
            }
        }
    }

    /// The run that the person's answer sets going, unless the call is to go on waiting.
    async fn ask(&mut self, session: &Session, pending: &PendingCall) -> Result<Option<Run>, Failure> {
        watcher::name_call(&mut self.console.progress, pending);
        self.console.progress.end();
        self.console.ask(Question::about_call(pending));
        let next = loop {
            match self.listen().await? {
                Heard::Answer(answer) => {
                    let decision = self.conversation.approvals().decision(pending, answer)?;
                    break Some(session.decide(Some(&pending.call), decision));
                }
                Heard::Line(line) if commands::is_exit(&line) => break None,
                Heard::Line(line) => {
                    self.console.progress.note("that waits until you have answered");
                    self.console.redraw();
                    self.queued.push_back(line);
                }
                Heard::Stop => break Some(watcher::cancelling(session).await),
                Heard::Leave => break None,
            }
        };
        self.console.withdraw_question();
        Ok(next)
    }

    /// Shows a run's events until it stops. If it `is_turn`, what the person types steers it, and its result is news.
    async fn watch(&mut self, mut run: Run, is_turn: bool) -> Result<RunResult, Failure> {
        let session = self.conversation.session().await?;
        self.console.progress.begin();
        self.console.redraw();
        if is_turn {
            for line in std::mem::take(&mut self.queued) {
                self.steer(&session, line).await;
            }
        }
        let mut is_cancelled = false;
        let mut finished = None;
        while finished.is_none() {
            let heard = tokio::select! {
                biased;
                heard = self.listen() => heard?,
                event = run.next() => {
                    let Some(event) = event else { break };
                    self.conversation.totals.take(&event);
                    if matches!(event, Event::Reply { .. }) {
                        self.show_status();
                    }
                    if is_turn || !matches!(event, Event::Finished(_)) {
                        self.console.progress.show(&event);
                    }
                    if let Event::Finished(result) = event {
                        finished = Some(result);
                    }
                    continue;
                }
            };
            match heard {
                Heard::Line(line) if is_turn && !is_cancelled => self.steer(&session, line).await,
                Heard::Line(line) => self.queued.push_back(line),
                Heard::Answer(_) => {}
                Heard::Leave if !self.signals.leaving() => {}
                Heard::Stop | Heard::Leave => watcher::stop(&session, &self.signals, &mut is_cancelled).await?,
            }
        }
        self.withdraw_host_question();
        self.console.progress.end();
        match (run.await, finished) {
            (Err(error), Some(result)) if error.kind() == ErrorKind::Failed => Ok(result),
            (result, _) => Ok(result?),
        }
    }

    /// Hands a message to the running turn. A command, or a message that the turn is past taking, waits for its end.
    async fn steer(&mut self, session: &Session, line: String) {
        if commands::parse(&line).is_some() || shell_command(&line).is_some() {
            self.console.progress.note(&format!("{line} waits until the turn has stopped; Esc stops it"));
            return self.queued.push_back(line);
        }
        let Ok(prompt) = self.with_attachments(&line) else { return self.queued.push_back(line) };
        match session.steer(prompt).await {
            Ok(()) => self.sent.push(line),
            Err(_) => self.queued.push_back(line),
        }
    }

    /// Returns the messages that a turn stopped short of showing to the model. With nobody there to take them, they
    /// stay in the session.
    async fn give_back_unseen(&mut self, session: &Session) {
        if !can_ask() || self.has_input_ended || self.signals.leaving() {
            return;
        }
        let unseen = session.withdraw_steering().await.unwrap_or_default();
        let typed: Vec<&str> = unseen.iter().map(|message| typed_part(message.text())).collect();
        if !typed.is_empty() {
            self.console.give_back(&typed.join("\n"));
        }
    }

    /// Keeps Up and Ctrl-R from recalling those of the turn's lines that the session has not kept.
    async fn forget_refused(&mut self, session: &Session) {
        let items = session.history().await.map(|history| history.items).unwrap_or_default();
        for line in &self.sent {
            let is_kept = |item: &HistoryItem| matches!(item, HistoryItem::Prompt { text, .. } if text.contains(line));
            if !items.iter().any(is_kept) {
                self.console.forget(line);
            }
        }
    }

    /// Standard output has the answers, unless it is the screen that has them already.
    fn print_answer(&mut self, answer: &str) -> Result<(), Failure> {
        if !streams::share_a_terminal() {
            self.console.progress.flush();
            watcher::print_answer(answer)?;
        } else if !self.console.progress.has_shown(answer) {
            self.console.progress.reply(answer);
        }
        Ok(())
    }

    fn explain(&mut self, result: &RunResult) {
        let progress = &mut self.console.progress;
        let reason = result.reason.as_deref().unwrap_or_default();
        match result.status {
            Status::Failed => progress.say(RED, "error: ", reason),
            Status::Limit => progress.say(YELLOW, "Stopped: ", reason),
            Status::Cancelled => progress.say(YELLOW, "", "Cancelled."),
            Status::Interrupted => progress.say(YELLOW, "Interrupted: ", "the process that ran it is gone."),
            _ => return,
        }
        progress.say(DIM, "", "To go on: /resume, or type a new prompt");
    }

    /// Runs the person's own command where the model's run, and holds its output for the next prompt.
    async fn run_shell(&mut self, line: &str) -> Exit {
        let session = self.conversation.session().await?;
        let began = Instant::now();
        self.console.progress.call_began(SHELL_ESCAPE, format!("$ {line}"));
        self.console.redraw();
        let start = Path::new(".").join(self.conversation.start_folder());
        let script = format!("cd {} || exit; {line}", super::visible::shell_word(&start.to_string_lossy()));
        let (sender, mut written) = tokio::sync::watch::channel(Vec::new());
        let mut running = std::pin::pin!(async {
            let mut keep = |_, bytes: &[u8]| {
                sender.send_modify(|output| {
                    output.extend_from_slice(bytes);
                    output.drain(..output.len().saturating_sub(SHELL_OUTPUT_BYTES));
                });
            };
            let sandbox =
                session.sandbox().await.map_err(|error| format!("! runs its command in the sandbox: {error}"))?;
            sandbox.exec(Command::new(["bash", "-c", &script]), &mut keep).await.map_err(|error| error.to_string())
        });
        let ending = loop {
            tokio::select! {
                ending = &mut running => break ending,
                Ok(()) = written.changed() => {
                    self.console.progress.replace_output(SHELL_ESCAPE, &String::from_utf8_lossy(&written.borrow()));
                }
                heard = self.listen() => match heard? {
                    Heard::Line(line) => self.queued.push_back(line),
                    Heard::Answer(_) => {}
                    Heard::Leave if !self.signals.leaving() => {}
                    Heard::Stop | Heard::Leave => break Err("stopped".into()),
                },
            }
        };
        self.withdraw_host_question();

        let is_cut = written.borrow().len() == SHELL_OUTPUT_BYTES;
        let mut lines = Vec::from_iter(is_cut.then(|| "[earlier output left out]".to_owned()));
        lines.extend(String::from_utf8_lossy(&written.borrow()).lines().map(str::to_owned));
        lines.extend(ending.as_ref().map_or_else(|why| vec![why.clone()], |ending| ending.facts.clone()));
        let (output, exit_code) = (lines.join("\n"), ending.ok().map(|ending| ending.code));
        let status = if exit_code.is_some() { CallStatus::Ok } else { CallStatus::Error };
        let seconds = began.elapsed().as_secs_f64();
        let end = CallEnd { tool: SHELL_ESCAPE, status, exit_code, output: &output, diff: None, seconds };
        self.console.progress.call_ended(SHELL_ESCAPE, end);
        self.console.progress.end();
        let Some(code) = exit_code else { return Ok(exit::FAILED) };
        let text = format!("$ {line}\n{output}\nexit code {code}");
        self.conversation.held_parts.push(Part::TextFile { name: "a command that the user ran".into(), text });
        Ok(exit::OK)
    }

    fn show_status(&mut self) {
        let (model, figures) = self.status();
        self.console.set_status(model, figures);
    }

    fn status(&self) -> (String, String) {
        let model = self.conversation.model().unwrap_or("durable");
        let totals = &self.conversation.totals;
        let mut figures = match (totals.context_tokens, self.conversation.context_limit()) {
            (Some(used), Some(limit)) => format!(" · {}/{} tokens", thousands(used), thousands(limit)),
            (Some(used), None) => format!(" · {} tokens", thousands(used)),
            (None, _) => String::new(),
        };
        figures.extend(totals.cost_usd().map(|cost| format!(" · {}", dollars(cost))));
        (if model.starts_with("script/") { "scripted model".into() } else { model.into() }, figures)
    }
}

async fn withdrawn(question: &mut Option<HostQuestion>) {
    match question {
        Some(question) => question.withdrawn().await,
        None => std::future::pending().await,
    }
}

/// What follows `!`, unless that begins a Markdown image.
fn shell_command(line: &str) -> Option<&str> {
    line.strip_prefix('!').filter(|command| !command.starts_with('[') && !command.trim().is_empty()).map(str::trim)
}

fn unreadable(error: io::Error) -> Failure {
    Failure::failed(format!("cannot read the next prompt: {error}"))
}
