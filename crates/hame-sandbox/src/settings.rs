//! The keys of `[sandbox]`, which every built-in kind shares.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::outside::{Outside, check_variable};
use crate::{Access, Grants, Needs, SandboxError, Traits, hosts};

/// Ten years: more than any real wait, and safe to add to a clock.
pub(crate) const MOST_SECONDS: u32 = 315_360_000;

/// The keys of a built-in sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// What enforces it.
    pub kind: SandboxKind,
    /// The image, for `kind = "container"`.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The folder that the agent works in. Default: this file's folder.
    #[serde(serialize_with = "write_path")]
    pub workspace: PathBuf,
    /// "full", "files" (no shell), or "none" (only for your own tools and hooks).
    pub access: Access,
    /// More paths to read.
    #[serde(serialize_with = "write_paths")]
    #[schemars(inner(length(min = 1)))]
    pub read: Vec<PathBuf>,
    /// More paths to write.
    #[serde(serialize_with = "write_paths")]
    #[schemars(inner(length(min = 1)))]
    pub write: Vec<PathBuf>,
    /// Paths that no tool can read, the shell included.
    #[serde(serialize_with = "write_paths")]
    #[schemars(inner(length(min = 1)))]
    pub hide: Vec<PathBuf>,
    /// The shell's `network`, `secrets` and `env`.
    #[serde(flatten)]
    pub grants: Grants,
    /// A shell line to run once, before the first call.
    pub setup: Option<String>,
    /// How long `setup` may take. Default: 900.
    #[schemars(range(max = MOST_SECONDS), extend("exclusiveMinimum" = 0))]
    pub setup_seconds: Option<f64>,
    /// The most memory, in MB.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub memory_mb: Option<u64>,
    /// The most processes.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub processes: Option<u32>,
    /// Accepts `/` or the home folder as the workspace, which is refused otherwise.
    pub force: bool,
    #[serde(skip)]
    pub(crate) outside: Option<Outside>,
}

/// What enforces a built-in sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SandboxKind {
    /// This machine's kernel.
    #[default]
    Local,
    /// Docker or Podman.
    Container,
    /// Nothing.
    Unconfined,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Network {
    Hosts(Vec<String>),
    Open(Open),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Open {
    Open,
}

pub(crate) fn read_network<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match Network::deserialize(deserializer)? {
        Network::Hosts(hosts) => hosts,
        Network::Open(Open::Open) => vec![hosts::OPEN.into()],
    })
}

/// A path need not be UTF-8, and is written out only to be checked.
fn write_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

fn write_paths<S: Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

impl Settings {
    pub(crate) fn new(workspace: PathBuf) -> Self {
        Self { workspace, ..Self::default() }
    }

    pub(crate) fn outside(&self) -> Outside {
        self.outside.clone().unwrap_or_else(Outside::current)
    }

    pub(crate) fn traits(&self) -> Traits {
        let outside = self.outside();
        let folder = outside.expand(&self.workspace);
        Traits {
            folder: Some(std::path::absolute(&folder).unwrap_or(folder)),
            access: self.access,
            unconfined: false,
            setup: self.setup.clone(),
            setup_time: self.setup_seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
            setup_lasts: true,
            hidden: self.hide.iter().map(|path| outside.expand(path)).collect(),
            secrets: self.grants.secrets.keys().cloned().collect(),
        }
    }

    /// Finds a workspace that cannot be used.
    pub(crate) fn check(&self, needs: &Needs) -> Result<(), SandboxError> {
        self.root(needs, &self.outside()).map(drop)
    }

    /// The real path of the folder that this session works in.
    pub(crate) fn root(&self, needs: &Needs, outside: &Outside) -> Result<PathBuf, SandboxError> {
        let given = outside.expand(needs.folder.as_deref().unwrap_or(&self.workspace));
        let unusable = |why: &dyn std::fmt::Display| {
            SandboxError::new(format!("cannot use {} as the workspace: {why}; check `workspace`", given.display()))
        };
        let root = Path::canonicalize(&given).map_err(|error| unusable(&error))?;
        if root.is_dir() { Ok(root) } else { Err(unusable(&"it is not a folder")) }
    }

