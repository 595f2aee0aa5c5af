//! Turns with no terminal: the streams, the exit codes and signals.

use std::fs::File;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};

#[test]
fn standard_output_carries_the_answer_alone_and_unchanged() {
    let looking = json!({"text": "Looking.", "calls": [{"tool": "bash", "arguments": {"command": "echo noise"}}]});
    let ran = World::new(SANDBOX, &[looking, say("Grüße\r\n\x1b")]).run(&["go"]).exits(0);
    assert_eq!(ran.stdout, "Grüße\r\n\x1b\n");
    let ran = ran.says("scripted").says("Looking.").says("bash echo noise  ok").says("session s: completed, 2 steps");
    assert!(!ran.stderr.contains(['\x1b', 'ß']));
}

#[test]
fn every_way_to_stop_has_its_exit_code_and_one_finished_line_last() {
    let circles = vec![call("nothing", json!({})); 3];
    for (config, replies, code, status) in [
        ("", vec![say("Done.")], 0, "completed"),
        ("", vec![], 1, "failed"),
        ("stpes = 1", vec![], 2, "failed"),
        (DEPLOY, vec![call("deploy", json!({}))], 3, "waiting"),
        ("[limits]\nsteps = 2", circles, 4, "limit"),
    ] {
        let lines = World::new(config, &replies).run(&["--json", "go"]).exits(code).lines();
        let finished: Vec<_> = lines.iter().filter(|line| line["type"] == "finished").collect();
        assert_eq!(finished, [lines.last().unwrap()]);
        assert_eq!((&finished[0]["status"], &finished[0]["session"]), (&json!(status), &json!("s")));
    }
}

#[test]
fn the_command_that_a_waiting_run_prints_works_in_a_shell() {
    let world = World::new(DEPLOY, &[call("deploy", json!({"to": "prod"})), say("Shipped.")]);
    let waiting = world.hame(&["run", "--config", "agent.toml", "--session=-it's $mine", "go"]).exits(3);
    let line = waiting.stderr.lines().find_map(|line| line.trim().strip_prefix("hame approve")).unwrap();
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &format!("\"$0\" approve {line}"), env!("CARGO_BIN_EXE_hame")]);
    Ran::from(shell.env("HAME_HOME", world.root.join("state")).output().unwrap()).exits(0).prints("Shipped.");
    assert_eq!(world.read("deployed"), "{\"to\":\"prod\"}\n");
}

#[test]
fn while_a_call_waits_only_a_decision_moves_the_session() {
    let world = World::new(DEPLOY, &[call("deploy", json!({})), say("Understood.")]);
    world.run(&["go"]).exits(3);
    world.run(&["any news?"]).exits(1).says("hame approve s ");
    world.hame(&["resume", "s"]).exits(3).says("hame deny s ");
    world.hame(&["approve", "s", "other"]).exits(1).says("not waiting");
    world.hame_in("home", &["deny", "s", "--reason", "Friday", "--by", "ops"]).exits(0).prints("Understood.");
    world.hame(&["approve", "s"]).exits(1).says("no call is waiting");
    world.hame(&["show", "s"]).prints("denied by ops").prints("Friday");
    assert_eq!(world.read("deployed"), "");
}

#[test]
fn a_prompt_of_a_dash_is_read_from_standard_input() {
    let world = World::new("", &[say("Done.")]);
    let from = |content: &[u8]| {
        world.write("prompt", content);
        Ran::from(world.turn(&["-"]).stdin(File::open(world.root.join("prompt")).unwrap()).output().unwrap())
    };
    from(b" \n").exits(2).says("empty");
    from(&vec![b'x'; hame::size::PROMPT + 1]).exits(2).says("16 MB");
    assert_eq!(world.hame(&["sessions"]).stdout, "");
    from(b"\xff\xfeh\0\xe9\0\r\0\n\0").exits(0);
    assert_eq!(world.hame(&["show", "s", "--json"]).lines()[0]["items"][0]["text"], "hé\n");
}

#[test]
fn a_chat_with_no_terminal_takes_a_prompt_a_line_and_stops_at_the_first_trouble() {
    let world = World::new("", &[say("One."), say("Two.")]);
    world.write("prompts", "a\r\n\nb\nc\nd\n");
    let mut chat = world.command(&["chat", "--config", "agent.toml", "--session", "s"]);
    let ran = Ran::from(chat.stdin(File::open(world.root.join("prompts")).unwrap()).output().unwrap());
    assert_eq!(ran.exits(1).stdout, "One.\nTwo.\n");
    assert_eq!(world.hame(&["sessions", "--json"]).lines()[0]["turns"], 3);
}

#[test]
fn a_signal_cancels_the_turn_and_it_can_be_resumed() {
    for signal in [Signal::INT, Signal::TERM] {
        let world = World::new(SANDBOX, &[bash("touch begun; sleep 100"), say("Done.")]);
        let child = world.turn(&["--json", "go"]).spawn().unwrap();
        world.wait_for_file("workspace/begun");
        kill_process(Pid::from_child(&child), signal).unwrap();
        let lines = Ran::from(child.wait_with_output().unwrap()).exits(130).lines();
        assert_eq!(lines.last().unwrap()["status"], "cancelled");
        world.hame(&["resume", "s"]).exits(0).prints("Done.");
    }
}

