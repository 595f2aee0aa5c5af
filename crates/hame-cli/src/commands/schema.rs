//! `hame schema`: the JSON Schema of `hame.toml`, for editors.

use crate::exit::{self, Exit};
use crate::terminal::streams::print;

pub fn run() -> Exit {
    print(format_args!("{:#}", hame::config::json_schema()))?;
    Ok(exit::OK)
}
