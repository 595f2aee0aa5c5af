//! File access with the rights of the calling process. The helper compiles this too, so it uses `std` alone.

use std::fs::{self, File, Metadata, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

/// As many links as Linux follows in one path.
const MOST_LINKS: usize = 40;

pub fn require_regular(metadata: &Metadata) -> io::Result<()> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    }
}

/// Where an absolute path leads, whether or not its end exists. `on_link` hears of each link on the way.
pub fn resolve(path: &Path, mut on_link: impl FnMut(&Path)) -> io::Result<PathBuf> {
    let (mut done, mut links) = (PathBuf::with_capacity(path.as_os_str().len()), 0);
    let mut redirected;
    let mut components = path.components();
    while let Some(first) = components.next() {
        match first {
            Component::CurDir => {}
            Component::ParentDir => drop(done.pop()),
            Component::Prefix(_) | Component::RootDir => done.push(first),
            Component::Normal(name) => {
                done.push(name);
                if let Ok(target) = fs::read_link(&done) {
                    links += 1;
                    if links > MOST_LINKS {
                        return Err(io::Error::other("too many levels of symbolic links"));
                    }
                    on_link(&done);
                    done.pop();
                    redirected = target.join(components.as_path());
                    components = redirected.components();
                }
            }
        }
    }
    Ok(done)
}

/// Replaces or creates the regular file to which an absolute path leads, so that a reader sees all or nothing of it.
/// A file with several names is changed in place.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let path = resolve(path, |_| {})?;
    let folder = path.parent().ok_or(ErrorKind::IsADirectory)?;
    let old = match fs::metadata(&path) {
        Ok(metadata) => {
            require_regular(&metadata)?;
            // A rename would replace even a file that may not be written.
            match OpenOptions::new().write(true).open(&path) {
                Err(error) if error.kind() != ErrorKind::ExecutableFileBusy => return Err(error),
                _ => Some(metadata),
            }
        }
        Err(error) if error.kind() == ErrorKind::NotFound => fs::create_dir_all(folder).map(|()| None)?,
        Err(error) => return Err(error),
    };
    // A rename would part the file from its other names.
    #[cfg(unix)]
    if old.as_ref().is_some_and(|old| std::os::unix::fs::MetadataExt::nlink(old) > 1) {
        return fs::write(&path, content);
    }
    let temporary = folder.join(format!(".hame-{:016x}", RandomState::new().hash_one(&path)));
    let outcome = fill(&temporary, old.as_ref(), content).and_then(|()| fs::rename(&temporary, &path));
    let Err(error) = outcome else { return Ok(()) };
    let _ = fs::remove_file(&temporary);
    match error.kind() {
        // A file that was granted without its folder can only be changed in place.
        ErrorKind::ResourceBusy | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem if old.is_some() => {
            fs::write(&path, content)
        }
        _ => Err(error),
    }
}

fn fill(temporary: &Path, old: Option<&Metadata>, content: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(temporary)?;
    if let Some(old) = old {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root can give a file away; anyone else gets what an editor would leave.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        }
        file.set_permissions(old.permissions())?;
    }
    file.write_all(content)
}
