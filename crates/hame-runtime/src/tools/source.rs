//! Where tools come from that are not known until a session starts: MCP servers and skills.

use std::path::PathBuf;

use async_trait::async_trait;

use crate::workspace::program::Demands;
use crate::{Context, Result, Tool};

/// One value serves all of an agent's sessions. What belongs to one session lives in its tools' closures.
#[async_trait]
pub(crate) trait ToolSource: Send + Sync + 'static {
    /// Checks its settings before anything starts, and says what its commands and secrets demand.
    fn check(&self) -> Result<Vec<Demands>> {
        Ok(Vec::new())
    }

    /// The folders that the sandbox must show, read-only. It must not use the sandbox itself.
    async fn readable(&self, _context: &Context) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// What it offers to this session. An error fails the turn. Sources are asked side by side.
    async fn offer(&self, context: &Context) -> Result<Offer>;

    /// Ends its connections politely. They open again if they are needed.
    async fn close(&self) {}
}

pub(crate) type IsStale = Box<dyn Fn() -> bool + Send + Sync>;

#[derive(Default)]
pub(crate) struct Offer {
    /// In a stable order. One whose name is taken is left out, with a notice.
    pub tools: Vec<Tool>,
    /// Added to the instructions.
    pub instructions: String,
    /// What a person should know. Those that the last offer had too are not repeated.
    pub notices: Vec<String>,
    /// Once this is true, every source is asked again before the next step.
    pub stale: Option<IsStale>,
}
