//! `hame.toml`: finds the files, reads them into the spec, and gives each mistake its line.

mod document;
mod layers;
mod model;
mod origin;
mod paths;
mod readiness;
mod search;
mod setup;
mod trust;

use std::path::{Path, PathBuf};

pub use document::Document;
use layers::Layers;
pub use origin::Origin;
pub use search::{FILE_NAME, find_file, has_own_file};
pub use setup::{Options, Setup};
pub use trust::trust;

use crate::spec::{self, AgentSpec, ModelSpec, SandboxSpec, Spec};
pub use crate::text::decode::decode;
use crate::{Agent, Error, Harness, Result};

/// A config whose keys and types are right. Its values are checked as they are built into an agent or a harness.
#[derive(Debug)]
pub struct Config {
    layers: Layers,
    /// As it is written: its paths are not resolved yet.
    spec: Spec,
    /// The workspace when there is no project's file.
    default_workspace: PathBuf,
    model: Option<String>,
    workspace: Option<PathBuf>,
    /// Where the model's commands start, from the workspace.
    start_folder: Option<PathBuf>,
    allowed_hosts: Vec<String>,
    read_only: bool,
    has_throwaway_workspace: bool,
}

impl Config {
    /// Reads one file alone.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(Document::read(path)?)
    }

    /// Parses a file that was read already.
    pub fn parse(document: Document) -> Result<Self> {
        let folder = document.folder().to_owned();
        Self::layered(None, Some(document), folder)
    }

    /// What stands in for a file: a local sandbox on `folder`, with no network.
    pub fn without_file(folder: &Path) -> Result<Self> {
        Self::layered(None, None, folder.to_owned())
    }

    fn layered(own: Option<Document>, project: Option<Document>, default_workspace: PathBuf) -> Result<Self> {
        let layers = Layers::read(own, project)?;
        let mut spec = layers.spec()?;
        if layers.project().is_none() {
            spec.harness.sandbox.get_or_insert_with(SandboxSpec::default);
        }
        Ok(Self {
            layers,
            spec,
            default_workspace,
            model: None,
            workspace: None,
            start_folder: None,
            allowed_hosts: Vec::new(),
            read_only: false,
            has_throwaway_workspace: false,
        })
    }

    /// The project's file, or the one that was named, if there is one.
    pub fn file(&self) -> Option<&Document> {
        self.layers.project()
    }

    /// Where the model's commands start, from the workspace, if that is not its root.
    pub fn start_folder(&self) -> Option<&Path> {
        self.start_folder.as_deref()
    }

    /// Uses this model in place of the file's. The path in `script/FILE` starts at the current folder.
    pub fn with_model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Uses this folder in place of the file's workspace, if it has a sandbox.
    pub fn with_workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { workspace: Some(folder.into()), ..self }
    }

    /// The same, for a folder that one session uses and that is then deleted. No package cache is kept for it.
    pub fn with_throwaway_workspace(self, folder: impl Into<PathBuf>) -> Self {
        Self { has_throwaway_workspace: true, ..self.with_workspace(folder) }
    }

    /// The agent, with its harness. Keys and tokens need not be set.
    pub fn agent(&self) -> Result<Agent> {
        let mut spec = self.agent_spec()?;
        spec.output_schema = self.output_schema()?;
        let harness = self.checked_harness(&spec)?;
        Ok(Agent::from(ModelSpec::default()).with_spec(spec).harness(harness))
    }

    /// The harness. The files that define it are read-only in its sandbox.
    pub fn harness(&self) -> Result<Harness> {
        self.checked_harness(&AgentSpec::default())
    }

    fn checked_harness(&self, agent: &AgentSpec) -> Result<Harness> {
        let mut harness = Harness::from_spec(self.harness_spec()?);
        harness.validate(agent).map_err(|mistake| self.layers.locate(&mistake))?;
        let documents = self.layers.own().into_iter().chain(self.file());
        for file in documents.map(|document| document.path().to_owned()).chain(self.output_schema_file()?) {
            harness = harness.defined_by(file);
        }
        harness.start_folder = self.start_folder.clone();
        harness.has_throwaway_workspace = self.has_throwaway_workspace;
        harness.has_default_workspace = self.has_default_workspace();
        Ok(if self.read_only { harness.read_only() } else { harness })
    }

    fn require_sandbox(&self, option: &str) -> Result<()> {
        if self.spec.harness.sandbox.is_some() {
            return Ok(());
        }
        Err(Error::config(format!("{option} needs a sandbox, and the config has none; add a [sandbox] table")))
    }

    /// What may surprise the person who runs this config.
    fn notices(&self) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        if let Some(file) = self.model()?.strip_prefix("script/") {
            notices.push(format!("the model is scripted: its replies come from {file}"));
        }
        if let Some(own) = self.layers.own().filter(|_| self.layers.ignores_workspace) {
            let file = own.path().display();
            notices.push(format!("`workspace` in {file} is not used: your own file never sets it"));
        }
        if let (Some(start), Some(workspace)) = (&self.start_folder, self.workspace()?) {
            let config = self.file().map(|file| format!(", by {}", file.path().display())).unwrap_or_default();
            notices.push(format!(
                "the workspace is {}{config}; commands start in {}",
                workspace.display(),
                start.display()
            ));
        }
        if self.read_only && self.spec.harness.sandbox.as_ref().is_some_and(|sandbox| sandbox.setup.is_some()) {
            notices.push("`setup` does not run, since the workspace is read-only".into());
        }
        if let Some(file) = self.file().filter(|_| !self.spec.harness.offers_tools()) {
            let file = file.path().display();
            notices.push(format!(
                "{file} gives the agent no tools; a [sandbox] table brings the shell and the file tools"
            ));
        }
        Ok(notices)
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
