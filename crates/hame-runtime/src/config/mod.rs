//! `hame.toml`: turns a file into an agent through the public builders, and gives each mistake its line.

mod agent;
mod document;
mod harness;
mod keys;
mod sandbox;
mod shape;
mod sources;

use std::path::{Path, PathBuf};

pub use document::Document;
use keys::Keys;

pub use crate::text::decode::decode;
use crate::{Agent, Harness, Result};

/// A config whose keys and types are right. Its values are checked as they are built into an agent or a harness.
#[derive(Debug)]
pub struct Config {
    document: Document,
    keys: Keys,
    /// Whether the user wrote the document, so that an error can point into it.
    written: bool,
    model: Option<String>,
    workspace: Option<PathBuf>,
}

impl Config {
    /// Reads a file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(Document::read(path)?)
    }

    /// Parses a file that was read already.
    pub fn parse(document: Document) -> Result<Self> {
        Ok(Self { keys: document.parse()?, document, written: true, model: None, workspace: None })
    }

    /// What stands in for a file: a local sandbox on `folder`, with no network.
    pub fn without_file(folder: &Path) -> Result<Self> {
        let keys = Keys { sandbox: Some(Default::default()), ..Keys::default() };
        let document = Document::new(folder.join("hame.toml"), b"")?;
        Ok(Self { document, keys, written: false, model: None, workspace: Some(folder.to_owned()) })
    }

    /// The file, if there is one.
    pub fn file(&self) -> Option<&Document> {
        self.written.then_some(&self.document)
    }

    /// Uses this model in place of the file's. The path in `script/FILE` starts at the current folder.
    pub fn with_model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Uses this folder in place of the file's workspace, if it has a sandbox.
    pub fn with_workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(folder.into()), ..self }
    }
}

/// The JSON Schema of `hame.toml`, for editors.
pub fn json_schema() -> serde_json::Value {
    shape::schema_of::<Keys>()
}

impl Agent {
    /// The agent that a `hame.toml` defines, with its harness. The file is trusted: it can start programs.
    ///
    /// Keys and tokens are looked up when the agent first runs, or by [`check`](Self::check).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Config::read(path)?.agent()
    }
}

impl Harness {
    /// The harness that a `hame.toml` defines, to which code can add. The file is trusted: it can start programs.
    ///
    /// The keys that belong to the agent, such as `model` and `[limits]`, are left unused.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Config::read(path)?.harness()
    }
}
