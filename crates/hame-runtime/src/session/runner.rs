//! The local driver: feeds the machine, stores each input, and only then carries out its effects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use hame_core::machine::{Effect, Input, Machine, Stop, Ticket, Work};
use hame_core::{Risk, size};

use super::controls::Control;
use super::{Decision, Live, Session};
use crate::agent::assembly::Assembly;
use crate::event::Events;
use crate::executor::{Executor, event_of, pending_calls, result_of};
use crate::records::{JournalEntry, now_millis};
use crate::store::{Claim, Header, busy};
use crate::{Error, Result, RunResult, Status};

const TITLE_CHARS: usize = 80;
/// While a call may be changing files, the store is told this often that the run is alive.
const PULSE_MILLIS: u64 = 250;

pub(super) enum Start {
    Prompt(String),
    Resume,
    Decide(Option<String>, Decision),
}

/// A session, and whether this run has its controls.
pub(super) struct Opened {
    live: Arc<Live>,
    has_controls: bool,
}

impl Opened {
    pub fn new(session: &Session) -> Self {
        Self { live: Arc::clone(&session.0), has_controls: session.0.controls.open() }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if self.has_controls {
            self.live.controls.close();
        }
    }
}

struct Runner {
    opened: Opened,
    agent: Arc<Assembly>,
    executor: Arc<Executor>,
    events: Events,
    /// Declared before the claim, so that a dropped run's work has ended before anyone else can begin.
    in_flight: FuturesUnordered<BoxFuture<'static, Result<Input>>>,
    claim: Claim,
    header_changed: bool,
    /// The call in flight that may be changing files which a snapshot covers.
    acting: Option<Ticket>,
}

/// Whether `prompt` can be sent.
pub fn check_prompt(prompt: &str) -> Result<()> {
    if prompt.trim().is_empty() {
        return Err(Error::config("the prompt is empty"));
    }
    if prompt.len() > size::PROMPT {
        return Err(Error::config(format!("the prompt is over the limit of {}", size::describe(size::PROMPT))));
    }
    Ok(())
}

/// The title of a session that begins with `prompt`.
pub fn title_of(prompt: &str) -> String {
    prompt.trim().lines().next().unwrap_or_default().chars().take(TITLE_CHARS).collect()
}

pub(super) async fn run(opened: Opened, start: Start, events: Events) -> Result<RunResult> {
    let live = Arc::clone(&opened.live);
    if !opened.has_controls {
        return Err(busy(&live.id));
    }
    if let Start::Prompt(prompt) = &start {
        check_prompt(prompt)?;
    }
    let agent = live.agent.assembly()?;
    agent.check_keys()?;
    if let Start::Prompt(_) = start {
        agent.check_sandbox(live.options.folder.as_deref())?;
    }
    // Boxed, since a future keeps room for each place that a value has been moved to, and thousands may be waiting.
    let mut runner = {
        let mut claim = agent.store.claim(&live.id, live.passing).await?;
        if live.passing {
            // It is stored with the title, at the first prompt.
            claim.row.header = live.updated(&claim.row.header);
        }
        let (executor, in_flight) = (live.executor(&claim.row)?, FuturesUnordered::new());
        executor.catch_up(claim.row.next);
        Box::new(Runner { opened, agent, executor, events, in_flight, claim, header_changed: false, acting: None })
    };
    Box::pin(runner.start(start)).await?;
    runner.run_to_stop().await?;
    Box::pin(conclude(*runner, &live)).await
}

async fn conclude(runner: Runner, live: &Live) -> Result<RunResult> {
    let Runner { agent, executor, claim, .. } = runner;
    let result = result_of(executor.records(), &claim.row.state.machine, &live.id, agent.price.is_some()).await?;
    if live.passing && !agent.store_given && result.status != Status::Waiting {
        agent.store.backend.delete(&claim.row).await?;
    }
    claim.release().await;
    Ok(result)
}

impl Runner {
    fn machine(&self) -> &Machine {
        &self.claim.row.state.machine
    }

