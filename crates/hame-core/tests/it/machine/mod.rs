//! The machine's promises, over seeded runs. `World` asserts them at every step.

mod setbacks;
mod world;

use hame_core::machine::*;
use world::{Fate, World};

#[test]
fn every_call_gets_one_result_in_order_and_none_runs_unallowed_whatever_happens() {
    let (mut calls, mut approved_runs) = (0, 0);
    for seed in 0..400 {
        let mut world = World::new(seed);
        (world.failure_odds, world.plan.steps) = (8, world.random.u64(3..30));
        (world.plan.context_tokens, world.plan.millis) = (Some(2_000), Some(4_000));
        world.prompt();
        for _ in 0..150 {
            world.now += world.random.u64(..100);
            match world.random.u8(..40) {
                0 => drop(world.feed(Input::Cancel)),
                1 => drop(world.prompt()),
                2 => drop(world.feed(Input::Tick)),
                3 => world.decide(Decision::Once),
                4 => {
                    let prompt = world.record();
                    world.feed(Input::Steer { prompt });
                }
                5 => {
                    world.crash();
                    world.resume();
                }
                6 if world.machine.is_running() => world.lose_some(),
                39 if seed % 4 == 0 => drop(world.feed(Input::Withdraw)),
                7 => drop(world.feed(Input::Compact { plan: world.plan.clone() })),
                _ => drop(world.go_on() || world.prompt()),
            }
        }
        world.failure_odds = 0;
        world.complete();
        calls += world.calls.len();
        approved_runs += world.runs.keys().filter(|call| world.calls[call].1 == Fate::Ask).count();
    }
    assert!(calls > 10_000 && approved_runs > 500, "the runs were too tame: {calls} calls, {approved_runs} approved");
}

#[test]
fn a_crash_at_any_point_loses_no_finished_step_and_repeats_no_effect() {
    let mut crashes = 0;
    for seed in 0..60 {
        for point in 0.. {
            let mut world = World::new(seed);
            world.prompt();
            if !(0..point).all(|_| world.go_on()) {
                break;
            }
            let (steps, finished) = (world.machine.steps(), world.finished.clone());
            world.crash();
            world.resume();
            assert_eq!(world.machine.steps(), steps);
            world.complete();
            assert!(finished.is_subset(&world.told));
            crashes += 1;
        }
    }
    assert!(crashes > 1_000, "only {crashes} crashes");
}

#[test]
fn a_cancel_waits_for_a_call_that_must_finish_and_starts_no_other() {
    let mut waits = 0;
    for seed in 0..200 {
        let mut world = World::new(seed);
        world.prompt();
        while world.machine.cancel_input() == Input::Cancel && world.go_on() {}
        if world.machine.cancel_input() == Input::Cancel {
            continue;
        }
        let (runs, steps) = (world.runs.clone(), world.machine.steps());
        assert!(world.feed(Input::WindDown) && world.machine.is_running());
        while world.machine.is_running() {
            world.finish_some();
        }
        assert_eq!((world.machine.stop(), world.machine.waiting()), (Some(&Stop::Cancelled), Vec::new()));
        assert_eq!((&world.runs, world.machine.steps()), (&runs, steps));
        world.resume();
        world.complete();
        waits += 1;
    }
    assert!(waits > 30, "only {waits} cancels had to wait");
}

#[test]
fn no_request_is_made_past_a_limit_even_by_subagents_side_by_side() {
    for seed in 0..200 {
        let mut world = World::new(seed);
        world.plan.steps = 5;
        world.prompt();
        while !matches!(world.machine.stop(), Some(Stop::Limit(_))) && world.go_on() {}
        assert!(world.machine.steps() <= 5);
        if let Some(Stop::Limit(limit)) = world.machine.stop() {
            assert_eq!((*limit, world.machine.steps()), (Limit::Steps(5), 5));
        }
    }
}

#[test]
fn the_state_does_not_grow_with_the_conversation() {
    let mut world = World::new(1);
    world.plan.context_tokens = Some(3_000);
    let mut largest = 0;
    for _ in 0..500 {
        world.prompt();
        while world.go_on() {
            largest = largest.max(serde_json::to_string(&world.machine).unwrap().len());
        }
    }
    assert!(world.calls.len() > 3_000 && largest < 8_000, "{} calls, {largest} bytes", world.calls.len());
}

#[test]
fn waiting_for_a_person_or_being_dead_costs_no_time() {
    let mut waited = 0;
    for seed in 0..50 {
        let mut world = World::new(seed);
        world.plan.millis = Some(1_000);
        world.prompt();
        world.crash();
        world.now += 86_400_000;
        world.resume();
        while world.go_on() {
            assert!(!matches!(world.machine.stop(), Some(Stop::Limit(_))));
            if world.machine.stop() == Some(&Stop::Waiting) {
                world.now += 86_400_000;
                waited += 1;
            }
        }
    }
    assert!(waited > 10);
}

