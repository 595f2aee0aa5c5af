//! `hame eval`, and the two kinds of page in a real browser.

use std::fs;

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};

const MARKUP: &str = "</pre></script><img src=x onerror=alert(1)>\"'&lt;";
const SUITE: &str = r#"
repeats = 2
[variants]
worker = "agent.toml"
talker = "talker.toml"
[[tasks]]
name = "greeting"
files = "workspace"
check_files = "checks"
prompt = "Say hello in the file."
check = ["sh", "check.sh"]
"#;

/// The worker plays `replies`, and the talker only claims success.
fn suite(replies: &[Value]) -> World {
    let world = World::new(&format!("[sandbox]\n{DEPLOY}"), replies);
    fs::create_dir(world.root.join("checks")).unwrap();
    world.write("checks/check.sh", "test \"$(cat file)\" = 'well, hello'");
    world.write("workspace/file", "well, ");
    world.write("suite.toml", SUITE);
    world.write("talker.json", json!({"version": 1, "replies": [say(MARKUP)]}).to_string());
    world.write("talker.toml", "model = \"script/talker.json\"");
    world
}

fn row(ran: &Ran, kind: &str, key: &str, name: &str) -> Value {
    ran.lines().into_iter().find(|line| line["type"] == kind && line[key] == name).unwrap()
}

#[test]
fn the_check_decides_and_its_files_are_never_the_agents_to_see_or_replace() {
    let work = bash("test ! -e check.sh && printf hello >> file; ln -s /dev/null check.sh");
    let world = suite(&[call("read_file", json!({})), call("deploy", json!({})), work, say("Done.")]);
    let ran = world.hame(&["eval", "suite.toml", "--json"]).exits(0).says("scripted");
    let (worker, talker) = (row(&ran, "variant", "name", "worker"), row(&ran, "variant", "name", "talker"));
    assert_eq!([&worker["runs"], &worker["passed"], &worker["denied"], &talker["passed"]], [2, 2, 2, 0]);
    assert_eq!((world.read("workspace/file"), world.read("deployed")), ("well, ".into(), String::new()));
    assert_eq!(row(&ran, "comparison", "best", "worker")["within_noise"], true);
    let worst = ran.lines().into_iter().find(|line| line["type"] == "tool").unwrap();
    assert_eq!(
        (&worst["tool"], &worst["invalid"], &worst["messages"][0][1]),
        (&json!("read_file"), &json!(2), &json!(2))
    );

    let gated = world.hame(&["eval", "suite.toml", "--min-pass-rate", "50%"]).exits(1);
    gated.prints("within noise").says("[4/4]").says("talker passed 0 of 2");
}

#[test]
fn an_outage_is_no_failed_task_and_only_its_runs_are_made_again() {
    let world = suite(&[bash("printf hello >> file"), say("Done.")]);
    // A script with no reply left fails as a provider that refuses does.
    world.write("talker.json", json!({"version": 1, "replies": [call("nothing", json!({}))]}).to_string());
    let ran = world.hame(&["eval", "suite.toml", "--json"]).exits(0).says("2 runs could not be judged");
    let talker = row(&ran, "variant", "name", "talker");
    assert_eq!([&talker["runs"], &talker["outages"]], [0, 2]);
    world.write("talker.json", json!({"version": 1, "replies": [say("Back.")]}).to_string());
    world.hame(&["eval", "suite.toml"]).exits(0).says("going on after 2 of 4").prints("0/2");
}

#[test]
fn a_killed_eval_goes_on_where_it_stopped() {
    let world = suite(&[call("note", json!({})), say("Done.")]);
    let note = "echo >> log; if [ $(wc -l < log) = 2 ]; then touch stuck; sleep 100; fi";
    world.configure(
        "agent.toml",
        &format!("[tools.note]\ndescription = 'x'\non_host = true\ncommand = ['sh', '-c', '{note}']"),
    );
    let mut first = world.command(&["eval", "suite.toml", "--jobs", "1"]).env("TMPDIR", &world.root).spawn().unwrap();
    world.wait_for_file("stuck");
    first.kill().and_then(|()| first.wait()).unwrap();
    world.hame(&["eval", "suite.toml"]).exits(0).says("going on after 3 of 4");
    assert_eq!(world.read("log").len(), 3);
}

