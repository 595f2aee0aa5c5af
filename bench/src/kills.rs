//! Kills `hame run` and `hame resume` at seeded moments, then checks that nothing was lost or done twice.
//!
//! The model is scripted. Its turn has shell, host and file tools, subagents, and enough text to be compacted.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hame::{CallStatus, HistoryItem, RecordedCall, Store};
use serde_json::{Value, json};

const STEPS: usize = 12;

const CONFIG: &str = r#"
model = "script/script.json"
limits = { context_tokens = 4000 }
sandbox = { workspace = "work" }
permissions = { allow = ["pay"] }
subagents.helper = { description = "Helps.", tools = ["bash"] }

[tools.pay]
description = "Pays."
command = ["sh", "-c", 'echo "$(cat)" >> "$0"; echo paid', "LEDGER"]
risk = "irreversible"
on_host = true
"#;

/// What a campaign did and saw.
#[derive(Debug, Default)]
pub struct Tally {
    /// Processes that died of `SIGKILL`.
    pub kills: usize,
    /// Turns that were brought to their end and checked.
    pub turns: usize,
    /// Calls in those turns.
    pub calls: usize,
    /// Results that a process had reported before it died, all found again in the record.
    pub reported: usize,
    /// Calls that a kill cut short, none of which ran again.
    pub interrupted: usize,
    /// Compactions.
    pub summaries: usize,
}

/// Runs turns with the program `hame` until it has been killed `kills` times. Any loss or repeat is an error.
pub fn campaign(hame: &Path, kills: usize, seed: u64) -> Result<Tally> {
    let (mut random, mut tally) = (Rng::with_seed(seed), Tally::default());
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let mut start_up = Duration::from_millis(20);
    while tally.kills < kills {
        let top = tempfile::tempdir()?;
        let (top, mut reported, mut begun) = (top.path(), HashMap::new(), false);
        let expected = prepare(top)?;
        let kills_before = tally.kills;
        loop {
            // Asked only while in doubt, so that it is hame that meets what a kill leaves of the store.
            begun = begun || runtime.block_on(has_begun(top))?;
            let arguments = if begun { "resume --json s" } else { "run --json --config hame.toml --session s go" };
            let moment = (tally.kills < kills).then(|| match random.usize(..16) {
                0..3 => (0, start_up.mul_f64(random.f64())),
                events => (events - 2, Duration::from_micros(random.u64(..6000))),
            });
            if !run(command(hame, top, arguments), moment, &mut reported, &mut start_up)? {
                break;
            }
            tally.kills += 1;
        }

        let history = runtime.block_on(Store::open(top.join("state"))?.history("s"))?;
        ensure!(history.last_turn.answer == "done", "the turn ended as {:?}", history.last_turn);
        tally.summaries += history.items.iter().filter(|item| matches!(item, HistoryItem::Summary { .. })).count();
        let interrupted = check(top, &calls(&history.items), &expected, &reported)?;
        ensure!(interrupted <= tally.kills - kills_before, "more calls were interrupted than there were kills");
        let replay = command(hame, top, "replay s").output()?;
        ensure!(replay.status.success(), "the record does not replay: {}", String::from_utf8_lossy(&replay.stderr));
        tally.turns += 1;
        tally.calls += expected.len();
        tally.reported += reported.len();
        tally.interrupted += interrupted;
    }
    Ok(tally)
}

/// Writes the workspace, the config and the script. Gives the arguments of every call, in order.
fn prepare(top: &Path) -> Result<Vec<Value>> {
    fs::create_dir(top.join("work"))?;
    fs::write(top.join("work/notes"), "some ordinary words\n".repeat(50))?;
    fs::write(top.join("hame.toml"), CONFIG.replace("LEDGER", &top.join("ledger").to_string_lossy()))?;
    let call = |tool: &str, arguments: Value| json!({ "tool": tool, "arguments": arguments });
    let append = |mark: String| call("bash", json!({ "command": format!("echo {mark} >> log; echo appended") }));
    let mut conversations = vec![json!({ "when": "Sum up the work", "replies": [{ "text": "Work was done." }] })];
    let (mut replies, mut expected) = (Vec::new(), Vec::new());
    for step in 0..STEPS {
        let mut calls = vec![
            append(format!("effect-shell-{step}.")),
            call("read_file", json!({ "path": "notes" })),
            call("pay", json!({ "to": format!("effect-pay-{step}.") })),
        ];
        expected.extend(calls.iter().map(|call| call["arguments"].clone()));
        if step % 3 == 0 {
            let (task, inner) = (format!("task-{step}."), append(format!("effect-inner-{step}.")));
            expected.extend([json!({ "task": task }), inner["arguments"].clone()]);
            conversations.push(json!({ "when": task, "replies": [{ "calls": [inner] }, { "text": "helped" }] }));
            calls.push(call("helper", json!({ "task": task })));
        }
        replies.push(json!({ "calls": calls }));
    }
    replies.push(json!({ "text": "done" }));
    let script = json!({ "version": 1, "replies": replies, "conversations": conversations });
    fs::write(top.join("script.json"), script.to_string())?;
    Ok(expected)
}

