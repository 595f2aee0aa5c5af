//! `hame fork`: a new session that goes on from where another stands.

use crate::exit::{self, Exit};
use crate::setup;
use crate::terminal::streams::tell;
use crate::terminal::visible::shell_word;

#[derive(clap::Args)]
pub struct Args {
    /// The session to branch from
    id: String,
    /// The id of the new session
    new: String,
}

pub async fn run(args: Args) -> Exit {
    setup::store()?.fork(&args.id, &args.new).await?;
    tell(format_args!(
        "Forked. Both sessions share the workspace. To go on: hame chat --session {}",
        shell_word(&args.new)
    ));
    Ok(exit::OK)
}
