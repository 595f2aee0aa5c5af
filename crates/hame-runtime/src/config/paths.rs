//! The paths in a config. They start at the file's folder, and `~` is the home folder.

use std::path::{Path, PathBuf};

use hame_sandbox::SandboxKind;
use serde_json::Value;

use super::Config;
use crate::spec::{HarnessSpec, SandboxSpec, SkillSpec};
use crate::{Error, Result, real};

impl Config {
    /// The real path of the workspace, if there is a sandbox.
    pub fn workspace(&self) -> Result<Option<PathBuf>> {
        let Some(sandbox) = &self.spec.harness.sandbox else { return Ok(None) };
        let folder = match &self.workspace {
            Some(folder) => folder.clone(),
            None => self.written_workspace(sandbox)?,
        };
        let why = match folder.canonicalize() {
            Ok(folder) if folder.is_dir() => return Ok(Some(folder)),
            Ok(_) => "it is not a folder".into(),
            Err(why) => why.to_string(),
        };
        let problem = format!("cannot use {} as the workspace: {why}", folder.display());
        if self.workspace.is_some() || self.file().is_none() {
            return Err(Error::config(problem));
        }
        Err(self.layers.error(&["sandbox", "workspace"], format_args!("{problem}; make it, or correct the path")))
    }

    /// Whether the file lies where the sandbox has the right to write. The file itself is protected there, but not
    /// every kind of sandbox can enforce that.
    pub fn is_within_reach(&self) -> Result<bool> {
        let (Some(sandbox), Some(file)) = (self.sandbox()?, self.file()) else { return Ok(false) };
        let places = [file.path().to_owned(), real(file.path())];
        let holds_file = |folder: &PathBuf| places.iter().any(|place| place.starts_with(real(folder)));
        let is_writable = holds_file(&sandbox.workspace) || sandbox.write.iter().any(holds_file);
        Ok(is_writable || sandbox.kind == SandboxKind::Unconfined)
    }

    /// The harness's keys, with every path made absolute.
    pub(super) fn harness_spec(&self) -> Result<HarnessSpec> {
        let mut spec = self.spec.harness.clone();
        spec.sandbox = self.sandbox()?;
        for (index, skill) in spec.skills.iter_mut().enumerate() {
            if let SkillSpec::Local(folder) = skill {
                *folder = self.layers.resolve(&["skills", &index.to_string()], &*folder)?;
            }
        }
        for (name, tool) in &mut spec.tools {
            tool.host_folder = self.resolve_command(&["tools", name, "command"], &mut tool.command)?;
        }
        for (index, hook) in spec.hooks.iter_mut().enumerate() {
            hook.host_folder = self.resolve_command(&["hooks", &index.to_string(), "command"], &mut hook.command)?;
        }
        for (name, subagent) in &mut spec.subagents {
            self.resolve_model(&["subagents", name], &mut subagent.model)?;
        }
        for (name, server) in &mut spec.mcp {
            if let Some(command) = &mut server.command {
                server.host_folder = Some(self.resolve_command(&["mcp", name, "command"], command)?);
            }
        }
        Ok(spec)
    }

    pub(super) fn sandbox(&self) -> Result<Option<SandboxSpec>> {
        let (Some(written), Some(workspace)) = (&self.spec.harness.sandbox, self.workspace()?) else { return Ok(None) };
        let mut sandbox = written.clone();
        sandbox.workspace = workspace;
        sandbox.read = self.resolve_all("read", &written.read)?;
        sandbox.write = self.resolve_all("write", &written.write)?;
        sandbox.hide = self.hidden(written, &[&sandbox.read[..], &sandbox.write[..]].concat())?;
        if self.read_only {
            sandbox.setup = None;
        }
        let network = &mut sandbox.grants.network;
        if sandbox.kind != SandboxKind::Unconfined && !network.iter().any(|entry| entry == "open") {
            network.extend_from_slice(&self.allowed_hosts);
        }
        Ok(Some(sandbox))
    }

    pub(super) fn output_schema_file(&self) -> Result<Option<PathBuf>> {
        let file = self.spec.agent.output_schema.as_ref().and_then(Value::as_str);
        file.map(|file| self.layers.resolve(&["output_schema"], file)).transpose()
    }

    pub(super) fn output_schema(&self) -> Result<Option<Value>> {
        let Some(file) = self.spec.agent.output_schema.as_ref().and_then(Value::as_str) else { return Ok(None) };
        let at = ["output_schema"];
        let Some((document, _)) = self.layers.source(&at) else { return Ok(None) };
        serde_json::from_str(&document.read_beside(&at, file)?)
            .map(Some)
            .map_err(|why| self.layers.error(&at, format_args!("{file}:{} is not JSON: {why}", why.line())))
    }

    /// Spells out each `~/`, since no shell will, and gives the folder in which the command starts on the host.
    pub(super) fn resolve_command(&self, at: &[&str], words: &mut [String]) -> Result<PathBuf> {
        for word in words {
            // A word with spaces is more likely a shell's line than a path.
            if word.starts_with("~/") && !word.contains(char::is_whitespace) {
                *word = self.layers.resolve(at, &*word)?.display().to_string();
            }
        }
        self.layers.resolve(at, ".")
    }

    fn written_workspace(&self, sandbox: &SandboxSpec) -> Result<PathBuf> {
        match self.file() {
            Some(file) => file.resolve(&["sandbox", "workspace"], &sandbox.workspace),
            None => Ok(self.default_workspace.clone()),
        }
    }

    /// Whether neither a key nor an option names the workspace.
    pub(super) fn has_default_workspace(&self) -> bool {
        let is_written = |sandbox: &SandboxSpec| sandbox.workspace != Path::new("");
        self.workspace.is_none() && !self.spec.harness.sandbox.as_ref().is_some_and(is_written)
    }

    fn resolve_all(&self, key: &str, written: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let resolve = |(index, path): (usize, _)| self.layers.resolve(&["sandbox", key, &index.to_string()], path);
        written.iter().enumerate().map(resolve).collect()
    }

    /// People write `hide` from the workspace or from the file's folder, and to miss is the worse mistake, so a
    /// relative entry hides what it names from either.
    fn hidden(&self, sandbox: &SandboxSpec, granted: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let mut hidden = sandbox.hide.clone();
        for path in self.resolve_all("hide", &sandbox.hide)? {
            let workspace = real(&self.written_workspace(sandbox)?);
            let is_granted = granted.iter().any(|folder| path.starts_with(folder)) && !workspace.starts_with(&path);
            let entry = match path.strip_prefix(&workspace) {
                Ok(inside) => inside.to_owned(),
                Err(_) if is_granted => path,
                Err(_) => continue,
            };
            if entry != Path::new("") && !hidden.contains(&entry) {
                hidden.push(entry);
            }
        }
        Ok(hidden)
    }
}
