//! Runs one local turn: feeds the machine, stores each input, and only then carries out its effects.

use std::sync::Arc;
use std::time::Duration;

use hame_core::Risk;
use hame_core::machine::{Effect, Input, Machine, Note, Outcome, Plan, Stop, Ticket, Work};
use hame_core::state::Told;
use hame_store::now_millis;

use super::LocalHost;
use super::in_flight::InFlight;
use super::running::Registration;
use crate::agent::assembly::Assembly;
use crate::event::Events;
use crate::executor::{Executor, event_of, pending_calls, result_of};
use crate::session::claim::{Claim, CommitOptions};
use crate::session::controls::Control;
use crate::session::host::{Begun, Change, Start, Turn, check_order, log_stop, title_of};
use crate::{Decision, Error, Event, Result, RunResult, Session};

/// While a call may be changing files, the store is told this often that the run is alive.
const PULSE_MILLIS: u64 = 250;

struct Runner {
    session: Session,
    host: Arc<LocalHost>,
    agent: Arc<Assembly>,
    executor: Arc<Executor>,
    /// Those of the [`Run`](crate::Run).
    events: Events,
    /// Declared before the claim, so that a dropped run's work has ended before anyone else can begin.
    in_flight: InFlight,
    claim: Claim,
    /// Declared after the claim, so that readers who see the run end find the session free.
    registration: Registration,
    /// The call in flight that may be changing files which a snapshot covers.
    acting: Option<Ticket>,
    /// The command from another process that the next commit carries out.
    taken: Option<u64>,
    /// What the next input is known by.
    order: Option<u64>,
}

pub(super) async fn run(host: Arc<LocalHost>, turn: Turn) -> Result<RunResult> {
    let Turn { session, start, controls, is_second, events, begun } = turn;
    if is_second {
        return Err(hame_store::Error::Busy(session.id().into()).into());
    }
    session.require_agent()?;
    let agent = session.0.agent.assembly()?;
    agent.check_keys()?;
    // Boxed, since a future keeps room for each place that a value has been moved to, and thousands may be waiting.
    let mut runner = {
        let claim = Claim::take(Arc::clone(&host) as _, session.id(), Change::State).await?;
        if let Start::Prompt { order, .. } = start {
            check_order(claim.head(), order)?;
            agent.check_sandbox(session.0.folder(claim.head()).as_deref())?;
        }
        let executor = session.0.executor(claim.head())?;
        executor.catch_up(claim.head().next);
        let registration = host.running.register(claim.head().key, controls);
        let in_flight = InFlight::default();
        Box::new(Runner {
            session,
            host,
            agent,
            executor,
            events,
            in_flight,
            claim,
            registration,
            acting: None,
            taken: None,
            order: None,
        })
    };
    Box::pin(runner.start(start, begun)).await?;
    runner.run_to_stop().await?;
    Box::pin(runner.conclude()).await
}

impl Runner {
    fn machine(&self) -> &Machine {
        &self.claim.head().state.machine
    }

    fn plan(&self) -> Plan {
        let plan = self.agent.plan();
        Plan { call_spans: plan.workspace, ..plan }
    }

    async fn start(&mut self, start: Start, mut begun: Begun) -> Result<()> {
        let plan = self.plan();
        let crashed = self.machine().is_running();
        self.claim.state().finish(now_millis());
        if let Some(sealed) = self.host.seal(self.claim.head()).await? {
            self.feed(sealed).await?;
        }
        self.describe()?;
        #[cfg(feature = "store")]
        Box::pin(super::past_secrets::learn(&self.host, &self.executor, &self.claim.head().state)).await;
        let input = match start {
            Start::Resume => Input::Resume { plan },
            Start::Compact => Input::Compact { plan },
            Start::Decide(call, decision) => {
                let input = self.decision(call.as_deref(), decision).await?;
                if crashed {
                    self.feed(Input::Resume { plan }).await?;
                }
                input
            }
            Start::Prompt { prompt, trace_parent, order, output_schema } => {
                let output_schema = output_schema.map(|schema| self.executor.records().put(&schema));
                let plan = Plan { trace_parent, output_schema, ..plan };
                if crashed {
                    self.feed(Input::Cancel).await?;
                    self.finish_work().await?;
                    self.claim.state().finish(now_millis());
                }
                let prompt = self.executor.redacted(prompt).await;
                // A hook, or the search for the workspace's secrets, may take something out, so the title then waits for `feed`.
                let is_final = self.agent.harness.hooks.is_empty() && self.executor.folder().is_none();
                if self.claim.head().header.title.is_empty() && is_final {
                    self.claim.header().title = title_of(prompt.text());
                }
                self.order = order;
                Input::Prompt { prompt: self.executor.records().put_prompt(&prompt), plan }
            }
        };
        let position = self.claim.head().state.journal.seq;
        self.feed(input).await?;
        if self.claim.head().state.is_under_way() {
            tracing::info!(session = self.session.id(), turn = self.machine().turns(), "turn running");
            begun.after(position);
        }
        Ok(())
    }

