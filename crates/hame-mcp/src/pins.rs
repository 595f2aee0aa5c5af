//! Remembers each tool as it was first seen, so that a server cannot change one unnoticed.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::state_file::StateFile;
use crate::{Definition, Error};

const PINS: &str = "mcp/pins";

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
        Self(StateFile::new(home.join(PINS), identity))
    }

    /// Notes that they show what the server lists for `owner`, so that they are erased with that user's data.
    pub fn note_owner(&self, home: &Path, owner: &str) -> io::Result<()> {
        let folder = owner_folder(home, owner);
        fs::DirBuilder::new().mode(0o700).recursive(true).create(&folder)?;
        fs::write(folder.join(self.path().file_name().unwrap_or_default()), "")
    }

    /// Erases the pins that were noted for `owner`.
    pub fn erase_owned_by(home: &Path, owner: &str) -> io::Result<()> {
        let folder = owner_folder(home, owner);
        if !folder.exists() {
            return Ok(());
        }
        for note in fs::read_dir(&folder)? {
            match fs::remove_file(home.join(PINS).join(note?.file_name())) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        fs::remove_dir_all(folder)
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

/// It holds an empty file for each of the owner's pins, of the same name.
fn owner_folder(home: &Path, owner: &str) -> PathBuf {
    home.join("mcp/owners").join(blake3::hash(owner.as_bytes()).to_hex().as_str())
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
