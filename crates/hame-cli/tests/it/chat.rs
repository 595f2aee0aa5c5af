//! `hame chat`, through a real pseudo-terminal and a terminal emulator.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, tcgetattr};
use serde_json::{Value, json};

use crate::pty::Terminal;
use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};

/// The end of the status line while no turn runs.
const IDLE: &str = " · /help";
const QUESTION: &str = "[n] no:";
const UP: &str = "\x1b[A";
const ESC: &str = "\x1b";

fn chat_with(world: &World, columns: u16, arguments: &[&str]) -> Terminal {
    let mut command = world.command(&[&["chat"], arguments].concat());
    command.env("TERM", "xterm-256color");
    let mut terminal = Terminal::with_columns(command, columns);
    terminal.displays("scripted model");
    terminal
}

fn chat(world: &World) -> Terminal {
    chat_with(world, 80, &["--config", "agent.toml", "--session", "s"])
}

fn piped(world: &World, lines: &str) -> Ran {
    let mut command = world.command(&["chat", "--config", "agent.toml", "--session", "s"]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
    child.wait_with_output().unwrap().into()
}

/// A command that prints a line and then runs until the test writes `workspace/go`.
fn pause() -> Value {
    bash("echo now$((1+1)); until [ -e go ]; do sleep 0.02; done")
}

fn prompts(world: &World, session: &str) -> Vec<String> {
    let shown = world.hame(&["show", session, "--json"]).lines().remove(0);
    let prompts = shown["items"].as_array().unwrap().iter().filter(|item| item["type"] == "prompt");
    prompts.map(|item| item["text"].as_str().unwrap().into()).collect()
}

#[test]
fn a_turn_shows_its_plan_output_diff_markdown_files_and_cost_at_80_and_40_columns() {
    let steps = json!([{"text": "Mend it", "status": "doing"}, {"text": "Test", "status": "todo"}]);
    let answer = "## 完成\n\nThe **total** in `a.py` now counts 世界の価格 for every single item.\n\n```py\nx = 2\n```";
    let replies = [
        call("plan", json!({"steps": steps})),
        bash("pytest-x -q | tail -5"),
        bash("seq 30; exit 2"),
        call("edit_file", json!({"path": "a.py", "old_string": "1", "new_string": "2"})),
        json!({"text": answer, "usage": {"input_tokens": 12_000, "output_tokens": 0}}),
    ];
    for (columns, sentence) in [
        (80, "The total in a.py now counts 世界の価格 for every single item."),
        (40, "The total in a.py now counts 世界の価格\nfor every single item."),
    ] {
        let world = World::new(&format!("{SANDBOX}[price]\ninput = 10.0\noutput = 0.0"), &replies);
        world.write("workspace/a.py", "# 世界\nx = 1\n");
        let mut terminal = chat_with(&world, columns, &["--config", "agent.toml", "mend it"]);
        let all = terminal.displays("tokens · $").all_rows();
        for expected in [
            "\n> mend it\n",
            "[>] Mend it\n[ ] Test\n",
            "  │ bash: line 1: pytest-x: command",
            "  │ … 18 earlier lines\n  │ 19\n",
            "  │ 1  # 世界\n  │ 2 -x = 1\n  │ 2 +x = 2\n",
            &format!("\n完成\n\n{sentence}\n\n╭─ py\nx = 2\n╰─\n\nChanged: a.py\n\n>\n"),
            " · 12k",
        ] {
            assert_eq!(all.matches(expected).count(), 1, "{expected:?} in\n{all}");
        }
        assert!(!all.contains(['⠋', '⠙', '⠹']) && !all.contains("Esc stops"), "a live row was left in\n{all}");
    }
}

#[test]
fn a_long_reply_reaches_the_scrollback_whole_and_its_escapes_stay_text() {
    let lines: Vec<String> = (0..300).map(|number| format!("line {number} \x1b[2J\x1b]0;x\x07")).collect();
    let world = World::new("", &[say(&lines.join("\n"))]);
    let mut terminal = chat(&world);
    let all = terminal.types("go\r").displays("line 299").displays(IDLE).all_rows();
    assert!(all.contains(&lines.join("\n").replace('\x1b', r"\x1b").replace('\x07', r"\x07")), "{all}");
}

#[test]
fn the_prompt_has_lines_wide_characters_and_pastes_and_survives_a_resize() {
    let world = World::new("", &[say("Noted.")]);
    let mut terminal = chat(&world);
    assert_eq!(terminal.types("世界ab\x1b[D").displays("> 世界ab").types("-").displays("a-b").cursor_column(), 8);
    terminal.types(&format!("\x05\\\r{}\x1b\r\x1b[200~/undo\r\tlast\x1b[201~", "x".repeat(50))).displays("last");
    let rows = format!("> 世界a-b\n  {}\n  {}\n  /undo\n      last", "x".repeat(37), "x".repeat(13));
    terminal.resize(40).displays(&rows).resize(80).displays(&"x".repeat(50));
    let all = terminal.types("\r").displays("Noted.").all_rows();
    assert!(all.matches("世界").count() == 1 && all.starts_with("Session s."), "{all}");
    assert_eq!(prompts(&world, "s"), [format!("世界a-b\n{}\n/undo\n\tlast", "x".repeat(50))]);
}

#[test]
fn typing_during_a_turn_steers_it_and_approves_nothing() {
    let replies = [pause(), call("deploy", json!({"to": "prod"})), say("Shipped.")];
    let world = World::new(&format!("{SANDBOX}{DEPLOY}"), &replies);
    let mut terminal = chat(&world);
    terminal.types("ship\r").displays("  │ now2").types("be careful\r/cost\ryes").displays("> yes");
    world.write("workspace/go", "");
    terminal.displays(QUESTION).types("\r").displays("until you have answered");
    assert_eq!(world.read("deployed"), "");
    terminal.types("y\r").displays("Shipped.").displays("Tokens: ");
    assert_eq!(prompts(&world, "s"), ["ship", "be careful", "yes"]);
}

#[test]
fn esc_stops_the_turn_and_gives_back_what_the_model_never_saw() {
    let world = World::new(SANDBOX, &[pause(), say("Fine.")]);
    let mut terminal = chat(&world);
    terminal.types("half a thought\x03wait\r").displays("now2").types("not that\rdraft").displays("> draft");
    terminal.types(ESC).displays("Cancelled.").displays("> not that\n  draft").types("\r").displays("Fine.");
    terminal.displays(IDLE).types("\x04").exits(0);
    assert_eq!(prompts(&world, "s"), ["wait", "not that\ndraft"]);
}

#[test]
fn a_prompt_that_a_hook_refused_cannot_be_recalled() {
    let hook = "[[hooks]]\non = 'pre_agent_turn'\ncommand = ['sh', '-c', '! grep 4111222233334444']\n";
    let world = World::new(&format!("{SANDBOX}{hook}"), &[say("Fine."), say("Again.")]);
    let mut terminal = chat(&world);
    terminal.types("first\r").displays("Fine.").displays(IDLE);
    terminal.types("card 4111222233334444\r").displays("To go on");
    terminal.types("\x10 once more\r").displays("Again.").displays(IDLE).types("\x04").exits(0);
    assert_eq!(prompts(&world, "s"), ["first", "first once more"]);
}

#[test]
fn files_are_completed_and_attached_and_a_commands_output_goes_with_the_next_prompt() {
    let world = World::new(SANDBOX, &[say("Seen.")]);
    world.write("workspace/the notes.md", "remember this");
    world.write("home/secret", "far away");
    let mut terminal = chat(&world);
    terminal.types(&format!("!echo $((6*7)); cat {}/home/secret\r", world.root.display())).displays("  │ 42");
    terminal.displays(IDLE).types("read @not").displays("› @\"the notes.md\"").types("\t\r").displays("Seen.");
    let [prompt] = &prompts(&world, "s")[..] else { panic!("there is not one prompt") };
    assert!(prompt.contains("\n42\n") && prompt.contains("remember this") && !prompt.contains("far away"), "{prompt}");
}

#[test]
fn a_secret_that_is_typed_or_attached_is_stored_nowhere() {
    let world = World::new(&format!("api_key_env = \"KEY\"\n{SANDBOX}"), &[say("Noted.")]);
    world.write("workspace/.env", "API_TOKEN=tok-9f8e7d6c5b4a39281706\n");
    let mut command = world.command(&["chat", "--config", "agent.toml", "use sk-1234567890abcdef and @.env"]);
    Ran::from(command.env("KEY", "sk-1234567890abcdef").output().unwrap()).exits(0).says("attached .env");
    let files = std::fs::read_dir(world.root.join("state")).unwrap().flatten();
    let stored: Vec<u8> = files.flat_map(|file| std::fs::read(file.path()).unwrap_or_default()).collect();
    let stored = String::from_utf8_lossy(&stored);
    assert!(stored.contains("API_TOKEN=") && !stored.contains("9f8e7d6c5b4a") && !stored.contains("1234567890abcdef"));
}

#[test]
fn a_continued_chat_shows_where_it_stood_and_history_lasts_as_long_as_its_session() {
    let world = World::new("", &[say("First."), say("Second.")]);
    chat(&world).types("apples\r").displays("First.").displays(IDLE).types("/exit\r").exits(0);
    let mut again = chat_with(&world, 80, &["--continue"]);
    again.displays("> apples\n\nFirst.").types(&format!("{UP}\x01more \r")).displays("Second.");
    again.displays(IDLE).types("\x04").exits(0);
    assert_eq!(prompts(&world, "s"), ["apples", "more apples"]);

    world.write("state/history", "#V2\nfrom\\nbefore\napples\n");
    chat_with(&world, 80, &["--config", "agent.toml"]).types("fro\x12").displays("> from\n  before");
    world.hame(&["sessions", "--delete", "s"]).exits(0);
    chat(&world).types(&format!("{UP}nothing")).displays("> nothing");
}

#[test]
fn a_chat_asks_first_about_a_call_that_was_left_waiting() {
    let world = World::new(DEPLOY, &[call("deploy", json!({"to": "prod"})), say("Stayed.")]);
    world.run(&["go"]).exits(3);
    chat(&world).displays(QUESTION).types("\x04").shows("hame approve s ").exits(3);
    chat(&world).displays(QUESTION).types("n\r").displays("Why not?").types("not today\r").displays("Stayed.");
    world.hame(&["show", "s"]).prints("a person denied this call: not today");
}

#[test]
fn one_answer_covers_a_file_and_no_other() {
    let write = |path: &str| call("write_file", json!({"path": path, "content": "one"}));
    let edit = call("edit_file", json!({"path": "a", "old_string": "one", "new_string": "two"}));
    let world = World::new(&format!("{SANDBOX}[permissions]\ndefault = \"ask\""), &[write("a"), edit, write("b")]);
    chat(&world).types("go\r").displays("Allow write_file(a)").types("p\r").displays("Allow write_file(b)");
    assert_eq!(world.read("workspace/a"), "two");
}

#[test]
fn a_host_is_one_question_and_always_holds_until_it_is_forgotten() {
    let listener = TcpListener::bind("127.0.0.2:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut visit in listener.incoming().flatten() {
            let _ = visit.read(&mut [0; 4096]);
            let _ = visit.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nwelcome");
        }
    });
    let world = World::new(SANDBOX, &[bash(&format!("curl -sSf http://{address}/")), say("Done.")]);
    let unattended = || world.hame(&["run", "--config", "agent.toml", "--verbose", "go"]).stderr.contains("welcome");
    let mut terminal = chat(&world);
    terminal.types("go\r").displays(&format!("wants to reach {address}")).types("a\r").displays("  │ welcome");
    assert!(unattended());
    terminal.displays(IDLE).types("/approvals forget\r").displays("Forgotten.");
    assert!(!unattended());
}

