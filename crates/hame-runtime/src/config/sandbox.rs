//! `[sandbox]`, and the grants that it shares with `[tools.*]`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use globset::Glob;
use hame_sandbox::{Access, ContainerSandbox, Grants, LocalSandbox, Unconfined};

use super::Config;
use super::agent::Given;
use super::keys::{AccessKey, KindKey, NetworkKey, SandboxKeys};
use crate::{Error, Harness, Result, real};

impl Config {
    /// The real path of the workspace, if there is a sandbox.
    pub fn workspace(&self) -> Result<Option<PathBuf>> {
        let Some(keys) = &self.keys.sandbox else { return Ok(None) };
        let folder = match &self.workspace {
            Some(folder) => folder.clone(),
            None => self.written_workspace(keys)?,
        };
        let why = match folder.canonicalize() {
            Ok(folder) if folder.is_dir() => return Ok(Some(folder)),
            Ok(_) => "it is not a folder".into(),
            Err(why) => why.to_string(),
        };
        let problem = format!("cannot use {} as the workspace: {why}", folder.display());
        Err(match self.workspace {
            Some(_) => Error::config(problem),
            None => {
                self.document.error(&["sandbox", "workspace"], format_args!("{problem}; make it, or correct the path"))
            }
        })
    }

    /// Whether the file lies where the sandbox has the right to write. The file itself is protected there, but not
    /// every kind of sandbox can enforce that.
    pub fn is_within_reach(&self) -> Result<bool> {
        let (Some(keys), Some(file)) = (&self.keys.sandbox, self.file()) else { return Ok(false) };
        let writable: Vec<_> = self.workspace()?.into_iter().chain(self.paths("write", &keys.write)?).collect();
        let places = [file.path().to_owned(), real(file.path())];
        let is_inside = |folder: &PathBuf| places.iter().any(|place| place.starts_with(real(folder)));
        Ok(keys.kind == KindKey::Unconfined || writable.iter().any(is_inside))
    }

    /// What would otherwise stop the sandbox only at the first call, after the model has been paid for a reply.
    pub(super) fn check_paths(&self) -> Result<()> {
        let (Some(keys), Some(workspace)) = (&self.keys.sandbox, self.workspace()?) else { return Ok(()) };
        for (key, written) in [("read", &keys.read), ("write", &keys.write)] {
            for (index, path) in self.paths(key, written)?.iter().enumerate() {
                let missing =
                    |why| format!("cannot use {}: {why}; make it, or remove it from the list", path.display());
                path.metadata()
                    .map_err(|why| self.document.error(&["sandbox", key, &index.to_string()], missing(why)))?;
            }
        }
        let holds_home =
            workspace.parent().is_none() || dirs::home_dir().is_some_and(|home| real(&home).starts_with(&workspace));
        if !holds_home || keys.force || keys.kind == KindKey::Unconfined {
            return Ok(());
        }
        let problem =
            format!("{} holds your whole home folder, keys included; work in a project's folder", workspace.display());
        Err(match self.written {
            true => self.document.error(&["sandbox", "workspace"], format_args!("{problem}, or add force = true")),
            false => Error::config(problem),
        })
    }

    pub(super) fn add_sandbox(&self, harness: Harness) -> Result<Harness> {
        let (Some(keys), Some(workspace)) = (&self.keys.sandbox, self.workspace()?) else { return Ok(harness) };
        let grants = self.grants(&["sandbox"], keys.network.as_ref(), &keys.secrets, &keys.env)?;
        let (read, write) = (self.paths("read", &keys.read)?, self.paths("write", &keys.write)?);
        let hide = self.hidden(keys, &[&read[..], &write[..]].concat())?;
        let access = match keys.access {
            AccessKey::Full => Access::Full,
            AccessKey::Files => Access::Files,
            AccessKey::None => Access::None,
        };
        // The three kinds have the same methods, but share no trait.
        macro_rules! with_settings {
            ($sandbox:expr) => {{
                let secrets = grants.secrets.into_iter();
                let sandbox = secrets.fold($sandbox, |sandbox, (variable, hosts)| sandbox.secret(variable, hosts));
                let sandbox = sandbox.access(access).read(read).write(write).hide(hide).force(keys.force);
                harness.sandbox(
                    (sandbox.network(grants.network).env(grants.env))
                        .given(keys.setup.as_ref(), |sandbox, line| sandbox.setup(line))
                        .given(keys.setup_seconds, |sandbox, seconds| sandbox.setup_seconds(seconds))
                        .given(keys.memory_mb, |sandbox, megabytes| sandbox.memory_mb(megabytes))
                        .given(keys.processes, |sandbox, count| sandbox.processes(count)),
                )
            }};
        }
        let error = |key, message| Err(self.document.error(&["sandbox", key], message));
        match (keys.kind, &keys.image) {
            (KindKey::Container, Some(image)) => Ok(with_settings!(ContainerSandbox::new(image, workspace))),
            (KindKey::Container, None) => {
                error("kind", "a container needs an image; add one, as in image = \"python:3\"")
            }
            (_, Some(_)) => error("image", "only a container has an image; add kind = \"container\", or remove it"),
            (KindKey::Local, None) => Ok(with_settings!(LocalSandbox::new(workspace))),
            (KindKey::Unconfined, None) => {
                let limits = [("memory_mb", keys.memory_mb.is_some()), ("processes", keys.processes.is_some())];
                match limits.into_iter().chain([("hide", !hide.is_empty())]).find(|(_, asked)| *asked) {
                    Some((key, _)) => error(key, UNENFORCEABLE),
                    None => Ok(with_settings!(Unconfined::new(workspace))),
                }
            }
        }
    }

