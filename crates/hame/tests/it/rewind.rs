//! Taking turns back, with real shell commands on real files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hame::*;
use tempfile::TempDir;

use crate::scripts::{Runs, agent, call, last_text};

struct Desk {
    top: TempDir,
    store: Store,
    session: Session,
    model: ScriptedModel,
}

fn bash(command: &str) -> Reply {
    Reply::call("bash", json!({ "command": command }))
}

fn turn(command: &str) -> [Reply; 2] {
    [bash(command), Reply::say("done")]
}

/// Never answers.
#[hame::tool(risk = "read")]
async fn stuck(context: Context) {
    context.progress("stuck");
    std::future::pending().await
}

/// Writes a file well after it began, and never answers.
#[hame::tool]
async fn slow(context: Context) -> anyhow::Result<()> {
    tokio::time::sleep(Duration::from_millis(600)).await;
    context.workspace().await?.write("late".as_ref(), b"").await?;
    tokio::time::sleep(Duration::from_millis(300)).await;
    context.progress("stuck");
    std::future::pending().await
}

impl Desk {
    async fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::on(|folder| Store::open(folder).unwrap(), replies).await
    }

    async fn on(store: impl FnOnce(PathBuf) -> Store, replies: impl IntoIterator<Item = Reply>) -> Self {
        let top = TempDir::new().unwrap();
        fs::create_dir(top.path().join("work")).unwrap();
        let harness = Harness::new()
            .sandbox(Unconfined::new(top.path().join("work")))
            .tool(stuck)
            .tool(slow)
            .tool(Runs::default().tool("deploy", Risk::Irreversible))
            .permissions(Permissions::new().allow(["bash", "slow"]));
        let ((agent, model), store) = (agent(harness, replies), store(top.path().join("state")));
        let session = agent.store(store.clone()).session().id("s").open().await.unwrap();
        Self { top, store, session, model }
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.top.path().join("work").join(name)).ok()
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.top.path().join("work").join(name), text).unwrap();
    }

    /// Runs a turn until a tool is stuck, and then abandons it as a crash would.
    async fn crash(&self) {
        let mut run = self.session.run("go");
        while !matches!(run.next().await.unwrap(), Event::Progress { .. }) {}
    }
}

fn names(paths: &[PathBuf]) -> Vec<&str> {
    paths.iter().map(|path| path.to_str().unwrap()).collect()
}

fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| size(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

#[tokio::test]
async fn turn_after_turn_can_be_taken_back_and_the_session_goes_on() {
    let replies = [&turn("echo 1 > a")[..], &[Reply::say("only words")], &turn("echo 3 > a; touch b")].concat();
    let desk = Desk::new(replies).await;
    for prompt in ["first", "second", "third"] {
        desk.session.run(prompt).await.unwrap();
    }
    assert_eq!(names(&desk.session.rewind().await.unwrap().restored), ["a", "b"]);
    assert_eq!(desk.session.rewind().await.unwrap().turns, 1);
    assert_eq!((desk.read("a"), desk.read("b")), (Some("1\n".into()), None));

    desk.session.run("fourth").await.unwrap();
    assert!(last_text(&desk.model).starts_with("first") && last_text(&desk.model).ends_with("done\nfourth\n"));
    assert!(!last_text(&desk.model).contains("second"));
    desk.session.replay().await.unwrap();
    for left in [1, 0] {
        assert_eq!(desk.session.rewind().await.unwrap().turns, left);
    }
    assert_eq!((desk.read("a"), desk.session.info().await.unwrap().status), (None, Status::New));
    assert_eq!(desk.session.rewind().await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test]
async fn what_the_user_did_while_a_call_waited_is_theirs() {
    let replies = [bash("echo agent | tee a b"), call("deploy"), bash("echo again > b"), call("deploy")];
    let desk = Desk::new(replies).await;
    desk.session.run("go").await.unwrap();
    desk.write("b", "user");
    desk.write("c", "user");
    assert_eq!(desk.session.decide(None, Decision::approve()).await.unwrap().status, Status::Waiting);
    assert_eq!(names(&desk.session.rewind().await.unwrap().kept), ["b", "c"]);
    assert_eq!(["a", "b", "c"].map(|name| desk.read(name)), [None, Some("user".into()), Some("user".into())]);
    assert!(desk.session.pending().await.unwrap().is_empty());
}

#[tokio::test]
async fn what_the_user_did_after_a_crash_is_theirs_whatever_comes_next() {
    for next in ["nothing", "resume", "prompt"] {
        let desk = Desk::new([bash("echo agent | tee a b"), call("slow")]).await;
        desk.crash().await;
        tokio::time::sleep(Duration::from_millis(600)).await;
        desk.write("b", "user");
        desk.write("c", "user");
        match next {
            "resume" => drop(desk.session.resume().await.unwrap()),
            "prompt" => drop((desk.session.run("never mind").await.unwrap(), desk.session.rewind().await.unwrap())),
            _ => {}
        }
        desk.session.replay().await.unwrap();
        let rewind = desk.session.rewind().await.unwrap();
        assert_eq!((names(&rewind.restored), names(&rewind.kept)), (vec!["a", "late"], vec!["b", "c"]), "{next}");
        assert_eq!(["a", "b", "c"].map(|name| desk.read(name)), [None, Some("user".into()), Some("user".into())]);
    }
}

#[tokio::test]
async fn a_crash_while_nothing_could_write_leaves_no_doubt_about_a_prompt_edit() {
    let desk = Desk::new([bash("echo agent | tee a b"), call("stuck")]).await;
    desk.crash().await;
    tokio::time::sleep(Duration::from_millis(30)).await;
    desk.write("b", "user");
    let rewind = desk.session.rewind().await.unwrap();
    assert_eq!((names(&rewind.restored), names(&rewind.kept)), (vec!["a"], vec!["b"]));
}

#[tokio::test]
async fn deleting_a_session_frees_its_space_and_leaves_its_fork_whole() {
    let big = "head -c 1500000 /dev/urandom > big; head -c 1000000 /dev/zero | tr '\\0' x";
    let desk = Desk::new([turn("echo 1 > a"), turn("echo 2 > a"), turn(big)].concat()).await;
    for prompt in ["first", "second"] {
        desk.session.run(prompt).await.unwrap();
    }
    let fork = desk.session.fork("fork").await.unwrap();
    desk.session.run("third").await.unwrap();
    let state = desk.top.path().join("state");
    assert!(size(&state) > 2_500_000);
    desk.store.delete("s").await.unwrap();
    assert!(size(&state) < 300_000, "{}", size(&state));

    let copy = desk.top.path().join("copy");
    assert_eq!(fork.write_files(&copy).await.unwrap(), []);
    assert_eq!((fs::read_to_string(copy.join("a")).unwrap(), copy.join("big").exists()), ("2\n".into(), false));
    assert_eq!(fork.write_files(&copy).await.unwrap_err().kind(), ErrorKind::Config);
    for expected in [Some("1\n".into()), None] {
        fork.rewind().await.unwrap();
        assert_eq!(desk.read("a"), expected);
    }
}

#[tokio::test]
async fn rewinds_are_undone_in_turn_until_the_session_goes_on_also_with_a_store_in_memory() {
    let desk = Desk::on(|_| Store::memory(), [turn("echo 1 > a"), turn("echo 2 > a; touch b")].concat()).await;
    for prompt in ["first", "second"] {
        desk.session.run(prompt).await.unwrap();
    }
    let messages = desk.session.messages().await.unwrap();
    for _ in 0..2 {
        desk.session.rewind().await.unwrap();
    }
    assert!(desk.read("a").is_none() && desk.session.messages().await.unwrap().is_empty());
    for (turns, a) in [
        (
            1, "1
",
        ),
        (
            2, "2
",
        ),
    ] {
        assert_eq!((desk.session.undo_rewind().await.unwrap().turns, desk.read("a")), (turns, Some(a.into())));
    }
    assert_eq!(desk.session.messages().await.unwrap(), messages);
    assert_eq!(desk.session.info().await.unwrap().title, "first");
    assert_eq!(desk.session.undo_rewind().await.unwrap_err().kind(), ErrorKind::Refused);
    desk.session.replay().await.unwrap();

    assert_eq!(names(&desk.session.rewind().await.unwrap().restored), ["a", "b"]);
    desk.session.run("third").await.unwrap();
    assert_eq!(desk.session.undo_rewind().await.unwrap_err().kind(), ErrorKind::Refused);
}

#[tokio::test]
async fn a_rewind_that_died_before_its_report_takes_back_no_second_turn() {
    let desk = Desk::new([turn("echo 1 > a"), turn("echo 2 > a")].concat()).await;
    for prompt in ["first", "second"] {
        desk.session.run(prompt).await.unwrap();
    }
    let store = desk.store.clone();
    tokio::spawn(async move { store.rewind_with("s", |_| panic!("killed")).await }).await.unwrap_err();
    let again = desk.session.rewind().await.unwrap();
    assert_eq!((again.repeated, again.turns, names(&again.restored)), (true, 1, vec!["a"]));
    assert_eq!(
        desk.read("a"),
        Some(
            "1
"
            .into()
        )
    );
    assert_eq!(desk.session.rewind().await.unwrap().turns, 0);
}

/// Plays a person who saves a file while the model thinks, and a formatter that runs on the answer.
struct Bystanders(PathBuf);

#[async_trait]
impl Hook for Bystanders {
    async fn pre_llm_call(&self, _: &Context, messages: &[std::sync::Arc<Message>]) -> anyhow::Result<Flow> {
        fs::write(self.0.join("person"), messages.len().to_string())?;
        Ok(Flow::Continue)
    }

    async fn post_agent_turn(&self, _: &Context, _: &str) -> anyhow::Result<Flow<String>> {
        fs::write(self.0.join("hook"), "")?;
        Ok(Flow::Continue)
    }
}

#[tokio::test]
async fn a_change_is_the_turns_only_if_a_call_or_a_hook_made_it() {
    let work = TempDir::new().unwrap();
    let harness = Harness::new().sandbox(LocalSandbox::new(work.path())).hook(Bystanders(work.path().into()));
    let (agent, _) = agent(harness, [bash("touch one"), bash("touch two"), Reply::say("done")]);
    let session = agent.session().open().await.unwrap();
    assert_eq!(session.run("go").await.unwrap().changed, ["hook", "one", "two"]);
    session.replay().await.unwrap();
    let rewind = session.rewind().await.unwrap();
    assert_eq!((names(&rewind.restored), names(&rewind.kept)), (vec!["hook", "one", "two"], vec!["person"]));
}

#[tokio::test]
async fn a_diff_covers_one_turn_or_all_and_shows_no_secret() {
    let desk = Desk::new([turn("echo 1 > a; touch x.log"), turn("echo 2 > a; mv .env old")].concat()).await;
    desk.write(
        ".gitignore",
        "*.log
.env
",
    );
    desk.write(
        ".env",
        "API_KEY=tok-7c1e9a4b2f8d6035e1a7
",
    );
    assert_eq!(desk.session.run("first").await.unwrap().changed, ["a"]);
    desk.write("mine", "between turns");
    assert_eq!(desk.session.run("second").await.unwrap().changed, ["a", "old"]);
    for (turn, end, left_out) in [
        (
            Some(1),
            "@@
+1
",
            0,
        ),
        (
            Some(2),
            "@@
-1
+2
",
            1,
        ),
        (
            None, "@@
+2
", 1,
        ),
    ] {
        let diff = desk.session.diff(turn).await.unwrap();
        assert!(diff.patch.ends_with(end) && diff.patch.matches("diff --git").count() == 1, "{}", diff.patch);
        assert_eq!(diff.left_out.len(), left_out);
    }
    assert_eq!(desk.session.diff(Some(3)).await.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_local_snapshot_holds_a_file_with_a_secret_and_setup_runs_once_in_a_session() {
    let top = TempDir::new().unwrap();
    let (work, copy) = (top.path().join("work"), top.path().join("copy"));
    fs::create_dir(&work).unwrap();
    // Cargo sets this variable for tests, and setting another would race with other threads.
    fs::write(work.join(".env"), concat!("KEY=", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let harness =
        Harness::new().sandbox(LocalSandbox::new(&work).setup("echo ran >> log")).secret("CARGO_MANIFEST_DIR");
    let (agent, _) = agent(harness, [turn("true"), turn("true")].concat());
    let agent = agent.store(Store::open(top.path().join("state")).unwrap());
    for _ in 0..2 {
        agent.session().id("s").open().await.unwrap().run("go").await.unwrap();
    }
    let skipped = agent.session().id("s").open().await.unwrap().write_files(&copy).await.unwrap();
    assert_eq!((skipped, copy.join(".env").exists()), (vec![], true));
    assert_eq!(fs::read_to_string(copy.join("log")).unwrap(), "ran\n");
}