#[test]
fn a_turn_is_compared_undone_and_redone() {
    let world = World::new(SANDBOX, &[bash("echo new > made"), say("Made.")]);
    piped(&world, "make it\n/diff\n/undo\n").exits(0).prints("Made.").says("+new");
    assert_eq!(world.read("workspace/made"), "");
    piped(&world, "/redo\n").exits(0);
    assert_eq!(world.read("workspace/made"), "new\n");
}

#[test]
fn commands_change_the_model_and_the_session_and_an_unknown_one_is_refused() {
    let world = World::new("skills = [\"skills\"]", &[say("One."), say("Two.")]);
    std::fs::create_dir_all(world.root.join("skills/release")).unwrap();
    world.write("skills/release/SKILL.md", "---\nname: release\ndescription: Ships it.\n---\nTag, then push.");
    world.write("other.json", json!({"version": 1, "replies": [say("Another.")]}).to_string());
    piped(&world, "/relase\nnever sent\n").exits(2).says("did you mean /release?");
    assert_eq!(world.hame(&["sessions"]).stdout, "");

    let lines = "/help\n/tools\n/release 2.0\n/fork copy\n/model script/other.json\nhello\n/new\n/sessions\n/sessions s\nback\n";
    piped(&world, lines)
        .exits(0)
        .says("Ships it.")
        .says("  allow  read")
        .prints("One.\nAnother.\nTwo.")
        .says("  copy  completed, 2 turns");
    assert!(prompts(&world, "s")[0].contains("2.0") && prompts(&world, "s")[0].contains("Tag, then push."));
    assert_eq!(prompts(&world, "s")[1], "back");
    world.hame(&["show", "copy"]).prints("Another.");
}

#[test]
fn compact_sums_up_at_once_and_begins_no_turn() {
    let world = World::new("", &[say(&"Long. ".repeat(2_000)), say(&"More. ".repeat(2_000)), say("Three.")]);
    piped(&world, "one\ntwo\n/compact\n").exits(0).says("compacted the context");
    let shown = world.hame(&["show", "s", "--json"]).lines().remove(0);
    assert_eq!(shown["items"].as_array().unwrap().last().unwrap()["type"], "summary");
    assert_eq!(shown["last_turn"]["status"], "completed");
}

#[test]
fn a_terminated_chat_gives_the_terminal_back_and_stores_nothing() {
    let world = World::new("", &[]);
    let mut terminal = chat(&world);
    kill_process(Pid::from_child(&terminal.child), Signal::TERM).unwrap();
    assert!(terminal.exits(130).contains("\x1b[?2004l"));
    assert!(tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ICANON | LocalModes::ECHO));
    assert_eq!(world.hame(&["sessions"]).stdout, "");
}
