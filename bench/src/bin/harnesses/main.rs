//! Gives hame, the floor and any other harness the same streamed conversations, and reports what each costs.
//!
//! A subject is run as `COMMAND BASE_URL STEPS SESSIONS`. It holds SESSIONS conversations at once over chat
//! completions, each with the prompt `steps=STEPS` and a tool `lookup(step)` that returns `result-STEP:` and
//! 1,000 `x`, and prints each answer on a line.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hame_bench::cost::Cost;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const USAGE: &str = "usage: harnesses [--only start,short,long,many,crowd] [--runs N] [NAME=COMMAND...]";

struct Workload {
    name: &'static str,
    steps: usize,
    sessions: usize,
    /// A model that takes its time keeps all the sessions open together.
    reply_ms: u64,
    runs: usize,
}

const WORKLOADS: [Workload; 5] = [
    Workload { name: "start", steps: 1, sessions: 1, reply_ms: 0, runs: 15 },
    Workload { name: "short", steps: 50, sessions: 1, reply_ms: 0, runs: 9 },
    Workload { name: "long", steps: 500, sessions: 1, reply_ms: 0, runs: 5 },
    Workload { name: "many", steps: 5, sessions: 1000, reply_ms: 500, runs: 3 },
    Workload { name: "crowd", steps: 5, sessions: 10_000, reply_ms: 500, runs: 3 },
];

struct Subject {
    name: String,
    command: Vec<String>,
    /// Whether it gets a fresh folder for the SQLite record.
    records: bool,
    /// Other harnesses take many minutes over `crowd`, so they run it only on request.
    is_ours: bool,
}

fn main() -> Result<()> {
    let open_files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: open_files.maximum, ..open_files })?;
    let folder = std::env::current_exe()?.with_file_name("");
    let ours = |name: &str, program, records| Subject {
        name: name.into(),
        command: vec![folder.join(program).display().to_string()],
        records,
        is_ours: true,
    };
    let mut subjects = vec![
        ours("floor", "hame-bench-floor", false),
        ours("hame", "hame-bench-subject", false),
        ours("hame+sqlite", "hame-bench-subject", true),
    ];

    let (mut only, mut runs) = (Vec::new(), None);
    let mut arguments = std::env::args().skip(1);
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().context(USAGE);
        match (argument.as_str(), argument.split_once('=')) {
            ("--serve", _) => return hame_bench::model_server::serve(Duration::from_millis(value()?.parse()?)),
            ("--only", _) => only = value()?.split(',').map(String::from).collect(),
            ("--runs", _) => runs = Some(value()?.parse::<std::num::NonZeroUsize>().context(USAGE)?.get()),
            (_, Some((name, command))) if !name.starts_with('-') && !command.trim().is_empty() => {
                let command = command.split_whitespace().map(String::from).collect();
                subjects.push(Subject { name: name.into(), command, records: false, is_ours: false });
            }
            _ => bail!(USAGE),
        }
    }
    ensure!(only.iter().all(|name| WORKLOADS.iter().any(|workload| workload.name == name)), USAGE);

    let mut of_many: Vec<Cost> = Vec::new();
    for workload in WORKLOADS.iter().filter(|workload| only.is_empty() || only.iter().any(|n| n == workload.name)) {
        let is_crowd = workload.name == "crowd";
        let entered: Vec<_> = subjects.iter().filter(|each| each.is_ours || !is_crowd || !only.is_empty()).collect();
        let costs = compare(&entered, workload, runs.unwrap_or(workload.runs))?;
        println!("{}: {} x {} steps", workload.name, workload.sessions, workload.steps);
        for (position, (subject, cost)) in entered.iter().zip(&costs).enumerate() {
            let growth = of_many.get(position).map(|many| format!("  of many: {}", cost.relative_to(many)));
            println!(
                "  {:14}{cost}  of floor: {}{}",
                subject.name,
                cost.relative_to(&costs[0]),
                growth.unwrap_or_default()
            );
        }
        if workload.name == "many" {
            of_many = costs;
        }
    }
    Ok(())
}

/// Each subject's median cost. They take turns, so that the machine's moods fall on all of them.
fn compare(subjects: &[&Subject], workload: &Workload, runs: usize) -> Result<Vec<Cost>> {
    let mut costs = vec![Vec::new(); subjects.len()];
    for _ in 0..runs {
        for (subject, costs) in subjects.iter().zip(&mut costs) {
            costs.push(run(subject, workload).with_context(|| format!("{} on {}", subject.name, workload.name))?);
        }
    }
    Ok(costs.iter().map(|costs| Cost::median(costs)).collect())
}

/// Each run has a new server, since the kernel is slow to connect to a port that has thousands of closing sockets.
fn run(subject: &Subject, workload: &Workload) -> Result<Cost> {
    // In a process of its own, since a child's peak memory starts at its parent's. It ends when its input closes.
    let mut server = Command::new(std::env::current_exe()?)
        .args(["--serve", &workload.reply_ms.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let url = BufReader::new(server.stdout.take().context("no pipe")?).lines().next().context("no server")??;
    let store = tempfile::tempdir()?;
    let mut command = Command::new(&subject.command[0]);
    command.args(&subject.command[1..]).args([&url, &workload.steps.to_string(), &workload.sessions.to_string()]);
    if subject.records {
        command.env("HAME_BENCH_STORE", store.path());
    } else {
        command.env_remove("HAME_BENCH_STORE");
    }
    let (cost, output) = Cost::of(&mut command)?;
    server.wait()?;
    let answer = format!("finished {}", workload.steps);
    let finished = output.lines().filter(|line| *line == answer).count();
    ensure!(finished == workload.sessions, "only {finished} of {} sessions finished", workload.sessions);
    Ok(cost)
}
