//! What the machine does when a model gives no reply, or no whole answer.

use hame_core::machine::*;
use hame_core::message::Usage;

use super::world::World;

const BUSY: Setback = Setback::Busy { retry_after_millis: None };
const PASSING: Setback = Setback::Passing { retry_after_millis: None };

/// A world whose first request is in flight.
fn asking(change_plan: impl FnOnce(&mut Plan)) -> World {
    let mut world = World::new(1);
    change_plan(&mut world.plan);
    world.prompt();
    world.finish_some();
    world
}

fn unanswered(world: &mut World, setback: Setback) -> Unanswered {
    Unanswered { setback, reason: world.record(), spent: Spent::default(), models: 1, may_be_too_large: false }
}

/// Ends the one piece of work in flight, and gives it.
fn finish(world: &mut World, outcome: Outcome) -> Work {
    let (ticket, work) = world.in_flight.pop().unwrap();
    world.feed(Input::Done { ticket, outcome });
    work
}

/// The model and the delay of each request, while each model fails in its own way.
fn attempts(retry_millis: u64, setbacks: &[Setback]) -> Vec<(usize, u64)> {
    let mut world = asking(|plan| plan.retry_millis = Some(retry_millis));
    let mut attempts = Vec::new();
    while let Some((_, Work::Ask { thread, delay_millis })) = world.in_flight.last().cloned() {
        attempts.push((thread.model, delay_millis));
        let attempt = Unanswered { models: setbacks.len(), ..unanswered(&mut world, setbacks[thread.model]) };
        finish(&mut world, Outcome::Unanswered(attempt));
    }
    assert!(matches!(world.machine.stop(), Some(Stop::Failed { .. })));
    attempts
}

#[test]
fn a_busy_model_is_waited_for_as_long_as_the_plan_says_and_another_fault_a_few_times() {
    let delays = |millis, setback| attempts(millis, &[setback]).iter().map(|(_, delay)| *delay).collect::<Vec<_>>();
    assert_eq!(delays(70_000, BUSY), [0, 500, 1_000, 2_000, 4_000, 8_000, 16_000, 30_000, 8_500]);
    assert_eq!(delays(70_000, PASSING), [0, 500, 1_000, 2_000, 4_000]);
    assert_eq!(delays(300_000, Setback::Busy { retry_after_millis: Some(130_000) }), [0, 130_000, 130_000]);
    assert_eq!(delays(0, BUSY), [0]);
    assert_eq!(delays(70_000, Setback::Rejected), [0]);
}

#[test]
fn fallbacks_are_tried_in_order_and_a_broken_one_does_not_cut_the_wait_short() {
    let models = |setbacks: &[Setback]| attempts(5_000, setbacks).iter().map(|(model, _)| *model).collect::<Vec<_>>();
    assert_eq!(models(&[Setback::Rejected, PASSING, Setback::Rejected]), [0, 1, 1, 1, 2]);
    assert_eq!(models(&[BUSY, Setback::Rejected]), [0, 0, 0, 1, 0, 0, 0, 0]);
    assert_eq!(models(&[Setback::Busy { retry_after_millis: Some(60_000) }, BUSY]), [0, 1, 1, 1, 1, 1]);
    assert_eq!(models(&[Setback::Final, BUSY]), [0], "a refusal is not shopped around");
}

#[test]
fn failed_attempts_count_toward_the_limits() {
    let mut world = asking(|plan| plan.nano_usd = Some(1_500));
    for _ in 0..2 {
        let spent = Spent { usage: Usage::new(100, 10), nano_usd: 1_000, unpriced: false };
        let attempt = Unanswered { spent, ..unanswered(&mut world, BUSY) };
        finish(&mut world, Outcome::Unanswered(attempt));
    }
    assert_eq!(world.machine.stop(), Some(&Stop::Limit(Limit::NanoUsd(1_500))));
    assert_eq!(world.machine.spent().usage, Usage::new(200, 20));
}

#[test]
fn a_compaction_on_a_guess_is_taken_back_if_it_does_not_help() {
    let mut world = asking(|_| {});
    let before = world.machine.transcript().clone();
    let mut compactions = 0;
    while let Some((_, work)) = world.in_flight.last() {
        if matches!(work, Work::Compact { .. }) {
            compactions += 1;
            world.finish_some();
            assert_ne!(world.machine.transcript(), &before);
        } else {
            let attempt = Unanswered { may_be_too_large: true, ..unanswered(&mut world, Setback::Rejected) };
            finish(&mut world, Outcome::Unanswered(attempt));
        }
    }
    assert!(compactions == 4 && matches!(world.machine.stop(), Some(Stop::Failed { .. })));
    assert_eq!(world.machine.transcript(), &before);
}

#[test]
fn a_default_context_size_compacts_once_and_never_stops_a_turn() {
    let mut world = asking(|plan| plan.default_context_tokens = Some(50));
    assert!(matches!(world.in_flight[..], [(_, Work::Compact { budget: 50, .. })]));
    // The compaction leaves 100 tokens, as it would with a prompt that is larger than the default.
    world.finish_some();
    assert!(matches!(world.in_flight[..], [(_, Work::Ask { .. })]));
}

#[test]
fn a_context_that_the_provider_counts_as_larger_than_the_default_is_not_compacted_at_every_step() {
    let mut world = asking(|plan| plan.default_context_tokens = Some(1_000));
    let mut compactions = 0;
    while world.machine.steps() < 5 {
        let work = world.in_flight[0].1.clone();
        compactions += usize::from(matches!(work, Work::Compact { .. }));
        let outcome = match world.outcome(work) {
            Outcome::Replied(replied) if !replied.calls.is_empty() => continue,
            Outcome::Replied(replied) => {
                let refusal = Some(world.text());
                Outcome::Replied(Replied { tokens: 1_500, refusal, ..replied })
            }
            other => other,
        };
        finish(&mut world, outcome);
    }
    assert_eq!(compactions, 1);
}

#[test]
fn a_reply_that_is_no_whole_answer_goes_back_a_few_times_and_then_fails_the_turn() {
    let mut world = asking(|_| {});
    let reason = world.record();
    while let Some((_, work)) = world.in_flight.last().cloned() {
        let Outcome::Replied(replied) = world.outcome(work) else { panic!("only requests are made") };
        if replied.calls.is_empty() && replied.refusal.is_none() {
            let incomplete = Some(Incomplete { feedback: world.text(), reason });
            finish(&mut world, Outcome::Replied(Replied { incomplete, ..replied }));
        }
    }
    assert_eq!((world.machine.stop(), world.machine.steps()), (Some(&Stop::Failed { reason }), 4));
    world.resume();
    assert!(matches!(world.in_flight[..], [(_, Work::Ask { .. })]));
}
