//! The program that sets a sandbox up and then serves it. `build.rs` compiles it and the library embeds it.
//!
//! ```text
//! hame
//!   └─ keeper                holds the namespaces' capabilities, and ends everything when hame ends
//!       └─ supervisor        only without namespaces: judges the calls that Landlock cannot
//!           └─ init          gives up every privilege, once; enforces the limits
//!               └─ worker    runs one command or file request at a time
//!                   └─ command
//! ```
//!
//! Each of these has a single thread whenever it forks, so forking is safe. In a container,
//! the engine takes the keeper's place.

#![cfg(any(not(test), helper))]

#[allow(dead_code, reason = "the library uses the rest")]
mod call;
#[path = "../src/files.rs"]
mod files;
mod init;
mod keeper;
mod mounts;
#[allow(dead_code, reason = "the library uses the other half")]
mod plan;
mod processes;
mod restrict;
mod supervisor;
mod sys;
mod watchdog;
#[allow(dead_code, reason = "the library uses the other half")]
mod wire;
mod worker;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

fn main() -> io::Result<()> {
    sys::start_clean();
    let mut arguments = std::env::args().skip(1);
    let mode = arguments.next().unwrap_or_default();
    if mode == plan::CONTAINER {
        let host = UnixStream::connect(arguments.next().unwrap_or_default())?;
        return init::run(init::Orders::receive(host)?.0, false);
    }
    let host = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    sys::detach_stdin()?;
    keeper::run(host, &mode)
}