    async fn start(&mut self, start: Start) -> Result<()> {
        let (plan, crashed) = (self.agent.plan(), self.machine().is_running());
        if let Some(sealed) = self.agent.store.seal(&self.claim.row).await? {
            self.feed(sealed).await?;
        }
        let workspace = self.executor.folder().and_then(|folder| std::path::absolute(folder).ok());
        let workspace = workspace.map(|folder| folder.to_string_lossy().into_owned());
        if workspace.is_some() {
            let hidden = self.executor.hidden().iter().map(|path| path.to_string_lossy().into_owned()).collect();
            let header = &mut self.claim.row.header;
            let secrets = self.agent.secret_variables.clone();
            let now = Header { workspace, hidden, secrets, ..header.clone() };
            self.header_changed |= std::mem::replace(header, now) != *header;
            self.executor.recall_setup(header.set_up);
        }
        match start {
            Start::Resume => self.feed(Input::Resume { plan }).await,
            Start::Decide(call, decision) => {
                let input = self.decision(call.as_deref(), decision).await?;
                if crashed {
                    self.feed(Input::Resume { plan }).await?;
                }
                self.feed(input).await
            }
            Start::Prompt(prompt) => {
                if crashed {
                    self.feed(Input::Cancel).await?;
                    self.finish_work().await?;
                }
                let (records, prompt) = (Arc::clone(self.executor.records()), self.agent.secrets.redact(&prompt));
                let input = Input::Prompt { prompt: records.put_text(&prompt), plan };
                let row = &mut self.claim.row;
                if row.header.title.is_empty() {
                    row.header.title = title_of(&prompt);
                    self.header_changed = true;
                }
                row.state.before_turn = Some(records.put(&row.state));
                self.feed(input).await
            }
        }
    }

    async fn decision(&mut self, call: Option<&str>, decision: Decision) -> Result<Input> {
        let (records, machine) = (self.executor.records(), &self.claim.row.state.machine);
        decision.redacted(&self.agent.secrets).into_input(records, machine, call, self.agent.plan()).await
    }

    /// Waits out the work in flight, heeding no controls.
    async fn finish_work(&mut self) -> Result<()> {
        while let Some(input) = self.in_flight.next().await {
            self.feed(input?).await?;
        }
        Ok(())
    }

    async fn run_to_stop(&mut self) -> Result<()> {
        let live = Arc::clone(&self.opened.live);
        loop {
            while self.machine().is_running() {
                let deadline = self.machine().deadline();
                let pulse = self.acting.map(|_| self.claim.row.state.alive_until - PULSE_MILLIS);
                tokio::select! {
                    biased;
                    control = live.controls.next() => self.obey(control).await?,
                    Some(input) = self.in_flight.next() => self.feed(input?).await?,
                    () = sleep_until(deadline) => self.feed(Input::Tick).await?,
                    () = sleep_until(pulse) => self.pulse().await,
                }
                self.let_others_run().await;
            }
            if self.machine().stop() == Some(&Stop::Waiting) && Box::pin(self.ask_approver()).await? {
                continue;
            }
            match live.controls.next_or_close() {
                Some(control) => self.obey(control).await?,
                None => break,
            }
        }
        self.opened.has_controls = false;
        Ok(())
    }

    async fn pulse(&mut self) {
        self.claim.row.state.alive_until = alive_until(now_millis(), self.acting);
        // No reason to cut a call short: if the store has failed, recording the call's result will say so.
        let _ = self.claim.commit(self.executor.records(), false, false).await;
    }

    /// A scripted model and quick tools never wait, and would otherwise starve the watcher and other tasks.
    async fn let_others_run(&mut self) {
        if self.events.is_empty() { tokio::task::coop::consume_budget().await } else { tokio::task::yield_now().await }
    }

