//! The settings of the built-in sandboxes, and sandboxes written in Python.

use std::path::{Path, PathBuf};

use hame::sandbox::{Command, Ending, Needs, SandboxError, Stream, Traits, Workspace};
use hame::spec::SandboxSpec;
use hame::{Harness, Sandbox, async_trait, json};
use pyo3::prelude::*;

use super::Settings;
use crate::callback::Callback;
use crate::convert::Json;

pub fn sandbox(harness: Harness, settings: &Settings<'_>) -> PyResult<Harness> {
    match settings.kind()?.as_str() {
        "none" => Ok(harness),
        "python" => {
            let mut traits = Traits::default();
            traits.access = settings.variant("access")?.unwrap_or_default();
            traits.setup = settings.get("setup")?;
            traits.setup_time = settings.seconds("setup_seconds")?;
            Ok(harness.sandbox(PythonSandbox { callback: settings.callback()?, traits }))
        }
        kind => {
            let mut spec: SandboxSpec = settings.read_over(json!({ "kind": kind }), &["kind"])?;
            // JSON cannot spell a path that is not UTF-8.
            spec.workspace = settings.need("workspace")?;
            spec.read = settings.list("read")?.unwrap_or_default();
            spec.write = settings.list("write")?.unwrap_or_default();
            spec.hide = settings.list("hide")?.unwrap_or_default();
            Ok(harness.sandbox_from_spec(spec))
        }
    }
}

struct PythonSandbox {
    callback: Callback,
    traits: Traits,
}

#[async_trait]
impl Sandbox for PythonSandbox {
    async fn start(&self, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
        if needs.grants.is_some() {
            let problem = "a sandbox written in Python cannot give one tool a network, secrets or variables of its own";
            return Err(SandboxError::new(format!("{problem}; take them off the tool, or use LocalSandbox")));
        }
        let names = |paths: &[PathBuf]| paths.iter().map(|path| path.to_string_lossy().into()).collect::<Vec<String>>();
        let given = json!({
            "session": needs.session,
            "folder": needs.folder.as_deref().map(Path::to_string_lossy),
            "readable": names(&needs.readable),
            "protected": names(&needs.protected),
            "hidden": names(&needs.hidden),
        });
        let started = self.callback.call_for(&needs.session, "start", (Json(given),)).await;
        let (target, root) =
            started.map_err(|error| SandboxError::new(format!("the sandbox did not start: {error}")))?;
        let callback = Callback { target, ..self.callback.clone() };
        Ok(Box::new(PythonWorkspace { callback, session: needs.session.clone(), root }))
    }

    fn traits(&self) -> Traits {
        self.traits.clone()
    }
}

struct PythonWorkspace {
    callback: Callback,
    session: String,
    root: PathBuf,
}

#[async_trait]
impl Workspace for PythonWorkspace {
    fn root(&self) -> &Path {
        &self.root
    }

    async fn exec(
        &self,
        command: Command,
        output: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
    ) -> Result<Ending, SandboxError> {
        let ran = self.callback.call_for(&self.session, "exec", (command.argv, command.stdin)).await;
        let (code, stdout, stderr): (_, Vec<u8>, Vec<u8>) =
            ran.map_err(|error| SandboxError::new(error.to_string()))?;
        output(Stream::Stdout, &stdout);
        output(Stream::Stderr, &stderr);
        Ok(Ending::new(code))
    }
}

impl Drop for PythonWorkspace {
    fn drop(&mut self) {
        self.callback.tell(&self.session, "close");
    }
}
