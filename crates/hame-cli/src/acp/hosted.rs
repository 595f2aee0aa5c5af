//! One session in an editor: its prompts, its commands, and its questions to the person.

use std::cell::RefCell;
use std::rc::Rc;

use agent_client_protocol_schema::v1::{self as acp, PermissionOptionKind as Kind, SessionUpdate, StopReason};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use hame::{Event, FailureKind, PendingCall, Run, RunResult, Session, Status, Store, json};
use tokio::sync::{Mutex, mpsc, watch};

use super::prompt;
use super::updates::Updates;
use super::wire::{self, Editor, failed};
use crate::approvals::{Answer, HostQuestion, HostQuestions, ProjectApprovals};
use crate::chat::Conversation;
use crate::chat::attachments::Attachments;
use crate::chat::commands::{self, Outcome};
use crate::exit::Failure;
use crate::opening::Which;
use crate::setup::AgentArgs;

/// The editor chooses the session, so the chat's commands for that have no place here.
const LEFT_TO_THE_EDITOR: [&str; 6] = ["clear", "exit", "fork", "new", "quit", "sessions"];

pub struct Hosted {
    id: String,
    editor: Rc<Editor>,
    updates: RefCell<Updates>,
    /// Prompts take their turns at this.
    state: Mutex<State>,
    cancels: watch::Sender<()>,
}

struct State {
    conversation: Conversation,
    hosts: mpsc::UnboundedReceiver<HostQuestion>,
    /// They wait for the first prompt, since an editor may show nothing before it.
    notices: Vec<String>,
}

enum Reply {
    Chose(Answer),
    Cancelled,
    /// The call goes on waiting, for whoever comes next.
    None,
}

impl Hosted {
    pub async fn open(
        editor: Rc<Editor>,
        args: AgentArgs,
        store: Store,
        which: Which,
        shows_notices: bool,
    ) -> Result<Self, Failure> {
        let (questions, hosts) = HostQuestions::channel();
        let conversation = Conversation::open(args, store, which, Some(questions)).await?;
        let id = conversation.id().to_owned();
        let updates = Updates::new(Rc::clone(&editor), id.clone(), conversation.workspace(), shows_notices).into();
        let state = State { notices: conversation.notices().to_vec(), conversation, hosts }.into();
        Ok(Self { id, editor, updates, state, cancels: watch::Sender::new(()) })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Offers the commands.
    pub async fn introduce(&self) {
        let skills = self.state.lock().await.conversation.skills();
        let offered = commands::list(&skills.await.unwrap_or_default())
            .into_iter()
            .filter(|it| !LEFT_TO_THE_EDITOR.contains(&&*it.name));
        let commands = offered.map(|command| {
            let hint = Some(command.argument).filter(|hint| !hint.is_empty()).map(acp::UnstructuredCommandInput::new);
            acp::AvailableCommand::new(command.name, command.description)
                .input(hint.map(acp::AvailableCommandInput::Unstructured))
        });
        self.updates
            .borrow()
            .send(SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(commands.collect())));
    }

    pub async fn load(&self, shows_history: bool) -> Result<(), Failure> {
        let conversation = &mut self.state.lock().await.conversation;
        let Some(history) = conversation.load().await?.filter(|_| shows_history) else { return Ok(()) };
        let mut updates = self.updates.borrow_mut();
        updates.history(&history.items, None);
        match history.last_turn.status {
            Status::Waiting => updates.notice("a call waits for your approval; /resume asks for it"),
            Status::Interrupted => {
                updates.end_open();
                updates.notice("the last turn was interrupted; /resume goes on with it");
            }
            _ => updates.end_open(),
        }
        drop(updates);
        self.show_usage(conversation);
        Ok(())
    }

    /// Stops every prompt that has come so far.
    pub fn cancel(&self) {
        self.cancels.send_replace(());
    }

    pub async fn close(&self) {
        self.cancel();
        self.state.lock().await.conversation.close().await;
    }

