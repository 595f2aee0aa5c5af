//! Drives a [`Course`] through random losses, drains and new runs, with no server.

use std::collections::HashSet;

use hame_core::machine::{Input, Machine, Outcome, Plan, Replied, Stop, Text, Work};
use hame_core::{Ref, Risk};

use super::course::{Course, Due, Ending};
use super::wire::{Entry, Order, Report, Task};

const STEPS: u64 = 6;

struct World {
    random: fastrand::Rng,
    records: u64,
    replies: u64,
    /// The calls with effects that have begun.
    begun: HashSet<(Ref, usize)>,
    /// The snapshot after the last call that was reported.
    files: Option<String>,
}

impl World {
    fn record(&mut self) -> Ref {
        self.records += 1;
        Ref { writer: 1, number: self.records }
    }

    fn end(&mut self, task: &Task) -> Ending {
        let (luck, record) = (self.random.u8(..16), self.record());
        let text = Text { record, tokens: 1 };
        let work = match task {
            Task::Acquire { .. } => {
                let (plan, harness) = (Plan { steps: 100, workspace: true, ..Plan::default() }, Default::default());
                let (queue, lease) = (record.to_string(), record.number);
                return Ending::Reported(Report::Leased { queue, lease, plan, note: Some(text), harness });
            }
            _ if luck == 0 => return Ending::NeverStarted,
            _ if luck == 1 => return Ending::Reported(Report::Expired),
            Task::Release { .. } => return Ending::Reported(Report::Released { files: None, said: None }),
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
                Outcome::Replied(Replied { head, reply, tokens: 1, spent, calls, refusal: None, check: false })
            }
            Work::Call(_) => Outcome::Called { result: text, digest: record.number, untrusted: None },
            _ => Outcome::Ready { snapshot: None },
        };
        Ending::Reported(Report::Done { outcome, files, said: None })
    }
}

#[test]
fn whatever_befalls_the_workers_a_turn_completes_no_effect_repeats_and_a_client_keeps_in_step() {
    for seed in 0..300 {
        let (random, begun) = (fastrand::Rng::with_seed(seed), HashSet::new());
        let mut world = World { random, records: 0, replies: 0, begun, files: None };
        let (mut course, mut client, mut flights) = (Course::default(), Machine::default(), Vec::new());
        let mut hear = |news: Vec<Entry>| news.into_iter().for_each(|it| _ = client.step(it.now, it.input).unwrap());
        let order = Order { id: 1, input: Input::Prompt { prompt: world.record(), plan: Plan::default() } };
        course.obey(0, order.clone());
        for now in 1.. {
            assert!(now < 10_000, "seed {seed} never ends");
            course.obey(now, order.clone());
            match course.due(flights.is_empty(), world.random.u8(..8) == 0) {
                Due::Jobs(_, jobs) => jobs.into_iter().for_each(|job| {
                    assert_eq!(job.files, world.files, "seed {seed}");
                    hear(job.news);
                    flights.push(job.task);
                }),
                Due::ContinueAsNew => {
                    assert!(flights.is_empty(), "seed {seed}");
                    course = serde_json::from_str(&serde_json::to_string(&course).unwrap()).unwrap();
                    hear(std::mem::take(&mut course.news));
                }
                Due::Nothing if flights.is_empty() => break,
                Due::Nothing => {}
            }
            if !flights.is_empty() {
                let task = flights.swap_remove(world.random.usize(..flights.len()));
                let ending = world.end(&task);
                course.settle(now, task, ending);
            }
        }
        assert!(matches!(course.machine.stop(), Some(Stop::Completed { .. })), "seed {seed}");
        assert_eq!((&client, course.machine.steps()), (&course.machine, STEPS), "seed {seed}");
    }
}