    /// Notes where the session works, and what those who come without its agent must know.
    fn describe(&mut self) -> Result<()> {
        let mut header = self.claim.head().header.clone();
        self.session.describe_agent(&mut header)?;
        if let Some(folder) = self.executor.folder().and_then(|folder| std::path::absolute(folder).ok()) {
            header.workspace = Some(folder.to_string_lossy().into_owned());
            header.hidden = self.executor.hidden().iter().map(|path| path.to_string_lossy().into_owned()).collect();
            self.executor.recall_setup(header.set_up);
        }
        if header != self.claim.head().header {
            *self.claim.header() = header;
        }
        Ok(())
    }

    async fn decision(&mut self, call: Option<&str>, decision: Decision) -> Result<Input> {
        let machine = &self.claim.head().state.machine;
        decision.redacted(&self.agent.secrets).into_input(self.executor.records(), machine, call, self.plan()).await
    }

    /// Waits out the work in flight, heeding no controls.
    async fn finish_work(&mut self) -> Result<()> {
        while let Some(input) = self.in_flight.next().await {
            self.feed(input?).await?;
        }
        Ok(())
    }

    async fn run_to_stop(&mut self) -> Result<()> {
        let turn = Arc::clone(&self.registration.turn);
        loop {
            while self.machine().is_running() {
                let deadline = self.machine().deadline();
                let pulse = self.acting.map(|_| self.claim.head().state.alive_until - PULSE_MILLIS);
                turn.emitted.want_live(self.is_watched());
                tokio::select! {
                    biased;
                    control = turn.controls.next() => self.obey(control).await?,
                    Some(input) = self.in_flight.next() => self.feed(input?).await?,
                    () = sleep_until(deadline) => self.feed(Input::Tick).await?,
                    () = sleep_until(pulse) => self.pulse().await,
                    () = turn.emitted.arrival() => self.pass_on_emitted().await?,
                }
                self.let_others_run().await;
            }
            if self.machine().stop() == Some(&Stop::Waiting) && Box::pin(self.ask_approver()).await? {
                continue;
            }
            match turn.controls.next_or_close() {
                Some(control) => self.obey(control).await?,
                None => return Ok(()),
            }
        }
    }

    async fn conclude(mut self: Box<Self>) -> Result<RunResult> {
        if self.claim.head().state.is_under_way()
            && let Err(error) = self.note_changes().await
        {
            self.registration
                .turn
                .emitted
                .emit(|| Event::notice(format!("the changed files cannot be listed: {error}")));
        }
        self.pass_on_emitted().await?;
        let has_moved = self.claim.state().finish(now_millis());
        self.commit(false).await?;
        let head = self.claim.head();
        let mut result = result_of(self.executor.records(), &head.state.machine, &head.id, head.header.priced).await?;
        result.seq = Some(head.state.journal.seq).filter(|&seq| seq > 0);
        if has_moved {
            log_stop(&result);
        }
        self.claim.release().await;
        Ok(result)
    }

    /// Tells the machine how the turn has left the workspace, and which files it has changed.
    async fn note_changes(&mut self) -> Result<()> {
        let Some(snapshots) = self.host.snapshots.clone().filter(|_| !self.machine().spans().is_empty()) else {
            return Ok(());
        };
        if let Some(last) = snapshots.take_for(self.claim.head(), None).await? {
            // This span is empty. It shows what a job has changed since the last call, which rewind names.
            self.step(Input::Spanned { before: last.clone(), after: last })?;
        }
        let files = snapshots.reader().await?.list_changed(self.machine().spans(), self.executor.records()).await?;
        self.step(Input::Listed { turn: self.machine().turns(), files }).map(drop)
    }

    async fn pulse(&mut self) {
        self.claim.state().alive_until = alive_until(now_millis(), self.acting);
        // No reason to cut a call short: if the store has failed, recording the call's result will say so.
        let _ = self.commit(false).await;
    }

    /// A scripted model and quick tools never wait, and would otherwise starve the watcher and other tasks.
    async fn let_others_run(&mut self) {
        if self.events.is_empty() { tokio::task::coop::consume_budget().await } else { tokio::task::yield_now().await }
    }

    async fn obey(&mut self, (control, number): (Control, Option<u64>)) -> Result<()> {
        let input = match control {
            Control::Cancel if self.executor.must_finish() => self.machine().cancel_input(),
            Control::Cancel => Input::Cancel,
            Control::Steer(message) => {
                // Whoever sent it may know fewer secrets.
                let message = self.executor.redacted(message).await;
                Input::Steer { prompt: self.executor.records().put_prompt(&message) }
            }
        };
        // A cancel can cross with the end of the turn.
        if self.machine().admits(&input).is_err() {
            return Ok(());
        }
        self.taken = number;
        self.feed(input).await
    }

