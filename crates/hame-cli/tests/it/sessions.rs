//! The commands that look at stored sessions, or change them.

use serde_json::json;

use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};

#[test]
fn show_gives_results_uncut_and_safe_to_look_at() {
    let config = format!("{SANDBOX}[limits]\ntool_output_bytes = 200");
    let world = World::new(&config, &[bash("seq 5000"), say("Done.\x1b]0;title\x07")]);
    assert!(!world.run(&["--json", "count"]).exits(0).stdout.contains("\\n2500\\n"));
    let shown =
        world.hame(&["show", "s"]).exits(0).prints("(scripted)").prints("\n  2500\n").prints(r"\x1b]0;title\x07");
    assert!(!shown.stdout.contains('\x1b'));
    let whole = &world.hame(&["show", "s", "--json"]).lines()[0];
    assert!(whole["items"][2]["output"].as_str().unwrap().contains("\n2500\n"));
    assert_eq!(
        (&whole["status"], &whole["last_turn"]["answer"]),
        (&json!("completed"), &json!("Done.\x1b]0;title\x07"))
    );
}

#[test]
fn a_fork_goes_on_after_its_parent_is_deleted() {
    let world = World::new("", &[say("One."), say("Two.")]);
    world.run(&["apples"]).exits(0);
    world.hame(&["fork", "s", "branch"]).exits(0);
    world.hame(&["fork", "s", "branch"]).exits(1).says("already");
    world.hame(&["sessions", "--delete", "s", "mistyped"]).exits(2);
    world.hame(&["sessions", "--delete", "s"]).exits(0);
    world.hame(&["run", "--session", "branch", "more"]).exits(0).prints("Two.");
    let listed = world.hame(&["sessions"]).prints("branch  completed  2").prints("apples");
    assert_eq!(listed.stdout.lines().count(), 2);
}

#[test]
fn an_unknown_session_is_bad_usage_and_is_not_made() {
    let world = World::new("", &[]);
    for command in ["resume", "approve", "deny", "show", "rewind", "replay", "watch", "cancel"] {
        world.hame(&[command, "nope"]).exits(2).says("no session \"nope\"");
    }
    assert_eq!(world.hame(&["sessions"]).stdout, "");
}

#[test]
fn files_are_written_out_and_rewind_names_what_it_restored_and_kept() {
    let world = World::new(SANDBOX, &[bash("echo agent | tee made edited"), say("Done.")]);
    world.run(&["go"]).exits(0);
    world.hame(&["files", "s", "copy"]).exits(0);
    assert_eq!(world.read("copy/made"), "agent\n");
    world.write("workspace/edited", "mine");
    world
        .hame(&["rewind", "s"])
        .exits(0)
        .says("0 turns.\nRemoved:\n  made")
        .says("changed them:\n  edited")
        .says("undo the rewind before the session goes on");
    assert_eq!((world.read("workspace/made"), world.read("workspace/edited")), (String::new(), "mine".into()));
    world.hame(&["rewind", "s", "--undo"]).exits(0).says("Restored:\n  made");
}

#[test]
fn what_a_rewind_removed_can_be_written_out_after_the_session_has_gone_on() {
    let waiting = bash("touch started; until [ -s notes.txt ]; do sleep 0.05; done");
    let world = World::new(SANDBOX, &[waiting, say("Done.")]);
    let run_and_save = |text: &str| {
        let turn = world.turn(&["go"]).spawn().unwrap();
        world.wait_for_file("workspace/started");
        world.write("workspace/notes.txt", text);
        Ran::from(turn.wait_with_output().unwrap()).exits(0);
    };
    run_and_save("first");
    world.hame(&["rewind", "s"]).exits(0).says("notes.txt").says("--before-rewind");
    assert_eq!(world.read("workspace/notes.txt"), "");

    // The script starts again, since its turn was taken back.
    run_and_save("second");
    world.hame(&["rewind", "s", "--undo"]).exits(1).says("hame files s FOLDER --before-rewind");
    world.hame(&["files", "s", "copy", "--before-rewind"]).exits(0);
    assert_eq!(world.read("copy/notes.txt"), "first");

    world.hame(&["rewind", "s"]).exits(0);
    world.hame(&["fork", "s", "branch"]).exits(0);
    world.hame(&["sessions", "--delete", "s"]).exits(0);
    for (nth, text) in [("1", "second"), ("2", "first")] {
        world.hame(&["files", "branch", text, "--before-rewind", nth]).exits(0);
        assert_eq!(world.read(&format!("{text}/notes.txt")), text);
    }
    for nth in ["0", "3"] {
        world.hame(&["files", "branch", "none", "--before-rewind", nth]).exits(2).says("before 2 rewinds");
    }
}

