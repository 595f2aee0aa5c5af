//! What a session remembers of the config that it was started with.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, SessionInfo};

pub(super) const VERSION: u64 = 1;

/// What a session remembers of how it was started.
// It is stored, so only add defaulted fields.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Origin {
    pub(super) version: u64,
    pub(super) config: Option<PathBuf>,
    pub(super) blake3: String,
    /// Whether hame found the file, rather than being given it.
    pub(super) found: bool,
    /// Whether the sandbox had the right to write where the file lies.
    pub(super) within_reach: bool,
    pub(super) workspace: Option<PathBuf>,
    /// Whether the workspace came from `--workspace`.
    pub(super) workspace_named: bool,
    /// From `--model`.
    pub(super) model: Option<String>,
    pub(super) folder: Option<PathBuf>,
    /// From `--allow-host`, for the latest turn.
    pub(super) hosts: Vec<String>,
    /// From `--read-only`, for the latest turn.
    pub(super) read_only: bool,
}

impl Origin {
    /// What `info` remembers, unless it was started from code.
    pub fn of(info: &SessionInfo) -> Result<Option<Self>> {
        if info.origin.is_null() {
            return Ok(None);
        }
        let origin = Self::deserialize(&info.origin).ok().filter(|origin| origin.version <= VERSION);
        let newer = || Error::failed(format!("session {} was started by a newer hame; upgrade this one", info.id));
        origin.map(Some).ok_or_else(newer)
    }

    /// The project's file that it last used, or the one that was named.
    pub fn file(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    /// Where its first command was typed.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }
}