    /// Puts the first waiting call to the agent's approver, and says whether the turn has moved on.
    async fn ask_approver(&mut self) -> Result<bool> {
        if self.agent.approver.is_none() {
            return Ok(false);
        }
        let pending = pending_calls(self.executor.records(), &self.claim.head().state.machine).await?;
        let Some(pending) = pending.into_iter().next() else { return Ok(false) };
        let call = pending.call.clone();
        let executor = Arc::clone(&self.executor);
        let turn = Arc::clone(&self.registration.turn);
        let mut asking = std::pin::pin!(executor.ask_approver(pending, &turn.emitted));
        let decision = loop {
            tokio::select! {
                biased;
                control = turn.controls.next() => self.obey(control).await?,
                decision = &mut asking => break decision,
                () = turn.emitted.arrival() => self.pass_on_emitted().await?,
            }
            if self.machine().stop() != Some(&Stop::Waiting) {
                return Ok(true);
            }
        };
        let Some(decision) = decision else { return Ok(false) };
        let input = self.decision(Some(&call), decision).await?;
        self.feed(input).await.map(|()| true)
    }

    /// Steps the machine, stores that, tells of it, and starts the work that it asks for.
    async fn feed(&mut self, input: Input) -> Result<()> {
        if let Input::Done { outcome: Outcome::Opened { prompt, .. }, .. } = &input
            && self.claim.head().header.title.is_empty()
        {
            self.claim.header().title = title_of(&self.executor.records().message_text(prompt.record).await?);
        }
        self.pass_on_emitted().await?;
        for (before, after) in self.executor.drain_hook_spans() {
            self.step(Input::Spanned { before, after })?;
        }
        let effects = self.step(input)?;
        let notes = self.new_notes();
        let is_irreversible =
            |effect: &Effect| matches!(effect, Effect::Start(_, Work::Call(it)) if it.risk > Risk::Write);
        self.commit(effects.iter().any(is_irreversible)).await?;
        for (seq, note) in notes {
            let event = Box::pin(event_of(self.executor.records(), note)).await?;
            self.tell(event.at(seq));
        }
        for effect in effects {
            if let Effect::Start(ticket, work) = effect {
                self.start_work(ticket, work);
            }
        }
        Ok(())
    }

    fn step(&mut self, input: Input) -> Result<Vec<Effect>> {
        let now = now_millis();
        let was_running = self.machine().is_running();
        self.acting.take_if(|acting| matches!(input, Input::Done { ticket, .. } if ticket == *acting));
        let order = self.order.take();
        let effects =
            self.claim.state().step(now, input, order).map_err(|why| Error::refused(self.session.id(), why))?;
        if was_running && !self.machine().is_running() {
            self.executor.stopped(self.machine());
        }
        if effects.contains(&Effect::Abort) {
            self.in_flight.clear();
            self.acting = None;
        }
        let starting = effects.iter().find_map(|effect| match effect {
            Effect::Start(ticket, Work::Call(call)) if call.risk > Risk::Read => Some(*ticket),
            _ => None,
        });
        self.acting = starting.or(self.acting).filter(|_| self.machine().open_span().is_some());
        self.claim.state().alive_until = alive_until(now, self.acting);
        if let Some(set_up) = self.executor.lasting_setup()
            && self.claim.head().header.set_up != Some(set_up)
        {
            self.claim.header().set_up = Some(set_up);
        }
        Ok(effects)
    }

    /// What the latest input told, with the positions, if anyone is there to hear it.
    fn new_notes(&self) -> Vec<(u64, Note)> {
        let entry = self.claim.head().state.journal.unwritten.last().filter(|_| self.is_watched());
        let told = entry.into_iter().flat_map(|entry| (entry.after + 1..).zip(&entry.told));
        told.filter_map(|(seq, told)| if let Told::Note(note) = told { Some((seq, note.clone())) } else { None })
            .collect()
    }

    async fn commit(&mut self, flush: bool) -> Result<()> {
        self.claim.commit(self.executor.records(), CommitOptions { flush, taken: self.taken.take() }).await
    }

    fn start_work(&mut self, ticket: Ticket, work: Work) {
        let executor = Arc::clone(&self.executor);
        let emitted = self.registration.turn.emitted.clone();
        let working = async move { Ok(Input::Done { ticket, outcome: executor.perform(work, &emitted).await? }) };
        self.in_flight.push(Box::pin(working));
    }

    /// Tells of what work has emitted, in order. What is not live only is stored first.
    async fn pass_on_emitted(&mut self) -> Result<()> {
        let mut events = self.registration.turn.emitted.take();
        let mut seq = self.claim.head().state.journal.seq;
        let stored: Vec<&Event> = events.iter().filter(|event| !event.is_live_only()).collect();
        if !stored.is_empty() {
            let record = self.executor.records().put(&[&stored]);
            self.claim.state().emitted(now_millis(), record, stored.len() as u64);
            Box::pin(self.commit(false)).await?;
        }
        while let Some(mut event) = events.pop_front() {
            if !event.is_live_only() {
                seq += 1;
                event = event.at(seq);
            }
            self.registration.turn.tell_readers(seq, &event);
            self.events.emit(|| event);
        }
        Ok(())
    }

    fn tell(&self, event: Event) {
        self.registration.turn.tell_readers(event.seq().unwrap_or_default(), &event);
        self.events.emit(|| event);
    }

    fn is_watched(&self) -> bool {
        self.events.is_wanted() || self.registration.turn.wants_events()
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
