//! The shell and the file tools, called by a scripted model on real files.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use hame::{Agent, Harness, Limits, LocalSandbox, Mode, Permissions, Reply, ScriptedModel};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Project {
    folder: TempDir,
    permissions: Permissions,
    limits: Limits,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        let project = Self { folder: TempDir::new().unwrap(), permissions: Permissions::new(), limits: Limits::new() };
        files.iter().for_each(|(name, text)| project.write(name, text));
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn agent(&self, calls: impl IntoIterator<Item = (&'static str, Value)>) -> (Agent, ScriptedModel) {
        let reply = calls.into_iter().fold(Reply::say(""), |reply, (tool, arguments)| reply.and_call(tool, arguments));
        let model = ScriptedModel::new([reply, Reply::say("done")]);
        let harness =
            Harness::new().sandbox(LocalSandbox::new(self.folder.path())).permissions(self.permissions.clone());
        (Agent::with_model(model.clone()).harness(harness).limits(self.limits.clone()), model)
    }

    /// What the model sees of each call.
    async fn run(&self, calls: impl IntoIterator<Item = (&'static str, Value)>) -> Vec<String> {
        let (agent, model) = self.agent(calls);
        agent.run("go").await.unwrap();
        model.requests().last().unwrap().results().into_iter().map(String::from).collect()
    }
}

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("edit_file", json!({ "path": path, "old_string": old, "new_string": new }))
}

fn read(path: &str) -> (&'static str, Value) {
    ("read_file", json!({ "path": path }))
}

fn bash(command: &str) -> (&'static str, Value) {
    ("bash", json!({ "command": command }))
}

#[track_caller]
fn assert_each_has(results: &[String], parts: &[&str]) {
    assert_eq!(results.len(), parts.len());
    results.iter().zip(parts).for_each(|(result, part)| assert!(result.contains(part), "no {part:?} in {result:?}"));
}

/// Ways in which people save text.
const SAVINGS: [fn(&str) -> Vec<u8>; 10] = [
    |text| text.into(),
    |text| text.replace('\n', "\r\n").into(),
    |text| text.replace('\n', "\r").into(),
    |text| format!("\u{feff}{text}").into(),
    |text| text.chars().map(|c| c as u8).collect(),
    |text| format!("\u{feff}{text}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| format!("\u{feff}{text}").chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
    |text| text.replace("end", "é end").replace('\n', "\r\n").into(),
];

#[tokio::test]
async fn every_tool_sees_plain_text_and_keeps_the_way_a_file_is_saved() {
    for save in SAVINGS {
        let project = Project::new(&[]);
        for name in ["edited", "written"] {
            project.write(name, save("one\ncafé\nend"));
            fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o751)).unwrap();
        }
        let write = ("write_file", json!({ "path": "written", "content": "à\nb\n" }));
        let grep = ("grep", json!({ "pattern": "^one$|^café$", "path": "edited" }));
        let results = project.run([read("edited"), grep, edit("edited", "one\ncafé", "1\n2\nthé"), write]).await;
        assert_each_has(&results, &["1\tone\n2\tcafé\n", "edited:1:one\nedited:2:café\n", "line 1", "replaced"]);
        assert_eq!((project.read("edited"), project.read("written")), (save("1\n2\nthé\nend"), save("à\nb\n")));
        for name in ["edited", "written"] {
            assert_eq!(fs::metadata(project.path(name)).unwrap().permissions().mode() & 0o777, 0o751);
        }
    }
}

#[tokio::test]
async fn mixed_line_ends_stay_with_their_lines() {
    let project = Project::new(&[("a", "a\r\nb\nc\r\nd\ne\r\n")]);
    project.run([edit("a", "b\nc\nd\n", "new\nb\nc\nd\n")]).await;
    assert_eq!(project.read("a"), b"a\r\nnew\nb\nc\r\nd\ne\r\n");
}

#[tokio::test]
async fn an_edit_changes_no_other_byte_of_any_file() {
    let pieces: [&[u8]; 10] = [
        b"a",
        b"\n",
        b"\r\n",
        b"\r",
        "é".as_bytes(),
        "世".as_bytes(),
        b"\xe9",
        b"\x81",
        b"\xef\xbb\xbf",
        b"\xf4\x8f\xb9\x81",
    ];
    let project = Project::new(&[]);
    let file = |seed, middle: &[u8]| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || (0..random.usize(..8)).flat_map(|_| pieces[random.usize(..10)].to_vec()).collect::<Vec<_>>();
        // In Shift-JIS and its like, a letter can be the second half of a character. A space cannot.
        [&noise(), &b" "[..], middle, &noise()].concat()
    };
    (0..150).for_each(|seed| project.write(&seed.to_string(), file(seed, b"OLD")));
    project.run((0..150).map(|seed| edit(&seed.to_string(), "OLD", "newer"))).await;
    (0..150).for_each(|seed| assert_eq!(project.read(&seed.to_string()), file(seed, b"newer"), "seed {seed}"));
}

