//! `hame resume`: goes on with a turn that stopped short. It approves nothing.

use hame::Session;

use crate::exit::Exit;
use crate::opening::Which;
use crate::turn::TurnArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: TurnArgs,
    /// The session
    id: String,
}

pub async fn run(mut args: Args) -> Exit {
    args.turn.agent.continues_turn = true;
    args.turn.run(Which::Stored(args.id), Session::resume).await
}
