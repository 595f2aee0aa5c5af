//! hame as the benchmark's subject, through the public API alone.
//!
//! Usage: `hame-bench-subject BASE_URL STEPS SESSIONS`. `HAME_BENCH_STORE=FOLDER` turns the SQLite record on.

#![allow(clippy::print_stdout, reason = "the benchmark reads the answers")]

use anyhow::{Result, bail};
use hame::Store;

#[tokio::main]
async fn main() -> Result<()> {
    let [_, url, steps, sessions] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: hame-bench-subject BASE_URL STEPS SESSIONS");
    };
    let (steps, sessions): (u64, usize) = (steps.parse()?, sessions.parse()?);
    let mut agent = hame_bench::lookup::agent(url, steps);
    if let Some(folder) = std::env::var_os("HAME_BENCH_STORE") {
        agent = agent.store(Store::open(folder)?);
    }

    let runs: Vec<_> = (0..sessions).map(|_| tokio::spawn(agent.run(format!("steps={steps}")))).collect();
    for run in runs {
        println!("{}", run.await??.answer);
    }
    Ok(())
}
