//! Serves one request at a time, with exactly a command's rights.
//!
//! As a subreaper it remains the ancestor of all that a command starts, however that detaches itself. It serves the
//! next request only if nothing is left, so it never kills what an earlier command left running.

use std::ffi::{OsString, c_int};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;

use crate::supervisor::Client;
use crate::wire::{self, Message, Received, reply, request};
use crate::{files, processes, sys};

/// Takes a byte whenever a child ends.
static ALARM: OnceLock<UnixStream> = OnceLock::new();

extern "C" fn ring(_: c_int) {
    if let Some(mut alarm) = ALARM.get() {
        let _ = alarm.write(&[0]);
    }
}

/// Keeps a command's `pkill` or `kill -1` from ending the helper. A handler, unlike ignoring, is not inherited.
pub fn survive_stray_signals() {
    extern "C" fn nothing(_: c_int) {}
    const HUP_INT_QUIT_USR1_USR2_TERM: [c_int; 6] = [1, 2, 3, 10, 12, 15];
    for signal in HUP_INT_QUIT_USR1_USR2_TERM {
        // SAFETY: the handler does nothing.
        unsafe { sys::handle_signal(signal, nothing) };
    }
}

pub fn run(host: &UnixStream, root: &Path) -> io::Result<()> {
    sys::prctl(sys::PR_SET_CHILD_SUBREAPER, 1)?;
    let (bell, alarm) = UnixStream::pair()?;
    alarm.set_nonblocking(true)?;
    let _ = ALARM.set(alarm);
    // SAFETY: the handler makes one atomic load and one `send`.
    unsafe { sys::handle_signal(sys::SIGCHLD, ring) };

    while let Ok(mut received) = wire::receive(host) {
        let (mut done, mut file, mut stays) = (Message::new(reply::DONE), None, true);
        let outcome = match received.number()? {
            request::RUN => start(received, root).map(|command| {
                let Some(code) = wait(command, host, &bell) else {
                    sys::kill(-command, sys::SIGKILL);
                    processes::kill_descendants();
                    std::process::exit(0);
                };
                stays = no_child_is_left();
                done.number(code as u64).number(stays.into());
            }),
            request::OPEN => open(&received.path()?).map(|opened| file = Some(opened)),
            request::WRITE => files::replace(&received.path()?, received.bytes()?),
            request::RESOLVE => files::resolve(&received.path()?, |_| {}).map(|path| _ = done.text(path)),
            _ => Err(wire::garbled()),
        };
        let mut answer = outcome.map_or_else(|error| Message::failed(&error), |()| done);
        wire::send(host, &mut answer, file.as_ref().map(AsFd::as_fd).as_slice())?;
        if !stays {
            break;
        }
    }
    Ok(())
}

fn start(mut received: Received, root: &Path) -> io::Result<c_int> {
    let argv = received.list(|item| item.path().map(OsString::from))?;
    let (program, arguments) = argv.split_first().ok_or_else(wire::garbled)?;
    let [stdout, stderr]: [OwnedFd; 2] = [received.descriptor()?, received.descriptor()?];
    let stdin = received.descriptor().or_else(|_| File::open("/dev/null").map(OwnedFd::from))?;
    std::env::set_current_dir(root).map_err(|error| io::Error::other(format!("the workspace is unusable: {error}")))?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
    if let Some(supervisor) = Client::get() {
        // SAFETY: a worker has one thread, so its child can run any code.
        unsafe { command.pre_exec(move || supervisor.supervise_this_process()) };
    }
    Ok(command.spawn()?.id() as c_int)
}

/// The command's exit code, or none if the host gave up on it first.
fn wait(command: c_int, host: &UnixStream, mut bell: &UnixStream) -> Option<c_int> {
    loop {
        let [abandoned, rang] = sys::readable([Some(host.as_fd()), Some(bell.as_fd())], None);
        if abandoned {
            return None;
        }
        if rang {
            let _ = bell.read(&mut [0; 256]);
        }
        while let Ok(Some((child, status))) = sys::reap(false) {
            if child == command {
                let status = ExitStatus::from_raw(status);
                return status.code().or(status.signal().map(|signal| 128 + signal));
            }
        }
    }
}

fn no_child_is_left() -> bool {
    loop {
        match sys::reap(false) {
            Ok(Some(_)) => {}
            outcome => return outcome.is_err(),
        }
    }
}

/// Opens a regular file or a folder for the host to read.
fn open(path: &Path) -> io::Result<File> {
    // Merely opening a pipe or a device can have effects, so look first. The host checks what it gets again.
    let kind = path.metadata()?.file_type();
    if !kind.is_file() && !kind.is_dir() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
    }
    sys::open(path, sys::O_NONBLOCK | sys::O_NOCTTY, sys::RESOLVE_NO_MAGICLINKS)
}
