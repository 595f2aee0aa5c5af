//! What a person sees and types during `hame run`: streaming, approval, pipes and signals.

use std::io::{Read, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::pty::Terminal;
use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};

const QUESTION: &str = "[n] no: ";

fn deploy(to: &str) -> serde_json::Value {
    call("deploy", json!({"to": to}))
}

#[test]
fn text_streams_each_call_shows_its_outcome_and_the_answer_appears_once() {
    let looking = json!({"text": "Looking.", "calls": [{"tool": "bash", "arguments": {"command": "exit 3"}}]});
    let world = World::new(SANDBOX, &[looking, call("nothing", json!({})), say("All \x1b[31mdone\u{202e}.")]);
    let mut terminal = Terminal::start(world.turn(&["go"]));
    terminal
        .shows("scripted")
        .shows("Looking.")
        .shows("bash exit 3  exit code 3 ")
        .shows("s\r\n")
        .shows("nothing  blocked");
    let screen = terminal.exits(0);
    assert_eq!(terminal.all_rows().matches(r"All \x1b[31mdone\u{202e}.").count(), 1, "{screen:?}");
    assert!(!screen.contains("\x1b[31m") && !screen.contains('\u{202e}'));
}

#[test]
fn once_asks_again_and_for_this_session_does_not() {
    let world = World::new(DEPLOY, &[deploy("prod"), deploy("prod"), deploy("prod"), deploy("moon"), say("Done.")]);
    let mut terminal = Terminal::start(world.turn(&["go"]));
    terminal.shows("to: \"prod\"").shows(QUESTION).types("maybe\n").shows(QUESTION).types("y\n");
    terminal.shows(QUESTION).types("s\n");
    terminal.shows("to: \"moon\"").shows(QUESTION).types("n\n").shows("Why not?").types("too far\n").exits(0);
    assert_eq!(world.read("deployed"), "{\"to\":\"prod\"}\n".repeat(3));
    world.hame(&["show", "s"]).prints("approved by tester").prints("a person denied this call: too far");
}

#[test]
fn a_command_shows_with_its_escapes_as_text_and_an_edit_as_a_diff() {
    let edit = call("edit_file", json!({"path": "a", "old_string": "old", "new_string": "new"}));
    let config = format!("{SANDBOX}[permissions]\ndefault = \"ask\"");
    let world = World::new(&config, &[bash("touch hidden #\x1b[2K\rls\nsecond"), edit, say("Done.")]);
    world.write("workspace/a", "kept\nold\n");
    let mut terminal = Terminal::start(world.turn(&["go"]));
    terminal.shows(r"$ touch hidden #\x1b[2K\rls").shows("| second").shows(QUESTION).types("no, thanks\n");
    terminal.shows(" kept").shows("-old").shows("+new").shows(QUESTION).types("y\n");
    assert!(!terminal.exits(0).contains("\x1b[2K"));
    assert_eq!(world.read("workspace/a"), "kept\nnew\n");
    assert!(!world.root.join("workspace/hidden").exists());
}

#[test]
fn keys_typed_before_the_question_approve_nothing() {
    let pause = bash("touch begun; until [ -e typed ]; do sleep 0.02; done");
    let world = World::new(&format!("{SANDBOX}{DEPLOY}"), &[pause, deploy("prod")]);
    let mut terminal = Terminal::start(world.turn(&["go"]));
    world.wait_for_file("workspace/begun");
    terminal.types("yes\n").shows("yes");
    world.write("workspace/typed", "");
    terminal.shows(QUESTION).types("\x04").shows("hame approve s ").exits(3);
    assert_eq!(world.read("deployed"), "");
}

#[test]
fn ctrl_c_at_the_question_cancels_the_turn() {
    let world = World::new(DEPLOY, &[deploy("prod")]);
    Terminal::start(world.turn(&["go"])).shows(QUESTION).types("\x03").exits(130);
    world.hame(&["sessions", "--status", "cancelled"]).prints("\ns ");
    assert_eq!(world.read("deployed"), "");
}

#[test]
fn json_never_prompts_even_at_a_terminal() {
    let world = World::new(DEPLOY, &[deploy("prod")]);
    assert!(!Terminal::start(world.turn(&["--json", "go"])).exits(3).contains(QUESTION));
}

#[test]
fn a_prefix_is_approved_for_the_session_or_for_the_project_and_nothing_wider() {
    let config = format!("{SANDBOX}[permissions]\nask = [\"bash(touch *)\", \"bash(touch *.key)\", \"bash(mkdir *)\"]");
    let replies = ["touch a", "touch b", "mkdir c", "touch d.key"].map(bash);
    let world = World::new(&config, &replies);
    let mut terminal = Terminal::start(world.turn(&["go"]));
    terminal.shows("Allow bash(touch *): [p]").shows(QUESTION).types("a\n");
    terminal.shows("$ mkdir c").shows(QUESTION).types("p\n");
    terminal.shows("$ touch d.key").shows(QUESTION).types("\x04").exits(3);
    assert!(world.root.join("workspace/b").exists() && world.root.join("workspace/c").exists());

    let later = world.hame(&["run", "--config", "agent.toml", "--session", "later", "go"]).exits(3);
    later.says("✓ bash touch b").says("$ mkdir c");
    world.hame(&["show", "later"]).prints("approved by tester (always here)");
}

#[test]
fn a_log_has_a_failed_commands_tail_and_with_verbose_all_output() {
    let world = World::new(SANDBOX, &[bash("seq 101 130"), bash("seq 201 230; exit 1"), say("Done.")]);
    let quiet = world.run(&["go"]).exits(0).says("exit code 1").says("  │ 230\n");
    assert!(!quiet.stderr.contains("│ 130") && !quiet.stderr.contains("│ 201") && !quiet.stderr.contains('\x1b'));
    world.hame(&["run", "--config", "agent.toml", "--verbose", "go"]).says("  │ 101\n").says("  │ 201\n");
}

#[test]
fn piped_input_joins_the_prompt_and_a_silent_pipe_is_given_up_aloud() {
    let world = World::new("", &[say("One."), say("Two."), say("Three.")]);
    for words in [&["Review this."][..], &["And this.", "-"]] {
        let mut child = world.turn(words).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(format!("+ for {}", words[0]).as_bytes()).unwrap();
        Ran::from(child.wait_with_output().unwrap()).exits(0);
        world.hame(&["show", "s"]).prints(&format!("+ for {}", words[0]));
    }
    let mut child = world.turn(&["Alone."]).stdin(Stdio::piped()).spawn().unwrap();
    let _open = child.stdin.take();
    Ran::from(child.wait_with_output().unwrap()).exits(0).says("standard input was silent").prints("Three.");
}

#[test]
fn run_continues_the_latest_session_of_the_folder() {
    let world = World::new("", &[say("One."), say("Two.")]);
    world.hame(&["run", "--continue", "go"]).exits(2).says("no session was begun in this folder");
    world.run(&["go"]).exits(0);
    world.hame(&["run", "--continue", "go"]).exits(0).prints("Two.");
}

#[test]
fn a_second_signal_ends_hame_while_nobody_reads_its_output() {
    let world = World::new("", &[say(&"x".repeat(400_000))]);
    let mut child = world.turn(&["go"]).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    for signal in [Signal::INT, Signal::TERM] {
        kill_process(Pid::from_child(&child), signal).unwrap();
    }
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
