//! Turns that are started and left, and watched, steered and cancelled from elsewhere.

use std::sync::Arc;

use hame::*;
use tempfile::TempDir;
use tokio::sync::{Notify, Semaphore};

use crate::scripts::{Runs, agent, call, last_text, watch};

/// A tool, `slow`, that says that it has begun and then waits for a permit.
#[derive(Clone)]
struct Slow {
    begun: Arc<Notify>,
    permits: Arc<Semaphore>,
}

impl Slow {
    fn new() -> Self {
        Self { begun: Arc::default(), permits: Arc::new(Semaphore::new(0)) }
    }

    fn harness(&self) -> Harness {
        let slow = self.clone();
        Harness::new().tool(Tool::with_schema("slow", "Waits.", json!({ "type": "object" }), move |context, _| {
            let slow = slow.clone();
            async move {
                context.notice("slow has begun");
                slow.begun.notify_one();
                slow.permits.acquire().await?.forget();
                Ok("finished")
            }
        }))
    }
}

async fn all(mut stream: EventStream) -> Vec<Event> {
    let mut events = Vec::new();
    while let Some(event) = stream.next().await {
        events.push(event.unwrap());
    }
    events
}

fn stored(events: Vec<Event>) -> Vec<Event> {
    events.into_iter().filter(|event| !event.is_live_only()).collect()
}

fn status(events: &[Event]) -> Status {
    let Some(Event::Finished(result)) = events.last() else { panic!("{events:?}") };
    result.status
}

#[tokio::test]
async fn a_reader_gets_the_stored_events_that_the_run_gave_from_any_position() {
    let slow = Slow::new();
    slow.permits.add_permits(2);
    let (agent, _) =
        agent(slow.harness(), [call("slow"), Reply::say("One."), call("slow").and_call("none", json!({}))]);
    let session = agent.session().open().await.unwrap();
    assert!(all(session.events(None)).await.is_empty());
    let first = stored(watch(session.run("first")).await.0);
    let second = stored(watch(session.run("second")).await.0);

    let both = [first, second.clone()].concat();
    assert!(both.iter().map(Event::seq).eq((1..=both.len() as u64).map(Some)), "{both:?}");
    assert_eq!(all(session.events(None)).await, second);
    for position in 0..=both.len() {
        assert_eq!(all(session.events(position as u64)).await, both[position..]);
    }

    session.rewind().await.unwrap();
    let after_rewind = stored(watch(session.run("third")).await.0);
    assert_eq!(after_rewind[0].seq(), Some(both.len() as u64 + 1), "no position is given twice");
}

#[tokio::test]
async fn a_started_turn_outlives_its_handle_and_its_readers_and_is_steered_and_cancelled_by_others() {
    let folder = TempDir::new().unwrap();
    // A second opening of the folder stands for another process.
    let (store, elsewhere) = (Store::open(folder.path()).unwrap(), Store::open(folder.path()).unwrap());
    for (id, others) in [("same store", &store), ("another process", &elsewhere)] {
        let slow = Slow::new();
        let (agent, model) = agent(slow.harness(), [call("slow"), call("slow")]);
        drop(agent.clone().store(store.clone()).session().id(id).open().await.unwrap().start("go").await.unwrap());
        slow.begun.notified().await;

        let other = others.attach(id).await.unwrap();
        let readers = [tokio::spawn(all(other.events(None))), tokio::spawn(all(other.events(None)))];
        other.steer("Mind the gap.").await.unwrap();
        slow.permits.add_permits(1);
        slow.begun.notified().await;
        assert!(last_text(&model).contains("Mind the gap."));
        assert!(other.cancel().await.unwrap());
        assert_eq!(other.info().await.unwrap().status, Status::Cancelled);

        let whole = all(other.events(None)).await;
        for reader in readers {
            assert_eq!(stored(reader.await.unwrap()), whole);
        }
        assert_eq!(status(&whole), Status::Cancelled);
        assert!(!other.cancel().await.unwrap());
        assert_eq!(other.steer("late").await.unwrap_err().kind(), ErrorKind::Refused);
        assert_eq!(other.resume().await.unwrap_err().kind(), ErrorKind::Config, "it has no agent");
    }
}

#[tokio::test]
async fn a_reader_that_falls_far_behind_holds_nothing_up_and_misses_no_stored_event() {
    let slow = Slow::new();
    let steps = (0..600).map(|n| Reply::call("quick", json!({ "n": n })));
    let harness = slow.harness().tool(Runs::default().tool("quick", Risk::Read));
    let (agent, _) = agent(harness, [call("slow")].into_iter().chain(steps));
    let session = agent.limits(Limits::new().steps(1000)).session().open().await.unwrap();
    let mut behind = session.start("go").await.unwrap();
    slow.begun.notified().await;
    let first = behind.next().await.unwrap().unwrap();
    slow.permits.add_permits(1);

    let whole = stored(all(session.events(None)).await);
    assert_eq!(status(&whole), Status::Completed);
    assert_eq!(stored([vec![first], all(behind).await].concat()), whole);
}

#[tokio::test]
async fn a_reader_hears_that_a_turn_has_died_and_a_start_that_is_refused_is_an_error() {
    let slow = Slow::new();
    let session = agent(slow.harness(), [call("slow")]).0.session().open().await.unwrap();
    let running = tokio::spawn(session.run("go"));
    slow.begun.notified().await;
    assert_eq!(session.start("me too").await.err().map(|error| error.kind()), Some(ErrorKind::Busy));
    let reader = tokio::spawn(all(session.events(None)));
    tokio::task::yield_now().await;
    running.abort();
    assert_eq!(status(&reader.await.unwrap()), Status::Interrupted);
}

#[tokio::test]
async fn a_cancel_withdraws_a_waiting_call_so_that_a_new_prompt_is_taken() {
    let runs = Runs::default();
    let (agent, _) = agent(Harness::new().tool(runs.tool("pay", Risk::Irreversible)), [call("pay")]);
    let session = agent.session().open().await.unwrap();
    let waiting = session.run("Pay.").await.unwrap();
    assert!(session.cancel().await.unwrap());
    assert_eq!(status(&all(session.events(waiting.seq)).await), Status::Cancelled);
    assert_eq!(session.approve(&waiting.pending[0].call, "late").await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(session.run("Never mind.").await.unwrap().answer, "done");
    assert!(runs.all().is_empty());
}
