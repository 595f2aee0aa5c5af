//! Walks, hashes and copies a task's folders. Links are kept as links.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

/// Everything under `folder`, by relative path, each folder before what it holds.
pub fn walk(folder: &Path) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let (mut found, mut folders) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(relative) = folders.pop() {
        for entry in fs::read_dir(folder.join(&relative))? {
            let entry = entry?;
            let (path, metadata) = (relative.join(entry.file_name()), entry.metadata()?);
            folders.extend(metadata.is_dir().then(|| path.clone()));
            found.push((path, metadata));
        }
    }
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

pub fn is_executable(metadata: &Metadata) -> bool {
    metadata.permissions().mode() & 0o100 != 0
}

pub fn hash(folder: &Path, hasher: &mut blake3::Hasher) -> io::Result<()> {
    for (path, metadata) in walk(folder)? {
        hasher.update(path.as_os_str().as_encoded_bytes()).update(&[0, is_executable(&metadata).into()]);
        if metadata.is_file() {
            hasher.update(&metadata.len().to_le_bytes()).update_reader(fs::File::open(folder.join(path))?)?;
        } else if metadata.is_symlink() {
            hasher.update(fs::read_link(folder.join(path))?.as_os_str().as_encoded_bytes());
        }
    }
    Ok(())
}

/// Copies what `from` holds into the empty folder `to`.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    for (path, metadata) in walk(from)? {
        let (source, copy) = (from.join(&path), to.join(&path));
        if metadata.is_dir() {
            fs::create_dir(copy)?;
        } else if metadata.is_symlink() {
            symlink(fs::read_link(source)?, copy)?;
        } else if metadata.is_file() {
            fs::copy(source, &copy)?;
            // A suite may be installed read-only, and the agent must still be able to work.
            fs::set_permissions(copy, fs::Permissions::from_mode(metadata.permissions().mode() | 0o200))?;
        }
    }
    Ok(())
}
