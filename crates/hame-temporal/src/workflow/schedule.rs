//! A session's state and its hold on a worker: which activities are due, and what their ends mean. It is pure.

use std::collections::VecDeque;
use std::mem::take;

use hame_core::machine::{Effect, Fault, Input, Machine, Outcome, Refusal, Ticket, Work};
use hame_core::state::State;
use serde::{Deserialize, Serialize};

use super::wire::{Job, Move, Order, Report, Saved, Task};

const ORDERS_REMEMBERED: usize = 32;

/// All of a session that Temporal holds. It is the input of each run of the workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    pub session: String,
    /// That of the session's head when the workflow was started.
    pub generation: Option<u64>,
    #[serde(flatten)]
    pub state: State,
    /// The latest orders that were taken or withdrawn.
    pub orders: VecDeque<u64>,
    lease: Option<Lease>,
    /// Work that the machine has asked for and no activity has. `None` is work that was lost with its worker, of which
    /// the machine hears once it can also be told of the move.
    queued: Vec<(Ticket, Option<Work>)>,
    moved: Option<Move>,
    losses: u32,
    /// The activities in flight are no longer wanted.
    #[serde(skip)]
    pub aborted: bool,
    /// Something has happened in this run.
    #[serde(skip)]
    has_changed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Lease {
    id: u64,
    queue: String,
    hold: Hold,
    /// The place of the latest snapshot that was taken under it.
    snapshots: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Hold {
    Firm,
    /// It gets no more work, and is to be released.
    Ending,
    Lost,
}

/// How an activity ended.
#[allow(clippy::large_enum_variant, reason = "it is made once and taken apart at once")]
pub enum Ending {
    Reported(Report),
    /// No worker took it up.
    NeverStarted,
    Vanished,
}

/// What the workflow must do next.
pub enum Due {
    /// Schedule these, on one worker's queue or else on the agent's.
    Jobs(Option<String>, Vec<Job>),
    ContinueAsNew,
    Nothing,
}

impl Schedule {
    pub fn new(session: &str, generation: Option<u64>, state: State) -> Self {
        Self { session: session.into(), generation, state, ..Self::default() }
    }

    /// Whether [`obey`](Self::obey) would take this order.
    pub fn admits(&self, order: &Order) -> Result<(), Refusal> {
        if self.orders.contains(&order.id) { Ok(()) } else { admits(&self.state.machine, &order.input) }
    }

    pub fn obey(&mut self, now: u64, Order { id, input }: Order) {
        if self.remember(id) {
            // No work is lost without the workflow knowing, so to resume a running turn is only to watch it.
            let watching = matches!(input, Input::Resume { .. }) && self.state.machine.is_running();
            self.step(now, if watching { Input::Tick } else { input }, Some(id));
        }
    }

    /// Cancels the turn, and an order that may still be on its way.
    pub fn cancel(&mut self, now: u64, order: Option<u64>) {
        if let Some(id) = order {
            self.remember(id);
        }
        // Work that no activity has yet is not waited for.
        let input = if self.queued.is_empty() { self.state.machine.cancel_input() } else { Input::Cancel };
        self.feed(now, input);
    }

    fn remember(&mut self, order: u64) -> bool {
        let is_new = !self.orders.contains(&order);
        self.orders.extend(is_new.then_some(order));
        self.orders.drain(..self.orders.len().saturating_sub(ORDERS_REMEMBERED));
        is_new
    }

    pub fn feed(&mut self, now: u64, input: Input) {
        self.step(now, input, None);
    }

    fn step(&mut self, now: u64, input: Input, order: Option<u64>) {
        if self.state.machine.admits(&input).is_err() {
            return;
        }
        self.state.finish(now);
        let Ok(effects) = self.state.step(now, input, order) else { return };
        self.has_changed = true;
        for effect in effects {
            match effect {
                Effect::Start(ticket, work) => self.queued.push((ticket, Some(work))),
                Effect::Abort => {
                    self.queued.clear();
                    self.aborted = true;
                    // A release ends the lease's commands at once, where a cancel would wait for a heartbeat.
                    self.loosen(Hold::Ending);
                }
                Effect::Tell(_) => {}
            }
        }
    }

    /// When the machine needs a tick. Its clock stands still while there is no worker.
    pub fn deadline(&self) -> Option<u64> {
        self.state.machine.deadline().filter(|_| self.lease.is_some())
    }

    /// `idle` says that no activity is in flight, and `long` that the run's history should end.
    pub fn due(&mut self, now: u64, idle: bool, long: bool) -> Due {
        if self.state.machine.is_cancelling()
            && !self.queued.is_empty()
            && self.state.machine.cancel_input() != Input::Cancel
        {
            // The call that a cancel waits for came back without having begun, or was lost.
            self.feed(now, Input::Cancel);
        }
        if idle && self.lease.take_if(|lease| lease.hold == Hold::Lost).is_some() {
            self.moved = Some(Move::Lost);
        }
        let (running, long) = (self.state.machine.is_running(), long && self.has_changed);
        match self.lease.clone() {
            Some(Lease { id: lease, queue, hold: Hold::Firm, .. }) if running && !long => {
                let work = take(&mut self.queued).into_iter().filter_map(|(ticket, work)| Some((ticket, work?)));
                let jobs = work.map(|(ticket, work)| self.job(Task::Perform { lease, ticket, work: Box::new(work) }));
                Due::Jobs(Some(queue), jobs.collect())
            }
            _ if !idle => Due::Nothing,
            Some(Lease { hold: Hold::Firm, .. }) if running => Due::ContinueAsNew,
            Some(Lease { id, queue, .. }) => {
                self.loosen(Hold::Ending);
                Due::Jobs(Some(queue), vec![self.job(Task::Release { lease: id })])
            }
            None if running && !long => {
                let task = Task::Acquire {
                    session: self.session.clone(),
                    generation: self.generation,
                    moved: self.moved,
                    losses: self.losses,
                };
                Due::Jobs(None, vec![self.job(task)])
            }
            // A session at rest has a history of one input, which is quick to read and which any release can replay.
            None if self.has_changed => {
                self.state.finish(now);
                Due::ContinueAsNew
            }
            None => Due::Nothing,
        }
    }

    fn job(&self, task: Task) -> Job {
        let State { machine, journal, files, .. } = &self.state;
        let machine = (!matches!(task, Task::Perform { .. })).then(|| Box::new(machine.clone()));
        Job { task, files: files.clone(), journal: Some(journal.clone()), machine, news: Vec::new() }
    }

    fn take_saved(&mut self, now: u64, Saved { emitted, count, written }: Saved) {
        if let Some(written) = written {
            self.state.journal.mark_written(written);
        }
        if let Some(record) = emitted.filter(|_| count > 0) {
            self.state.emitted(now, record, count);
        }
    }

    pub fn settle(&mut self, now: u64, task: Task, ending: Ending) {
        self.has_changed = true;
        match (task, ending) {
            (_, Ending::Reported(Report::Leased { queue, lease, plan, note, .. })) => {
                self.lease = Some(Lease { id: lease, queue, hold: Hold::Firm, snapshots: 0 });
                // What can be asked for again is, so that it follows the note and the sandbox's setup.
                let moved = self.moved.take().is_some();
                let again = |work: &Option<Work>| work.as_ref().is_none_or(|work| moved && work.is_repeatable());
                let lost: Vec<_> = self.queued.extract_if(.., |(_, work)| again(work)).collect();
                self.feed(now, Input::Planned { plan });
                self.feed(now, Input::Moved { note });
                lost.into_iter().for_each(|(ticket, _)| self.feed(now, Input::Done { ticket, outcome: Outcome::Lost }));
            }
            (_, Ending::Reported(Report::Hopeless { reason })) => {
                self.losses = 0;
                while let Some((ticket, work)) = self.queued.pop() {
                    let outcome = work.map_or(Outcome::Lost, |_| Outcome::Failed { fault: Fault::Lasting, reason });
                    self.feed(now, Input::Done { ticket, outcome });
                }
            }
            (Task::Acquire { .. }, _) => {}
            (Task::Perform { ticket, work, .. }, Ending::Reported(Report::Done { outcome, files, saved })) => {
                self.take_saved(now, saved);
                if let (Some((place, files)), Some(lease)) = (files, &mut self.lease)
                    && place > lease.snapshots
                {
                    (lease.snapshots, self.state.files) = (place, Some(files));
                }
                if !matches!(*work, Work::Prepare { .. }) {
                    self.losses = 0;
                }
                self.feed(now, Input::Done { ticket, outcome });
            }
            (Task::Perform { ticket, work, .. }, ending) => {
                let is_draining = matches!(ending, Ending::Reported(Report::Declined));
                let had_begun = matches!(ending, Ending::Vanished);
                // Only a worker that died at this work may have died of it, and each counts once.
                self.losses += u32::from(had_begun && self.queued.iter().all(|(_, work)| work.is_some()));
                self.loosen(if is_draining { Hold::Ending } else { Hold::Lost });
                self.moved = Some(Move::Drained);
                self.queued.push((ticket, (!had_begun).then_some(*work)));
            }
            (Task::Release { .. }, Ending::Reported(Report::Released { files, changed, saved })) => {
                self.take_saved(now, saved);
                self.lease = None;
                self.state.files = files.or(self.state.files.take());
                if let Some((turn, files)) = changed {
                    // Not through `feed`, which would first end the turn with a `finished` event that lacks the list.
                    let _ = self.state.step(now, Input::Listed { turn, files }, None);
                }
            }
            (Task::Release { .. }, _) => self.loosen(Hold::Lost),
        }
    }

    fn loosen(&mut self, hold: Hold) {
        if let Some(lease) = self.lease.as_mut().filter(|lease| lease.hold < hold) {
            lease.hold = hold;
        }
    }
}

/// Whether a client may give the machine this input.
pub fn admits(machine: &Machine, input: &Input) -> Result<(), Refusal> {
    match input {
        Input::Prompt { .. } | Input::Resume { .. } | Input::Decide { .. } | Input::Cancel => machine.admits(input),
        Input::Compact { .. } => machine.admits(input),
        Input::Steer { .. } if machine.is_running() => Ok(()),
        _ => Err(Refusal::NoTurn),
    }
}