    pub async fn prompt(&self, blocks: Vec<acp::ContentBlock>) -> wire::Answer<StopReason> {
        let mut cancels = self.cancels.subscribe();
        let state = &mut *self.state.lock().await;
        let (text, attachments) = prompt::read(blocks, state.conversation.workspace().as_deref())?;
        if cancels.has_changed().unwrap_or(true) {
            return Ok(StopReason::Cancelled);
        }
        state.notices.drain(..).for_each(|notice| self.updates.borrow().notice(&notice));
        let Some(run) = self.start(&mut state.conversation, text, attachments).await.map_err(failed)? else {
            return Ok(StopReason::EndTurn);
        };
        let result = self.follow(state, run, &mut cancels).await.map_err(failed)?;
        if result.status != Status::Waiting {
            self.updates.borrow_mut().end_open();
        }
        let reason = result.reason.unwrap_or_default();
        let stop = match (result.status, result.failure.map(|failure| failure.kind)) {
            (Status::Completed, _) => return Ok(StopReason::EndTurn),
            (Status::Cancelled | Status::Waiting, _) => return Ok(StopReason::Cancelled),
            (Status::Limit, _) => StopReason::MaxTurnRequests,
            (_, Some(FailureKind::Refusal | FailureKind::Guard)) => StopReason::Refusal,
            _ => return Err(failed(Failure::failed(reason))),
        };
        self.updates.borrow().note(&reason);
        Ok(stop)
    }

    /// Carries out a command, and gives the turn to follow, if there is one.
    async fn start(
        &self,
        conversation: &mut Conversation,
        mut text: String,
        attachments: Attachments,
    ) -> Result<Option<Run>, Failure> {
        if let Some((name, argument)) = commands::parse(&text) {
            if LEFT_TO_THE_EDITOR.contains(&name) {
                return Err(Failure::usage(format!("/{name} is for a terminal; here the editor chooses the session")));
            }
            match conversation.command(name, argument).await? {
                Outcome::Prompt(prompt) => text = prompt,
                Outcome::Turn(run) | Outcome::Compaction(run) => return Ok(Some(run)),
                Outcome::Diff(diff) => {
                    self.updates.borrow().patch(&diff);
                    return Ok(None);
                }
                Outcome::Help(help) => {
                    let is_left = |line: &&str| {
                        commands::parse(line.trim()).is_some_and(|(name, _)| LEFT_TO_THE_EDITOR.contains(&name))
                    };
                    self.updates
                        .borrow()
                        .note(&help.lines().filter(|line| !is_left(line)).collect::<Vec<_>>().join("\n"));
                    return Ok(None);
                }
                Outcome::Text(text) => {
                    self.updates.borrow().note(&text);
                    return Ok(None);
                }
                _ => return Ok(None),
            }
        }
        conversation.held_parts.extend(attachments.parts);
        // The text may be pasted or come from a program, and the editor does not show what an `@` in it attaches.
        let (prompt, mut notes) = conversation.prompt(&text, false)?;
        notes.extend(attachments.notes);
        notes.iter().filter(|note| note.starts_with("not")).for_each(|note| self.updates.borrow().notice(note));
        let session = conversation.session().await?;
        if !prompt.is_blank() && session.info().await?.status == Status::Waiting && session.cancel().await? {
            self.updates.borrow_mut().end_open();
            self.updates.borrow().notice("the call that waited for your approval is withdrawn");
        }
        conversation.totals.begin_turn();
        Ok(Some(session.run(prompt)))
    }

    /// Follows a turn through its approvals.
    async fn follow(
        &self,
        state: &mut State,
        mut run: Run,
        cancels: &mut watch::Receiver<()>,
    ) -> Result<RunResult, Failure> {
        let session = state.conversation.session().await?;
        loop {
            let (mut result, was_cancelled) = self.watch(state, &session, run, cancels).await?;
            let Some(call) = result.pending.first().filter(|_| result.status == Status::Waiting) else {
                return Ok(result);
            };
            let reply = tokio::select! {
                biased;
                reply = self.ask_about_call(call), if !was_cancelled => reply,
                _ = cancels.changed(), if !was_cancelled => Reply::Cancelled,
                else => Reply::Cancelled,
            };
            match reply {
                Reply::Chose(answer) => {
                    self.updates.borrow().mark_running(&call.call);
                    run = session.decide(Some(&call.call), state.conversation.approvals().decision(call, answer)?);
                }
                Reply::Cancelled => {
                    session.cancel().await?;
                    result.status = Status::Cancelled;
                    return Ok(result);
                }
                Reply::None => return Ok(result),
            }
        }
    }

