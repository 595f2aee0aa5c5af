//! The settings of the built-in sandboxes, and sandboxes written in Python.

use std::path::{Path, PathBuf};

use hame::sandbox::{Command, Ending, Needs, SandboxError, Stream, Traits, Workspace};
use hame::{Access, ContainerSandbox, Harness, LocalSandbox, Sandbox, Unconfined, async_trait, json};
use pyo3::prelude::*;

use super::{Settings, apply};
use crate::callback::Callback;
use crate::convert::Json;

const ACCESS: &[(&str, Access)] = &[("full", Access::Full), ("files", Access::Files), ("none", Access::None)];

/// The built-in kinds have the same builder methods, and no trait for them.
macro_rules! configured {
    ($sandbox:expr, $settings:expr) => {{
        let settings = $settings;
        let mut it = apply($sandbox, settings.choice("access", ACCESS)?, |it, access| it.access(access));
        it = settings.set_list(it, "read", |it, paths: Vec<PathBuf>| it.read(paths))?;
        it = settings.set_list(it, "write", |it, paths: Vec<PathBuf>| it.write(paths))?;
        it = settings.set_list(it, "hide", |it, paths: Vec<PathBuf>| it.hide(paths))?;
        it = settings.set_network(it, |it, hosts| it.network(hosts))?;
        it = settings.set_list(it, "env", |it, names: Vec<String>| it.env(names))?;
        it = settings.set_secrets(it, |it, name, hosts| it.secret(name, hosts))?;
        it = settings.set(it, "setup", |it, line: String| it.setup(line))?;
        it =
            settings.set_seconds(it, "setup_seconds", |it, time| it.setup_seconds(time.as_secs_f64().ceil() as u64))?;
        it = settings.set(it, "memory_mb", |it, megabytes| it.memory_mb(megabytes))?;
        it = settings.set(it, "processes", |it, count| it.processes(count))?;
        settings.set(it, "force", |it, force| it.force(force))?
    }};
}

pub fn sandbox(harness: Harness, settings: &Settings<'_>) -> PyResult<Harness> {
    let workspace = || settings.need::<PathBuf>("workspace");
    Ok(match settings.kind()?.as_str() {
        "none" => harness,
        "local" => harness.sandbox(configured!(LocalSandbox::new(workspace()?), settings)),
        "unconfined" => harness.sandbox(configured!(Unconfined::new(workspace()?), settings)),
        "container" => {
            let image: String = settings.need("image")?;
            harness.sandbox(configured!(ContainerSandbox::new(image, workspace()?), settings))
        }
        _ => {
            let mut traits = Traits::default();
            traits.access = settings.choice("access", ACCESS)?.unwrap_or_default();
            (traits.setup, traits.setup_time) = (settings.get("setup")?, settings.seconds("setup_seconds")?);
            harness.sandbox(PythonSandbox { callback: settings.callback()?, traits })
        }
    })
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
