//! Many sessions on three processes, one of which is killed every few seconds. Each step adds a line to a ledger.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use hame::{Agent, CallStatus, Context, ErrorKind, Harness, HistoryItem, Permissions, Risk, SessionFilter};
use hame::{SessionInfo, Status, Store, Tool, Value, json};
use tokio::process::{Child, Command};

/// The variable that makes this program one of the processes.
pub const URL_OF_A_HOST: &str = "HAME_BENCH_POSTGRES";

const SESSIONS: usize = 1000;
const STEPS: usize = 10;
const HOSTS: usize = 3;
const AT_ONCE: usize = 16;
/// How long each call takes, so that kills find some under way.
const CALL_TIME: Duration = Duration::from_millis(100);
const BETWEEN_KILLS: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(900);

fn agent(store: &Store) -> Agent {
    let pay = Tool::with_schema("pay", "Pays.", json!({}), async |context: Context, arguments: Value| {
        let line = format!("{} {}\n", context.session(), arguments["step"]);
        fs::File::options().append(true).create(true).open("ledger")?.write_all(line.as_bytes())?;
        tokio::time::sleep(CALL_TIME).await;
        Ok(line)
    });
    let harness = Harness::new().tool(pay.risk(Risk::Irreversible)).permissions(Permissions::new().allow(["pay"]));
    Agent::new("script/script.json").harness(harness).store(store.clone())
}

/// Takes up whichever sessions have not begun or have lost their process, until it is killed.
pub async fn serve(url: &str) -> Result<()> {
    let store = Store::postgres(url)?;
    let agent = agent(&store);
    loop {
        let mut new = store.sessions(Status::New).await?;
        fastrand::shuffle(&mut new);
        let due = store.sessions(Status::Interrupted).await?.into_iter().chain(new).take(4 * AT_ONCE);
        futures::stream::iter(due).map(Ok).try_for_each_concurrent(AT_ONCE, |info| take_up(&agent, info)).await?;
        tokio::time::sleep(CALL_TIME).await;
    }
}

async fn take_up(agent: &Agent, info: SessionInfo) -> Result<()> {
    let session = agent.session().existing(info.id).open().await?;
    let run = if info.status == Status::New { session.run_once("first", "go") } else { session.resume() };
    match run.await {
        // Another process was first.
        Err(error) if matches!(error.kind(), ErrorKind::Busy | ErrorKind::Refused) => Ok(()),
        ended => Ok(ended.map(drop)?),
    }
}

pub async fn run(url: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let step = |step| json!({"calls": [{"tool": "pay", "arguments": {"step": step}}]});
    let replies: Vec<_> = (0..STEPS).map(step).chain([json!({"text": "Done."})]).collect();
    fs::write(folder.path().join("script.json"), json!({"version": 1, "replies": replies}).to_string())?;
    let store = Store::postgres(url)?;
    let creator = Agent::with_model(hame::ScriptedModel::new([])).store(store.clone());
    for number in 0..SESSIONS {
        creator.session().id(number.to_string()).open().await?;
    }

    let mut hosts = (0..HOSTS).map(|_| host(folder.path(), url)).collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    let mut kills = 0;
    while store.sessions(SessionFilter::new().status(Status::Completed)).await?.len() < SESSIONS {
        ensure!(began.elapsed() < PATIENCE, "some sessions never finished");
        tokio::time::sleep(BETWEEN_KILLS).await;
        let victim = &mut hosts[kills % HOSTS];
        ensure!(victim.try_wait()?.is_none(), "a process ended by itself");
        victim.kill().await?;
        *victim = host(folder.path(), url)?;
        kills += 1;
    }
    let time = began.elapsed().as_secs_f64();
    drop(hosts);

    let ledger = fs::read_to_string(folder.path().join("ledger"))?;
    let effects: HashSet<&str> = ledger.lines().collect();
    ensure!(effects.len() == ledger.lines().count(), "an effect was repeated");
    let mut interrupted = 0;
    for number in 0..SESSIONS {
        interrupted += check(&store, &number.to_string(), &effects).await?;
    }
    ensure!(interrupted > 0, "no kill found a call under way, so this proves nothing");
    ensure!(interrupted <= kills * AT_ONCE, "more calls were lost than can have been under way");
    println!(
        "{SESSIONS} sessions of {STEPS} steps finished in {time:.0} s on {HOSTS} processes, through {kills} kills:"
    );
    println!("{interrupted} calls interrupted, {} effects, none repeated, no step lost", effects.len());
    Ok(())
}

fn host(folder: &Path, url: &str) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command.current_dir(folder).env(URL_OF_A_HOST, url).env("HAME_HOME", folder).kill_on_drop(true).spawn()?)
}

/// Holds a session's transcript against the ledger, and gives how many of its calls were interrupted.
async fn check(store: &Store, id: &str, effects: &HashSet<&str>) -> Result<usize> {
    let mut calls = Vec::new();
    for item in store.history(id).await?.items {
        if let HistoryItem::Call(call) = item {
            calls.push(call);
        }
    }
    ensure!(calls.len() == STEPS, "session {id} made {} calls", calls.len());
    let mut interrupted = 0;
    for (step, call) in calls.into_iter().enumerate() {
        if call.status == Some(CallStatus::Ok) {
            ensure!(effects.contains(&*format!("{id} {step}")), "step {step} of session {id} had no effect");
        } else {
            ensure!(call.output.contains("interrupted"), "step {step} of session {id}: {}", call.output);
            interrupted += 1;
        }
    }
    Ok(interrupted)
}
