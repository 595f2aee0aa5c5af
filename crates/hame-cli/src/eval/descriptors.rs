//! Keeps an eval within the limit on open files, so that no variant fails for want of one.

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

/// A run's sandbox, commands, servers and connections, with room to spare.
const FOR_A_RUN: u64 = 64;
const FOR_THE_REST: u64 = 32;

/// How many of `wanted` runs can go side by side, once the limit has been raised as far as they need and it may be.
pub fn room_for(wanted: usize) -> usize {
    let needed = FOR_THE_REST + FOR_A_RUN * wanted as u64;
    let mut limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|current| current < needed) {
        limit.current = Some(limit.maximum.map_or(needed, |maximum| maximum.min(needed)));
        // If it fails, the old limit decides.
        setrlimit(Resource::Nofile, limit).ok();
    }
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(needed).min(needed);
    (allowed.saturating_sub(FOR_THE_REST) / FOR_A_RUN).max(1) as usize
}

/// Whether an error of hame's quotes the system's own refusal to open one more file.
pub fn ran_out(error: &str) -> bool {
    [Errno::MFILE, Errno::NFILE].into_iter().any(|errno| error.contains(&std::io::Error::from(errno).to_string()))
}
