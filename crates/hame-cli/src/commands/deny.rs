//! `hame deny`: blocks a waiting call, and goes on with the turn.

use hame::Decision;

use super::approve::Waiting;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    waiting: Waiting,
    /// Why not; the model is told
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

pub async fn run(args: Args) -> Exit {
    args.waiting.decide(Decision::deny(args.reason.unwrap_or_default())).await
}
