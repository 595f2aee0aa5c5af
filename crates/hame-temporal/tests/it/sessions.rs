//! What a client can do with a durable session.

use std::fs;
use std::time::Duration;

use futures_util::StreamExt;
use hame_core::message::Reply;
use hame_models::ScriptedModel;
use hame_runtime::{
    Agent, CommandHook, Decision, ErrorKind, HistoryItem, HookEvent, Limits, Run, Status, Subagent, Tool,
};
use serde_json::{Value, json};

use crate::rig::{Rig, Working, bash, call, ended, notice, soon};

/// A run's events, without what differs from one run to the next.
async fn story(run: Run) -> Vec<Value> {
    let mut told: Vec<Value> = Vec::new();
    for event in soon(run.collect::<Vec<_>>()).await {
        let mut event = json!(event);
        event.as_object_mut().unwrap().retain(|key, _| !["call", "seconds", "session"].contains(&key.as_str()));
        match told.last_mut().filter(|last| last["type"] == "text" && event["type"] == "text") {
            Some(last) => last["text"] = json!([&last["text"], &event["text"]].map(|it| it.as_str().unwrap()).concat()),
            None if event["message"].as_str().is_some_and(|it| it.contains("worker")) => {}
            None => told.push(event),
        }
    }
    told
}

#[tokio::test]
async fn a_durable_turn_tells_the_same_events_as_a_local_one() {
    let delegating = Reply::call("reviewer", json!({"task": "Look."}));
    let replies = [bash("echo hi > a; ls"), call("nothing"), delegating, bash("wc -c a"), Reply::say("Fine.")];
    let replies = replies.into_iter().chain([Reply::say("All is well here.")]);
    let mut rig = Rig::new(replies.clone()).await;
    let hook = CommandHook::new(HookEvent::PreToolCall, ["sh", "-c", "! grep -q 'wc -c'"]);
    let harness = rig.harness.clone().subagent(Subagent::new("reviewer", "Reviews.")).hook(hook);
    rig.agent = rig.agent.harness(harness.clone());
    let _worker = rig.worker();

    let durable = story(rig.session().await.run("go")).await;
    assert!(!rig.path("workspace/a").exists(), "the worker has a copy of its own");
    let local = story(Agent::with_model(ScriptedModel::new(replies)).harness(harness).run("go")).await;
    assert_eq!(durable, local);
    let statuses: Vec<_> = durable.iter().filter_map(|event| event["status"].as_str()).collect();
    assert_eq!(statuses, ["ok", "blocked", "blocked", "ok", "completed"]);
}

#[tokio::test]
async fn a_flood_of_progress_is_cut_off_and_a_notice_after_it_still_comes() {
    let mut rig = Rig::new([call("flood"), Reply::say("Done.")]).await;
    let flood = Tool::with_schema("flood", "Reports.", json!({"type": "object"}), async |context, _| {
        (0..50_010).for_each(|_| context.progress("more"));
        context.notice("that was all");
        Ok("finished")
    });
    rig.agent = rig.agent.harness(rig.harness.clone().tool(flood));
    let _worker = rig.worker();
    let events = story(rig.session().await.run("go")).await;
    let count = |message| events.iter().filter(|event| event["message"] == message).count();
    assert_eq!((count("more"), count("that was all")), (50_000, 1));
}

