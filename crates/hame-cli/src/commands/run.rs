//! `hame run`: one turn.

use std::io::{self, Read};

use hame_core::{Prompt, size};
use hame_runtime::config;

use crate::exit::{Exit, Failure};
use crate::opening::Which;
use crate::turn::{self, TurnArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: TurnArgs,
    /// The session to continue, or the id of a new one [default: a new, random id]
    #[arg(long, short, value_name = "ID")]
    session: Option<String>,
    /// What the agent is to do; - reads it from standard input
    prompt: String,
}

pub async fn run(args: Args) -> Exit {
    let which = Which::named_or_new(args.session);
    let prompt = prompt(args.prompt).inspect_err(|failure| turn::never_began(args.turn.json, which.name(), failure))?;
    args.turn.run(which, |session| session.run(prompt)).await
}

fn prompt(mut prompt: String) -> Result<Prompt, Failure> {
    if prompt == "-" {
        let mut bytes = Vec::new();
        let read = io::stdin().take(size::PROMPT as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| Failure::usage(format!("cannot read the prompt from standard input: {error}")))?;
        // Decoding can shorten what is too long, and the rest of it would be lost unseen.
        prompt =
            if bytes.len() > size::PROMPT { String::from_utf8_lossy(&bytes).into() } else { config::decode(&bytes) };
    }
    let prompt = Prompt::from(prompt);
    if prompt.is_blank() {
        return Err(Failure::usage("the prompt is empty"));
    }
    prompt.check().map_err(|error| Failure::usage(error.to_string()))?;
    Ok(prompt)
}
