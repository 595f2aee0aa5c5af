//! `hame worker`: runs an agent's durable sessions until it is told to stop.

use std::time::Duration;

use hame_temporal::Cluster;

use crate::exit::{self, Exit, Failure};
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
    let setup = args.agent.setup(None)?;
    let agent = setup.agent()?;
    for notice in setup.notices() {
        tell_note(notice);
    }
    let cluster = Cluster::from_env().await?;
    tell(format_args!("Working on the task queue {:?} at {}.", agent.spec().name(), cluster.address()));

    let (drain, draining) = tokio::sync::oneshot::channel();
    let worker = cluster.worker(&agent).max_sessions(args.max_sessions);
    let working =
        worker.drain_time(Duration::from_secs(args.drain_seconds.into())).run_until(async { _ = draining.await });
    let told_twice = async {
        signals.next().await;
        tell("Draining: running calls finish, and sessions move to other workers. A second signal stops at once.");
        let _ = drain.send(());
        signals.next().await;
    };
    let ended = tokio::select! {
        ended = working => ended.map(|()| exit::OK).map_err(Failure::from),
        () = told_twice => Err(Failure { code: exit::CANCELLED, message: "stopped without draining".into() }),
    };
    agent.close().await;
    ended
}