#[tokio::test]
async fn a_waiting_session_holds_no_worker_and_keeps_what_it_built() {
    let replies = [bash("mkdir out; tr a-z A-Z < input > out/built"), bash("cat out/built"), Reply::say("Shipped.")];
    let rig = Rig::new(replies).await;
    fs::write(rig.path("workspace/input"), "from the client").unwrap();
    fs::write(rig.path("workspace/.gitignore"), "out\n").unwrap();
    let (worker, session) = (rig.worker(), rig.session().await);
    let waiting = ended(session.run("Ship it.")).await;
    assert_eq!(waiting.status, Status::Waiting);
    worker.drained().await;

    let stranger = rig.cluster.attach(session.id()).await.unwrap();
    assert_eq!(stranger.pending().await.unwrap(), waiting.pending);
    assert_eq!(ended(stranger.resume()).await, waiting);
    assert_eq!(soon(stranger.run("more")).await.unwrap_err().kind(), ErrorKind::Refused);
    let listed = rig.cluster.sessions(&rig.agent, Status::Waiting).await.unwrap();
    assert_eq!(listed.iter().map(|it| (&*it.id, &*it.title)).collect::<Vec<_>>(), [(session.id(), "Ship it.")]);
    assert!(rig.cluster.sessions(&rig.agent, Status::Completed).await.unwrap().is_empty());
    stranger.write_files(rig.path("copy")).await.unwrap();
    assert_eq!(fs::read_to_string(rig.path("copy/out/built")).unwrap(), "FROM THE CLIENT");

    // Of two people who decide at once, one is refused.
    let (_worker, call) = (rig.worker(), &waiting.pending[0].call);
    let (first, second) = soon(async { tokio::join!(stranger.approve(call, "a"), session.approve(call, "b")) }).await;
    let (won, lost) = if first.is_ok() { (first, second) } else { (second, first) };
    assert_eq!((won.unwrap().answer.as_str(), lost.unwrap_err().kind()), ("Shipped.", ErrorKind::Refused));
    assert_eq!(rig.results()[1], "FROM THE CLIENT");
    let decided = |item: &HistoryItem| matches!(item, HistoryItem::Call(call) if call.decision.is_some());
    assert!(session.history().await.unwrap().items.iter().any(decided));
}

#[tokio::test]
async fn the_workspaces_own_secrets_are_not_uploaded() {
    let rig = Rig::new([Reply::say("Done.")]).await;
    fs::create_dir(rig.path("workspace/.git")).unwrap();
    fs::write(rig.path("workspace/.git/config"), "[remote \"a\"]\nurl = https://ci:tok-7c1e9a4b@example.com/a")
        .unwrap();
    fs::write(rig.path("workspace/notes"), "It is tok-7c1e9a4b.").unwrap();
    fs::write(rig.path("workspace/input"), "ordinary").unwrap();
    let (_worker, session) = (rig.worker(), rig.session().await);
    ended(session.run("Go.")).await;
    session.write_files(rig.path("copy")).await.unwrap();
    let copied = [".git/config", "notes", "input"].map(|name| rig.path("copy").join(name).exists());
    assert_eq!(copied, [false, false, true]);
}

#[tokio::test]
async fn any_client_can_steer_and_cancel_and_the_turn_can_be_resumed() {
    let rig = Rig::new([call("slow"), call("slow"), Reply::say("Done.")]).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    let stranger = rig.cluster.attach(session.id()).await.unwrap();
    assert_eq!(stranger.steer("too soon").await.unwrap_err().kind(), ErrorKind::Refused);
    assert!(!stranger.cancel().await.unwrap());

    let mut run = session.run("go");
    notice(&mut run, "slow has begun").await;
    assert_eq!(soon(stranger.run("me too")).await.unwrap_err().kind(), ErrorKind::Busy);
    stranger.steer("Mind the gap.").await.unwrap();
    rig.permits.add_permits(1);
    notice(&mut run, "slow has begun").await;
    assert!(rig.was_told("Mind the gap."));
    assert!(stranger.cancel().await.unwrap());
    assert_eq!(ended(run).await.status, Status::Cancelled);

    assert_eq!(ended(stranger.resume()).await.answer, "Done.");
    assert!(rig.results()[1].contains("interrupted") && rig.slow_runs() == 2);
}

#[tokio::test]
async fn a_cancelled_run_waits_for_an_irreversible_function_that_outlasts_its_patience_with_workers() {
    let pay = Tool::with_schema("pay", "Pays.", json!({"type": "object"}), async |context, _| {
        context.notice("paying");
        tokio::time::sleep(Duration::from_secs(7)).await;
        Ok("booked")
    });
    let mut rig = Rig::new([call("pay"), Reply::say("Done.")]).await;
    rig.agent = rig.agent.harness(rig.harness.clone().tool(pay.risk(hame_core::Risk::Irreversible)));
    let (_worker, session) = (rig.worker(), rig.session().await);
    let mut run = session.run("go");
    notice(&mut run, "paying").await;
    session.cancel().await.unwrap();
    assert_eq!(ended(run).await.status, Status::Cancelled);
    assert_eq!(ended(session.run("And now?")).await.answer, "Done.");
    assert_eq!(rig.results(), ["booked"]);
}

