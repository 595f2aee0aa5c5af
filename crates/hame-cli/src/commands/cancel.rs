//! `hame cancel`: stops a turn that is running or waiting.

use crate::exit::{self, Exit, Failure};
use crate::session::SessionArgs;
use crate::terminal::streams::tell;
use crate::turn;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
}

pub async fn run(args: Args) -> Exit {
    let session = args.session.attach().await?;
    if !session.cancel().await? {
        let (id, status) = (session.id(), session.info().await?.status);
        return Err(Failure::failed(format!("session {id} is {status}, so there is no turn to cancel")));
    }
    tell(format_args!("Cancelled. To go on: {}", turn::resume_command(&session)));
    Ok(exit::OK)
}
