//! Many turns: steering, cancelling, crashes, limits, forks and deletion.

use hame::model::{ModelError, ModelErrorKind};
use hame::*;

use crate::scripts::{Runs, agent, call, last_text, results, watch};

/// Never answers.
#[hame::tool]
async fn stuck(context: Context) {
    context.progress("begun");
    std::future::pending().await
}

/// Reads a run's events until its tool has begun.
async fn until_stuck(run: &mut Run) {
    while !matches!(run.next().await.unwrap(), Event::Progress { .. }) {}
}

fn stores(folder: &tempfile::TempDir) -> [Store; 2] {
    [Store::memory(), Store::open(folder.path()).unwrap()]
}

#[tokio::test]
async fn events_tell_the_turn_in_order_and_end_with_the_result() {
    let mut first = Reply::say("Looking.").and_call("act", json!({}));
    first.usage = Usage::new(1_000, 100);
    let mut last = Reply::say("Found.");
    last.usage = first.usage;
    let (agent, _) = agent(Harness::new().tool(Runs::default().tool("act", Risk::Read)), [first, last]);
    let (events, result) = watch(agent.price(Price::new(1.0, 10.0)).run("go")).await;
    let kinds: Vec<Value> = events.iter().map(|event| json!(event)["type"].clone()).collect();
    assert_eq!(kinds, ["text", "reply", "tool_call", "tool_result", "text", "reply", "finished"]);
    let result = result.unwrap();
    assert_eq!((result.steps, result.cost_usd), (2, Some(0.004)));
    assert_eq!(events.last(), Some(&Event::Finished(result)));
}

#[tokio::test]
async fn steering_reaches_the_model_even_when_it_crosses_with_the_answer() {
    let (agent, model) = agent(Harness::new(), [Reply::say("too soon")]);
    let session = agent.session().open().await.unwrap();
    assert_eq!(session.steer("nobody listens").await.unwrap_err().kind(), ErrorKind::Refused);
    let mut run = session.run("go");
    while !matches!(run.next().await.unwrap(), Event::Reply { .. }) {}
    session.steer("also this").await.unwrap();
    assert_eq!(run.await.unwrap().answer, "done");
    assert_eq!(last_text(&model), "go\ntoo soon\nalso this\n");
}

#[tokio::test]
async fn a_cancelled_or_dropped_turn_goes_on_without_repeating_its_call() {
    let folder = tempfile::tempdir().unwrap();
    for (store, dropped) in stores(&folder).into_iter().flat_map(|store| [(store.clone(), true), (store, false)]) {
        let runs = Runs::default();
        let harness = Harness::new().tool(stuck).tool(runs.tool("act", Risk::Write));
        let (agent, model) = agent(harness, [call("stuck").and_call("act", json!({}))]);
        let agent = agent.store(store);
        let session = agent.session().open().await.unwrap();
        let mut run = session.run("go");
        until_stuck(&mut run).await;
        let rival = agent.session().existing(session.id()).open().await.unwrap();
        assert_eq!(rival.resume().await.unwrap_err().kind(), ErrorKind::Busy);
        assert_eq!(session.resume().await.unwrap_err().kind(), ErrorKind::Busy);
        if dropped {
            drop(run);
        } else {
            assert!(session.cancel().await.unwrap());
            assert_eq!(run.await.unwrap().status, Status::Cancelled);
        }
        assert_eq!(session.info().await.unwrap().status, if dropped { Status::Interrupted } else { Status::Cancelled });
        rival.resume().await.unwrap();
        assert!(results(&model)[0].contains("interrupted") && runs.all().len() == 1);
        assert_eq!(session.resume().await.unwrap().answer, "done");
    }
}

#[tokio::test]
async fn a_failed_turn_is_an_error_and_can_be_resumed() {
    let model = ScriptedModel::new([])
        .then_fail(ModelError::new(ModelErrorKind::BadRequest, "no credit"))
        .then(Reply::say("ok"));
    let session = Agent::with_model(model).session().open().await.unwrap();
    let error = session.run("go").await.unwrap_err();
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Failed, "no credit"));
    assert_eq!(session.resume().await.unwrap().answer, "ok");
}