#[tokio::test]
async fn a_run_that_is_cancelled_before_a_worker_takes_it_never_starts() {
    let rig = Rig::new([Reply::say("One."), Reply::say("Two.")]).await;
    let (worker, session) = (rig.worker(), rig.session().await);
    ended(session.run("first")).await;
    worker.drained().await;

    let mut run = session.run("never mind");
    notice(&mut run, "no worker is polling").await;
    assert!(session.cancel().await.unwrap());
    assert_eq!(ended(run).await.status, Status::Cancelled);
    let _worker = rig.worker();
    assert_eq!(ended(session.run("second")).await.answer, "Two.");
    assert!(!rig.was_told("never mind"));
}

#[tokio::test]
async fn a_long_turn_passes_through_continue_as_new_and_its_history_holds_no_message() {
    let steps = (0..12).map(|step| Reply::call("whose", json!({"step": step})));
    let rig = Rig::new(steps.chain([Reply::say("a-secret-answer")])).await;
    let _worker = Working::start(rig.cluster.worker(&rig.agent).deps(|_, context| format!("for {}", context["user"])));
    let session = rig.cluster.session(&rig.agent).context(json!({"user": 7777777})).open().await.unwrap();
    let events = story(session.run("a-secret-prompt")).await;
    assert_eq!(events.iter().filter(|event| event["type"] == "tool_result").count(), 12);
    assert_eq!(rig.results()[11], r#"{"user":7777777} Some("for 7777777")"#);

    let histories = rig.histories(session.id()).await;
    assert!(histories.len() > 2, "{}", histories.len());
    let printed = format!("{histories:?}");
    let count = |activity| printed.matches(&format!("ActivityType {{ name: {activity:?} }}")).count();
    assert_eq!((count("acquire"), count("release")), (1, 1));
    assert_eq!(count("perform"), 2 * 12 + 3, "two for each step, and the prompt, the sandbox and the answer");
    let database = fs::read_dir(&rig.server.folder).unwrap().filter_map(|file| fs::read(file.unwrap().path()).ok());
    let database = String::from_utf8_lossy(&database.flatten().collect::<Vec<_>>()).into_owned();
    assert!(database.contains(session.id()) && !database.contains("a-secret") && !database.contains(":7777777"));
}

#[tokio::test]
async fn the_limits_are_the_workers_and_the_client_says_that_they_differ() {
    let rig = Rig::new([call("slow")]).await;
    let strict = rig.agent.clone().limits(Limits::new().time(Duration::from_secs(1)));
    let _worker = Working::start(rig.cluster.worker(&strict));
    let mut run = rig.session().await.run("go");
    notice(&mut run, "harness differs from this one in its limits;").await;
    assert!(ended(run).await.reason.unwrap().contains("limit of 1 second"));
}

#[tokio::test]
async fn the_clients_approver_is_asked() {
    let rig = Rig::new([bash("cat nothing"), Reply::say("Very well.")]).await;
    let (_worker, asking) = (rig.worker(), rig.agent.clone().approver(async |_, _| Some(Decision::deny("Not today."))));
    let session = rig.cluster.session(&asking).open().await.unwrap();
    assert_eq!(ended(session.run("go")).await.answer, "Very well.");
    assert!(rig.results()[0].contains("Not today."));

    let other = rig.cluster.session(&rig.agent.clone().name("other")).id(session.id()).open().await.unwrap_err();
    assert!(other.to_string().contains("belongs to the agent"), "{other}");
    assert_eq!(rig.cluster.attach("missing").await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_session_outlasts_the_end_of_its_workflow() {
    let replies = [bash("echo kept > file"), call("slow"), call("slow"), bash("head file"), Reply::say("Done.")];
    let rig = Rig::new(replies).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    let mut run = session.run("go");
    for ending in ["terminate", "cancel"] {
        notice(&mut run, "slow has begun").await;
        rig.server.ask(&["workflow", ending, "-w", &format!("hame/{}", session.id())]);
        assert_eq!(ended(run).await.status, Status::Cancelled);
        run = session.resume();
    }
    assert_eq!(ended(run).await.answer, "Done.");
    assert_eq!((rig.results()[3].trim(), rig.slow_runs()), ("kept", 2));
}
