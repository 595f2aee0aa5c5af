//! `hame trust`: records a config's hash, so that hame may use it without being given it.

use std::path::PathBuf;

use clap::ValueHint;
use hame::config::{self, Document, FILE_NAME};

use crate::exit::{self, Exit, Failure};
use crate::setup::current_folder;
use crate::terminal::streams::tell;
use crate::terminal::visible::visible;

#[derive(clap::Args)]
pub struct Args {
    /// The file [default: the nearest hame.toml, from here up to the repository's root]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file", hide = true)]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Exit {
    let none = || Failure::usage(format!("there is no {FILE_NAME} here; `hame init` writes one"));
    let document = match args.file.or(args.config) {
        Some(file) => Document::read(file)?,
        None => config::find_file(&current_folder()?)?.ok_or_else(none)?,
    };
    config::trust(&document)?;
    tell(visible(&format!("Trusted {}, until it changes.", document.path().display())));
    Ok(exit::OK)
}
