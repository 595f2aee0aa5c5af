//! The sandbox that this machine's own kernel enforces.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::settings::{SandboxKind, Settings, builder_methods, with_environment};
use crate::{Needs, Sandbox, SandboxError, Traits, Workspace};

/// A sandbox on this machine, which needs no daemon and no root. Give it to `Harness::sandbox`.
///
/// Commands can write only in the workspace and in private folders. They get no network and none of your environment
/// variables, unless you grant more. Nothing starts until a session first needs it.
///
/// ```
/// # mod hame { pub use hame_sandbox::*; }
/// use hame::LocalSandbox;
///
/// let sandbox = LocalSandbox::new(".")
///     .network(["pypi.org", "files.pythonhosted.org", "api.github.com"])
///     .secret("GITHUB_TOKEN", ["api.github.com"])
///     .hide([".env"])
///     .memory_mb(4096);
/// ```
#[derive(Clone, Debug)]
pub struct LocalSandbox {
    settings: Settings,
}

impl LocalSandbox {
    /// Works in the folder `workspace`.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Settings::new(workspace.into()).into()
    }

    builder_methods!();
}

with_environment!(LocalSandbox);

impl From<Settings> for LocalSandbox {
    fn from(settings: Settings) -> Self {
        Self { settings: Settings { kind: SandboxKind::Local, ..settings } }
    }
}

#[async_trait]
impl Sandbox for LocalSandbox {
    async fn start(&self, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
        #[cfg(helper)]
        return Ok(crate::linux::start(&self.settings, needs).await?.0);
        #[cfg(target_os = "macos")]
        return crate::macos::start(&self.settings, needs, crate::macos::SANDBOX_EXEC.as_ref());
        #[cfg(not(any(helper, target_os = "macos")))]
        {
            let _ = needs;
            let (system, machine) = (std::env::consts::OS, std::env::consts::ARCH);
            Err(SandboxError::new(format!(
                "there is no local sandbox for {system} on {machine}; run hame on 64-bit Linux (WSL 2 will do) or macOS"
            )))
        }
    }

    fn check(&self, needs: &Needs) -> Result<(), SandboxError> {
        self.settings.check(needs)
    }

    fn spec(&self) -> Option<&Settings> {
        Some(&self.settings)
    }

    fn traits(&self) -> Traits {
        self.settings.traits()
    }
}
