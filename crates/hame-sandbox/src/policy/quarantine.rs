//! Renames what a command planted for the host to execute. Nothing is deleted.
//!
//! This runs with the host's rights in folders that commands can change, so it never follows a link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::git;
use super::guard::Kind;

const SUFFIX: &str = ".quarantined";
const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// Deals with a sensitive path that a command made. Returns a fact for each thing done or left undone.
pub(super) fn vet(path: &Path, kind: Kind) -> Vec<String> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Vec::new() };
    let shown = |path: &Path| path.display().to_string().escape_debug().to_string();
    let why = "programs on the host would execute it. Ask the user if it is needed";
    match open_folder(parent).and_then(|folder| vet_in(&folder, name, kind)) {
        Ok(renamed) => {
            let fact =
                |new: OsString| format!("The sandbox renamed a new file to {}, since {why}.", shown(&parent.join(new)));
            renamed.into_iter().map(fact).collect()
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        Err(error) => vec![format!("The sandbox could not set {} aside ({error}), though {why}.", shown(path))],
    }
}

/// Returns the new names, relative to `folder`.
fn vet_in(folder: &OwnedFd, name: &OsStr, kind: Kind) -> io::Result<Vec<OsString>> {
    let as_folder = || fs::openat(folder, name, READ | OFlags::DIRECTORY, Mode::empty()).ok();
    match kind {
        Kind::GitFolder if as_folder().is_some() => return Ok(Vec::new()),
        Kind::Commondir if text(folder, name).is_some_and(|text| text == "../..\n") => return Ok(Vec::new()),
        Kind::Hooks if let Some(hooks) = as_folder() => {
            let names = fs::Dir::read_from(&hooks)?.flatten().map(|hook| hook.file_name().to_bytes().to_vec());
            // No hook has a dot in its name, which leaves out the samples and what is set aside already.
            let names: Vec<_> = names.filter(|hook| !hook.contains(&b'.')).collect();
            let renamed = names.iter().map(|hook| set_aside(&hooks, OsStr::from_bytes(hook)));
            return renamed.map(|new| Ok(Path::new(name).join(new?).into())).collect();
        }
        Kind::Config if let Some(text) = text(folder, name) => {
            let Some(harmless) = git::made_harmless(&text) else { return Ok(Vec::new()) };
            let renamed = set_aside(folder, name)?;
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))?).write_all(harmless.as_bytes())?;
            return Ok(vec![renamed]);
        }
        _ => {}
    }
    Ok(vec![set_aside(folder, name)?])
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = READ | OFlags::DIRECTORY;
    let top = fs::open("/", flags, Mode::empty())?;
    Ok(path.iter().skip(1).try_fold(top, |folder, name| fs::openat(folder, name, flags, Mode::empty()))?)
}

/// The whole of a small regular file.
fn text(folder: &OwnedFd, name: &OsStr) -> Option<String> {
    let file = File::from(fs::openat(folder, name, READ, Mode::empty()).ok()?);
    file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() < git::MOST_BYTES)?;
    let mut text = String::new();
    file.take(git::MOST_BYTES).read_to_string(&mut text).ok().map(|_| text)
}

fn set_aside(folder: &OwnedFd, name: &OsStr) -> io::Result<OsString> {
    let candidates = (1_u64..).map(|count| {
        let mut new = name.to_owned();
        new.push(if count == 1 { SUFFIX.to_owned() } else { format!("{SUFFIX}-{count}") });
        new
    });
    let mut free = candidates.filter(|new| fs::statat(folder, new, AtFlags::SYMLINK_NOFOLLOW).is_err());
    let new = free.next().ok_or(Errno::EXIST)?;
    match fs::renameat(folder, name, folder, &new) {
        // The command may have locked the folder behind it.
        Err(Errno::ACCESS) => {
            let locked = Mode::from_raw_mode(fs::fstat(folder)?.st_mode);
            fs::chmodat(folder, ".", locked | Mode::RWXU, AtFlags::empty())?;
            fs::renameat(folder, name, folder, &new)?;
        }
        outcome => outcome?,
    }
    Ok(new)
}
