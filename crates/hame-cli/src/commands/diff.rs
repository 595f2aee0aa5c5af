//! `hame diff`: what a session or one of its turns changed, as a patch.

use std::io::IsTerminal;

use crate::exit::{self, Exit};
use crate::session::SessionArgs;
use crate::terminal::paths::{list, with_reason};
use crate::terminal::streams::print;
use crate::terminal::visible::visible;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// Only this turn, counting from 1
    #[arg(long, value_name = "N")]
    turn: Option<u64>,
}

pub async fn run(args: Args) -> Exit {
    let diff = args.session.attach().await?.diff(args.turn).await?;
    if let Some(patch) = diff.patch.strip_suffix('\n') {
        // A terminal must not obey what a file holds, and `git apply` needs it byte for byte.
        print(if std::io::stdout().is_terminal() { visible(patch) } else { patch.into() })?;
    }
    list("Changed too, and left out of the patch", diff.left_out.iter().map(with_reason), usize::MAX);
    Ok(exit::OK)
}
