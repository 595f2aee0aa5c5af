//! What earlier releases left in Temporal and in the store. These fixtures are added to, and never changed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hame_core::message::Reply;
use hame_runtime::{Limits, Status, Subagent};
use prost::Message;
use serde_json::json;
use temporalio_common::protos::temporal::api::history::v1::History;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;

use crate::one_session::holds;
use crate::rig::{Rig, bash, call, connect, ended, notice};

const SESSION: &str = "recorded";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
}

/// The runs of a fixture's workflow, in order.
fn histories(release: &Path) -> Vec<History> {
    let files = (0..).map_while(|run| fs::read(release.join(format!("run-{run}.pb"))).ok());
    files.map(|bytes| History::decode(&*bytes).unwrap()).collect()
}

#[tokio::test]
async fn recorded_histories_replay_and_a_changed_one_does_not() {
    for release in fs::read_dir(fixtures()).unwrap() {
        let histories = histories(&release.unwrap().path());
        // A run that has only begun has nothing to replay, and Temporal's replayer would wait for its first task.
        for history in histories.iter().filter(|history| history.events.len() > 1) {
            hame_temporal::replay(history.clone()).await.unwrap();
        }
        let mut changed = histories[0].clone();
        for event in &mut changed.events {
            if let Some(Attributes::ActivityTaskScheduledEventAttributes(scheduled)) = &mut event.attributes {
                scheduled.activity_type.as_mut().unwrap().name = "acquire".into();
            }
        }
        assert!(hame_temporal::replay(changed).await.is_err());
    }
}

#[tokio::test]
async fn a_session_that_waits_in_any_format_can_be_approved() {
    approve_in("v1").await;
    approve_in("v2").await;
}

async fn approve_in(version: &str) {
    let (folder, release) = (tempfile::tempdir().unwrap(), fixtures().join(version));
    copy(&release.join("store"), &folder.path().join("store"));
    let mut rig = Rig::in_folder(folder, [Reply::say("Shipped.")]).await;
    rig.agent = rig.agent.name(SESSION);
    let first_event = histories(&release).pop().unwrap().events.remove(0).attributes;
    let Some(Attributes::WorkflowExecutionStartedEventAttributes(started)) = first_event else { panic!() };
    let input = String::from_utf8(started.input.unwrap().payloads.remove(0).data).unwrap();
    let kind = started.workflow_type.unwrap().name;
    let start = ["workflow", "start", "--type", &kind, "-t", SESSION, "-w", "hame/recorded", "-i", &input];
    rig.server.ask(&start);

    let (_worker, session) = (rig.worker(), rig.cluster.attach(SESSION).await.unwrap());
    assert_eq!(session.info().await.unwrap().context, json!({"user": 1}));
    let mut result = ended(session.resume()).await;
    // A release that has changed the shell's definition rightly asks once more.
    for _ in 0..2 {
        if let Some(pending) = result.pending.pop() {
            assert_eq!(pending.arguments, json!({"command": "cat file"}));
            result = ended(session.approve(&pending.call, "tester")).await;
        }
    }
    assert_eq!((result.answer.as_str(), rig.results().pop().unwrap().trim()), ("Shipped.", "kept"));
    assert!(rig.was_told("Mind the gap."));

    let replay = session.store().replay(SESSION, &rig.agent).await;
    assert_eq!(replay.is_err_and(|error| error.to_string().contains("kept no journal")), version == "v1");
    let diff = session.diff(None).await;
    assert_eq!(diff.is_err_and(|error| error.to_string().contains("has no diff up to turn")), version == "v1");
    session.delete().await.unwrap();
    assert!(!holds(&rig.path("store/records"), "echo kept"));
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused_untouched() {
    let rig = Rig::new([]).await;
    let newer = r#"{"hame_durable_store":3}"#;
    fs::write(rig.path("store/format"), newer).unwrap();
    let error = connect(&rig.server, rig.path("store")).await.unwrap_err();
    assert!(error.to_string().contains("newer version of hame"), "{error}");
    assert_eq!(fs::read_to_string(rig.path("store/format")).unwrap(), newer);
    assert!(connect(&rig.server, "gs://bucket".into()).await.unwrap_err().to_string().contains("s3://BUCKET"));
}

/// A session that is steered, loses a worker, is drained, is cancelled, is denied a call, and waits.
#[tokio::test]
#[ignore = "it writes tests/fixtures/new, to be named after a release"]
async fn a_new_fixture_is_recorded() {
    let delegating = Reply::call("reviewer", json!({"task": "Look."}));
    let replies =
        [bash("echo kept > file"), call("whose").and_call("nothing", json!({})), delegating, Reply::say("Fine.")];
    let replies =
        replies.into_iter().chain([call("slow"), call("slow"), call("slow"), bash("cat a"), bash("cat file")]);
    let mut rig = Rig::new(replies).await;
    let harness = rig.harness.clone().subagent(Subagent::new("reviewer", "Reviews."));
    rig.agent = rig.agent.name(SESSION).harness(harness).limits(Limits::new().time(Duration::from_secs(3600)));
    let session = rig.cluster.session(&rig.agent).id(SESSION).context(json!({"user": 1})).open().await.unwrap();

    let (dying, mut run) = (rig.worker(), session.run("Ship it."));
    notice(&mut run, "slow has begun").await;
    session.steer("Mind the gap.").await.unwrap();
    drop(dying);
    let mut draining = rig.worker();
    notice(&mut run, "slow has begun").await;
    draining.begin_to_drain().await;
    rig.permits.add_permits(1);
    draining.drained().await;
    let last = rig.worker();
    notice(&mut run, "slow has begun").await;
    session.cancel().await.unwrap();
    assert_eq!(ended(run).await.status, Status::Cancelled);
    let waiting = ended(session.run("Go on.")).await;
    assert_eq!(ended(session.deny(&waiting.pending[0].call, "tester", "No.")).await.status, Status::Waiting);
    last.drained().await;

    let new = fixtures().join("new");
    fs::create_dir_all(&new).unwrap();
    for (run, history) in rig.histories(SESSION).await.iter().enumerate() {
        fs::write(new.join(format!("run-{run}.pb")), history.encode_to_vec()).unwrap();
    }
    let _ = fs::remove_dir_all(rig.path("store/live"));
    copy(&rig.path("store"), &new.join("store"));
}
