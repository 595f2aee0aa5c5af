//! The sandbox that Docker or Podman enforces.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::settings::{Settings, builder_methods, with_environment};
use crate::{Needs, Sandbox, SandboxError, Traits, Workspace};

/// Runs commands in one Docker or Podman container for each session.
#[derive(Clone, Debug)]
pub struct ContainerSandbox {
    image: String,
    settings: Settings,
}

impl ContainerSandbox {
    /// Works in the folder `workspace`, mounted at its own path in a container of `image`.
    pub fn new(image: impl Into<String>, workspace: impl Into<PathBuf>) -> Self {
        Self { image: image.into(), settings: Settings::new(workspace.into()) }
    }

    builder_methods!();
}

with_environment!(ContainerSandbox);

#[async_trait]
impl Sandbox for ContainerSandbox {
    async fn start(&self, needs: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
        #[cfg(helper)]
        return crate::linux::container::start(&self.image, &self.settings, needs).await;
        #[cfg(not(helper))]
        {
            let _ = needs;
            Err(SandboxError::new(format!(
                "a container of {} needs hame and the engine on the same 64-bit Linux; use kind = \"local\"",
                self.image
            )))
        }
    }

    fn check(&self, needs: &Needs) -> Result<(), SandboxError> {
        self.settings.check(needs)
    }

    fn traits(&self) -> Traits {
        // It may install into the container, which does not last.
        Traits { setup_lasts: false, ..self.settings.traits() }
    }
}