#[tokio::test]
async fn an_edit_that_cannot_be_made_says_what_would_work_and_changes_nothing() {
    let source = "x = 1\nx = 1\nif ready:\n\tvalue = compute(left, right)\n\treturn value\naaa\n";
    let project = Project::new(&[("src/a.py", source), ("binary", "\0\0\0")]);
    project.write("latin", b"caf\xe9");
    let cases = [
        (edit("src/a.py", "x = 1", "y"), "lines 1, 2"),
        (edit("src/a.py", "aa", "y"), "2 times"),
        (edit("src/a.py", "    value = compute(left,right)", "y"), "white space:\n4\t\tvalue = compute(left, right)"),
        (edit("src/a.py", "3\tif ready:", "y"), "line numbers"),
        (edit("src/a.py", "if done:\n\tvalue = compute(left, right)", "y"), "3\tif ready:\n4\t"),
        (edit("src/a.py", "value = compute(top, right)", "y"), "4\t\tvalue = compute(left, right)"),
        (edit("src/a.py", "zzzzzz", "y"), "read the file again"),
        (edit("src/a.py", "", "y"), "write_file"),
        (edit("src/b.py", "x", "y"), "did you mean src/a.py"),
        (edit("src", "x", "y"), "list_files"),
        (edit("binary", "x", "y"), "binary file"),
        (edit("latin", "é", "世"), "'世'"),
    ];
    let (calls, parts): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let results = project.run(calls).await;
    assert_each_has(&results, &parts);
    assert!(results.iter().all(|result| result.starts_with("error")));
    assert_eq!((project.read("src/a.py"), project.read("latin")), (source.into(), b"caf\xe9".into()));
}

#[tokio::test]
async fn a_write_makes_its_folders_and_says_when_it_misses_the_workspace() {
    let project = Project::new(&[]);
    let write = |path| ("write_file", json!({ "path": path, "content": "x\r\n" }));
    let results = project.run(["a/b/c", "d/", "~/e", "/tmp/f"].map(write)).await;
    assert_each_has(&results, &["created a/b/c", "names a folder", "not expanded", "outside the workspace"]);
    assert_eq!((project.read("a/b/c"), fs::read_dir(project.path("")).unwrap().count()), (b"x\r\n".into(), 1));
}

#[tokio::test]
async fn replace_all_changes_every_match() {
    let project = Project::new(&[("a", "x\r\ny\r\nx\r\n")]);
    let all = json!({ "path": "a", "old_string": "x", "new_string": "1\n2", "replace_all": true });
    assert_each_has(&project.run([("edit_file", all)]).await, &["2 replacements at lines 1, 3"]);
    assert_eq!(project.read("a"), b"1\r\n2\r\ny\r\n1\r\n2\r\n");
}

#[tokio::test]
async fn a_long_file_is_read_in_pages_that_say_how_to_go_on() {
    let lines: String = (1..=500).map(|number| format!("line {number}\n")).collect();
    let mut project = Project::new(&[("a", &lines), ("empty", ""), ("min.js", &"x".repeat(100_000)), ("o", "\0\x01")]);
    project.limits = Limits::new().tool_output_bytes(1000);
    let part = |offset, limit| ("read_file", json!({ "path": "a", "offset": offset, "limit": limit }));
    let results =
        project.run([read("a"), part(499.0, 1), part(501.0, 1), read("empty"), read("min.js"), read("o")]).await;
    let page = "499\tline 499\n[lines 499 to 499 of 500; go on with offset=500]";
    assert_each_has(&results, &["go on with offset=", page, "500 lines", "empty", "read_output", "binary"]);
    assert!(results[0].len() <= 1000 && results[4].len() < 1200);
}

#[tokio::test]
async fn an_image_reaches_the_model_as_an_image_unless_it_is_broken() {
    let project = Project::new(&[]);
    let pixel = b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    project.write("dot", pixel);
    project.write("torn", &pixel[..20]);
    let (agent, model) = project.agent([read("dot"), read("torn")]);
    agent.run("go").await.unwrap();
    let request = model.requests().pop().unwrap();
    let results = request.results();
    assert!(results[0].contains("image/gif") && !results[0].contains("R0lGOD") && results[1].starts_with("error"));
    assert_eq!(format!("{:?}", request.messages).matches("R0lGOD").count(), 1);
}