fn command(hame: &Path, top: &Path, arguments: &str) -> Command {
    let mut command = Command::new(hame);
    command.args(arguments.split(' ')).current_dir(top).env("HAME_HOME", top.join("state")).stdin(Stdio::null());
    command
}

async fn has_begun(top: &Path) -> Result<bool> {
    let state = top.join("state");
    Ok(state.exists() && Store::open(state)?.sessions(None).await?.iter().any(|session| session.turns > 0))
}

/// Runs `command`, killing it so many events and so much time in. Says whether the kill came in time.
fn run(
    mut command: Command,
    moment: Option<(usize, Duration)>,
    reported: &mut HashMap<String, String>,
    start_up: &mut Duration,
) -> Result<bool> {
    let (began, mut child) = (Instant::now(), command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let mut lines = child.stdout.take().into_iter().flat_map(|out| BufReader::new(out).lines());
    let mut seen = Vec::new();
    if let Some((events, delay)) = moment {
        for line in lines.by_ref().take(events) {
            if seen.is_empty() {
                *start_up = began.elapsed();
            }
            seen.push(line);
        }
        std::thread::sleep(delay);
        child.kill()?;
    }
    seen.extend(lines);
    let status = child.wait()?;
    // The last line may be torn.
    for event in seen.iter().flatten().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        if let (Some("tool_result"), Some(call), Some(output)) =
            (event["type"].as_str(), event["call"].as_str(), event["output"].as_str())
        {
            ensure!(reported.insert(call.into(), output.into()).is_none(), "call {call} was answered twice");
        }
    }
    let killed = status.signal() == Some(libc::SIGKILL);
    ensure!(killed || status.success(), "hame ended with {status}: {:?}", seen.last());
    Ok(killed)
}

fn calls(items: &[HistoryItem]) -> Vec<&RecordedCall> {
    let calls_of = items.iter().flat_map(|item| match item {
        HistoryItem::Call(call) => [&**call].into_iter().chain(calls(&call.subagent)).collect(),
        _ => Vec::new(),
    });
    calls_of.collect()
}

/// Holds the record against the script, the reports and the effects. Gives the number of interrupted calls.
fn check(top: &Path, calls: &[&RecordedCall], expected: &[Value], reported: &HashMap<String, String>) -> Result<usize> {
    let read = |name| fs::read_to_string(top.join(name)).unwrap_or_default();
    let (effects, mut interrupted, mut expected) = (read("work/log") + &read("ledger"), 0, expected.iter());
    for (call, output) in reported {
        ensure!(calls.iter().any(|it| it.call == *call && it.output == *output), "the result of {call} was lost");
    }
    for call in calls {
        ensure!(expected.next() == Some(&call.arguments), "a step is missing or doubled at {call:?}");
        let ok = call.status == Some(CallStatus::Ok);
        ensure!(ok || (call.output.contains("interrupted") && call.tool != "read_file"), "a call failed: {call:?}");
        interrupted += usize::from(!ok);
        if call.tool == "helper" && call.subagent.is_empty() && !ok {
            // Killed while it was being judged, so the subagent never made its one call.
            expected.next();
        }
        let arguments = call.arguments.to_string();
        if let Some(mark) = arguments.split([' ', '"']).find(|word| word.starts_with("effect-")) {
            let times = effects.matches(mark).count();
            ensure!(times == 1 || (times == 0 && !ok), "{mark} happened {times} times: {call:?}");
        }
    }
    ensure!(expected.next().is_none(), "the record ends early");
    Ok(interrupted)
}