    /// Shows a run until it stops, and says whether the editor has cancelled it meanwhile.
    async fn watch(
        &self,
        state: &mut State,
        session: &Session,
        mut run: Run,
        cancels: &mut watch::Receiver<()>,
    ) -> Result<(RunResult, bool), Failure> {
        let approvals = state.conversation.approvals().clone();
        let mut asking = std::pin::pin!(Fuse::terminated());
        let mut was_cancelled = false;
        loop {
            tokio::select! {
                biased;
                _ = cancels.changed(), if !was_cancelled => {
                    was_cancelled = true;
                    drop(session.cancel());
                }
                () = &mut asking, if !asking.is_terminated() => {}
                Some(question) = state.hosts.recv(), if asking.is_terminated() => {
                    asking.set(self.ask_about_host(question, &approvals).fuse());
                }
                event = run.next() => {
                    let event = event.ok_or_else(|| Failure::failed("the turn ended with no result"))?;
                    state.conversation.totals.take(&event);
                    self.updates.borrow_mut().event(&event);
                    if matches!(event, Event::Reply { .. } | Event::Finished(_)) {
                        self.show_usage(&state.conversation);
                    }
                    if let Event::Finished(result) = event {
                        return Ok((result, was_cancelled));
                    }
                }
            }
        }
    }

    fn show_usage(&self, conversation: &Conversation) {
        if let Some((used, size)) = conversation.totals.context_tokens.zip(conversation.context_limit()) {
            let cost = conversation.totals.cost_usd().map(|amount| acp::Cost::new(amount, "USD"));
            self.updates.borrow().send(SessionUpdate::UsageUpdate(acp::UsageUpdate::new(used, size).cost(cost)));
        }
    }

    async fn ask_about_call(&self, call: &PendingCall) -> Reply {
        let question = self.updates.borrow_mut().question(call);
        let mut choices = vec![(Answer::Once, Kind::AllowOnce, "Allow".into())];
        choices.push((Answer::ForSession, Kind::AllowAlways, "Allow this same call for the session".into()));
        if !call.patterns.is_empty() {
            let rules = call.patterns.iter().map(|pattern| pattern.rule.as_str()).collect::<Vec<_>>().join(" and ");
            choices.push((Answer::Patterns, Kind::AllowAlways, format!("Allow {rules} for the session")));
            choices.push((Answer::Always, Kind::AllowAlways, format!("Always allow {rules} in this project")));
        }
        self.ask(question, choices).await
    }

    async fn ask_about_host(&self, mut question: HostQuestion, approvals: &ProjectApprovals) {
        let call = format!("connect {}", question.host);
        self.updates.borrow_mut().begin(&call, "connect", &json!({ "name": question.host }), None);
        let fields = acp::ToolCallUpdateFields::new().status(acp::ToolCallStatus::Pending);
        let shown = acp::ToolCallUpdate::new(self.updates.borrow().id(&call), fields);
        let choices = vec![
            (Answer::Once, Kind::AllowOnce, "Allow for this command".into()),
            (Answer::ForSession, Kind::AllowAlways, "Allow for the session".into()),
            (Answer::Always, Kind::AllowAlways, "Always allow in this project".into()),
        ];
        let reply = tokio::select! {
            reply = self.ask(shown, choices) => reply,
            () = question.withdrawn() => Reply::None,
        };
        let answer = if let Reply::Chose(answer) = reply { answer } else { Answer::No(String::new()) };
        self.updates.borrow_mut().end(&call, !matches!(answer, Answer::No(_)), answer.to_string().into());
        if let Err(failure) = approvals.answer_host(question, &answer) {
            self.updates.borrow().notice(&failure.message);
        }
    }

    /// Anything but one of the `choices` or a cancel is a refusal.
    async fn ask(&self, call: acp::ToolCallUpdate, mut choices: Vec<(Answer, Kind, String)>) -> Reply {
        let no = Answer::No(String::new());
        choices.push((no.clone(), Kind::RejectOnce, "Reject".into()));
        let options =
            choices.iter().map(|(answer, kind, name)| acp::PermissionOption::new(answer.to_string(), name, *kind));
        let request = acp::RequestPermissionRequest::new(self.id.clone(), call, options.collect());
        let Some(result) = self.editor.ask("session/request_permission", request).await else { return Reply::None };
        match serde_json::from_value(result).map(|response: acp::RequestPermissionResponse| response.outcome) {
            Ok(acp::RequestPermissionOutcome::Cancelled) => Reply::Cancelled,
            Ok(acp::RequestPermissionOutcome::Selected(chosen)) => {
                let mut answers = choices.into_iter().map(|(answer, ..)| answer);
                Reply::Chose(answers.find(|answer| answer.to_string() == *chosen.option_id.0).unwrap_or(no))
            }
            _ => Reply::Chose(no),
        }
    }
}
