//! `hame worker`: runs an agent's durable sessions until it is told to stop.

use std::time::Duration;

use hame::durable::Cluster;

use crate::exit::{self, Exit};
use crate::setup::AgentArgs;
use crate::signals::Signals;
use crate::terminal::streams::{tell, tell_note};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArgs,
    /// How many sessions to run at once; idle and waiting ones do not count
    #[arg(long, value_name = "N", default_value_t = 32)]
    max_sessions: usize,
    /// How long running calls may take after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    drain_seconds: u32,
}

pub async fn run(args: Args) -> Exit {
    let mut signals = Signals::catch()?;
    let setup = AgentArgs { starts_at_root: true, ..args.agent }.setup(None)?;
    let agent = setup.agent()?;
    for notice in setup.notices() {
        tell_note(notice);
    }
    let cluster = Cluster::from_env().await?;
    tell(format_args!("Working on the task queue {:?} at {}.", agent.spec().name(), cluster.address()));

    let worker = cluster.worker(&agent).max_sessions(args.max_sessions);
    let worker = worker.drain_time(Duration::from_secs(args.drain_seconds.into()));
    let draining = "running calls finish, and sessions move to other workers";
    let ended = signals.drain(draining, |stop| worker.run_until(stop)).await.map(|()| exit::OK);
    agent.close().await;
    ended
}
