//! `hame approve`: lets a waiting call run, and goes on with the turn.

use hame::Decision;

use crate::exit::Exit;
use crate::opening::Which;
use crate::turn::{self, TurnArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    waiting: Waiting,
    /// Also approve the same tool with the same arguments later in the session
    #[arg(long)]
    for_session: bool,
}

/// Names a waiting call, and who decides it.
#[derive(clap::Args)]
pub struct Waiting {
    #[command(flatten)]
    turn: TurnArgs,
    /// The session
    id: String,
    /// The call, needed only if several wait
    call: Option<String>,
    /// Who decides, for the record [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl Waiting {
    pub async fn decide(mut self, decision: Decision) -> Exit {
        self.turn.agent.continues_turn = true;
        let decision = decision.by(self.by.unwrap_or_else(turn::user));
        self.turn.run(Which::Stored(self.id), |session| session.decide(self.call.as_deref(), decision)).await
    }
}

pub async fn run(args: Args) -> Exit {
    args.waiting.decide(if args.for_session { Decision::approve_for_session() } else { Decision::approve() }).await
}
