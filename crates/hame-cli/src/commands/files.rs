//! `hame files`: writes a session's last workspace snapshot, or one from before a rewind, into a new folder.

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
    /// Write the files as they were just before the last rewind, or the Nth last
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1")]
    before_rewind: Option<usize>,
}

pub async fn run(args: Args) -> Exit {
    let session = args.session.attach().await?;
    let skipped = match args.before_rewind {
        Some(nth) => session.write_files_before_rewind(nth, &args.folder).await?,
        None => session.write_files(&args.folder).await?,
    };
    tell(format_args!("Wrote the session's files into {}.", shown(&args.folder)));
    list("Not in the snapshot", skipped.iter().map(with_reason), 50);
    Ok(exit::OK)
}