    async fn obey(&mut self, control: Control) -> Result<()> {
        let input = match control {
            Control::Cancel => Input::Cancel,
            Control::Steer(text) => {
                Input::Steer { prompt: self.executor.records().put_text(&self.agent.secrets.redact(&text)) }
            }
        };
        // A cancel can cross with the end of the turn.
        if self.machine().admits(&input).is_ok() { self.feed(input).await } else { Ok(()) }
    }

    /// Puts the first waiting call to the agent's approver, and says whether the turn has moved on.
    async fn ask_approver(&mut self) -> Result<bool> {
        if self.agent.approver.is_none() {
            return Ok(false);
        }
        let pending = pending_calls(self.executor.records(), &self.claim.row.state.machine).await?;
        let Some(pending) = pending.into_iter().next() else { return Ok(false) };
        let (call, live) = (pending.call.clone(), Arc::clone(&self.opened.live));
        let (executor, events) = (Arc::clone(&self.executor), self.events.clone());
        let mut asking = std::pin::pin!(executor.ask_approver(pending, &events));
        let decision = loop {
            tokio::select! {
                biased;
                control = live.controls.next() => self.obey(control).await?,
                decision = &mut asking => break decision,
            }
            if self.machine().stop() != Some(&Stop::Waiting) {
                return Ok(true);
            }
        };
        let Some(decision) = decision else { return Ok(false) };
        let input = self.decision(Some(&call), decision).await?;
        self.feed(input).await.map(|()| true)
    }

    async fn feed(&mut self, input: Input) -> Result<()> {
        let (records, state, now) = (self.executor.records(), &mut self.claim.row.state, now_millis());
        let refused = |refusal| Error::refused(&self.opened.live.id, refusal);
        state.machine.admits(&input).map_err(refused)?;
        state.journal = Some(records.put(&JournalEntry { previous: state.journal, now, input: &input }));
        self.acting.take_if(|acting| matches!(input, Input::Done { ticket, .. } if ticket == *acting));
        let was_running = state.machine.is_running();
        let effects = state.machine.step(now, input).map_err(refused)?;
        if was_running && !state.machine.is_running() {
            self.executor.stopped(&state.machine);
        }
        if effects.contains(&Effect::Abort) {
            self.in_flight.clear();
            self.acting = None;
        }
        let starting = effects.iter().find_map(|effect| match effect {
            Effect::Start(ticket, Work::Call(call)) if call.risk > Risk::Read => Some(*ticket),
            _ => None,
        });
        self.acting = starting.or(self.acting).filter(|_| state.machine.open_span().is_some());
        state.alive_until = alive_until(now, self.acting);
        if let Some(set_up) = self.executor.lasting_setup() {
            self.header_changed |= self.claim.row.header.set_up.replace(set_up) != Some(set_up);
        }
        let irreversible =
            |effect: &Effect| matches!(effect, Effect::Start(_, Work::Call(call)) if call.risk > Risk::Write);
        self.claim.commit(records, std::mem::take(&mut self.header_changed), effects.iter().any(irreversible)).await?;

        for effect in effects {
            match effect {
                Effect::Start(ticket, work) => {
                    let (executor, events) = (Arc::clone(&self.executor), self.events.clone());
                    let working =
                        async move { Ok(Input::Done { ticket, outcome: executor.perform(work, &events).await? }) };
                    self.in_flight.push(Box::pin(working));
                }
                Effect::Tell(note) if self.events.is_wanted() => {
                    let event = Box::pin(event_of(records, note)).await?;
                    self.events.emit(|| event);
                }
                Effect::Tell(_) | Effect::Abort => {}
            }
        }
        Ok(())
    }
}

/// The latest time at which a run that dies before its next commit can have changed a file.
fn alive_until(now: u64, acting: Option<Ticket>) -> u64 {
    now + acting.map_or(1, |_| 2 * PULSE_MILLIS)
}

async fn sleep_until(deadline: Option<u64>) {
    match deadline {
        Some(deadline) => tokio::time::sleep(Duration::from_millis(deadline.saturating_sub(now_millis()))).await,
        None => std::future::pending().await,
    }
}
