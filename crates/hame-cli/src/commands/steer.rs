//! `hame steer`: adds a message to a running turn.

use crate::exit::{self, Exit};
use crate::session::SessionArgs;
use crate::terminal::streams::tell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// What the model is to be told at its next step
    text: String,
}

pub async fn run(args: Args) -> Exit {
    args.session.attach().await?.steer(args.text).await?;
    tell("The model gets it at its next step.");
    Ok(exit::OK)
}