#[test]
fn the_deadline_drops_work_in_flight() {
    let mut world = World::new(1);
    world.plan.millis = Some(1_000);
    world.prompt();
    assert_eq!(world.machine.deadline(), Some(1_000));
    world.now = 1_000;
    world.feed(Input::Tick);
    assert_eq!(world.machine.stop(), Some(&Stop::Limit(Limit::Millis(1_000))));
}

/// The delays of the requests that follow, while each fails in this way.
fn delays(fault: Fault) -> (Vec<u64>, Stop) {
    let mut world = World::new(1);
    world.prompt();
    world.finish_some();
    let mut delays = Vec::new();
    while let Some((ticket, Work::Ask { delay_millis, .. } | Work::Compact { delay_millis, .. })) =
        world.in_flight.pop()
    {
        delays.push(delay_millis);
        let outcome = Outcome::Failed { fault, reason: world.record() };
        world.feed(Input::Done { ticket, outcome });
    }
    (delays, world.machine.stop().cloned().unwrap())
}

#[test]
fn the_faults_of_stored_histories_have_the_effects_that_they_had() {
    let passing = |retry_after_millis| Fault::Passing { retry_after_millis };
    assert_eq!(delays(passing(None)).0, [0, 500, 1_000, 2_000, 4_000]);
    assert_eq!(delays(passing(Some(3_000))).0, [0, 3_000, 3_000, 3_000, 4_000]);
    assert!(matches!(delays(passing(Some(121_000))), (delays, Stop::Failed { .. }) if delays == [0]));
    assert!(matches!(delays(Fault::Lasting), (delays, Stop::Failed { .. }) if delays == [0]));
    assert_eq!(delays(Fault::Overflow), (vec![0; 5], Stop::Limit(Limit::Context)));
}

#[test]
fn a_compaction_that_a_person_asks_for_does_nothing_else_and_leaves_the_turn_as_it_stopped() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        world.prompt();
        for _ in 0..seed % 20 {
            world.go_on();
        }
        world.feed(Input::Cancel);
        while world.machine.is_running() {
            world.finish_some();
        }
        let stop = world.machine.stop().cloned();
        world.failure_odds = 3;
        assert!(world.feed(Input::Compact { plan: world.plan.clone() }) && world.machine.is_running());
        while world.machine.is_running() {
            assert!(matches!(world.in_flight[..], [(_, Work::Compact { .. })]), "{:?}", world.in_flight);
            world.finish_some();
        }
        assert_eq!(world.machine.stop(), stop.as_ref());
    }
}

#[test]
fn each_message_passes_its_hooks_once_and_in_order_unless_it_is_withdrawn() {
    let mut barred = 0;
    for seed in 0..200 {
        let mut world = World::new(seed);
        let mut unopened = std::collections::VecDeque::new();
        for _ in 0..100 {
            let prompt = world.record();
            match world.random.u8(..12) {
                0 | 1 if world.feed(Input::Prompt { prompt, plan: world.plan.clone() }) => unopened.push_back(prompt),
                2 | 3 if world.feed(Input::Steer { prompt }) => unopened.push_back(prompt),
                4 | 5 => drop(world.feed(Input::Cancel)),
                6 => {
                    let unseen = world.machine.unseen_steering();
                    if world.feed(Input::WithdrawSteering) {
                        unopened.retain(|message| !unseen.contains(message));
                    }
                }
                _ => match world.in_flight[..] {
                    [(ticket, Work::Open { prompt, .. })] => {
                        assert_eq!(unopened.pop_front(), Some(prompt));
                        world.in_flight.clear();
                        let outcome = if world.random.bool() {
                            barred += 1;
                            Outcome::Barred { reason: world.record(), stand_in: world.text() }
                        } else {
                            Outcome::Opened { prompt: world.text(), briefing: world.record() }
                        };
                        world.feed(Input::Done { ticket, outcome });
                    }
                    _ => drop(world.machine.turns() > 0 && world.go_on()),
                },
            }
            assert!(unopened.is_empty() || !matches!(world.machine.stop(), Some(Stop::Completed { .. })));
        }
    }
    assert!(barred > 500, "only {barred} were refused");
}

#[test]
fn the_prompt_of_a_stored_history_drops_earlier_messages_as_it_did() {
    let mut world = World::new(1);
    world.plan.keeps_inbox = false;
    world.prompt();
    world.feed(Input::Cancel);
    let prompt = world.record();
    world.feed(Input::Prompt { prompt, plan: world.plan.clone() });
    assert!(matches!(world.in_flight[..], [(_, Work::Open { prompt: opened, .. })] if opened == prompt));
}
