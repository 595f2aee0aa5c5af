//! The keys of `[sandbox]`, which every built-in kind shares.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::outside::{Outside, check_variable};
use crate::{Access, Grants, Needs, SandboxError, Traits, check_network_entry, check_secret_host};

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub workspace: PathBuf,
    pub access: Access,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    pub grants: Grants,
    pub setup: Option<String>,
    pub setup_time: Option<Duration>,
    pub memory_mb: Option<u64>,
    pub processes: Option<u32>,
    pub force: bool,
    pub outside: Option<Outside>,
}

impl Settings {
    pub fn new(workspace: PathBuf) -> Self {
        Self { workspace, ..Self::default() }
    }

    pub fn outside(&self) -> Outside {
        self.outside.clone().unwrap_or_else(Outside::current)
    }

    pub fn traits(&self) -> Traits {
        let outside = self.outside();
        let folder = outside.expand(&self.workspace);
        Traits {
            folder: Some(std::path::absolute(&folder).unwrap_or(folder)),
            access: self.access,
            unconfined: false,
            setup: self.setup.clone(),
            setup_time: self.setup_time,
            setup_lasts: true,
            hidden: self.hide.iter().map(|path| outside.expand(path)).collect(),
            secrets: self.grants.secrets.keys().cloned().collect(),
        }
    }

    /// Finds the mistakes that show without starting anything.
    pub fn check(&self, needs: &Needs) -> Result<(), SandboxError> {
        self.root(needs, &self.outside())?;
        if self.memory_mb == Some(0) || self.processes == Some(0) {
            return Err(SandboxError::new("`memory_mb` and `processes` must be above 0; leave one out for no limit"));
        }
        let Grants { network, secrets, .. } = self.grants(needs)?;
        let wrong = |key: &'static str| move |why| SandboxError::new(format!("in `{key}`, {why}"));
        network.iter().try_for_each(|entry| check_network_entry(entry)).map_err(wrong("network"))?;
        secrets.values().flatten().try_for_each(|host| check_secret_host(host)).map_err(wrong("secrets"))
    }

    /// The real path of the folder that this session works in.
    pub fn root(&self, needs: &Needs, outside: &Outside) -> Result<PathBuf, SandboxError> {
        let given = outside.expand(needs.folder.as_deref().unwrap_or(&self.workspace));
        let unusable = |why: &dyn std::fmt::Display| {
            SandboxError::new(format!("cannot use {} as the workspace: {why}; check `workspace`", given.display()))
        };
        let root = Path::canonicalize(&given).map_err(|error| unusable(&error))?;
        if root.is_dir() { Ok(root) } else { Err(unusable(&"it is not a folder")) }
    }

    /// A tool's own grants if it has them, or else the shell's.
    pub fn grants<'a>(&'a self, needs: &'a Needs) -> Result<&'a Grants, SandboxError> {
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
            self.settings.setup_time = Some(std::time::Duration::from_secs(seconds));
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