#[tokio::test]
async fn searches_see_files_as_git_does_even_outside_a_repository() {
    let mut files = vec![(".gitignore", "\u{feff}build/\r\n*.log\r\n/top\r\n"), ("src/.gitignore", "!keep.log\n")];
    let kept = [".github/ci", "src/keep.log", "src/top", "src/é x/a.rs"];
    files.extend(kept.iter().chain(&["build/a.rs", "src/é x/a.log", "top"]).map(|name| (*name, "needle\n")));
    let project = Project::new(&files);
    project.write("binary", "needle\0");
    symlink(".", project.path("loop")).unwrap();
    let calls = [
        ("grep", json!({ "pattern": "(?i)NE+DLE" })),
        ("grep", json!({ "pattern": "needle", "path": "build" })),
        ("list_files", json!({ "glob": "*.rs" })),
        ("list_files", json!({ "path": "src" })),
    ];
    let results = project.run(calls).await;
    let skipped = "[skipped 1 binary file: binary]\n[skipped 1 link: loop]\n";
    assert_eq!(results[0], kept.map(|name| format!("{name}:1:needle\n")).concat() + skipped);
    assert_eq!(results[1..3], ["build/a.rs:1:needle\n", "src/é x/a.rs\n"]);
    assert_eq!(results[3], "src/.gitignore\nsrc/keep.log\nsrc/top\nsrc/é x/a.rs\n");
}

#[tokio::test]
async fn a_search_stays_short_and_explains_a_bad_pattern() {
    let long = format!("{}needle{}", "é".repeat(200_000), "é".repeat(200_000));
    let project = Project::new(&[("min.js", &long), ("many", &"x\n".repeat(5000))]);
    let grep = |pattern| ("grep", json!({ "pattern": pattern }));
    let results = project.run([grep("needle"), grep("^x"), grep("f("), grep("absent")]).await;
    assert_each_has(&results, &["éneedleé", "stopped after 1000", "backslash", "no matches"]);
    assert!(results[0].len() < 500);
}

#[tokio::test]
async fn a_file_that_the_rules_withhold_shows_in_no_search_and_no_near_miss() {
    let mut project = Project::new(&[("private/a", "pin = 1234\n"), ("public", "pin = none\n")]);
    symlink("private/a", project.path("link")).unwrap();
    project.permissions = Permissions::new().deny(["read_file(private/**)", "list_files(private/**)"]);
    let calls =
        [("grep", json!({ "pattern": "pin" })), edit("link", "pin = 1", "pin = 1"), edit("link", "pin = 0", "x")];
    let results = project.run(calls.into_iter().chain([("list_files", json!({}))])).await;
    assert_each_has(&results, &["public:1:", "error", "not in link", "public"]);
    assert!(results.iter().all(|result| !result.contains("1234") && !result.contains("private")), "{results:?}");
}

#[tokio::test]
async fn a_change_that_asks_comes_with_its_diff() {
    let mut project = Project::new(&[("a", "one\r\ntwo\r\n")]);
    project.permissions = Permissions::new().default_mode(Mode::Ask);
    for call in [edit("a", "two", "2"), ("write_file", json!({ "path": "a", "content": "one\n2\n" }))] {
        let result = project.agent([call]).0.run("go").await.unwrap();
        assert_eq!(result.pending[0].preview.as_deref(), Some("--- a\n+++ a\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n"));
    }
    assert_eq!(project.read("a"), b"one\r\ntwo\r\n");
}

#[tokio::test]
async fn the_shell_gives_both_streams_in_order_and_takes_a_line_of_any_length() {
    let project = Project::new(&[]);
    let long = format!("cat > big <<'END'\n{}\nEND\nwc -c < big", "x".repeat(300_000));
    let calls =
        [bash("echo 1; echo 2 >&2; echo 3; exit 7"), bash(&long), bash("echo once >> log; absent"), bash("a\0")];
    assert_each_has(&project.run(calls).await, &["1\n2\n3\nexit code 7", "300001", "exit code 127", "NUL"]);
    assert_eq!(project.read("log"), b"once\n");
}

#[tokio::test]
async fn the_model_cannot_give_a_command_more_time_than_the_limit() {
    let mut project = Project::new(&[]);
    project.limits = Limits::new().tool_time(std::time::Duration::from_secs(1));
    let call = ("bash", json!({ "command": "sleep 100", "timeout_seconds": 200 }));
    assert_each_has(&project.run([call]).await, &["timed out after 1 second"]);
}
