//! `hame.toml`: reads a file into the spec, and gives each mistake its line.

mod document;
mod model;
mod paths;
mod readiness;

use std::path::{Path, PathBuf};

pub use document::Document;

use crate::spec::{self, AgentSpec, HarnessSpec, Mistake, SandboxSpec, Spec};
pub use crate::text::decode::decode;
use crate::{Agent, Error, Harness, Result};

/// A config whose keys and types are right. Its values are checked as they are built into an agent or a harness.
#[derive(Debug)]
pub struct Config {
    document: Document,
    /// As it is written: its paths are not resolved yet.
    spec: Spec,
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
        Ok(Self { spec: document.parse()?, document, written: true, model: None, workspace: None })
    }

    /// What stands in for a file: a local sandbox on `folder`, with no network.
    pub fn without_file(folder: &Path) -> Result<Self> {
        let harness = HarnessSpec { sandbox: Some(SandboxSpec::default()), ..HarnessSpec::default() };
        let spec = Spec { harness, ..Spec::default() };
        let document = Document::new(folder.join("hame.toml"), b"")?;
        Ok(Self { document, spec, written: false, model: None, workspace: Some(folder.to_owned()) })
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

    /// The agent, with its harness. Keys and tokens need not be set.
    pub fn agent(&self) -> Result<Agent> {
        let mut spec = self.agent_spec()?;
        spec.output_schema = self.output_schema()?;
        let harness = self.checked_harness(&spec)?;
        Ok(Agent::new(spec.model.clone().unwrap_or_default()).with_spec(spec).harness(harness))
    }

    /// The harness. The files that define it are read-only in its sandbox.
    pub fn harness(&self) -> Result<Harness> {
        self.checked_harness(&AgentSpec::default())
    }

    fn checked_harness(&self, agent: &AgentSpec) -> Result<Harness> {
        let mut harness = Harness::from_spec(self.harness_spec()?);
        harness.validate(agent).map_err(|mistake| self.locate(&mistake))?;
        for file in self.file().map(|file| file.path().to_owned()).into_iter().chain(self.output_schema_file()?) {
            harness = harness.defined_by(file);
        }
        Ok(harness)
    }

    /// The mistake as an error that names its file and line.
    fn locate(&self, mistake: &Mistake) -> Error {
        self.document.locate(mistake)
    }
}

/// The JSON Schema of `hame.toml`, for editors.
pub fn json_schema() -> serde_json::Value {
    serde_json::Value::clone(&spec::schema::<Spec>())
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
