//! Starts the helper that `build.rs` compiled, without forking this process and without installing anything.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::OnceLock;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::channel::Channel;
use crate::outside::Outside;

static HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper"));
const NAME: &str = "hame-sandbox";

/// Starts a keeper, and returns the socket on which it awaits its plan.
pub(super) fn start(mode: &str, outside: &Outside) -> io::Result<Channel> {
    static IN_MEMORY: OnceLock<Option<File>> = OnceLock::new();
    let (channel, theirs) = Channel::pair()?;
    let memory = IN_MEMORY.get_or_init(|| in_memory().ok()).as_ref();
    let started = memory.map(|file| spawn(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), mode, &theirs));
    if !matches!(started, Some(Ok(()))) {
        // Some machines forbid running a program from memory.
        spawn(&in_cache(outside)?, mode, &theirs)?;
    }
    Ok(channel)
}

/// With no `pre_exec`, `std` uses `posix_spawn`, whose cost does not grow with this process. Tokio reaps the child.
fn spawn(program: &Path, mode: &str, socket: &UnixStream) -> io::Result<()> {
    let mut command = tokio::process::Command::new(program);
    command.arg0(NAME).arg(mode).env_clear().current_dir("/");
    command.stdin(OwnedFd::from(socket.try_clone()?)).stdout(Stdio::null()).stderr(Stdio::null());
    command.spawn().map(drop)
}

fn in_memory() -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    // Kernels before 6.3 do not know the flag, and later ones may need it.
    let mut file = File::from(memfd_create(NAME, flags | MemfdFlags::EXEC).or_else(|_| memfd_create(NAME, flags))?);
    file.write_all(HELPER)?;
    fcntl_add_seals(&file, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
    Ok(file)
}

fn in_cache(outside: &Outside) -> io::Result<PathBuf> {
    let cache = outside.get("XDG_CACHE_HOME").map(PathBuf::from).or(outside.home().map(|home| home.join(".cache")));
    let folder = cache.ok_or_else(|| io::Error::other("there is no HOME in which to keep the helper"))?.join("hame");
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let metadata = folder.metadata()?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("others can write to {}, which must hold the helper", folder.display())));
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(HELPER);
    let path = folder.join(format!("{NAME}-{:016x}", hasher.finish()));
    if !fs::read(&path).is_ok_and(|found| found == HELPER) {
        write_to(&path)?;
    }
    Ok(path)
}

pub(super) fn write_to(path: &Path) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(HELPER)?;
    file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
    Ok(file.into_temp_path().persist(path)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cached_helper_that_was_changed_is_written_again() {
        let home = tempfile::tempdir().unwrap();
        let outside = [("HOME".into(), home.path().into())].into_iter().collect();
        fs::write(in_cache(&outside).unwrap(), "something else").unwrap();
        assert!(fs::read(in_cache(&outside).unwrap()).unwrap() == HELPER);
    }
}
