//! The options that choose a command's config and change it.

use std::path::PathBuf;

use clap::ValueHint;
use hame::SessionInfo;
use hame::config::{Config, Options};
pub use hame::config::{Origin, Setup};

use crate::added_servers::AddedServers;
use crate::exit::Failure;

#[derive(clap::Args, Clone, Default)]
pub struct ConfigArgs {
    /// Read this config alone, and trust it [default: the session's own, or else the nearest hame.toml]
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// Stands for the current folder.
    #[arg(skip)]
    pub folder: Option<PathBuf>,
}

#[derive(clap::Args, Clone, Default)]
pub struct AgentArgs {
    #[command(flatten)]
    pub file: ConfigArgs,
    /// Use this model in place of the config's, such as mistral/mistral-large-4
    #[arg(long, short)]
    pub model: Option<String>,
    /// Work in this folder, which stays with the session
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub workspace: Option<PathBuf>,
    /// Let commands reach this host, until the turn or the chat ends; can be repeated
    #[arg(long, value_name = "HOST")]
    pub allow_host: Vec<String>,
    /// Change nothing, until the turn or the chat ends
    #[arg(long)]
    pub read_only: bool,
    /// Whether the command goes on with the session's last turn, which then keeps the last two options.
    #[arg(skip)]
    pub continues_turn: bool,
    /// Whether commands start at the workspace's root, whatever the current folder.
    #[arg(skip)]
    pub starts_at_root: bool,
    /// The MCP servers that an editor adds.
    #[arg(skip)]
    pub added_servers: AddedServers,
}

impl ConfigArgs {
    /// The config of a command that has no session.
    pub fn load(&self) -> Result<Config, Failure> {
        Ok(self.options()?.load(None)?.into_config())
    }

    pub fn options(&self) -> Result<Options, Failure> {
        let options = Options::new(self.folder.clone().map_or_else(current_folder, Ok)?);
        Ok(match &self.config {
            Some(file) => options.file(file),
            None => options,
        })
    }
}

impl AgentArgs {
    /// Refuses the options that a turn in `store` would not obey.
    pub fn check_for(&self, store: &hame::Store) -> Result<(), Failure> {
        if store.is_durable() && (self.read_only || !self.allow_host.is_empty()) {
            let why = "a durable turn runs in its worker's sandbox; give --read-only and --allow-host to `hame worker`";
            return Err(Failure::usage(why));
        }
        Ok(())
    }

    /// The config for a new session, or for going on with `stored`.
    pub fn setup(&self, stored: Option<&SessionInfo>) -> Result<Setup, Failure> {
        let mut options = self.file.options()?;
        if let Some(model) = &self.model {
            options = options.model(model);
        }
        if let Some(folder) = &self.workspace {
            options = options.workspace(folder);
        }
        for host in &self.allow_host {
            options = options.allow_host(host);
        }
        if self.read_only {
            options = options.read_only();
        }
        if self.continues_turn {
            options = options.continuing_turn();
        }
        if self.starts_at_root {
            options = options.starting_at_root();
        }
        Ok(options.load(stored)?)
    }
}

pub fn current_folder() -> Result<PathBuf, Failure> {
    std::env::current_dir().map_err(|error| Failure::usage(format!("cannot use the current folder: {error}")))
}
