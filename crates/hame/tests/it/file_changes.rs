//! The file tools and approvals when someone else changes the workspace too.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use hame::*;
use tempfile::TempDir;

/// Cargo sets this variable for tests, and setting another would race with other threads.
const SECRET: (&str, &str) = ("CARGO_MANIFEST_DIR", env!("CARGO_MANIFEST_DIR"));

struct Project {
    top: TempDir,
    permissions: Permissions,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        let project = Self { top: TempDir::new().unwrap(), permissions: Permissions::new() };
        fs::create_dir(project.path("")).unwrap();
        for (name, text) in files {
            project.write(name, text);
        }
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.path().join("work").join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Opens the session afresh, as a new process would, with a model that makes these calls one after another.
    async fn open(&self, id: &str, calls: impl IntoIterator<Item = Reply>) -> (Session, ScriptedModel) {
        let model = ScriptedModel::new(calls.into_iter().chain([Reply::say("done")]));
        let harness = Harness::new().sandbox(LocalSandbox::new(self.path(""))).secret(SECRET.0);
        let agent = Agent::with_model(model.clone()).harness(harness.permissions(self.permissions.clone()));
        let agent = agent.store(Store::open(self.top.path().join("state")).unwrap());
        (agent.session().id(id).open().await.unwrap(), model)
    }

    /// Runs a turn, and gives what the model saw of its last call.
    async fn turn(&self, calls: impl IntoIterator<Item = Reply>) -> String {
        let (session, model) = self.open("s", calls).await;
        session.run("go").await.unwrap();
        let request = model.requests().pop().unwrap();
        request.results().pop().unwrap().into()
    }
}

fn read(path: &str) -> Reply {
    Reply::call("read_file", json!({ "path": path }))
}

fn write(path: &str, content: &str) -> Reply {
    Reply::call("write_file", json!({ "path": path, "content": content }))
}

fn edit(path: &str, old: &str, new: &str) -> Reply {
    Reply::call("edit_file", json!({ "path": path, "old_string": old, "new_string": new, "replace_all": true }))
}

#[tokio::test]
async fn a_write_over_an_unseen_change_is_refused_until_the_file_is_read_again() {
    let project = Project::new(&[("notes", "plan\n")]);
    project.turn([read("./notes")]).await;
    project.write("notes", "plan\nmine\n");
    let refusal = project.turn([write("notes", "plan\nagent\n")]).await;
    assert!(refusal.starts_with("error") && refusal.contains("\n+mine"), "{refusal}");

    let after_an_edit = project.turn([edit("notes", "plan", "Plan"), write("notes", "Plan\nagent\n")]).await;
    assert!(after_an_edit.starts_with("error"), "{after_an_edit}");
    assert_eq!(project.read("notes"), "Plan\nmine\n");

    project
        .turn([read("notes"), edit("notes", "Plan", "plan"), write("notes", "one\n"), write("notes", "two\n")])
        .await;
    assert_eq!(project.read("notes"), "two\n");
}