    /// A tool's own grants if it has them, or else the shell's.
    pub(crate) fn grants<'a>(&'a self, needs: &'a Needs) -> Result<&'a Grants, SandboxError> {
        let grants = needs.grants.as_ref().unwrap_or(&self.grants);
        for name in grants.env.iter().chain(grants.secrets.keys()) {
            check_variable(name).map_err(SandboxError::new)?;
        }
        match grants.env.iter().find(|name| grants.secrets.contains_key(*name)) {
            Some(name) => Err(SandboxError::new(format!(
                "{name} is in both `env` and `secrets`; take it out of `env`, which would pass its value in"
            ))),
            None => Ok(grants),
        }
    }
}

/// For hame's own tests. The `hame` crate does not export it.
pub trait WithEnvironment {
    /// Stands in for this process's environment, so that tests in one process can each have a home of their own.
    fn outside_environment(self, variables: Vec<(OsString, OsString)>) -> Self;
}

macro_rules! with_environment {
    ($sandbox:ty) => {
        impl $crate::WithEnvironment for $sandbox {
            fn outside_environment(mut self, variables: Vec<(std::ffi::OsString, std::ffi::OsString)>) -> Self {
                self.settings.outside = Some(variables.into_iter().collect());
                self
            }
        }
    };
}

/// Gives a type with a `settings` field one builder method for each key of `[sandbox]`.
macro_rules! builder_methods {
    () => {
        /// Which built-in tools the model gets. The default is all of them.
        pub fn access(mut self, access: $crate::Access) -> Self {
            self.settings.access = access;
            self
        }

        /// Adds files and folders that can be read, at their own paths. `~` is the home folder.
        pub fn read(mut self, paths: impl IntoIterator<Item = impl Into<std::path::PathBuf>>) -> Self {
            self.settings.read.extend(paths.into_iter().map(Into::into));
            self
        }

        /// Adds files and folders that can be read and written, at their own paths.
        pub fn write(mut self, paths: impl IntoIterator<Item = impl Into<std::path::PathBuf>>) -> Self {
            self.settings.write.extend(paths.into_iter().map(Into::into));
            self
        }

        /// Adds paths and globs that no tool can read. A relative one starts at the workspace.
        pub fn hide(mut self, paths: impl IntoIterator<Item = impl Into<std::path::PathBuf>>) -> Self {
            self.settings.hide.extend(paths.into_iter().map(Into::into));
            self
        }

        /// Adds hosts that can be reached: `example.com`, `*.github.com`, `db.example.com:8080`, or `open` for all.
        /// No port means 80 and 443.
        pub fn network(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.settings.grants.network.extend(hosts.into_iter().map(Into::into));
            self
        }

        /// Adds the names of environment variables that are passed in.
        pub fn env(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.settings.grants.env.extend(names.into_iter().map(Into::into));
            self
        }

        /// Adds a secret. Inside, the variable `name` holds a placeholder, which is swapped for the value in the
        /// headers of requests to `hosts`. [`network`](Self::network) must allow them too.
        pub fn secret(mut self, name: impl Into<String>, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.settings.grants.secrets.entry(name.into()).or_default().extend(hosts.into_iter().map(Into::into));
            self
        }

        /// A shell line to run once, before the first call.
        pub fn setup(mut self, line: impl Into<String>) -> Self {
            self.settings.setup = Some(line.into());
            self
        }

        /// How long [`setup`](Self::setup) may take. The default is 900.
        pub fn setup_seconds(mut self, seconds: u64) -> Self {
            self.settings.setup_seconds = Some(seconds.min($crate::settings::MOST_SECONDS.into()) as f64);
            self
        }

        /// The most memory that all processes inside may hold together. The default is no limit.
        pub fn memory_mb(mut self, megabytes: u64) -> Self {
            self.settings.memory_mb = Some(megabytes);
            self
        }

        /// The most processes and threads that may exist inside at once.
        pub fn processes(mut self, count: u32) -> Self {
            self.settings.processes = Some(count);
            self
        }

        /// Accepts `/` or the home folder as the workspace, which is refused otherwise.
        pub fn force(mut self, force: bool) -> Self {
            self.settings.force = force;
            self
        }
    };
}
pub(crate) use {builder_methods, with_environment};
