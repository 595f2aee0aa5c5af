//! `hame files`: writes a session's last workspace snapshot into a new folder.

use std::path::PathBuf;

use clap::ValueHint;

use crate::exit::{self, Exit};
use crate::session::SessionArgs;
use crate::terminal::paths::{list, shown, with_reason};
use crate::terminal::streams::tell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    session: SessionArgs,
    /// A folder that is new or empty
    #[arg(value_hint = ValueHint::DirPath)]
    folder: PathBuf,
}

pub async fn run(args: Args) -> Exit {
    let skipped = args.session.attach().await?.write_files(&args.folder).await?;
    tell(format_args!("Wrote the session's files into {}.", shown(&args.folder)));
    list("Not in the snapshot", skipped.iter().map(with_reason), 50);
    Ok(exit::OK)
}
