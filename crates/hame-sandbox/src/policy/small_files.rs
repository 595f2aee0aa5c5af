//! Reads files that a command may have replaced with anything.

use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The largest file of settings that is read.
const MOST_BYTES: u64 = 1 << 20;

/// The start of a regular file. It never waits, even if the path is a pipe.
pub(super) fn read_bytes(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()?;
    file.metadata().ok().filter(Metadata::is_file)?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub(super) fn read_small(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&read_bytes(path, MOST_BYTES)?).trim_start_matches('\u{feff}').to_owned())
}
