//! A session keeps its workspace, context and owner, and its waiting calls.

use std::fs;

use hame::*;
use tempfile::TempDir;

use crate::scripts::{Runs, agent, call, last_text};

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[tokio::test]
async fn a_call_that_is_approved_later_runs_in_the_sessions_own_folder_or_nowhere() {
    let top = TempDir::new().unwrap();
    let (first, second) = (top.path().join("first"), top.path().join("second"));
    for folder in [&first, &second] {
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("data"), "").unwrap();
    }
    let harness = Harness::new().sandbox(Unconfined::new(top.path()));
    let (agent, _) = agent(harness, [Reply::call("bash", json!({ "command": "rm -r ./*" }))]);
    let open = || agent.session().id("s");
    assert_eq!(open().workspace(&first).open().await.unwrap().run("Tidy.").await.unwrap().status, Status::Waiting);

    assert_eq!(kind(open().workspace(&second).open().await), Some(ErrorKind::Refused));
    open().workspace(first.join("../first")).open().await.unwrap();
    fs::rename(&first, top.path().join("away")).unwrap();
    assert!(open().open().await.unwrap().decide(None, Decision::approve()).await.is_err());
    fs::rename(top.path().join("away"), &first).unwrap();
    open().open().await.unwrap().resume().await.unwrap();
    assert!(!first.join("data").exists() && second.join("data").exists());

    let moved = open().workspace(&second).open().await.unwrap();
    assert_eq!(moved.info().await.unwrap().workspace, Some(second));
}

#[tokio::test]
async fn another_context_is_refused_while_a_call_waits_and_closes_one_that_was_left_queued() {
    let runs = Runs::default();
    let (agent, _) = agent(Harness::new().tool(runs.tool("refund", Risk::Irreversible)), [call("refund")]);
    let open = |customer: &str| agent.session().id("s").context(json!(customer)).open();
    let session = open("first").await.unwrap();
    session.run("Refund me.").await.unwrap();
    assert_eq!(kind(open("second").await), Some(ErrorKind::Refused));
    assert_eq!(open("first").await.unwrap().pending().await.unwrap().len(), 1);

    session.cancel().await.unwrap();
    assert_eq!(open("second").await.unwrap().resume().await.unwrap().status, Status::Completed);
    assert!(runs.all().is_empty());
}

#[tokio::test]
async fn a_waiting_call_stays_with_the_origin_of_a_fork() {
    let runs = Runs::default();
    let harness = Harness::new().tool(runs.tool("pay", Risk::Irreversible)).tool(runs.tool("note", Risk::Write));
    let (agent, model) = agent(harness, [call("pay").and_call("note", json!({})), Reply::say("Forked.")]);
    let session = agent.session().open().await.unwrap();
    session.run("Pay.").await.unwrap();

    let fork = session.fork("fork").await.unwrap();
    assert_eq!(kind(fork.decide(None, Decision::approve()).await), Some(ErrorKind::Refused));
    assert_eq!(fork.resume().await.unwrap().answer, "Forked.");
    assert!(runs.all().is_empty() && last_text(&model).contains("before this call ran"));
    fork.replay().await.unwrap();
    session.decide(None, Decision::approve()).await.unwrap();
    assert_eq!(runs.all().len(), 2);
}

#[tokio::test]
async fn another_owners_session_is_refused_as_one_that_does_not_exist() {
    let store = Store::memory();
    let agent = agent(Harness::new(), []).0.store(store.clone());
    agent.session().id("theirs").owner("first").open().await.unwrap().fork("their fork").await.unwrap();
    agent.session().id("nobody's").open().await.unwrap();
    for id in ["theirs", "their fork", "nobody's"] {
        let refused = agent.session().id(id).owner("second").open().await.unwrap_err();
        assert_eq!((refused.kind(), refused.to_string()), (ErrorKind::NotFound, format!("there is no session {id:?}")));
    }
    assert_eq!(store.delete_owned_by("first").await.unwrap(), 2);
    assert_eq!(store.sessions(None).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_prefix_stands_only_for_one_id_that_hame_made_up() {
    let store = Store::memory();
    let agent = agent(Harness::new(), []).0.store(store.clone());
    for made_up in ["abc1000000000000", "abc2000000000000"] {
        agent.session().generated_id(made_up).open().await.unwrap();
    }
    agent.session().id("def0000000000000").open().await.unwrap();
    assert_eq!(store.resolve("abc1").await.unwrap(), "abc1000000000000");
    assert!(store.resolve("abc").await.unwrap_err().to_string().contains("2 sessions begin with abc"));
    assert_eq!(kind(store.resolve("def").await), Some(ErrorKind::NotFound));
    assert_eq!(kind(store.resolve("").await), Some(ErrorKind::NotFound));
}

#[tokio::test]
async fn a_store_keeps_itself_out_of_git_and_nothing_else() {
    let top = TempDir::new().unwrap();
    fs::write(top.path().join("main.py"), "").unwrap();
    drop((Store::open(top.path()).unwrap(), Store::open(top.path().join("state")).unwrap()));
    let git =
        |arguments: &[&str]| std::process::Command::new("git").current_dir(&top).args(arguments).output().unwrap();
    git(&["init", "-q"]);
    assert_eq!(String::from_utf8(git(&["status", "--porcelain"]).stdout).unwrap(), "?? main.py\n");
}