#[tokio::test]
async fn replacing_every_match_is_refused_if_someone_has_added_one() {
    let project = Project::new(&[("list", "todo\n")]);
    project.turn([read("list")]).await;
    project.write("list", "todo\nmy todo\n");
    assert!(project.turn([edit("list", "todo", "done")]).await.contains("+my todo"));
    assert_eq!(project.read("list"), "todo\nmy todo\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn edits_of_one_file_by_several_sessions_are_all_kept() {
    let project = Project::new(&[("list", &format!("0 1 2 3 \n{}", "padding\n".repeat(50_000)))]);
    let mut turns = Vec::new();
    for number in 0..4 {
        let (session, _) = project.open(&number.to_string(), [edit("list", &format!("{number} "), "x ")]).await;
        turns.push(tokio::spawn(async move { session.run("go").await.unwrap() }));
    }
    for turn in turns {
        turn.await.unwrap();
    }
    assert!(project.read("list").starts_with("x x x x \n"));
}

#[tokio::test]
async fn hard_links_stay_linked() {
    let project = Project::new(&[("source", "old\n")]);
    fs::hard_link(project.path("source"), project.path("deployed")).unwrap();
    project.turn([edit("source", "old", "new")]).await;
    assert_eq!((project.read("deployed"), project.path("source").metadata().unwrap().nlink()), ("new\n".into(), 2));
}

#[tokio::test]
async fn the_mark_for_a_secret_never_takes_its_place() {
    let file = |debug| format!("KEY={}\nDEBUG={debug}\n", SECRET.1);
    let project = Project::new(&[("settings", &file(0))]);
    let cases = [
        (write("settings", "KEY=[redacted]\nDEBUG=1\n"), "replaced", 1),
        (edit("settings", "[redacted]\nDEBUG=1", "[redacted]\nDEBUG=2"), "edited", 2),
        (write("settings", "export KEY=[redacted]\n"), "error", 2),
        (edit("settings", "DEBUG=2", "COPY=[redacted]"), "error", 2),
    ];
    for (call, start, debug) in cases {
        let result = project.turn([call]).await;
        assert!(result.starts_with(start), "{result}");
        assert_eq!(project.read("settings"), file(debug));
    }
    project.turn([write("log.py", "print('[redacted]')\n")]).await;
    assert_eq!(project.read("log.py"), "print('[redacted]')\n");
}

#[tokio::test]
async fn a_legacy_file_keeps_its_characters_and_its_unchanged_lines() {
    // "# 設定の表示" in Shift-JIS, where 表 ends in a backslash's byte; then ≒ in the second of its two spellings.
    let comment = b"# \x90\xdd\x92\xe8\x82\xcc\x95\x5c\x8e\xa6 \x87\x90\n";
    let project = Project::new(&[]);
    project.write("settings", [&comment[..], b"C:\\work\n"].concat());
    project.turn([edit("settings", "\\", "/")]).await;
    assert_eq!(fs::read(project.path("settings")).unwrap(), [&comment[..], b"C:/work\n"].concat());
    project.turn([write("settings", "# 設定の表示 ≒\n表\n")]).await;
    assert_eq!(fs::read(project.path("settings")).unwrap(), [&comment[..], b"\x95\x5c\n"].concat());
    assert!(project.turn([edit("settings", "#", "é")]).await.contains("iconv -f CP932"));
}

#[tokio::test]
async fn a_command_asks_once_more_if_files_changed_while_it_waited() {
    let mut project = Project::new(&[("app.py", "tested")]);
    project.permissions = Permissions::new().ask(["bash"]);
    let (session, _) = project.open("s", [Reply::call("bash", json!({ "command": "cp app.py shipped" }))]).await;
    session.run("go").await.unwrap();
    for (changed, reason) in [("server.log", "server.log"), ("app.py", "app.py, server.log")] {
        project.write("server.log", reason);
        project.write(changed, "changed");
        let result = session.decide(None, Decision::approve()).await.unwrap();
        assert_eq!(result.pending[0].reason, format!("files changed while the call waited: {reason}"));
        assert!(!project.path("shipped").exists());
    }
    project.write("server.log", "it never stops");
    assert_eq!(session.decide(None, Decision::approve()).await.unwrap().changed, ["shipped"]);
}

#[tokio::test]
async fn an_edit_asks_once_more_only_if_its_diff_has_changed() {
    let text = "1\n2\n3\n4\n5\nold\n";
    for (saved, expected) in [(format!("0\n{text}"), Status::Completed), (text.replace('5', "five"), Status::Waiting)] {
        let mut project = Project::new(&[("a", text)]);
        project.permissions = Permissions::new().ask(["edit_file"]);
        let (session, _) = project.open("s", [edit("a", "old", "new")]).await;
        session.run("go").await.unwrap();
        project.write("a", &saved);
        project.write("other", "no matter");
        let result = session.decide(None, Decision::approve()).await.unwrap();
        assert_eq!(result.status, expected);
        if let Some(again) = result.pending.first() {
            assert!(again.preview.as_ref().unwrap().contains(" five\n"));
            session.decide(None, Decision::approve()).await.unwrap();
        }
        assert_eq!(project.read("a"), saved.replace("old", "new"));
    }
}