    /// The `network`, `secrets` and `env` of the table at `table`.
    pub(super) fn grants(
        &self,
        table: &[&str],
        network: Option<&NetworkKey>,
        secrets: &BTreeMap<String, Vec<String>>,
        env: &[String],
    ) -> Result<Grants> {
        let at = |keys: &[&'static str]| [table, keys].concat();
        let mut grants = Grants::default();
        grants.network = match network {
            Some(NetworkKey::Hosts(hosts)) => hosts.clone(),
            Some(NetworkKey::Open(_)) => vec!["open".into()],
            None => Vec::new(),
        };
        self.each(&at(&["network"]), &grants.network, hame_sandbox::check_network_entry)?;
        self.each(&at(&["env"]), env, hame_sandbox::check_variable)?;
        for (variable, hosts) in secrets {
            self.variable(&at(&["secrets"]), variable)?;
            let at = [table, &["secrets", variable]].concat();
            self.each(&at, hosts, hame_sandbox::check_secret_host)?;
            if hosts.is_empty() {
                return Err(self.document.error(&at, "list the hosts that may get its value"));
            } else if env.contains(variable) {
                return Err(self
                    .document
                    .error(&at, "it is in `env` too, which would pass its value in; remove it there"));
            }
        }
        if self.keys.sandbox.as_ref().is_some_and(|sandbox| sandbox.kind == KindKey::Unconfined) {
            if !secrets.is_empty() {
                return Err(self.document.error(&at(&["secrets"]), UNENFORCEABLE));
            } else if !grants.network.is_empty() && !grants.network.iter().any(|entry| entry == "open") {
                return Err(self.document.error(&at(&["network"]), UNENFORCEABLE));
            }
        }
        (grants.secrets, grants.env) = (secrets.clone(), env.to_vec());
        Ok(grants)
    }

    fn written_workspace(&self, keys: &SandboxKeys) -> Result<PathBuf> {
        self.document.resolve(&["sandbox", "workspace"], keys.workspace.as_deref().unwrap_or("."))
    }

    fn paths(&self, key: &str, written: &[String]) -> Result<Vec<PathBuf>> {
        written.iter().map(|path| self.document.resolve(&["sandbox", key], path)).collect()
    }

    /// People write `hide` from the workspace or from the file's folder, and to miss is the worse mistake, so a
    /// relative entry hides what it names from either.
    fn hidden(&self, keys: &SandboxKeys, granted: &[PathBuf]) -> Result<Vec<PathBuf>> {
        self.each(&["sandbox", "hide"], &keys.hide, |entry| Glob::new(entry).map(drop))?;
        let mut hidden: Vec<PathBuf> = keys.hide.iter().map(PathBuf::from).collect();
        for path in self.paths("hide", &keys.hide)? {
            let workspace = real(&self.written_workspace(keys)?);
            let entry = match path.strip_prefix(&workspace) {
                Ok(inside) => inside.to_owned(),
                Err(_) if granted.iter().any(|folder| path.starts_with(folder)) && !workspace.starts_with(&path) => {
                    path
                }
                Err(_) => continue,
            };
            if entry != Path::new("") && !hidden.contains(&entry) {
                hidden.push(entry);
            }
        }
        Ok(hidden)
    }
}

const UNENFORCEABLE: &str = "an unconfined sandbox cannot enforce this; remove it, or use kind = \"local\"";
