//! What a person sees and types: streaming, approval and the chat.

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, tcgetattr};
use serde_json::json;

use crate::pty::Terminal;
use crate::world::{DEPLOY, SANDBOX, World, bash, call, say};

const QUESTION: &str = "[n] no: ";
/// The line editor turns bracketed paste on once it has the terminal.
const EDITING: &str = "\x1b[?2004h";

fn deploy(to: &str) -> serde_json::Value {
    call("deploy", json!({"to": to}))
}

fn chat(world: &World, more: &[&str]) -> Terminal {
    Terminal::start(world.command(&[&["chat", "--config", "agent.toml"], more].concat()))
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
    assert_eq!(screen.matches(r"All \x1b[31mdone\u{202e}.").count(), 1, "{screen:?}");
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
fn ctrl_c_cancels_the_turn_and_not_the_chat() {
    let world =
        World::new(&format!("{SANDBOX}{DEPLOY}"), &[bash("touch begun; sleep 100"), deploy("prod"), say("Shipped.")]);
    let mut terminal = chat(&world, &["--session", "s"]);
    terminal.shows(EDITING).types("half a thought\x03").shows(EDITING).types("wait\r");
    world.wait_for_file("workspace/begun");
    terminal.types("\x03").shows("Cancelled.").shows(EDITING).types("ship\r");
    terminal.shows(QUESTION).types("y\n").shows("Shipped.").shows(EDITING).types("\x04").exits(0);
    assert!(!world.hame(&["show", "s"]).prints("interrupted").stdout.contains("half a thought"));
}

#[test]
fn a_chat_is_continued_with_its_history_and_lines_can_be_edited() {
    let world = World::new("", &[say("First."), say("Second.")]);
    chat(&world, &[]).shows(EDITING).types("apples\r").shows("First.").shows(EDITING).types("/exit\r").exits(0);
    let (up, home) = ("\x1b[A", "\x01");
    let mut again = Terminal::start(world.command(&["chat", "--continue"]));
    again
        .shows(EDITING)
        .types(&format!("{up}{up}{home}more \r"))
        .shows("Second.")
        .shows(EDITING)
        .types("\x04")
        .exits(0);

    let [session] = &world.hame(&["sessions", "--json"]).lines()[..] else { panic!("there is not one session") };
    world.hame(&["show", session["session"].as_str().unwrap()]).prints("  apples").prints("  more apples");
    world.hame_in("home", &["chat", "--continue"]).exits(2).says("no session was begun in this folder");
}

#[test]
fn a_chat_asks_first_about_a_call_that_was_left_waiting() {
    let world = World::new(DEPLOY, &[deploy("prod"), say("Shipped.")]);
    world.run(&["go"]).exits(3);
    chat(&world, &["--session", "s"])
        .shows(QUESTION)
        .types("y\n")
        .shows("Shipped.")
        .shows(EDITING)
        .types("\x04")
        .exits(0);
}

#[test]
fn a_secret_typed_into_a_chat_stays_out_of_its_history() {
    let world = World::new("api_key_env = \"KEY\"", &[say("Noted.")]);
    let mut command = world.command(&["chat", "--config", "agent.toml"]);
    command.env("KEY", "sk-1234567890abcdef");
    Terminal::start(command).shows(EDITING).types("use sk-1234567890abcdef\r").shows(EDITING).types("\x04").exits(0);
    let history = world.read("state/history");
    assert!(history.contains("use ") && !history.contains("1234567890"), "{history}");
}

#[test]
fn a_terminated_chat_gives_the_terminal_back_and_stores_nothing() {
    let world = World::new("", &[]);
    let mut terminal = chat(&world, &[]);
    terminal.shows(EDITING).shows("> ");
    kill_process(Pid::from_child(&terminal.child), Signal::TERM).unwrap();
    terminal.exits(130);
    assert!(tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO));
    assert_eq!(world.hame(&["sessions"]).stdout, "");
}
