//! The system calls that `std` lacks, behind safe functions.

use std::ffi::{CString, c_int, c_long};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use crate::call;

pub mod errno {
    pub const EPERM: i32 = 1;
    pub const ENOENT: i32 = 2;
    pub const ESRCH: i32 = 3;
    pub const E2BIG: i32 = 7;
    pub const EBADF: i32 = 9;
    pub const EACCES: i32 = 13;
    pub const EFAULT: i32 = 14;
    pub const EINVAL: i32 = 22;
    pub const ENOTTY: i32 = 25;
    pub const ENAMETOOLONG: i32 = 36;
    pub const ENOSYS: i32 = 38;
    pub const ELOOP: i32 = 40;
    pub const ENOTSOCK: i32 = 88;
    pub const EPROTONOSUPPORT: i32 = 93;
    pub const EAFNOSUPPORT: i32 = 97;
    pub const EADDRINUSE: i32 = 98;
    pub const EADDRNOTAVAIL: i32 = 99;
    pub const ENETUNREACH: i32 = 101;
    pub const EISCONN: i32 = 106;
    pub const ECONNREFUSED: i32 = 111;
    pub const EINPROGRESS: i32 = 115;
}

pub const SIGKILL: c_int = 9;
pub const SIGCHLD: c_int = 17;
pub const SIGCONT: c_int = 18;
pub const SIGSTOP: c_int = 19;
const SIGPIPE: c_int = 13;
pub const SIG_DFL: usize = 0;
pub const SIG_IGN: usize = 1;

pub const AT_FDCWD: c_int = -100;
pub const O_RDONLY: u64 = 0;
pub const O_WRONLY: u64 = 1;
pub const O_ACCMODE: u64 = 3;
pub const O_CREAT: u64 = 0o100;
pub const O_EXCL: u64 = 0o200;
pub const O_NOCTTY: u64 = 0o400;
pub const O_TRUNC: u64 = 0o1000;
pub const O_APPEND: u64 = 0o2000;
pub const O_NONBLOCK: u64 = 0o4000;
pub const O_NOFOLLOW: u64 = if cfg!(target_arch = "aarch64") { 0o100_000 } else { 0o400_000 };
pub const O_CLOEXEC: u64 = 0o2_000_000;
pub const O_PATH: u64 = 0o10_000_000;
pub const RESOLVE_NO_MAGICLINKS: u64 = 2;
pub const RESOLVE_NO_SYMLINKS: u64 = 4;
pub const RESOLVE_BENEATH: u64 = 8;

pub const POLLIN: i16 = 1;
pub const POLLOUT: i16 = 4;
pub const POLLHUP: i16 = 0x10;

pub const PR_SET_PDEATHSIG: usize = 1;
pub const PR_SET_DUMPABLE: usize = 4;
pub const PR_CAPBSET_DROP: usize = 24;
pub const PR_SET_CHILD_SUBREAPER: usize = 36;
pub const PR_SET_NO_NEW_PRIVS: usize = 38;

#[repr(C)]
struct Poll {
    descriptor: c_int,
    events: i16,
    happened: i16,
}

mod c {
    use std::ffi::{c_int, c_long};

    unsafe extern "C" {
        pub fn syscall(number: c_long, ...) -> c_long;
        pub fn fork() -> c_int;
        pub fn close(descriptor: c_int) -> c_int;
        pub fn dup2(old: c_int, new: c_int) -> c_int;
        pub fn poll(descriptors: *mut super::Poll, count: u64, milliseconds: c_int) -> c_int;
        pub fn signal(signal: c_int, handler: usize) -> usize;
        pub fn sigprocmask(how: c_int, set: *const [u64; 16], old: *mut [u64; 16]) -> c_int;
        pub fn waitpid(process: c_int, status: *mut c_int, options: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        pub safe fn kill(process: c_int, signal: c_int) -> c_int;
        pub safe fn geteuid() -> u32;
        pub safe fn getegid() -> u32;
        pub safe fn getpagesize() -> c_int;
    }
}
pub use c::{getegid, geteuid, getpagesize, kill, setsid};

fn checked(outcome: impl Into<c_long>) -> io::Result<c_long> {
    match outcome.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// # Safety
/// Each argument that the call takes as an address must be valid for what the call does with it.
pub unsafe fn syscall<const N: usize>(number: i64, given: [usize; N]) -> io::Result<c_long> {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&given);
    // SAFETY: the caller vouches for the arguments.
    checked(unsafe { c::syscall(number, all[0], all[1], all[2], all[3], all[4], all[5]) })
}

/// # Safety
/// As for [`syscall`], and the call must return a new descriptor.
pub unsafe fn syscall_for_descriptor<const N: usize>(number: i64, given: [usize; N]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the arguments, and nothing else owns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(syscall(number, given)? as c_int)) }
}

pub fn address<T: ?Sized>(value: &T) -> usize {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance()
}

pub fn address_mut<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

pub fn number(descriptor: &impl AsRawFd) -> usize {
    descriptor.as_raw_fd() as usize
}

pub fn c_path(path: impl AsRef<Path>) -> io::Result<CString> {
    Ok(CString::new(path.as_ref().as_os_str().as_bytes())?)
}

/// Names what was being done when an error came.
pub fn doing<T>(what: impl std::fmt::Display, outcome: io::Result<T>) -> io::Result<T> {
    outcome.map_err(|error| io::Error::new(error.kind(), format!("{what}: {error}")))
}

