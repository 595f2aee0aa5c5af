//! Drives a [`Schedule`] through random losses, drains and new runs, with no server.

use std::collections::{HashMap, HashSet};

use hame_core::machine::{Input, Outcome, Plan, Replied, Stop, Text, Work};
use hame_core::state::{State, StoredEntry};
use hame_core::{Ref, Risk};

use super::schedule::{Due, Ending, Schedule};
use super::wire::{Job, Order, Report, Saved, Task};
use crate::host::view::catch_up;

const STEPS: u64 = 6;

struct World {
    random: fastrand::Rng,
    records: u64,
    replies: u64,
    /// The calls with effects that have begun.
    begun: HashSet<(Ref, usize)>,
    /// The snapshot after the last call that was reported.
    files: Option<String>,
    /// What workers have written of the journal.
    stored: HashMap<Ref, Vec<u8>>,
}

impl World {
    fn record(&mut self) -> Ref {
        self.records += 1;
        Ref { writer: 1, number: self.records }
    }

    fn save(&mut self, job: &Job) -> Saved {
        let written = job.journal.as_ref().unwrap().write(|record| {
            let bytes = serde_json::to_vec(&record).unwrap();
            let record = self.record();
            self.stored.insert(record, bytes);
            record
        });
        Saved { emitted: Some(self.record()), count: self.random.u64(..3), written: Some(written) }
    }

    fn end(&mut self, job: &Job) -> Ending {
        let (luck, record) = (self.random.u8(..16), self.record());
        let text = Text { record, tokens: 1 };
        let work = match &job.task {
            Task::Acquire { .. } => {
                let (plan, harness) = (Plan { steps: 100, workspace: true, ..Plan::default() }, Default::default());
                let (queue, lease) = (record.to_string(), record.number);
                return Ending::Reported(Report::Leased { queue, lease, plan, note: Some(text), harness });
            }
            _ if luck == 0 => return Ending::NeverStarted,
            _ if luck == 1 => return Ending::Reported(Report::Expired),
            Task::Release { .. } => {
                return Ending::Reported(Report::Released { changed: None, files: None, saved: self.save(job) });
            }
            Task::Perform { .. } if luck == 2 => return Ending::Reported(Report::Declined),
            Task::Perform { work, .. } => work,
        };
        if let Work::Call(call) = &**work {
            let is_first = self.begun.insert((call.call.reply, call.call.index));
            assert!(is_first || call.risk == Risk::Read, "a call with effects began twice");
        }
        if luck == 3 {
            return Ending::Vanished;
        }
        let files = (!work.is_repeatable()).then(|| (record.number, self.files.insert(record.to_string()).clone()));
        let outcome = match **work {
            Work::Open { .. } => Outcome::Opened { prompt: text, briefing: record },
            Work::Ask { .. } => {
                self.replies += 1;
                let count = if self.replies < STEPS { self.random.usize(1..5) } else { 0 };
                let calls = (0..count).map(|_| if self.random.bool() { Risk::Read } else { Risk::Write }).collect();
                let (head, reply, spent) = (record, record, Default::default());
                Outcome::Replied(Replied {
                    finishing: Vec::new(),
                    head,
                    reply,
                    tokens: 1,
                    spent,
                    calls,
                    refusal: None,
                    check: false,
                    incomplete: None,
                    context_tokens: None,
                })
            }
            Work::Call(_) => Outcome::Called { result: text, digest: record.number, untrusted: None },
            _ => Outcome::Ready { snapshot: None },
        };
        Ending::Reported(Report::Done { outcome, files, saved: self.save(job) })
    }
}

#[test]
fn whatever_befalls_the_workers_a_turn_completes_no_effect_repeats_and_a_client_keeps_in_step() {
    for seed in 0..300 {
        let (random, begun) = (fastrand::Rng::with_seed(seed), HashSet::new());
        let mut world = World { random, records: 0, replies: 0, begun, files: None, stored: HashMap::new() };
        let (mut schedule, mut client, mut flights) = (Schedule::default(), State::default(), Vec::new());
        let order = Order { id: 1, input: Input::Prompt { prompt: world.record(), plan: Plan::default() } };
        schedule.obey(0, order.clone());
        for now in 1.. {
            assert!(now < 10_000, "seed {seed} never ends");
            schedule.obey(now, order.clone());
            match schedule.due(now, flights.is_empty(), world.random.u8(..8) == 0) {
                Due::Jobs(_, jobs) => jobs.into_iter().for_each(|job| {
                    assert_eq!(job.files, world.files, "seed {seed}");
                    catch_up(&mut client, &job);
                    assert_eq!(client, schedule.state, "seed {seed}");
                    flights.push(job);
                }),
                Due::ContinueAsNew => {
                    assert!(flights.is_empty(), "seed {seed}");
                    schedule = serde_json::from_str(&serde_json::to_string(&schedule).unwrap()).unwrap();
                    client = schedule.state.clone();
                }
                Due::Nothing if flights.is_empty() => break,
                Due::Nothing => {}
            }
            if !flights.is_empty() {
                let job = flights.swap_remove(world.random.usize(..flights.len()));
                let ending = world.end(&job);
                schedule.settle(now, job.task, ending);
            }
        }
        assert!(matches!(schedule.state.machine.stop(), Some(Stop::Completed { .. })), "seed {seed}");
        assert_eq!(schedule.state.machine.steps(), STEPS, "seed {seed}");

        // The journal holds each entry once and in order, and replays to the same machine.
        let journal = &schedule.state.journal;
        let mut entries = journal.unwritten.clone();
        let mut next = journal.latest;
        while let Some(record) = next {
            let stored: StoredEntry = serde_json::from_slice(&world.stored[&record]).unwrap();
            entries.insert(0, stored.entry);
            next = stored.previous;
        }
        assert!(entries.iter().map(|entry| entry.number).eq(1..=journal.length), "seed {seed}");
        assert!(entries.windows(2).all(|pair| pair[0].end() == pair[1].after) && !journal.is_open, "seed {seed}");
        let mut replayed = State::default().machine;
        for (now, input) in entries.into_iter().filter_map(|entry| Some((entry.now, entry.input?))) {
            replayed.step(now, input).unwrap();
        }
        assert_eq!(replayed, schedule.state.machine, "seed {seed}");
    }
}
