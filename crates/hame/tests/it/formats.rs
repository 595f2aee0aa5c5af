//! Stores that earlier versions wrote must go on working.
//!
//! Never change a fixture of a released version. For a new format, add its number to `VERSIONS` and run:
//!
//! ```sh
//! HAME_HOME=/tmp/hame cargo test -p hame --test it -- --ignored write_the_fixture
//! ```

use std::fs;
use std::path::{Path, PathBuf};

use hame::*;
use tempfile::TempDir;

use crate::scripts::{Runs, agent, call, last_text};

const VERSIONS: [u32; 2] = [1, 2];
const FILES: [&str; 3] = ["sessions.db", "snapshots/format", "snapshots/objects.db"];

fn fixture(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/store-{version}"))
}

fn copy_store(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("snapshots")).unwrap();
    for file in FILES {
        fs::copy(from.join(file), to.join(file)).unwrap();
    }
}

fn harness(work: &Path, runs: &Runs) -> Harness {
    Harness::new()
        .sandbox(Unconfined::new(work))
        .tool(runs.tool("deploy", Risk::Irreversible))
        .tool(runs.tool("inbox", Risk::Read))
        .subagent(Subagent::new("helper", "Helps."))
        .permissions(Permissions::new().allow(["bash", "helper"]).untrusted(["inbox"]).guarded(["deploy"]))
}

/// Session `s` has a completed turn with a cut result, and then one in which a subagent's call waits.
/// `fork` was made between them.
#[tokio::test]
#[ignore = "writes into the repository; see the top of this file"]
async fn write_the_fixture() {
    let top = TempDir::new().unwrap();
    let (work, state) = (top.path().join("work"), top.path().join("state"));
    fs::create_dir(&work).unwrap();
    let bash = |command: &str| Reply::call("bash", json!({ "command": command }));
    let replies = [
        bash("mkdir d; echo 1 > d/a; ln -s d/a link; echo '*.log' > .gitignore; touch x.log; seq 500"),
        Reply::say("first answer"),
        bash("echo 2 > d/a").and_call("inbox", json!({})).and_call("helper", json!({ "task": "ship" })),
        call("deploy"),
    ];
    {
        let agent = agent(harness(&work, &Runs::default()), replies).0.limits(Limits::new().tool_output_bytes(1000));
        let agent = agent.store(Store::open(&state).unwrap());
        let session = agent.session().id("s").context(json!({ "user": 7 })).open().await.unwrap();
        session.run("first prompt").await.unwrap();
        session.fork("fork").await.unwrap();
        assert_eq!(session.run("second prompt").await.unwrap().status, Status::Waiting);
    }
    assert!(!state.join("sessions.db-wal").exists() && !state.join("snapshots/objects.db-wal").exists());
    copy_store(&state, &fixture(VERSIONS[VERSIONS.len() - 1]));
}

#[tokio::test]
async fn a_store_of_every_version_can_be_read_replayed_resumed_and_rewound() {
    for version in VERSIONS {
        let (top, runs) = (TempDir::new().unwrap(), Runs::default());
        let (work, state) = (top.path().join("work"), top.path().join("state"));
        copy_store(&fixture(version), &state);
        let store = Store::open(&state).unwrap();
        let info = store.info("s").await.unwrap();
        assert_eq!((info.status, info.turns, info.context), (Status::Waiting, 2, json!({ "user": 7 })));
        let history = store.history("fork").await.unwrap();
        assert_eq!(history.last_turn.answer, "first answer");
        assert!(
            history.items.iter().any(|it| matches!(it, HistoryItem::Call(call) if call.output.contains("\n250\n")))
        );

        // Version 1 kept no ignored file.
        let left_out = store.write_files("s", &work).await.unwrap();
        assert_eq!((left_out.len(), work.join("x.log").exists()), (usize::from(version == 1), version > 1));
        assert_eq!(fs::read_to_string(work.join("link")).unwrap(), "2\n");

        let (agent, model) = agent(harness(&work, &runs), [Reply::say("shipped")]);
        let session = agent.store(store).session().existing("s").open().await.unwrap();
        let replay = session.replay().await.unwrap();
        assert!(replay.calls == 5 && replay.differences.is_empty(), "{replay:?}");
        assert_eq!(session.decide(None, Decision::approve()).await.unwrap().answer, "done");
        assert_eq!(runs.all().len(), 1);
        assert!(
            ["first prompt", "first answer", "inbox ran", "shipped"].iter().all(|it| last_text(&model).contains(it))
        );

        session.rewind().await.unwrap();
        assert_eq!(fs::read_to_string(work.join("link")).unwrap(), "1\n");
    }
}
