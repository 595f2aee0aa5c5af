//! `hame trust`: records a config's hash, so that hame may use it without being given it.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use hame_runtime::config::{Config, Document};

use crate::exit::{self, Exit, Failure};
use crate::setup::{self, FILE_NAME};
use crate::terminal::streams::tell;
use crate::terminal::visible::visible;
use crate::trust;

#[derive(clap::Args)]
pub struct Args {
    /// Another file: a session's config that has changed
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file", hide = true)]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Exit {
    let document = match args.file.or(args.config) {
        Some(file) => Document::read(file)?,
        None if Path::new(FILE_NAME).exists() => setup::read_found()?,
        None => return Err(Failure::usage(format!("there is no {FILE_NAME} in this folder; `hame init` writes one"))),
    };
    Config::parse(document.clone())?;
    trust::record(&document)?;
    tell(visible(&format!("Trusted {}, until it changes.", document.path().display())));
    Ok(exit::OK)
}
