//! A session's machine and its hold on a worker: which activities are due, and what their ends mean. It is pure.

use std::collections::VecDeque;
use std::mem::take;

use hame_core::machine::{Effect, Fault, Input, Machine, Outcome, Refusal, Ticket, Work};
use serde::{Deserialize, Serialize};

use super::wire::{Entry, Job, Move, Order, Report, Task};

const ORDERS_REMEMBERED: usize = 32;

/// All of a session that Temporal holds. It is the input of each run of the workflow.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    pub session: String,
    pub machine: Machine,
    /// The snapshot that agrees with the transcript.
    pub files: Option<String>,
    /// The inputs that no job has carried yet.
    pub news: Vec<Entry>,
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
    stirred: bool,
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

impl Course {
    pub fn new(session: &str, machine: Machine, files: Option<String>) -> Self {
        Self { session: session.into(), machine, files, ..Self::default() }
    }

    /// Whether [`obey`](Self::obey) would take this order.
    pub fn admits(&self, order: &Order) -> Result<(), Refusal> {
        if self.orders.contains(&order.id) { Ok(()) } else { admits(&self.machine, &order.input) }
    }

    pub fn obey(&mut self, now: u64, Order { id, input }: Order) {
        if self.remember(id) {
            // No work is lost without the workflow knowing, so to resume a running turn is only to watch it.
            let watching = matches!(input, Input::Resume { .. }) && self.machine.is_running();
            self.step(Entry { now, input: if watching { Input::Tick } else { input }, order: Some(id) });
        }
    }

    /// Cancels the turn, and an order that may still be on its way.
    pub fn cancel(&mut self, now: u64, order: Option<u64>) {
        order.map(|id| self.remember(id));
        self.feed(now, Input::Cancel);
    }

    fn remember(&mut self, order: u64) -> bool {
        let is_new = !self.orders.contains(&order);
        self.orders.extend(is_new.then_some(order));
        self.orders.drain(..self.orders.len().saturating_sub(ORDERS_REMEMBERED));
        is_new
    }

    pub fn feed(&mut self, now: u64, input: Input) {
        self.step(Entry { now, input, order: None });
    }

    fn step(&mut self, entry: Entry) {
        let Ok(effects) = self.machine.step(entry.now, entry.input.clone()) else { return };
        self.news.push(entry);
        self.stirred = true;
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
        self.machine.deadline().filter(|_| self.lease.is_some())
    }

    /// `idle` says that no activity is in flight, and `long` that the run's history should end.
    pub fn due(&mut self, idle: bool, long: bool) -> Due {
        if idle && self.lease.take_if(|lease| lease.hold == Hold::Lost).is_some() {
            self.moved = Some(Move::Lost);
        }
        let (running, long) = (self.machine.is_running(), long && self.stirred);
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
                let stopped = (!running).then(|| Box::new(self.machine.clone()));
                Due::Jobs(Some(queue), vec![self.job(Task::Release { lease: id, stopped })])
            }
            None if running && !long => {
                let task = Task::Acquire { session: self.session.clone(), moved: self.moved, losses: self.losses };
                Due::Jobs(None, vec![self.job(task)])
            }
            // A session at rest has a history of one input, which is quick to read and which any release can replay.
            None if self.stirred => Due::ContinueAsNew,
            None => Due::Nothing,
        }
    }

    fn job(&mut self, task: Task) -> Job {
        Job { task, files: self.files.clone(), news: take(&mut self.news) }
    }

    pub fn settle(&mut self, now: u64, task: Task, ending: Ending) {
        self.stirred = true;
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
            (Task::Perform { ticket, work, .. }, Ending::Reported(Report::Done { outcome, files, .. })) => {
                if let (Some((place, files)), Some(lease)) = (files, &mut self.lease)
                    && place > lease.snapshots
                {
                    (lease.snapshots, self.files) = (place, Some(files));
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
            (Task::Release { .. }, Ending::Reported(Report::Released { files, .. })) => {
                (self.lease, self.files) = (None, files.or(self.files.take()));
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
        Input::Steer { .. } if machine.is_running() => Ok(()),
        _ => Err(Refusal::NoTurn),
    }
}