/// Sheds what the host may have passed down: its terminal, descriptors, and blocked or ignored signals.
pub fn start_clean() {
    c::setsid();
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<c_int> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: this runs first, when nothing in this program owns a descriptor.
        unsafe { c::close(descriptor) };
    }
    (1..32).filter(|signal| *signal != SIGPIPE).for_each(|signal| on_signal(signal, SIG_DFL));
    const SIG_SETMASK: c_int = 2;
    // SAFETY: the set is as large as any C library's `sigset_t`.
    unsafe { c::sigprocmask(SIG_SETMASK, &[0; 16], std::ptr::null_mut()) };
}

pub fn detach_stdin() -> io::Result<()> {
    let null = File::open("/dev/null")?;
    // SAFETY: descriptor 0 stays open, so `Stdin` stays valid.
    checked(unsafe { c::dup2(null.as_raw_fd(), 0) }).map(drop)
}

/// `disposition` is [`SIG_DFL`] or [`SIG_IGN`].
pub fn on_signal(signal: c_int, disposition: usize) {
    // SAFETY: neither disposition runs any code.
    unsafe { c::signal(signal, disposition.min(SIG_IGN)) };
}

/// # Safety
/// The handler must be async-signal-safe.
pub unsafe fn handle_signal(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: the caller vouches for the handler.
    unsafe { c::signal(signal, handler as usize) };
}

/// The child's id in the parent, and none in the child.
pub fn fork() -> io::Result<Option<c_int>> {
    // SAFETY: no process of the helper forks once it has started a thread, so the child can go on running any code.
    checked(unsafe { c::fork() }).map(|child| (child != 0).then_some(child as c_int))
}

/// Sets an option of this process that takes a plain number.
pub fn prctl(option: usize, value: usize) -> io::Result<()> {
    // SAFETY: none of the options above takes an address.
    unsafe { syscall(call::PRCTL, [option, value]) }.map(drop)
}

/// Collects one child that has ended, with its wait status. It is an error when there is no child at all.
pub fn reap(block: bool) -> io::Result<Option<(c_int, c_int)>> {
    let mut status = 0;
    // SAFETY: `status` is valid for a write.
    let child = checked(unsafe { c::waitpid(-1, &mut status, c_int::from(!block)) })?;
    Ok((child != 0).then_some((child as c_int, status)))
}

/// Waits until some of the descriptors can be read or have closed, or a signal comes, and says which.
pub fn readable<const N: usize>(descriptors: [Option<BorrowedFd>; N], timeout: Option<Duration>) -> [bool; N] {
    let raw = descriptors.map(|descriptor| descriptor.map_or(-1, |descriptor| descriptor.as_raw_fd()));
    let mut polls = raw.map(|descriptor| Poll { descriptor, events: POLLIN, happened: 0 });
    wait_for(&mut polls, timeout);
    polls.map(|poll| poll.happened != 0)
}

/// Waits for `events` on one descriptor, or for a signal, and returns those that happened.
pub fn poll(descriptor: BorrowedFd, events: i16, timeout: Option<Duration>) -> i16 {
    let mut polls = [Poll { descriptor: descriptor.as_raw_fd(), events, happened: 0 }];
    wait_for(&mut polls, timeout);
    polls[0].happened
}

fn wait_for(polls: &mut [Poll], timeout: Option<Duration>) {
    let milliseconds = timeout.map_or(-1, |timeout| timeout.as_millis() as c_int + 1);
    // SAFETY: the slice has the stated length.
    unsafe { c::poll(polls.as_mut_ptr(), polls.len() as u64, milliseconds) };
}

pub fn open(path: &Path, flags: u64, resolve: u64) -> io::Result<File> {
    openat2(AT_FDCWD, path, [flags, 0, resolve])
}

pub fn open_in(folder: &File, path: &Path, flags: u64, resolve: u64) -> io::Result<File> {
    openat2(folder.as_raw_fd(), path, [flags, 0, resolve])
}

/// Makes a file that does not exist yet.
pub fn create(path: &Path, flags: u64, mode: u64) -> io::Result<File> {
    openat2(AT_FDCWD, path, [flags | O_CREAT | O_EXCL, mode, 0])
}

fn openat2(folder: c_int, path: &Path, [flags, mode, resolve]: [u64; 3]) -> io::Result<File> {
    let path = c_path(path)?;
    let how = [flags | O_CLOEXEC, mode, resolve];
    // SAFETY: the path ends in a null, and `how` is a `struct open_how` of the stated size.
    unsafe { syscall_for_descriptor(call::OPENAT2, [folder as usize, address(&*path), address(&how), 24]) }
        .map(File::from)
}

/// Raises this process's limit on descriptors as far as it may.
pub fn allow_most_descriptors() {
    const RLIMIT_NOFILE: usize = 7;
    let mut limits = [0_u64; 2];
    // SAFETY: each address is that of a `struct rlimit64`: the soft limit, then the hard one.
    unsafe {
        if syscall(call::PRLIMIT, [0, RLIMIT_NOFILE, 0, address_mut(&mut limits)]).is_ok() {
            let _ = syscall(call::PRLIMIT, [0, RLIMIT_NOFILE, address(&[limits[1]; 2])]);
        }
    }
}
