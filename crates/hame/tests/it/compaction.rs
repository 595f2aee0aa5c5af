//! Long turns, inside a context that they would overflow.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use hame::model::{Delta, ModelError, ModelErrorKind, Request};
use hame::*;

/// Scripted: reads until it has made `steps` replies, sums up when asked, and refuses a request over `bytes`.
#[derive(Clone)]
struct Reader {
    steps: usize,
    bytes: usize,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    replies: usize,
    summaries: usize,
    largest: usize,
    last: String,
}

#[async_trait]
impl Model for Reader {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn reply(
        &self,
        request: Request<'_>,
        _: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        let mut due = Vec::new();
        for message in request.messages {
            assert_eq!(if let Message::Tool(result) = &**message { Some(&result.call) } else { None }, due.pop());
            if let Message::Assistant(reply) = &**message {
                due = reply.calls.iter().rev().map(|call| &call.id).collect();
            }
        }
        let text: String = request.messages.iter().map(|message| message.text()).collect();
        if text.len() > self.bytes {
            return Err(ModelError::new(ModelErrorKind::Overflow, "too long"));
        }
        let mut seen = self.seen.lock().unwrap();
        seen.largest = seen.largest.max(text.len());
        if request.tools.is_empty() {
            seen.summaries += 1;
            return Ok(Reply::say("SUMMARY"));
        }
        (seen.last, seen.replies) = (text, seen.replies + 1);
        let mut reply = Reply::say("So.");
        if seen.replies <= self.steps {
            // The ids come round again, as those of some local servers do.
            let read = |n| Call::new(format!("id{}", n % 40), "read", json!({ "n": n }).to_string());
            reply.calls.extend([read(2 * seen.replies), read(2 * seen.replies + 1)]);
        }
        Ok(reply)
    }
}

/// Reads a file.
#[hame::tool(risk = "read")]
async fn read(size: State<usize>, n: usize) -> String {
    format!("file {n}.{}", "x".repeat(*size))
}

fn reader(steps: usize, bytes: usize, file: usize) -> (Agent, Arc<Mutex<Seen>>) {
    let model = Reader { steps, bytes, seen: Arc::default() };
    (Agent::with_model(model.clone()).harness(Harness::new().tool(read).state(file)), model.seen)
}

#[tokio::test]
async fn a_long_turn_keeps_its_prompt_and_latest_steps_and_the_record_keeps_everything() {
    let (agent, seen) = reader(150, usize::MAX, 1_000);
    let agent = agent.limits(Limits::new().steps(20).context_tokens(5_000));
    let mut status = agent.session().id("s").open().await.unwrap().run("Audit.").await.unwrap().status;
    while status == Status::Limit {
        // A new handle has nothing cached, as after a restart.
        status = agent.session().id("s").open().await.unwrap().resume().await.unwrap().status;
    }
    let session = agent.session().id("s").open().await.unwrap();
    let (history, replay) = (session.history().await.unwrap(), session.replay().await.unwrap());
    let seen = seen.lock().unwrap();
    assert!(seen.largest < 20_000 && (2..40).contains(&seen.summaries), "{} {}", seen.largest, seen.summaries);
    assert!(["Audit.", "SUMMARY", "file 301."].iter().all(|kept| seen.last.contains(kept)));
    let calls =
        history.items.iter().filter_map(|item| if let HistoryItem::Call(call) = item { Some(call) } else { None });
    let ids: HashSet<_> = calls.filter(|call| call.output.len() > 1_000).map(|call| &call.call).collect();
    assert_eq!((ids.len(), replay.calls), (300, 300));
}

#[tokio::test]
async fn a_providers_refusal_is_survived_even_if_one_step_alone_is_too_long() {
    for file in [1_000, 25_000] {
        let (agent, seen) = reader(20, 12_000, file);
        assert_eq!(agent.run("Audit.").await.unwrap().status, Status::Completed);
        assert!(seen.lock().unwrap().last.contains("file 41."));
    }
}

#[tokio::test]
async fn a_prompt_that_can_never_fit_ends_as_a_limit() {
    for limits in [Limits::new(), Limits::new().context_tokens(1_000)] {
        let result = reader(1, 12_000, 10).0.limits(limits).run("word ".repeat(5_000)).await.unwrap();
        assert!(result.status == Status::Limit && result.reason.unwrap().contains("context"));
    }
}

#[tokio::test]
async fn a_session_goes_on_with_a_model_whose_context_is_far_smaller() {
    let store = Store::memory();
    for (steps, bytes) in [(12, usize::MAX), (0, 16_000)] {
        let session = reader(steps, bytes, 25_000).0.store(store.clone()).session().id("s").open().await.unwrap();
        assert_eq!(session.run("Audit.").await.unwrap().status, Status::Completed);
    }
}
