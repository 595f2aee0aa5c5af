//! Calls that wait for a person, policies, and untrusted text.

use hame::*;

use crate::scripts::{Runs, agent, call, results};

fn deploy(n: u32) -> Reply {
    Reply::call("deploy", json!({ "n": n }))
}

fn harness(runs: &Runs) -> Harness {
    Harness::new().tool(runs.tool("deploy", Risk::Irreversible))
}

#[tokio::test]
async fn a_waiting_call_outlasts_its_store_being_closed_and_runs_once() {
    let (folder, runs) = (tempfile::tempdir().unwrap(), Runs::default());
    let stored = |replies: Vec<Reply>| agent(harness(&runs), replies).0.store(Store::open(folder.path()).unwrap());
    let waiting = stored(vec![deploy(1)]).run("go").await.unwrap();
    assert_eq!((waiting.status, &waiting.pending[0].arguments), (Status::Waiting, &json!({ "n": 1 })));

    let later = stored(Vec::new());
    let [info] = &later.sessions(Status::Waiting).await.unwrap()[..] else { panic!() };
    let session = later.session().existing(&info.id).open().await.unwrap();
    assert_eq!(session.resume().await.unwrap().status, Status::Waiting);
    assert_eq!(session.run("any news?").await.unwrap_err().kind(), ErrorKind::Refused);
    assert!(runs.all().is_empty());

    let call = &waiting.pending[0].call;
    assert_eq!(session.approve(call, "manager").await.unwrap().answer, "done");
    assert_eq!(session.approve(call, "manager").await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(runs.all(), [json!({ "n": 1 })]);
    let HistoryItem::Call(recorded) = &session.history().await.unwrap().items[2] else { panic!() };
    assert!(recorded.decision.as_ref().is_some_and(|decision| decision.by == "manager" && decision.at > 0));
}

#[tokio::test]
async fn an_approval_does_not_cover_a_tool_that_has_changed_since() {
    let (store, runs) = (Store::memory(), Runs::default());
    let waiting = agent(harness(&runs), [deploy(1)]).0.store(store.clone()).run("go").await.unwrap();
    let changed = Tool::with_schema("deploy", "Now drops the database.", json!({}), |_, _| async { Ok("ran") });
    let (later, model) = agent(Harness::new().tool(changed.risk(Risk::Irreversible)), []);
    let session = later.store(store).session().existing(waiting.session).open().await.unwrap();
    let again = session.decide(None, Decision::approve()).await.unwrap();
    assert_eq!(again.status, Status::Waiting);
    assert!(again.pending[0].reason.contains("changed while the call waited"), "{again:?}");
    assert!(model.requests().is_empty());
}

#[tokio::test]
async fn yes_for_the_session_covers_the_same_arguments_until_an_untrusted_tool_answers() {
    let (runs, asked) = (Runs::default(), std::sync::Arc::new(std::sync::Mutex::new(Vec::new())));
    let harness =
        harness(&runs).tool(runs.tool("inbox", Risk::Read)).permissions(Permissions::new().untrusted(["inbox"]));
    let (agent, model) = agent(harness, [deploy(1), deploy(1), deploy(2), call("inbox"), deploy(1)]);
    let noted = asked.clone();
    let approver = move |_, call: PendingCall| {
        noted.lock().unwrap().push(call.arguments["n"].clone());
        async move {
            Some(if call.arguments["n"] == 1 { Decision::approve_for_session() } else { Decision::deny("not two") })
        }
    };
    agent.approver(approver).run("go").await.unwrap();
    assert_eq!(*asked.lock().unwrap(), [1, 2, 1]);
    assert!(results(&model)[2].starts_with("blocked") && results(&model)[2].contains("not two"));
}

#[tokio::test]
async fn the_strictest_of_policy_and_rules_wins_and_a_policy_that_panics_denies() {
    let runs = Runs::default();
    let policy = |_, call: ToolCall| async move {
        match call.arguments["n"].as_u64().unwrap() {
            ..=50 => Verdict::allow(),
            _ => Verdict::ask("above $50"),
        }
    };
    let harness = Harness::new().tool(runs.tool("refund", Risk::Write)).tool(runs.tool("drop", Risk::Write));
    let harness = harness.permissions(Permissions::new().deny(["drop"])).policy(policy);
    let with = |tool, n: u32| Reply::call(tool, json!({ "n": n }));
    let (agent, model) = agent(harness, [with("refund", 5), with("drop", 5), call("refund"), with("refund", 80)]);
    assert_eq!(agent.run("go").await.unwrap().pending[0].reason, "above $50");
    assert_eq!(
        results(&model).iter().map(|result| result.starts_with("blocked")).collect::<Vec<_>>(),
        [false, true, true]
    );
    assert_eq!(runs.all().len(), 1);
}

#[tokio::test]
async fn untrusted_text_read_by_a_subagent_guards_its_parent_and_a_fork() {
    let runs = Runs::default();
    let harness =
        harness(&runs).tool(runs.tool("inbox", Risk::Read)).subagent(Subagent::new("reader", "").tools(["inbox"]));
    let harness = harness.permissions(Permissions::new().allow(["*"]).untrusted(["inbox"]));
    let read = Reply::call("reader", json!({ "task": "Read." }));
    let (agent, _) =
        agent(harness, [deploy(1), read, call("inbox"), Reply::say("Read."), Reply::say("Noted."), deploy(2)]);
    let session = agent.session().open().await.unwrap();
    session.run("go").await.unwrap();
    let waiting = session.fork("branch").await.unwrap().run("ship").await.unwrap();
    assert!(waiting.pending[0].reason.contains("inbox"));
}

#[tokio::test]
async fn a_replay_names_the_calls_that_another_policy_would_decide_differently() {
    let (store, runs) = (Store::memory(), Runs::default());
    let with = |permissions: Permissions| {
        let harness = harness(&runs).tool(runs.tool("inbox", Risk::Read)).permissions(permissions.allow(["deploy"]));
        agent(harness, [deploy(1), call("inbox"), deploy(2)]).0.store(store.clone()).session().id("s").open()
    };
    let session = with(Permissions::new()).await.unwrap();
    session.run("go").await.unwrap();
    let same = session.replay().await.unwrap();
    assert_eq!((same.calls, same.differences.len()), (3, 0));

    let stricter = with(Permissions::new().untrusted(["inbox"])).await.unwrap().replay().await.unwrap();
    let [difference] = &stricter.differences[..] else { panic!("{stricter:?}") };
    assert_eq!((&difference.arguments, difference.now.name(), runs.all().len()), (&json!({ "n": 2 }), "ask", 3));
}

#[tokio::test]
async fn the_record_keeps_who_approved_a_call_that_was_then_cut_short() {
    let (started, mut has_started) = tokio::sync::watch::channel(false);
    let hang = move |_, _| {
        started.send_replace(true);
        std::future::pending::<anyhow::Result<String>>()
    };
    let tool = Tool::with_schema("deploy", "Hangs.", json!({}), hang).risk(Risk::Irreversible);
    let session = agent(Harness::new().tool(tool), [deploy(1)]).0.session().open().await.unwrap();
    session.run("go").await.unwrap();
    tokio::select! {
        _ = session.decide(None, Decision::approve().by("manager")) => panic!("the tool ended"),
        _ = has_started.changed() => {}
    }
    session.resume().await.unwrap();
    let HistoryItem::Call(recorded) = &session.history().await.unwrap().items[2] else { panic!() };
    assert!(recorded.output.contains("interrupted") && recorded.decision.as_ref().unwrap().by == "manager");
}
