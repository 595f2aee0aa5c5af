//! The first process. It makes the namespaces, covers paths again on request, and ends the sandbox with its host.
//!
//! It stays outside the PID namespace and the Landlock domain, where no command can reach it.

use std::fs;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::init::{self, Orders};
use crate::plan::{self, Step};
use crate::sys::{self, doing};
use crate::wire::{self, Message, reply};
use crate::{call, mounts, processes, supervisor};

pub fn run(host: UnixStream, mode: &str) -> io::Result<()> {
    let namespaces = mode != plan::LANDLOCK;
    let unshared = if namespaces { unshare(mode == plan::NAMESPACES) } else { Ok(()) };
    let (orders, requests) = Orders::receive(host)?;
    if let Err(error) = unshared {
        return wire::send(&orders.host, Message::new(reply::FORBIDDEN).text(error.to_string()), &[]);
    }
    sys::prctl(sys::PR_SET_CHILD_SUBREAPER, 1)?;
    let (init_ended, init_alive) = io::pipe()?;
    let (to_supervisor, to_keeper) = UnixStream::pair()?;
    let Some(child) = sys::fork()? else {
        drop((requests, init_ended, to_supervisor));
        sys::prctl(sys::PR_SET_PDEATHSIG, sys::SIGKILL as usize)?;
        let mut orders = Orders { _alive: Some(init_alive), ..orders };
        if let Some(supervision) = orders.plan.supervision.take() {
            return supervisor::run(orders, supervision, to_keeper);
        }
        drop(to_keeper);
        return init::run(orders, namespaces);
    };
    // `events` stays open until this process exits, which tells the host that everything inside has ended.
    let Orders { host, plan, events: _events, host_process, .. } = orders;
    drop((host, init_alive, to_keeper));

    loop {
        let watched = [Some(requests.as_fd()), Some(init_ended.as_fd()), host_process.as_ref().map(AsFd::as_fd)];
        match sys::readable(watched, None) {
            [false, false, false] => {}
            [true, false, false] => match wire::receive(&requests).and_then(|mut request| request.descriptor()) {
                // The host may have given up on this request; that is no reason to end.
                Ok(conversation) => drop(cover(&conversation.into())),
                Err(_) => break,
            },
            _ => break,
        }
    }
    if plan.supervision.is_some() {
        // It removes the shared memory that commands left, and exits.
        let _ = to_supervisor.shutdown(Shutdown::Write);
        sys::readable([Some(to_supervisor.as_fd())], Some(Duration::from_secs(1)));
    }
    // The kernel empties a PID namespace when its init dies.
    sys::kill(child, sys::SIGKILL);
    if !namespaces {
        processes::kill_descendants();
    }
    while sys::reap(true).is_ok() {}
    if plan.scratch.is_absolute() && fs::remove_dir_all(&plan.scratch).is_err() {
        unlock(&plan.scratch);
        fs::remove_dir_all(&plan.scratch)?;
    }
    Ok(())
}

fn unshare(own_network: bool) -> io::Result<()> {
    const MOUNTS: usize = 0x0002_0000;
    const IPC: usize = 0x0800_0000;
    const USERS: usize = 0x1000_0000;
    const PIDS: usize = 0x2000_0000;
    const NETWORK: usize = 0x4000_0000;
    let (user, group) = (sys::geteuid(), sys::getegid());
    let flags = USERS | MOUNTS | PIDS | IPC | if own_network { NETWORK } else { 0 };
    // SAFETY: the call takes no address.
    doing("making namespaces", unsafe { sys::syscall(call::UNSHARE, [flags]) })?;
    doing("mapping the user", fs::write("/proc/self/uid_map", format!("{user} {user} 1")))?;
    doing("fixing the groups", fs::write("/proc/self/setgroups", "deny"))?;
    doing("mapping the group", fs::write("/proc/self/gid_map", format!("{group} {group} 1")))?;
    if own_network { doing("starting the loopback", start_loopback()) } else { Ok(()) }
}

fn start_loopback() -> io::Result<()> {
    const SIOCSIFFLAGS: usize = 0x8914;
    const IFF_UP: u8 = 1;
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    let mut request = [0; 40];
    request[..2].copy_from_slice(b"lo");
    request[16] = IFF_UP;
    // SAFETY: `request` is a `struct ifreq`: a name of 16 bytes, then the flags.
    unsafe { sys::syscall(call::IOCTL, [sys::number(&socket), SIOCSIFFLAGS, sys::address_mut(&mut request)]) }.map(drop)
}

fn cover(conversation: &UnixStream) -> io::Result<()> {
    let mut request = wire::receive(conversation)?;
    request.number()?;
    let outcome = request.list(Step::read)?.iter().try_for_each(mounts::apply);
    wire::send(
        conversation,
        &mut outcome.map_or_else(|error| Message::failed(&error), |()| Message::new(reply::DONE)),
        &[],
    )
}

/// Go's module cache, for one, is made of read-only folders.
fn unlock(top: &Path) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
}
