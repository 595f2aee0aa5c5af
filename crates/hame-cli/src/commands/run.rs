//! `hame run`: one turn.

use std::path::PathBuf;

use clap::ValueHint;
use hame::{Part, Prompt};

use crate::chat::attachments;
use crate::exit::{Exit, Failure};
use crate::opening::WhichArgs;
use crate::piped;
use crate::turn::{self, TurnArgs};
use crate::watcher;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    turn: TurnArgs,
    #[command(flatten)]
    which: WhichArgs,
    /// Add an image, a PDF or a text to the prompt; repeatable
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    attach: Vec<PathBuf>,
    /// What the agent is to do; - reads it from standard input
    prompt: String,
    /// Wait for standard input, however slow, and add it to the prompt
    #[arg(value_name = "-", value_parser = only_a_dash)]
    wait: Option<String>,
}

fn only_a_dash(word: &str) -> Result<String, &'static str> {
    if word == "-" { Ok(word.into()) } else { Err("put the whole prompt in quotes") }
}

pub async fn run(args: Args) -> Exit {
    let which = args.which.which();
    let prompt = args.prompt().inspect_err(|failure| turn::never_began(args.turn.json, which.name(), failure))?;
    args.turn.run(which, |session| session.run(prompt)).await
}

impl Args {
    fn prompt(&self) -> Result<Prompt, Failure> {
        let mut parts = Vec::new();
        if self.prompt == "-" {
            parts.extend(piped::read()?.map(|part| match part {
                Part::TextFile { text, .. } => Part::Text(text),
                media => media,
            }));
        } else {
            parts.push(Part::Text(self.prompt.clone()));
            let (piped, notice) = if self.wait.is_some() { (piped::read()?, None) } else { piped::beside_prompt()? };
            if let Some(notice) = notice {
                watcher::notice(self.turn.json, &notice);
            }
            parts.extend(piped);
        }
        for file in &self.attach {
            parts.push(attachments::read(file, &file.to_string_lossy())?);
        }
        let prompt = Prompt::from(parts);
        if prompt.is_blank() {
            return Err(Failure::usage("the prompt is empty"));
        }
        prompt.check().map_err(|error| Failure::usage(error.to_string()))?;
        Ok(prompt)
    }
}
