//! `hame init`: writes a `hame.toml` to start from, and trusts it.

mod mcp_json;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;

use hame::config::{self, Config, Document, FILE_NAME};

use crate::exit::{self, Exit, Failure};
use crate::setup::current_folder;
use crate::terminal::streams::{tell, tell_note};
use crate::terminal::visible::visible;

#[derive(clap::Args)]
pub struct Args {
    /// The model to name in it [default: none, so that your own file or the first provider whose key is set decides]
    #[arg(long, short)]
    model: Option<String>,
}

pub fn run(args: Args) -> Exit {
    let exists = || Failure::usage(format!("there is a {FILE_NAME} here already; it is untouched"));
    if Path::new(FILE_NAME).symlink_metadata().is_ok() {
        return Err(exists());
    }
    let above = config::find_file(&current_folder()?).ok().flatten();
    // A model named here would replace the one in the user's own file.
    let usual = || hame::model::default_model().filter(|_| !config::has_own_file());
    let model = match args.model.or_else(usual) {
        Some(model) => format!("model = {}", mcp_json::quoted(&model)),
        None => "# model = \"mistral/mistral-large-4\"".into(),
    };
    let mut text = include_str!("template.toml").replace("{model}", &model);
    text += &offer_servers();

    let document = Document::new(FILE_NAME, text.as_bytes())?;
    Config::parse(document.clone())?;
    File::create_new(FILE_NAME).and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| {
        match error.kind() {
            ErrorKind::AlreadyExists => exists(),
            _ => Failure::failed(format!("cannot write {FILE_NAME}: {error}")),
        }
    })?;
    config::trust(&document)?;
    if let Some(above) = above {
        tell_note(&format!("from this folder down, the new file is used in place of {}", above.path().display()));
    }
    tell(format_args!("Wrote and trusted {FILE_NAME}. Next: hame run \"What does this project do?\""));
    Ok(exit::OK)
}

/// A table for each server of `.mcp.json`. That file may be a stranger's, and the new one is trusted, so a table is
/// commented out unless a person says yes to it.
fn offer_servers() -> String {
    let servers = match mcp_json::read() {
        Ok(servers) => servers,
        Err(why) => {
            tell_note(&format!("the servers of {} are left out: {why}", mcp_json::FILE_NAME));
            return String::new();
        }
    };
    let mut text = String::new();
    let mut declined = Vec::new();
    for server in &servers {
        text += &format!("\n# From {}.\n", mcp_json::FILE_NAME);
        for remark in &server.remarks {
            text += &format!("# {remark}\n");
        }
        if server.is_usable && accepts(server) {
            text += &server.table;
            continue;
        }
        declined.push(server.name.as_str());
        for line in server.table.lines() {
            text += &format!("# {line}\n");
        }
    }
    if !declined.is_empty() {
        tell_note(&format!(
            "these servers of {} are in {FILE_NAME} as comments: {}. To use one, remove its # signs and run `hame trust`",
            mcp_json::FILE_NAME,
            declined.join(", ")
        ));
    }
    text
}

fn accepts(server: &mcp_json::Server) -> bool {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return false;
    }
    let remarks: String = server.remarks.iter().map(|remark| format!("{remark}\n")).collect();
    let question = "Add it? A command runs outside the sandbox. [y/N]";
    tell(visible(&format!("{} has this server:\n{}{remarks}{question}", mcp_json::FILE_NAME, server.table)));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}
