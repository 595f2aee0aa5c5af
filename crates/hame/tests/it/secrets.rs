//! Secrets that lie in the workspace, with nothing configured.

use std::fs;

use hame::{Harness, LocalSandbox, Reply, Store, json};
use tempfile::TempDir;

use crate::scripts::{agent, last_text, results, watch};

const SECRET: &str = "sk-7c1e9a4b2f8d6035e1a7";

fn project() -> (TempDir, Harness) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(".env"), format!("API_KEY={SECRET}\nSITE=corner-shop\n")).unwrap();
    let harness = Harness::new().sandbox(LocalSandbox::new(folder.path()));
    (folder, harness)
}

fn bash(command: &str) -> Reply {
    Reply::call("bash", json!({ "command": command }))
}

#[tokio::test]
async fn programs_load_a_value_that_reaches_neither_model_nor_events_nor_record() {
    let (folder, harness) = project();
    fs::write(folder.path().join("AGENTS.md"), format!("Log in with {SECRET}.")).unwrap();
    let (agent, model) = agent(
        harness,
        [
            bash(". ./.env; echo $API_KEY has ${#API_KEY}"),
            Reply::call("read_file", json!({ "path": ".env" })),
            Reply::call("grep", json!({ "pattern": "KEY=sk-7", "path": ".env" })),
            Reply::call("edit_file", json!({ "path": ".env", "old_string": "corner", "new_string": "book" })),
            bash("mkdir app; echo TOKEN=made-$((111111 * 111111)) | tee app/.env.local; rm .env"),
        ],
    );
    let session = agent.session().open().await.unwrap();
    let (events, result) = watch(session.run("go")).await;
    result.unwrap();
    let all = format!("{events:?} {:?} {:?}", session.history().await, model.requests());
    assert!(!all.contains(SECRET) && !all.contains("12345654321"), "{all}");
    let results = results(&model);
    assert!(results[0].contains("[redacted] has 23") && results[1].contains("SITE=corner-shop"), "{results:?}");
    assert!(!results[2].contains("API_KEY"), "a search must not confirm a guess: {results:?}");
    assert_eq!(fs::read_to_string(folder.path().join("app/.env.local")).unwrap(), "TOKEN=made-12345654321\n");
}

#[tokio::test]
async fn a_session_that_is_opened_again_knows_the_values_of_a_file_that_an_earlier_turn_moved() {
    let (_folder, harness) = project();
    let state = TempDir::new().unwrap();
    let mut last_result = String::new();
    for command in ["mv .env config.old", "touch other", "cat config.old"] {
        let (agent, model) = agent(harness.clone(), [bash(command)]);
        let agent = agent.store(Store::open(state.path()).unwrap());
        let session = agent.session().id("s").open().await.unwrap();
        session.run("go").await.unwrap();
        let all = format!("{:?} {:?}", session.history().await, model.requests());
        assert!(!all.contains(SECRET), "{all}");
        last_result = results(&model).pop().unwrap();
    }
    assert!(last_result.contains("API_KEY=[redacted]"), "{last_result}");
}

#[tokio::test]
async fn one_sessions_secrets_are_not_another_sessions() {
    let (folder, harness) = project();
    fs::write(folder.path().join("copy.md"), SECRET).unwrap();
    let (agent, model) = agent(harness, [bash("rm .env; cat copy.md"), Reply::say("done"), bash("cat copy.md")]);
    agent.run("first").await.unwrap();
    assert!(!last_text(&model).contains(SECRET));
    agent.run("second").await.unwrap();
    assert!(last_text(&model).contains(SECRET));
}

#[tokio::test]
async fn a_call_runs_as_the_model_wrote_it_or_not_at_all() {
    let (folder, harness) = project();
    // Cargo sets this variable for tests, and setting another would race with other threads.
    let named = env!("CARGO_MANIFEST_DIR");
    let calls = [
        bash(&format!("echo {SECRET} > known")),
        bash(&format!("echo {named} > named")),
        bash("printf 'API_KEY=[redacted]\\nSITE=other\\n' > .env"),
    ];
    let (agent, model) = agent(harness.secret("CARGO_MANIFEST_DIR"), calls);
    agent.run("go").await.unwrap();
    let read = |name| fs::read_to_string(folder.path().join(name)).ok();
    assert_eq!((read("known"), read("named")), (Some(format!("{SECRET}\n")), None));
    assert!(read(".env").unwrap().contains(SECRET));
    let results = results(&model);
    assert!(results[1].starts_with("blocked") && results[2].contains("Nothing ran"), "{results:?}");
}
