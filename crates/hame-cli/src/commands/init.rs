//! `hame init`: writes a `hame.toml` to start from, and trusts it.

use std::fs::File;
use std::io::{ErrorKind, Write};

use hame_runtime::config::Document;

use crate::exit::{self, Exit, Failure};
use crate::setup::FILE_NAME;
use crate::terminal::streams::tell;
use crate::trust;

#[derive(clap::Args)]
pub struct Args {
    /// The model to name in it [default: that of the first provider whose key is set]
    #[arg(long, short)]
    model: Option<String>,
}

pub fn run(args: Args) -> Exit {
    let model = match args.model.or_else(hame_models::default_model) {
        // A JSON string is a TOML string too.
        Some(model) => format!("model = {}", serde_json::Value::from(model)),
        None => {
            "# model = \"mistral/mistral-medium-3-5\"   # default: that of the first provider whose key is set".into()
        }
    };
    let text = include_str!("init.toml").replace("{model}", &model);
    File::create_new(FILE_NAME).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        match error.kind() {
            ErrorKind::AlreadyExists => Failure::usage(format!("there is a {FILE_NAME} here already; it is untouched")),
            _ => Failure::failed(format!("cannot write {FILE_NAME}: {error}")),
        }
    })?;
    trust::record(&Document::new(FILE_NAME, text.as_bytes())?)?;
    tell(format_args!("Wrote and trusted {FILE_NAME}. Next: hame run \"What does this project do?\""));
    Ok(exit::OK)
}
