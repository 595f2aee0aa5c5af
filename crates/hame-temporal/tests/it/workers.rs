//! Workers that come, go, fill up and are set up wrongly.

use std::fs;

use hame_core::message::Reply;
use hame_runtime::Status;
use hame_temporal::Cluster;

use crate::rig::{Rig, Working, bash, call, connect, ended, notice, soon};

#[tokio::test]
async fn a_draining_worker_finishes_its_call_and_hands_on_every_file() {
    let replies =
        [bash("echo out > .gitignore; echo built > out"), call("slow"), bash("head out"), Reply::say("Done.")];
    let rig = Rig::new(replies).await;
    let (mut first, mut run) = (rig.worker(), rig.session().await.run("go"));
    notice(&mut run, "slow has begun").await;
    first.begin_to_drain().await;
    rig.permits.add_permits(1);
    first.drained().await;
    assert_eq!(rig.model.requests().len(), 2, "it took no new work");

    let _second = rig.worker();
    assert_eq!(ended(run).await.answer, "Done.");
    assert_eq!(rig.results()[1..], ["finished", "built\n"]);
    assert!(rig.was_told("Running processes are gone") && !rig.was_told("ignored files"));
}

#[tokio::test]
async fn output_that_is_older_than_its_source_is_still_so_in_the_next_turn() {
    let building = bash("echo target > .gitignore; touch -t 200101010000 target; touch -t 200201010000 source");
    let replies = [building, Reply::say("Built."), bash("find source -newer target"), Reply::say("Stale.")];
    let rig = Rig::new(replies).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    ended(session.run("Build it.")).await;
    ended(session.run("Is it fresh?")).await;
    assert_eq!(rig.results()[1].trim(), "source");
}

#[tokio::test]
async fn a_full_worker_takes_no_more_sessions_until_one_stops() {
    let rig = Rig::new([call("slow"), Reply::say("First."), Reply::say("Second.")]).await;
    let _worker = Working::start(rig.cluster.worker(&rig.agent).max_sessions(1));
    let (mut first, mut second) = (rig.session().await.run("one"), rig.session().await.run("two"));
    notice(&mut first, "slow has begun").await;
    notice(&mut second, "at its limit of 1 sessions").await;
    assert_eq!(rig.model.requests().len(), 1);
    rig.permits.add_permits(1);
    assert_eq!((ended(first).await.answer, ended(second).await.answer), ("First.".into(), "Second.".into()));
}

#[tokio::test]
async fn a_worker_with_another_store_is_named_and_passed_over() {
    let rig = Rig::new([Reply::say("Done.")]).await;
    let astray = Working::start(connect(&rig.server, rig.path("other")).await.unwrap().worker(&rig.agent));
    let mut run = rig.session().await.run("go");
    notice(&mut run, "same HAME_STORE").await;
    astray.drained().await;
    let _worker = rig.worker();
    assert_eq!(ended(run).await.answer, "Done.");
}

#[tokio::test]
async fn a_key_in_place_of_its_variables_name_is_not_repeated() {
    let error = Cluster::builder().api_key_env("head.claims.signature").connect().await.unwrap_err();
    assert_eq!(error.to_string(), "api_key_env must be the name of an environment variable");
}

#[tokio::test]
async fn a_damaged_store_fails_the_turn_which_goes_on_once_it_is_mended() {
    let rig = Rig::new([Reply::say("One."), Reply::say("Two.")]).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    ended(session.run("first")).await;
    fs::rename(rig.path("store/records"), rig.path("backup")).unwrap();
    let error = soon(session.run("second")).await.unwrap_err();
    assert!(error.to_string().contains("is damaged at records/"), "{error}");
    assert_eq!(session.info().await.unwrap().status, Status::Failed);

    for writer in fs::read_dir(rig.path("backup")).unwrap().map(Result::unwrap) {
        fs::rename(writer.path(), rig.path("store/records").join(writer.file_name())).unwrap();
    }
    assert_eq!(ended(session.resume()).await.answer, "Two.");
}
