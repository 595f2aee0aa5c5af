//! Remembers each tool as it was first seen, so that a server cannot change one unnoticed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::state_file::StateFile;
use crate::{Definition, Error};

/// The pinned tools of one server.
#[derive(Clone, Debug)]
pub struct Pins(StateFile);

/// Whole definitions rather than hashes, so that a change can be shown. A tool that disappears keeps its pin.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    tools: BTreeMap<String, Definition>,
}

/// A tool that is no longer what was pinned.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The server's own name for it.
    pub tool: String,
    pinned: Definition,
    now: Definition,
}

impl Change {
    /// A unified diff of the description, annotations and schema, with invisible characters spelled out.
    pub fn diff(&self) -> String {
        let (old, new) = (self.pinned.spelled_out(), self.now.spelled_out());
        let diff = similar::TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
        // Enough context that the whole of the new description is in it.
        diff.unified_diff().context_radius(new.lines().count()).header("pinned", "now").to_string()
    }
}

impl Pins {
    /// The pins, under hame's state folder, of the server that `identity` stands for: its URL or its command.
    pub fn new(home: &Path, identity: &str) -> Self {
        Self(StateFile::new(home.join("mcp/pins"), identity))
    }

    /// The file that holds them.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Pins the tools that are new, and gives those that have changed.
    pub async fn check(&self, tools: &[Definition]) -> Result<Vec<Change>, Error> {
        let stored: Stored = self.0.read()?;
        if tools.iter().all(|tool| stored.tools.contains_key(&tool.name)) {
            return Ok(stored.changes(tools));
        }
        self.update(tools, false).await
    }

    /// Pins all of `tools` as they are now, and gives those that had changed.
    pub async fn accept(&self, tools: &[Definition]) -> Result<Vec<Change>, Error> {
        self.update(tools, true).await
    }

    async fn update(&self, tools: &[Definition], accept: bool) -> Result<Vec<Change>, Error> {
        let _lock = self.0.lock().await?;
        let mut stored: Stored = self.0.read()?;
        let changes = stored.changes(tools);
        for tool in tools {
            if accept || !stored.tools.contains_key(&tool.name) {
                stored.tools.insert(tool.name.clone(), tool.clone());
            }
        }
        self.0.write(&stored)?;
        Ok(changes)
    }
}

impl Stored {
    fn changes(&self, tools: &[Definition]) -> Vec<Change> {
        let changed = |now: &Definition| {
            let pinned = self.tools.get(&now.name).filter(|&pinned| pinned != now)?;
            Some(Change { tool: now.name.clone(), pinned: pinned.clone(), now: now.clone() })
        };
        tools.iter().filter_map(changed).collect()
    }
}
