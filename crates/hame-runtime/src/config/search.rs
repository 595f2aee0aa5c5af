//! Where configs are: the user's own, and a project's, from a folder up to its repository's root.

use std::path::{Path, PathBuf};

use super::Document;
use crate::workspace::folders::own_config_folder;
use crate::{Error, Result, real};

/// The name of the file that hame looks for.
pub const FILE_NAME: &str = "hame.toml";

/// The user's own file, if there is one.
pub(super) fn own_file() -> Result<Option<Document>> {
    own_file_path().map(read_regular).transpose()
}

/// Whether the user has a file of defaults, such as `~/.config/hame/hame.toml`.
pub fn has_own_file() -> bool {
    own_file_path().is_some()
}

/// A link that leads nowhere counts, so that its rules are not dropped in silence.
fn own_file_path() -> Option<PathBuf> {
    Some(own_config_folder()?.join(FILE_NAME)).filter(|path| path.symlink_metadata().is_ok())
}

/// The nearest `hame.toml`, from `folder` up to the root of its repository. It may be a stranger's, and is not trusted.
pub fn find_file(folder: &Path) -> Result<Option<Document>> {
    nearest_file(folder).map(read_regular).transpose()
}

pub(super) fn nearest_file(folder: &Path) -> Option<PathBuf> {
    let folder = real(folder);
    let top = repository_root(&folder).unwrap_or(&folder);
    let own_folder = own_config_folder().map(|own| real(&own));
    let folders = folder.ancestors().take_while(|above| above.starts_with(top));
    let mut files = folders.filter(|above| Some(*above) != own_folder.as_deref()).map(|above| above.join(FILE_NAME));
    files.find(|file| file.symlink_metadata().is_ok())
}

/// Each `hame.toml` above `folder`, the nearest first, if there is no repository to say where the project ends.
pub(super) fn files_above_loose_folder(folder: &Path) -> Vec<PathBuf> {
    let folder = real(folder);
    if repository_root(&folder).is_some() {
        return Vec::new();
    }
    folder.ancestors().skip(1).map(|above| above.join(FILE_NAME)).filter(|file| file.is_file()).collect()
}

/// The workspace when no file and no option names one.
pub(super) fn default_workspace(folder: &Path) -> PathBuf {
    let folder = real(folder);
    // Anyone can make a `/tmp/.git`, and the workspace must not widen to it.
    let may_widen = |root: &&Path| !holds_home(root) && owner(&root.join(".git")) == owner(&folder);
    repository_root(&folder).filter(may_widen).unwrap_or(&folder).to_owned()
}

/// Whether this real path is the home folder, or lies above it.
pub(super) fn holds_home(folder: &Path) -> bool {
    folder.parent().is_none() || dirs::home_dir().is_some_and(|home| real(&home).starts_with(folder))
}

fn repository_root(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").is_file() || above.join(".git/HEAD").exists())
}

#[cfg(unix)]
fn owner(path: &Path) -> Option<u32> {
    path.symlink_metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::uid(&metadata))
}

#[cfg(not(unix))]
fn owner(_: &Path) -> Option<u32> {
    None
}

/// A pipe or a device could block for ever.
pub(super) fn read_regular(path: impl AsRef<Path>) -> Result<Document> {
    let path = path.as_ref();
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::config(format!("{} is not a regular file; remove it, or pass --config", path.display())));
    }
    Document::read(path)
}
