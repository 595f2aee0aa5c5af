//! Durable runs on Temporal's development server, with scripted models: the time of a step, a very long turn, and
//! many sessions while workers die. With arguments, it runs only those of `steps`, `long` and `chaos`.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

mod bare;
mod chaos;
#[path = "../../../../crates/hame-temporal/tests/it/server.rs"]
mod server;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame::durable::Cluster;
use hame::{Agent, CallStatus, Event, Harness, Limits, LocalSandbox, Reply, ScriptedModel, json};

use server::{QUICK, Temporal};

const STEPS: u32 = 100;
const ROUNDS: usize = 3;
const TARGET: f64 = 1.5;
const LONG: u32 = 2_000;

#[tokio::main]
async fn main() -> Result<()> {
    let named: Vec<String> = std::env::args().skip(1).collect();
    let wanted = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    let mut worst: f64 = 0.0;
    if wanted("steps") {
        worst = step_time("default server", &[]).await?.max(step_time("rate limit lifted", &[QUICK]).await?);
    }
    if wanted("long") {
        let server = start(&[QUICK])?;
        let (time, session) = turn(&server, LONG).await?;
        let listed = server.ask(&["workflow", "list", "-q", &format!("WorkflowId = 'hame/{session}'"), "-o", "jsonl"]);
        let runs = listed.lines().count();
        println!("{LONG} steps: {:.0} s, in {runs} runs of the workflow", time.as_secs_f64());
        ensure!(runs > 2, "the turn did not pass through continue-as-new");
    }
    if wanted("chaos") {
        chaos::run(start(&[QUICK])?).await?;
    }
    ensure!(worst <= TARGET, "a step takes more than {TARGET} times as long as two empty activities");
    Ok(())
}

fn start(settings: &[&str]) -> Result<Temporal> {
    Ok(Temporal::start(settings))
}

async fn connect(server: &Temporal, folder: &Path) -> Result<Cluster> {
    let store = folder.join("store").to_string_lossy().into_owned();
    Ok(Cluster::builder().address(&server.address).namespace("default").store(store).connect().await?)
}

/// The ratio of the medians. The two take turns, so that both meet the same load.
async fn step_time(label: &str, settings: &[&str]) -> Result<f64> {
    let (server, mut ours, mut floor) = (start(settings)?, Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        floor.push(bare::time(&server.address, STEPS).await?);
        ours.push(turn(&server, STEPS).await?.0);
    }
    let [ours, floor] = [ours, floor].map(|mut times| {
        times.sort();
        (times[ROUNDS / 2] / STEPS).as_secs_f64() * 1e3
    });
    println!("{label}: a step takes {ours:.1} ms, two empty activities {floor:.1} ms; {:.2} times", ours / floor);
    Ok(ours / floor)
}

/// A whole turn, as a watching client sees it. Each step writes a file in the sandbox, and so takes a snapshot.
async fn turn(server: &Temporal, steps: u32) -> Result<(Duration, String)> {
    let folder = tempfile::tempdir()?;
    let workspace = folder.path().join("workspace");
    std::fs::create_dir(&workspace)?;
    let write = |step: u32| Reply::call("write_file", json!({"path": "file", "content": format!("step {step}")}));
    let agent = Agent::with_model(ScriptedModel::new((0..steps).map(write).chain([Reply::say("Done.")])))
        .name(format!("steps-{}", fastrand::u64(..)))
        .limits(Limits::new().steps(u64::from(steps) + 1))
        .harness(Harness::new().sandbox(LocalSandbox::new(workspace)));
    let cluster = connect(server, folder.path()).await?;
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let worker = tokio::spawn(cluster.worker(&agent).run_until(async { _ = stopped.await }));
    let session = cluster.session(&agent).open().await?;

    let (began, mut run, mut results) = (Instant::now(), session.run("go"), 0);
    while let Some(event) = run.next().await {
        results += u32::from(matches!(event, Event::ToolResult { status: CallStatus::Ok, .. }));
    }
    let (answer, time) = (run.await?.answer, began.elapsed());
    ensure!(answer == "Done." && results == steps, "the turn gave {results} results and {answer:?}");
    drop(stop);
    worker.await??;
    Ok((time, session.id().into()))
}
