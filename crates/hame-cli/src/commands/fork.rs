//! `hame fork`: a new session that goes on from where another stands.

use crate::exit::{self, Exit};
use crate::session::{self, SessionArgs};
use crate::terminal::streams::tell;
use crate::terminal::visible::shell_word;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    origin: SessionArgs,
    /// The id of the new session
    new: String,
}

pub async fn run(args: Args) -> Exit {
    let fork = args.origin.attach().await?.fork(args.new).await?;
    let files =
        if fork.store().is_durable() { "Each has its own files." } else { "Both sessions share the workspace." };
    let flag = session::flag(fork.store());
    tell(format_args!("Forked. {files} To go on: hame chat {flag}--session {}", shell_word(fork.id())));
    Ok(exit::OK)
}
