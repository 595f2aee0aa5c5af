//! hame's own folders on this machine, which no sandbox may write.

use std::path::PathBuf;

use crate::{Error, Result};

/// `HAME_HOME`, or else the user's data folder.
pub(crate) fn state_folder() -> Result<PathBuf> {
    let named = std::env::var_os("HAME_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    let folder = named.or_else(|| Some(dirs::data_dir()?.join("hame"))).and_then(|it| std::path::absolute(it).ok());
    folder.ok_or_else(|| Error::config("there is no home folder to keep hame's state in; set HAME_HOME"))
}

/// The folder of the user's own `hame.toml`.
pub(crate) fn own_config_folder() -> Option<PathBuf> {
    let named = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(dirs::home_dir()?.join(".config")))?.join("hame"))
}
