//! `hame resume`: goes on with a turn that stopped short. It approves nothing.

use crate::exit::Exit;
use crate::session::Session;
use crate::turn::{Needs, TurnArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: TurnArgs,
    /// The session
    id: String,
}

pub async fn run(args: Args) -> Exit {
    args.turn.run(&args.id, Needs::StoredSession, Session::resume).await
}
