//! What a local session can do, done durably: readers, forks, rewinds, replays and deletions.

use std::fs;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt};
use hame_core::message::Reply;
use hame_core::rules::Permissions;
use hame_runtime::{Decision, ErrorKind, Event, Harness, SessionFilter, Status};
use hame_sandbox::LocalSandbox;

use crate::rig::{Rig, Working, bash, call, ended, notice, soon};

pub fn holds(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => holds(&path, text),
        false => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text),
    })
}

#[tokio::test]
async fn readers_get_the_runs_stored_events_with_the_same_positions_across_runs_of_the_workflow() {
    let steps = (0..12).map(|step| bash(&format!("echo {step}")));
    let rig = Rig::new([Reply::say("One.")].into_iter().chain(steps).chain([Reply::say("Two.")])).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    let first = ended(session.run("first")).await;

    let mut run = session.run("second");
    soon(run.begin()).await.unwrap();
    let reading = rig.cluster.attach(session.id()).await.unwrap().events(first.seq).try_collect::<Vec<_>>();
    let (told, read) = soon(async { tokio::join!(run.collect::<Vec<_>>(), reading) }).await;
    let stored = |events: Vec<Event>| events.into_iter().filter(|event| event.seq().is_some()).collect::<Vec<_>>();
    let later: Vec<_> = session.events(None).try_collect().await.unwrap();
    assert!(later.iter().map(Event::seq).eq((3..3 + 12 * 3 + 2).map(Some)), "{later:?}");
    assert_eq!((stored(told), stored(read.unwrap())), (later.clone(), later));
    assert!(rig.histories(session.id()).await.len() > 3);
}

#[tokio::test]
async fn a_session_is_forked_rewound_replayed_and_erased_with_its_files() {
    let replies = [bash("echo apples > log"), Reply::say("One."), bash("echo quinces >> log"), Reply::say("Two.")];
    let looking = [bash("head log"), Reply::say("Seen.")];
    let rig = Rig::new(replies.into_iter().chain(looking.clone()).chain(looking)).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    ended(session.run("first")).await;
    let fork = session.fork("fork of ".to_owned() + session.id()).await.unwrap();
    ended(session.run("second")).await;
    assert_eq!(session.replay().await.unwrap().calls, 2);

    assert_eq!(session.rewind().await.unwrap().turns, 1);
    ended(session.run("third")).await;
    assert!(rig.results()[1] == "apples\n" && !rig.was_told("second"));
    assert_eq!(session.replay().await.unwrap().calls, 2);
    let page = rig.cluster.sessions(&rig.agent, SessionFilter::new().limit(1)).await.unwrap();
    assert_eq!((page.len(), &*page[0].id, page[0].turns), (1, session.id(), 2));

    let id = session.id().to_owned();
    session.delete().await.unwrap();
    assert!(!holds(&rig.path("store"), "third"));
    ended(fork.run("fourth")).await;
    assert_eq!(rig.results()[1], "apples\n");
    fork.delete().await.unwrap();
    assert!(!holds(&rig.path("store"), "apples") && !holds(&rig.path("store"), "quinces"));
    let again = rig.cluster.session(&rig.agent).id(id).open().await.unwrap();
    assert_eq!(again.info().await.unwrap().status, Status::New);
}

#[tokio::test]
async fn a_waiting_call_is_withdrawn_with_no_worker_and_a_running_turn_is_not_changed_under_it() {
    let rig = Rig::new([bash("cat secret"), call("slow")]).await;
    let (worker, session) = (rig.worker(), rig.session().await);
    ended(session.run("go")).await;
    worker.drained().await;
    assert!(session.cancel().await.unwrap());
    assert_eq!(rig.cluster.sessions(&rig.agent, Status::Cancelled).await.unwrap().len(), 1);
    assert_eq!(soon(session.decide(None, Decision::approve())).await.unwrap_err().kind(), ErrorKind::Refused);

    let (_worker, mut run) = (rig.worker(), session.run("Something else."));
    notice(&mut run, "slow has begun").await;
    assert_eq!(session.rewind().await.unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(session.clone().delete().await.unwrap_err().kind(), ErrorKind::Busy);
    let rebound = rig.cluster.session(&rig.agent).id(session.id()).context("other".into()).open().await;
    assert_eq!(rebound.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test]
async fn a_worker_keeps_to_the_clients_rules_and_refuses_a_session_whose_sandbox_is_tighter() {
    let rig = Rig::new([bash("touch ran"), Reply::say("Done.")]).await;
    let _worker = Working::start(rig.cluster.worker(&rig.agent));
    let strict = rig.agent.clone().harness(rig.harness.clone().permissions(Permissions::new().deny(["bash"])));
    ended(rig.cluster.session(&strict).open().await.unwrap().run("go")).await;
    assert!(rig.results()[0].starts_with("blocked"), "{:?}", rig.results());

    let confined = rig.agent.clone().harness(Harness::new().sandbox(LocalSandbox::new(rig.path("workspace"))));
    let mut run = rig.cluster.session(&confined).open().await.unwrap().run("go");
    notice(&mut run, "its sandbox is unconfined").await;
    assert_eq!(rig.model.requests().len(), 2);
}

#[tokio::test]
async fn a_file_of_secrets_is_redacted_by_a_client_that_knows_no_workspace() {
    const TOKEN: &str = "tok-7c1e9a4b2f8d6035e1a7";
    let rig = Rig::new([call("slow"), Reply::say("Done.")]).await;
    let (_worker, session) = (rig.worker(), rig.session().await);
    let mut run = session.run("go");
    notice(&mut run, "slow has begun").await;
    let file = hame_core::Part::from_file(".env", format!("API_KEY={TOKEN}\n").as_bytes()).unwrap();
    rig.cluster.attach(session.id()).await.unwrap().steer([file]).await.unwrap();
    rig.permits.add_permits(1);
    ended(run).await;
    assert!(rig.was_told("API_KEY=[redacted]") && !holds(&rig.path("store"), TOKEN));
}
