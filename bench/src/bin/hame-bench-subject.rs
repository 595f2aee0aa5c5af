//! hame as the benchmark's subject, through the public API alone.
//!
//! Usage: `hame-bench-subject BASE_URL STEPS SESSIONS`. `HAME_BENCH_STORE=FOLDER` turns the SQLite record on.

#![allow(clippy::print_stdout, reason = "the benchmark reads the answers")]

use anyhow::{Result, bail};
use hame::{Agent, Harness, Limits, Store};

/// Look up one record.
#[hame::tool(risk = "read")]
async fn lookup(step: u32) -> Result<String> {
    Ok(format!("result-{step}:{}", "x".repeat(1000)))
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, url, steps, sessions] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: hame-bench-subject BASE_URL STEPS SESSIONS");
    };
    let (steps, sessions): (u64, usize) = (steps.parse()?, sessions.parse()?);
    let mut agent = Agent::new("compatible/bench")
        .base_url(url)
        .limits(Limits::new().steps(steps + 1))
        .harness(Harness::new().tool(lookup));
    if let Some(folder) = std::env::var_os("HAME_BENCH_STORE") {
        agent = agent.store(Store::open(folder)?);
    }

    let runs: Vec<_> = (0..sessions).map(|_| tokio::spawn(agent.run(format!("steps={steps}")))).collect();
    for run in runs {
        println!("{}", run.await??.answer);
    }
    Ok(())
}
