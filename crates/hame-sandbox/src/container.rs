//! The sandbox that Docker or Podman enforces.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::settings::{SandboxKind, Settings, builder_methods, with_environment};
use crate::{Needs, Sandbox, SandboxError, Traits, Workspace};

/// A sandbox that runs commands in one Docker or Podman container for each session.
///
/// Use it when the agent needs programs that this machine lacks. It has the settings of [`LocalSandbox`](crate::LocalSandbox).
///
/// ```
/// # mod hame { pub use hame_sandbox::*; }
/// use hame::ContainerSandbox;
///
/// let sandbox = ContainerSandbox::new("python:3.13", ".").setup("python -m venv .venv");
/// ```
#[derive(Clone, Debug)]
pub struct ContainerSandbox {
    settings: Settings,
}

impl ContainerSandbox {
    /// Works in the folder `workspace`, mounted at its own path in a container of `image`.
    pub fn new(image: impl Into<String>, workspace: impl Into<PathBuf>) -> Self {
        Settings { image: Some(image.into()), ..Settings::new(workspace.into()) }.into()
    }

    builder_methods!();
}

with_environment!(ContainerSandbox);

impl From<Settings> for ContainerSandbox {
    fn from(settings: Settings) -> Self {
        Self { settings: Settings { kind: SandboxKind::Container, ..settings } }
    }
}

#[async_trait]
impl Sandbox for ContainerSandbox {
    async fn start(&self, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
        let image = self.settings.image.as_deref().unwrap_or_default();
        #[cfg(helper)]
        return crate::linux::container::start(image, &self.settings, needs).await;
        #[cfg(not(helper))]
        {
            let _ = needs;
            Err(SandboxError::new(format!(
                "a container of {image} needs hame and the engine on the same 64-bit Linux; use kind = \"local\""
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
        // It may install into the container, which does not last.
        Traits { setup_lasts: false, ..self.settings.traits() }
    }
}