#[test]
fn a_closed_pipe_is_no_crash() {
    let world = World::new(SANDBOX, &[say("Done."), bash("sleep 100")]);
    let unread = |mut command: std::process::Command| {
        let (_, writer) = std::io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    assert_eq!(unread(world.turn(&["go"])), Some(0));
    for arguments in [&["show", "s"][..], &["sessions"], &["completions", "bash"], &["schema"], &["--help"]] {
        assert_eq!(unread(world.command(arguments)), Some(0), "{arguments:?}");
    }
    assert_eq!(unread(world.turn(&["--json", "go"])), Some(130));
}

#[test]
#[cfg(target_os = "linux")]
fn an_answer_that_cannot_be_written_is_a_failure() {
    let world = World::new("", &[say("Done.")]);
    let full = File::options().write(true).open("/dev/full").unwrap();
    Ran::from(world.turn(&["go"]).stdout(full).output().unwrap()).exits(1).says("standard output");
}

#[test]
fn a_missing_key_is_named_and_leaves_no_session() {
    let world = World::new("", &[]);
    world.hame_in("workspace", &["run", "go"]).exits(2).says("MISTRAL_API_KEY, ANTHROPIC_API_KEY");
    world.write("agent.toml", "model = \"openai/x\"\napi_key_env = \"MY_KEY\"");
    world.run(&["go"]).exits(2).says("agent.toml:2: api_key_env: MY_KEY is not set");
    world.run(&["--model", "anthropic/x", "go"]).exits(2).says("ANTHROPIC_API_KEY is not set");
    world.configure(
        "agent.toml",
        "[mcp.docs]\nurl = \"http://127.0.0.1:9\"\nauth_header_env_vars = { Key = \"TOKEN\" }",
    );
    world.run(&["go"]).exits(2).says("agent.toml:4: mcp.docs.auth_header_env_vars.Key: TOKEN is not set");
    assert_eq!(world.hame(&["sessions"]).stdout, "");
}

#[test]
fn a_path_that_the_sandbox_would_refuse_stops_the_run_before_the_model_is_asked() {
    let world = World::new(&format!("{SANDBOX}read = [\n\"home\",\n\"missing\"]"), &[say("Done.")]);
    world.run(&["go"]).exits(2).says("agent.toml:6: sandbox.read: cannot use");
    world.hame_in("home", &["run", "--model", "script/../script.json", "go"]).exits(2).says("whole home folder");
    world.configure("agent.toml", "[sandbox]");
    world.run(&["go"]).exits(2).says("agent.toml:2: sandbox.workspace:").says("force = true");
    world.configure("agent.toml", "[sandbox]\nforce = true");
    world.run(&["go"]).exits(0);
}

#[test]
fn a_script_that_powershell_saved_plays() {
    let world = World::new("", &[say("Grüße")]);
    let script = format!("\u{feff}{}\r\n", world.read("script.json"));
    world.write("script.json", script.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    world.run(&["go"]).exits(0).prints("Grüße");
}

#[test]
fn the_demo_is_refused_then_fails_then_passes() {
    let ran = World::new("", &[]).hame(&["demo"]).exits(0);
    let story =
        ["is scripted", "run_tests  blocked", "1750 != 1350", "FAILED (failures=1)", "edit_file", "OK", "--model"];
    story.iter().fold(ran.stderr.as_str(), |rest, words| {
        rest.split_once(words).unwrap_or_else(|| panic!("{words}: {ran:#?}")).1
    });
}

#[test]
fn the_demo_does_not_take_a_models_word_for_it() {
    let world = World::new("", &[call("run_tests", json!({})), say("All tests pass!")]);
    world.hame(&["demo", "--model", "script/script.json"]).exits(1).says("not seen to pass");
}

#[test]
fn the_record_of_a_prompt_names_its_images_and_pdfs() {
    let world = World::new("", &[say("Seen.")]);
    world.write("shot.png", b"\x89PNG\r\n\x1a\n....IEND....");
    world.write("spec.pdf", "%PDF-1.4\n%%EOF\n");
    world.run(&["--attach", "shot.png", "--attach", "spec.pdf", "compare"]).exits(0);
    world.hame(&["show", "s"]).exits(0).prints("attached: image/png, spec.pdf");
    let whole = &world.hame(&["show", "s", "--json"]).lines()[0];
    assert_eq!(whole["items"][0]["attachments"], json!(["image/png", "spec.pdf"]));
    world.hame(&["show", "s", "--html", "s.html"]).exits(0);
    assert!(world.read("s.html").contains("attached: image/png, spec.pdf"));
}

#[test]
fn a_model_that_is_left_for_a_fallback_is_not_said_to_be_asked_again() {
    let world = World::new("", &[say("Spare.")]);
    let keyless = "model = 'compatible/m'\nbase_url = 'http://127.0.0.1:1/v1'\napi_key_command = ['false']\n";
    world.write("agent.toml", format!("{keyless}[[fallback]]\nmodel = 'script/script.json'"));
    let ran = world.run(&["go"]).exits(0).prints("Spare.").says("api_key_command failed").says("falling back");
    assert!(!ran.stderr.contains("asking again"), "{ran:#?}");
}
