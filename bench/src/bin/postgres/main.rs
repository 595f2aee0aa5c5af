//! Sessions on a real Postgres server: the cost of a step, and many sessions while their processes are killed.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

mod chaos;
mod step;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let Ok(url) = std::env::var(chaos::URL_OF_A_HOST) {
        return chaos::serve(&url).await;
    }
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres"));
    let mut server = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let output = server.stdout.take().context("the script has no output")?;
    let url = BufReader::new(output).lines().next().context("Postgres did not start")?? + "?sslmode=disable";

    let survived = chaos::run(&url).await;
    let measured = step::run(&url).await;
    // This closes its input first, which stops the server.
    server.wait()?;
    survived.and(measured)
}
