//! Many sessions on three `hame worker` processes, one of which is killed every few seconds, while the server is
//! killed and started again once. Each step adds a line to a ledger outside the workspace, and a file inside it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame::durable::Session;
use hame::{Agent, CallStatus, Harness, HistoryItem, LocalSandbox, json};
use tokio::task::JoinSet;

use crate::server::{Running, Temporal};

const SESSIONS: usize = 100;
const STEPS: usize = 10;
const WORKERS: usize = 3;
const BETWEEN_KILLS: Duration = Duration::from_secs(4);
/// On a busy machine, a fleet whose workers never live to finish a step would prove nothing.
const EFFECTS_BETWEEN_KILLS: usize = 20;
const KILLS_BEFORE_RESTART: usize = 3;
const PATIENCE: Duration = Duration::from_secs(900);

pub async fn run(mut server: Temporal) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let root = folder.path().canonicalize()?;
    configure(&root)?;
    let (cluster, address) = (crate::connect(&server, &root).await?, server.address.clone());
    let mut workers = (0..WORKERS).map(|_| worker(&root, &address)).collect::<Result<Vec<_>>>()?;

    let agent = Agent::new("script/script.json").harness(Harness::new().sandbox(LocalSandbox::new(&root)));
    let (began, mut sessions, mut runs) = (Instant::now(), Vec::new(), JoinSet::new());
    for id in (0..SESSIONS).map(|number| format!("session-{number}")) {
        fs::create_dir(root.join(&id))?;
        fs::write(root.join(&id).join("name"), &id)?;
        let session = cluster.session(&agent).workspace(root.join(&id)).id(id).open().await?;
        runs.spawn(session.run("go"));
        sessions.push(session);
    }
    let (mut kills, mut at_last_kill) = (0, 0);
    while !runs.is_empty() {
        ensure!(began.elapsed() < PATIENCE, "{} sessions never finished", runs.len());
        tokio::time::sleep(BETWEEN_KILLS).await;
        while let Some(result) = runs.try_join_next() {
            ensure!(result??.answer == "Done.");
        }
        let effects = fs::read_to_string(root.join("ledger/lines")).unwrap_or_default().lines().count();
        if effects >= at_last_kill + EFFECTS_BETWEEN_KILLS {
            workers[kills % WORKERS] = worker(&root, &address)?;
            (kills, at_last_kill) = (kills + 1, effects);
            if kills == KILLS_BEFORE_RESTART {
                tokio::task::block_in_place(|| server.restart());
            }
        }
    }
    ensure!(kills > KILLS_BEFORE_RESTART, "the sessions ended before the server was restarted");
    let time = began.elapsed().as_secs_f64();

    let ledger = fs::read_to_string(root.join("ledger/lines"))?;
    let effects: HashSet<&str> = ledger.lines().collect();
    ensure!(effects.len() == ledger.lines().count(), "an effect was repeated");
    let (mut interrupted, mut moves) = (0, 0);
    for session in &sessions {
        let (cut, moved) = check(session, &root, &effects).await?;
        (interrupted, moves) = (interrupted + cut, moves + moved);
    }
    println!("{SESSIONS} sessions of {STEPS} steps finished in {time:.0} s, through {kills} kills and one restart:");
    println!(
        "{moves} takeovers, {interrupted} calls interrupted, {} effects, none repeated, no file lost",
        effects.len()
    );
    Ok(())
}

fn configure(root: &Path) -> Result<()> {
    for name in ["ledger", "workspace", "tmp"] {
        fs::create_dir(root.join(name))?;
    }
    let step = |step| {
        let command = format!("echo $(cat name) {step} >> {}/ledger/lines; echo {step} > {step}", root.display());
        json!({"calls": [{"tool": "bash", "arguments": {"command": command}}]})
    };
    let replies: Vec<_> = (0..STEPS).map(step).chain([json!({"text": "Done."})]).collect();
    fs::write(root.join("script.json"), json!({"version": 1, "replies": replies}).to_string())?;
    let config = "model = \"script/script.json\"\n[sandbox]\nworkspace = \"workspace\"\nwrite = [\"ledger\"]";
    Ok(fs::write(root.join("agent.toml"), config)?)
}

fn worker(root: &Path, address: &str) -> Result<Running> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("hame"));
    command.args(["worker", "--config", "agent.toml", "--max-sessions", "16"]).current_dir(root).stderr(Stdio::null());
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("TEMPORAL_ADDRESS", address);
    command
        .envs([("HOME", "home"), ("HAME_STORE", "store"), ("TMPDIR", "tmp")].map(|(key, name)| (key, root.join(name))));
    Ok(Running(command.spawn()?))
}

/// Holds a session's files against its transcript. Gives how many calls were interrupted, and how often it moved.
async fn check(session: &Session, root: &Path, effects: &HashSet<&str>) -> Result<(usize, usize)> {
    let (id, items) = (session.id(), session.history().await?.items);
    let copy = root.join("copies").join(id);
    session.write_files(&copy).await?;
    let calls: Vec<_> =
        items.iter().filter_map(|it| if let HistoryItem::Call(call) = it { Some(call) } else { None }).collect();
    ensure!(calls.len() == STEPS, "{id} made {} calls", calls.len());
    let mut interrupted = 0;
    for (step, call) in calls.into_iter().enumerate() {
        let file = fs::read_to_string(copy.join(step.to_string())).ok();
        if call.status == Some(CallStatus::Ok) {
            ensure!(file == Some(format!("{step}\n")), "{id} lost the file of step {step}: {}", call.output);
            ensure!(effects.contains(&*format!("{id} {step}")), "step {step} of {id} had no effect");
        } else {
            ensure!(call.output.contains("interrupted") && file.is_none(), "step {step} of {id}: {}", call.output);
            interrupted += 1;
        }
    }
    Ok((interrupted, items.iter().filter(|item| matches!(item, HistoryItem::Feedback { .. })).count()))
}