#[tokio::test]
async fn a_model_going_in_circles_is_warned_and_then_stopped() {
    let (agent, model) = agent(Harness::new(), std::iter::repeat_with(|| call("nothing")).take(20));
    let result = agent.run("go").await.unwrap();
    assert_eq!((result.status, result.steps), (Status::Limit, 10));
    assert!(model.requests()[5].messages.last().unwrap().text().contains("5 times in a row"));
}

#[tokio::test]
async fn a_fork_parts_ways_and_stays_whole_when_its_origin_is_deleted() {
    let folder = tempfile::tempdir().unwrap();
    for store in stores(&folder) {
        let (agent, model) = agent(Harness::new(), ["1", "2", "3"].map(Reply::say));
        let session = agent.store(store.clone()).session().id("s").context(json!("mine")).open().await.unwrap();
        session.run("apples").await.unwrap();
        let branch = session.fork("branch").await.unwrap();
        assert_eq!(session.fork("branch").await.unwrap_err().kind(), ErrorKind::Refused);
        session.run("quinces").await.unwrap();
        branch.run("plums").await.unwrap();
        let twig = branch.fork("twig").await.unwrap();
        for id in ["s", "branch"] {
            store.delete(id).await.unwrap();
        }
        twig.run("figs").await.unwrap();
        assert_eq!(last_text(&model), "apples\n1\nplums\n3\nfigs\n");
        assert_eq!((twig.messages().await.unwrap().len(), twig.info().await.unwrap().context), (6, json!("mine")));
        assert_eq!(session.run("gone").await.unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[tokio::test]
async fn single_runs_leave_nothing_in_memory() {
    let (agent, _) = agent(Harness::new(), []);
    agent.run("go").await.unwrap();
    assert!(agent.sessions(None).await.unwrap().is_empty());
}

#[tokio::test]
async fn instructions_can_depend_on_the_session() {
    let (agent, model) = agent(Harness::new(), []);
    let serving = |context: Context| async move { Ok(format!("Serve {}.", context.deps::<String>().unwrap())) };
    let agent = agent.instructions("Be brief.").instructions_from(serving);
    agent.session().deps(String::from("table 4")).open().await.unwrap().run("go").await.unwrap();
    assert_eq!(model.requests()[0].instructions, "Be brief.\n\nServe table 4.");
}

#[tokio::test]
async fn steering_outlasts_a_run_that_is_dropped_whether_or_not_that_had_stored_it() {
    let (agent, model) = agent(Harness::new().tool(stuck), [call("stuck")]);
    let session = agent.session().open().await.unwrap();
    let mut run = session.run("go");
    session.steer("first").await.unwrap();
    while !matches!(run.next().await.unwrap(), Event::ToolCall { .. }) {}
    session.steer("stored").await.unwrap();
    assert!(tokio::time::timeout(std::time::Duration::from_millis(50), &mut run).await.is_err());
    session.steer("unstored").await.unwrap();
    drop(run);
    session.run("next").await.unwrap();
    assert!(last_text(&model).ends_with("stored\nnext\nunstored\n"), "{}", last_text(&model));
}

#[tokio::test]
async fn a_run_chooses_the_type_of_its_own_answer_and_of_no_other() {
    let (agent, model) = agent(Harness::new(), ["many", "3"].map(Reply::say));
    let session = agent.session().open().await.unwrap();
    assert_eq!(session.run("Count.").output::<u32>().await.unwrap().output::<u32>().unwrap(), 3);
    assert_eq!(session.resume().output::<u32>().await.unwrap_err().kind(), ErrorKind::Config);
    assert_eq!(session.run("Thanks.").await.unwrap().answer, "done");
    let demanded: Vec<_> = model.requests().iter().map(|request| request.output_schema.is_some()).collect();
    assert_eq!(demanded, [true, true, false]);
}