#[test]
fn rewind_says_that_the_workspace_is_gone() {
    let world = World::new(SANDBOX, &[bash("touch made"), say("Done.")]);
    world.run(&["go"]).exits(0);
    std::fs::rename(world.root.join("workspace"), world.root.join("elsewhere")).unwrap();
    world.hame(&["rewind", "s"]).exits(1).says("is gone (if it was moved");
}

#[test]
fn replay_needs_neither_model_nor_workspace_and_names_what_a_policy_would_change() {
    let world = World::new(SANDBOX, &[bash("true"), bash("rm -f old"), say("Done.")]);
    world.run(&["go"]).exits(0);
    std::fs::remove_file(world.root.join("script.json")).unwrap();
    std::fs::remove_dir_all(world.root.join("workspace")).unwrap();
    world.configure("strict.toml", &format!("{SANDBOX}[permissions]\ndeny = [\"bash(rm *)\"]"));
    world
        .hame(&["replay", "s", "--config", "strict.toml"])
        .exits(1)
        .prints("was allow, now deny")
        .prints("$ rm -f old");
    world.hame(&["replay", "s"]).exits(0).prints("Replayed 2 calls; 0 would");
}

#[test]
fn tools_are_listed_with_no_key_and_a_useless_rule_is_pointed_out() {
    let world = World::new("", &[call("unused", json!({}))]);
    world.write("agent.toml", format!("{SANDBOX}{DEPLOY}[permissions]\ndeny = [\"Bash\"]"));
    let listed = world.hame(&["tools", "--config", "agent.toml"]).exits(0).says("Bash");
    let row = listed.stdout.lines().find(|line| line.starts_with("deploy")).unwrap();
    assert!(["on the host", "irreversible", "ask"].iter().all(|cell| row.contains(cell)), "{row}");
}

#[test]
fn files_and_rewind_name_what_they_leave_and_need_no_config() {
    let command = r"echo agent | tee made notes debug.log $'odd\033[2J'";
    let world = World::new(&format!("{SANDBOX}hide = [\".env\"]"), &[bash(command), say("Done.")]);
    world.write("workspace/.gitignore", "*.log");
    world.write("workspace/.env", "KEY=1");
    world.run(&["go"]).exits(0);
    world.write("agent.toml", "no longer a config");
    world.write("workspace/notes", "mine");

    world.hame(&["files", "s", "copy"]).exits(0).says(".env (hidden)");
    assert_eq!((world.read("copy/notes"), world.read("copy/.env")), ("agent\n".into(), String::new()));
    world.hame(&["files", "s", "copy"]).exits(2).says("not empty");

    world.hame(&["rewind", "s"]).exits(0).says("changed them:\n  notes").says("debug.log").says(r"odd\x1b[2J");
    assert_eq!((world.read("workspace/made"), world.read("workspace/notes")), (String::new(), "mine".into()));
    world.hame(&["rewind", "s"]).exits(1).says("no turn");
}

#[test]
fn another_process_watches_steers_and_cancels_a_turn_by_a_prefix_of_its_id() {
    let waiting = bash("touch first; until [ -e go ]; do sleep 0.05; done");
    let world = World::new(SANDBOX, &[waiting, bash("touch second; sleep 600")]);
    let owner = world.command(&["run", "--config", "agent.toml", "--json", "go"]).spawn().unwrap();
    world.wait_for_file("workspace/first");
    let id = world.hame(&["sessions", "--json"]).lines()[0]["session"].as_str().unwrap()[..4].to_owned();
    let watcher = world.command(&["watch", &id, "--json"]).spawn().unwrap();
    world.hame(&["steer", &id, "Mind the gap."]).exits(0);
    world.write("workspace/go", "");
    world.wait_for_file("workspace/second");
    world.hame(&["cancel", &id]).exits(0);
    world.hame(&["cancel", &id]).exits(1).says("no turn to cancel");

    let [owned, watched] =
        [owner, watcher].map(|child| Ran::from(child.wait_with_output().unwrap()).exits(130).lines());
    let stored: Vec<_> = owned.into_iter().filter(|event| event["seq"].is_u64()).collect();
    assert_eq!(stored, watched);
    assert_eq!(world.hame(&["watch", &id, "--json", "--after", "2"]).lines(), watched[2..]);
    world.hame(&["show", &id]).prints("Mind the gap.");
}
