//! The temporary folder that holds a worker's private copies.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "hame-worker-";
const LOCK: &str = "lock";

/// It is removed when dropped; or, if its process was killed, when the next worker starts on the machine.
pub(super) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let made = tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
        // The lock gets its name only once it is held, so that no other worker takes this one for dead.
        let (draft, path) = (made.path().join("new"), made.path().canonicalize()?);
        let lock = File::create(&draft)?;
        lock.lock()?;
        fs::rename(draft, path.join(LOCK))?;
        let (owner, _) = (lock.metadata()?.uid(), made.keep());
        std::thread::Builder::new().spawn(move || remove_those_of_dead_workers(owner))?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn remove_those_of_dead_workers(owner: u32) {
    for entry in fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == owner)
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            remove(&entry.path());
        }
    }
}

/// Removes a folder, also one with read-only folders inside, such as Go leaves.
pub(super) fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
        }
        let _ = fs::remove_dir_all(folder);
    }
}
