//! `hame completions`: a shell's completion script.

use clap::CommandFactory;

use crate::exit::{self, Exit};
use crate::terminal::streams::print;

#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> Exit {
    // The generator panics if it cannot write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "hame", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(exit::OK)
}
