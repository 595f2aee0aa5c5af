//! What reading snapshots gives to the user.

use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

/// A file or folder that was left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SkippedFile {
    /// Its path, from the workspace.
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    /// Why, such as `hidden` or `too large`.
    pub reason: String,
}

/// JSON has no room for a name that is not UTF-8.
fn lossy_path<S: Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// What a session or a turn changed in its workspace, `.git` and ignored files aside.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// A patch that `git apply` takes. It is empty if nothing changed.
    pub patch: String,
    /// Files that changed and are not in it, such as one whose patch would show a secret.
    pub left_out: Vec<SkippedFile>,
}
