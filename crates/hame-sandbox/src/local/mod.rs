//! The sandbox that this machine's own kernel enforces.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::settings::{Settings, builder_methods};
use crate::{Needs, Sandbox, SandboxError, Traits, Workspace};

/// Confines commands to a folder, with no network and a clean environment unless more is granted.
#[derive(Clone, Debug)]
pub struct LocalSandbox {
    settings: Settings,
}

impl LocalSandbox {
    /// Works in the folder `workspace`.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self { settings: Settings::new(workspace.into()) }
    }

    builder_methods!();
}

#[async_trait]
impl Sandbox for LocalSandbox {
    async fn start(&self, _: &Needs) -> Result<Box<dyn Workspace>, SandboxError> {
        Err(SandboxError::new("this build has no local sandbox; use kind = \"unconfined\""))
    }

    fn traits(&self) -> Traits {
        self.settings.traits()
    }
}
