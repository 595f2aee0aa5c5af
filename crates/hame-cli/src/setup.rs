//! Chooses a command's config, and holds it to the rules of trust.

use std::path::{Path, PathBuf};

use clap::ValueHint;
use hame_runtime::config::{Config, Document};
use hame_runtime::{Agent, SessionInfo, Store};
use serde::{Deserialize, Serialize};

use crate::exit::Failure;
use crate::terminal::visible::shell_word;
use crate::trust::{self, Standing};

/// The file that hame looks for in the current folder.
pub const FILE_NAME: &str = "hame.toml";
const ORIGIN_VERSION: u64 = 1;

#[derive(clap::Args, Default)]
pub struct ConfigArgs {
    /// The config file, which is then trusted [default: the session's own, or else ./hame.toml]
    #[arg(long, short, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
}

#[derive(clap::Args, Default)]
pub struct AgentArgs {
    #[command(flatten)]
    pub file: ConfigArgs,
    /// Use this model in place of the config's, such as mistral/mistral-medium-3-5
    #[arg(long, short)]
    pub model: Option<String>,
}

/// What a session remembers of how it was started. It is stored, so only add defaulted fields.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Origin {
    version: u64,
    pub config: Option<PathBuf>,
    blake3: String,
    /// Whether hame found the file, rather than being given it.
    found: bool,
    /// Whether the sandbox had the right to write where the file lies.
    within_reach: bool,
    workspace: Option<PathBuf>,
    /// From `--model`.
    model: Option<String>,
    /// Where the session's first command was typed.
    pub folder: Option<PathBuf>,
}

impl Origin {
    /// What `info` remembers, unless it was started from code.
    pub fn of(info: &SessionInfo) -> Result<Option<Self>, Failure> {
        let stored = &info.origin;
        if stored.is_null() {
            return Ok(None);
        }
        let origin = Self::deserialize(stored).ok().filter(|origin| origin.version <= ORIGIN_VERSION);
        let newer = || Failure::failed(format!("session {} was started by a newer hame; upgrade this one", info.id));
        origin.map(Some).ok_or_else(newer)
    }
}

/// A config that may be used, with what the session is to remember of it.
pub struct Setup {
    pub config: Config,
    pub origin: Origin,
    /// What the person should be told before the turn.
    pub notices: Vec<String>,
}

impl ConfigArgs {
    /// The config of a command that has no session.
    pub fn load(&self) -> Result<Config, Failure> {
        Ok(self.choose(None)?.0)
    }

    /// The config, and whether hame merely found it.
    pub fn choose(&self, remembered: Option<&Origin>) -> Result<(Config, bool), Failure> {
        match (&self.config, remembered) {
            (Some(path), _) => Ok((Config::read(path)?, false)),
            (None, Some(origin @ Origin { config: Some(path), .. })) => {
                let gone = |error| {
                    Failure::usage(format!("{error}; it is this session's config, so restore it or pass --config"))
                };
                let document = Document::read(path).map_err(gone)?;
                if document.digest() != origin.blake3 && (origin.found || origin.within_reach) {
                    let why = "has changed since this session last used it";
                    require_trust(&document, |_| why, &format!("hame trust {}", shell_word(&path.to_string_lossy())))?;
                }
                Ok((Config::parse(document)?, origin.found))
            }
            (None, Some(Origin { workspace: Some(folder), .. })) => Ok((Config::without_file(folder)?, false)),
            (None, _) if Path::new(FILE_NAME).symlink_metadata().is_ok() => {
                let document = read_found()?;
                let why = |standing| match standing {
                    Standing::Changed => "has changed since you trusted it",
                    _ => "is not trusted yet",
                };
                require_trust(&document, why, "hame trust")?;
                Ok((Config::parse(document)?, true))
            }
            (None, _) => Ok((Config::without_file(&current_folder()?)?, false)),
        }
    }
}

/// Reads `./hame.toml`. A stranger may have made it, so it must be no pipe or device, which could block for ever.
pub fn read_found() -> Result<Document, Failure> {
    if Path::new(FILE_NAME).metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Failure::usage(format!("./{FILE_NAME} is not a regular file; remove it, or pass --config")));
    }
    Ok(Document::read(FILE_NAME)?)
}

fn require_trust(document: &Document, why: impl Fn(Standing) -> &'static str, command: &str) -> Result<(), Failure> {
    match trust::standing(document)? {
        Standing::Trusted => Ok(()),
        standing => Err(Failure::usage(format!(
            "{} {}. A config can start programs and redirect keys, so read it, then run `{command}`",
            document.path().display(),
            why(standing)
        ))),
    }
}

impl AgentArgs {
    /// The config for a new session, or for going on with `stored`.
    pub fn setup(&self, stored: Option<&SessionInfo>) -> Result<Setup, Failure> {
        let remembered = stored.map(Origin::of).transpose()?.flatten();
        let (mut config, found) = self.file.choose(remembered.as_ref())?;
        let Origin { model, workspace, folder, .. } = remembered.unwrap_or_default();
        let mut notices = Vec::new();

        let model = self.model.as_deref().map(anchored).or(model.filter(|_| self.file.config.is_none()));
        if let Some(model) = &model {
            config = config.with_model(model);
        }
        if let Some(file) = config.model()?.0.strip_prefix("script/") {
            notices.push(format!("the model is scripted: its replies come from {file}"));
        }

        // Snapshots are of one folder, so a session stays in it. Only a project that has moved takes its sessions along.
        let workspace = workspace.or_else(|| stored?.workspace.clone());
        if let Some(workspace) = workspace.as_ref().filter(|folder| self.file.config.is_none() || folder.is_dir()) {
            if config.workspace().is_ok_and(|written| written.is_some_and(|written| written != *workspace)) {
                notices.push(format!(
                    "this session stays in {}, though its config names another workspace",
                    workspace.display()
                ));
            }
            config = config.with_workspace(workspace);
        }
        let origin = Origin {
            version: ORIGIN_VERSION,
            config: config.file().map(|file| file.path().to_owned()),
            blake3: config.file().map(|file| file.digest().to_owned()).unwrap_or_default(),
            found,
            within_reach: config.is_within_reach()?,
            workspace: config.workspace()?.or(workspace),
            model,
            folder: folder.or_else(|| current_folder().ok()),
        };
        Ok(Setup { config, origin, notices })
    }
}

impl Setup {
    /// The agent, with its keys checked, so that a mistake leaves no empty session behind.
    pub fn agent(&self, store: Store) -> Result<Agent, Failure> {
        let agent = self.config.agent()?.store(store);
        self.config.check(&agent)?;
        Ok(agent)
    }
}

pub fn current_folder() -> Result<PathBuf, Failure> {
    std::env::current_dir().map_err(|error| Failure::usage(format!("cannot use the current folder: {error}")))
}

/// A model's name that means the same from any folder. No shell expands the `~` in `script/~/FILE`.
fn anchored(model: &str) -> String {
    let Some(file) = model.strip_prefix("script/") else { return model.to_owned() };
    let in_home = file.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = in_home.or_else(|| std::path::absolute(file).ok());
    path.map_or_else(|| model.to_owned(), |path| format!("script/{}", path.display()))
}