#[test]
fn a_mistake_in_a_suite_is_named_with_its_line() {
    let world = suite(&[]);
    for (from, to, words) in [
        ("repeats", "repaets", "suite.toml:2: unknown key"),
        ("talker.toml", "missing.toml", "suite.toml:5"),
        ("\"workspace\"", "\"nowhere\"", "suite.toml:8"),
        ("\"workspace\"", "\".\"", "the agent would see it"),
        ("[\"sh\", \"check.sh\"]", "[]", "suite.toml:11"),
    ] {
        world.write("suite.toml", SUITE.replace(from, to));
        world.hame(&["eval", "suite.toml"]).exits(2).says(words);
    }
    world.write("suite.toml", SUITE.replace("\"check.sh\"", "\"-c\", \"true\""));
    world.hame(&["eval", "suite.toml", "--verify"]).exits(1).says("cannot tell a fix from none");
    let task = "[[tasks]]\nname = 'typo'\nprompt = 'go'\ncheck = ['pytset']";
    world.write("suite.toml", format!("{}{task}", SUITE.split("[[tasks]]").next().unwrap()));
    world.hame(&["eval", "suite.toml", "--verify"]).exits(1).says("its check cannot start");
}

#[test]
fn each_example_task_fails_as_it_stands_and_passes_with_its_fix() {
    let suite = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/eval/suite.toml");
    let ran = World::new("", &[]).hame(&["eval", suite, "--verify"]).exits(0);
    assert_eq!(ran.stdout.lines().filter(|line| line.contains("failed") && line.ends_with("passed")).count(), 10);
}

#[test]
fn the_pages_work_offline_in_light_and_dark_and_with_2000_steps() {
    let world = suite(&[bash("printf hello >> file"), say("Done.")]);
    world.hame(&["eval", "suite.toml", "--html", "report.html"]).exits(0);
    let edit = call("edit_file", json!({"path": "file", "old_string": "well", "new_string": MARKUP}));
    let reads = (1..1_998).map(|limit| call("read_file", json!({"path": "file", "limit": limit})));
    let replies: Vec<_> = [edit, call(MARKUP, json!({}))].into_iter().chain(reads).chain([say(MARKUP)]).collect();
    world.write("script.json", json!({"version": 1, "replies": replies}).to_string());
    world.configure("agent.toml", &format!("{SANDBOX}[limits]\nsteps = 2000"));
    world.run(&[MARKUP]).exits(0);
    world.hame(&["show", "s", "--html", "session.html"]).exits(0);

    let mut browser = Browser::start(&world.root.join("profile"));
    browser.open(&world.root.join("session.html"));
    assert_eq!([browser.shown("li.reply"), browser.shown("li.call"), browser.shown("img, script")], [2_000, 1_999, 0]);
    assert_eq!(browser.eval("document.querySelector('.prompt .said').textContent"), MARKUP);
    assert_eq!(browser.eval("document.querySelector('ins').textContent"), format!("+ {MARKUP}"));
    browser.click(".filter input");
    assert_eq!(browser.shown("li.call, li.reply"), 1);
    let brightness = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)";
    let [light, dark] = ["light", "dark"].map(|scheme| {
        browser.prefer(scheme);
        browser.eval(brightness).as_u64().unwrap()
    });
    assert!(light > 200 && dark < 50);

    browser.open(&world.root.join("report.html"));
    browser.wait_for("document.title.includes('eval')");
    assert_eq!([browser.shown(".mark"), browser.shown("circle"), browser.shown(".run")], [4, 2, 0]);
    browser.click(".mark.failed");
    browser.wait_for("document.querySelector('.run:target') != null");
    assert_eq!([browser.shown(".mark"), browser.shown(".run")], [0, 1]);
    assert_eq!(browser.eval("document.querySelector('.run:target .reply .said').textContent"), MARKUP);
    assert!(
        browser.requests.len() == 2 && browser.requests.iter().all(|url| url.starts_with("file:")),
        "{:?}",
        browser.requests
    );
}

#[test]
fn a_check_whose_program_is_missing_is_pointed_out() {
    let world = suite(&[say("Done.")]);
    world.write("suite.toml", SUITE.replace(r#""sh", "check.sh""#, r#""pytset""#));
    world.hame(&["eval", "suite.toml"]).exits(0).says("may lack a program").says("pytset");
}

#[test]
fn runs_keep_within_the_limit_on_open_files_and_leave_no_package_cache() {
    let world = suite(&[bash("echo package > ~/.cache/package; printf hello >> file"), say("Done.")]);
    world.write("suite.toml", SUITE.replace("repeats = 2", "repeats = 6"));
    let eval = world.command(&["eval", "suite.toml", "--json", "--jobs", "12"]);
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "ulimit -n 100 && exec \"$@\"", "sh"]).arg(eval.get_program()).args(eval.get_args());
    limited.current_dir(&world.root).env_clear().envs(eval.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let ran = Ran::from(limited.output().unwrap()).exits(0).says("room for 1 run at a time");
    assert_eq!(row(&ran, "variant", "name", "worker")["passed"], 6);
    assert!(!world.root.join("state/caches").exists());
}
