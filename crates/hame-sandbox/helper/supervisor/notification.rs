//! Receives a command's stopped calls from seccomp, reads their arguments, and answers them.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::sys::{self, address, address_mut, errno, number};
use crate::{call, processes};

const RECEIVE: usize = 0xc050_2100;
const SEND: usize = 0xc018_2101;
const ADD_DESCRIPTOR: usize = 0x4018_2103;
const SET_FLAGS: usize = 0x4008_2104;

const PATH_MAX: usize = 4096;

pub struct Listener(Arc<OwnedFd>);

/// A thread that waits in a system call.
#[derive(Clone)]
pub struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    pub thread: i32,
    pub number: i64,
    pub arguments: [usize; 6],
}

pub enum Reply {
    /// The kernel makes the call, with whatever the command's memory and descriptors hold by then.
    Continue,
    /// The call returns this.
    Value(i64),
    /// The call returns a copy of this, which is closed on `exec` if the flags say so.
    Descriptor(File, u64),
    /// It has been answered, or another thread will answer it.
    Handled,
}

/// `struct seccomp_notif`.
#[repr(C)]
#[derive(Default)]
struct Notification {
    id: u64,
    thread: i32,
    flags: u32,
    number: i32,
    architecture: u32,
    instruction: u64,
    arguments: [usize; 6],
}

/// `struct seccomp_notif_resp`.
#[repr(C)]
struct Response {
    id: u64,
    value: i64,
    error: i32,
    flags: u32,
}

/// `struct seccomp_notif_addfd`.
#[repr(C)]
struct Addition {
    id: u64,
    flags: u32,
    source: i32,
    target: i32,
    target_flags: u32,
}

impl Listener {
    pub fn new(listener: OwnedFd) -> Self {
        const WAKE_ON_THE_SAME_PROCESSOR: usize = 1;
        // SAFETY: the request takes no address. Kernels before 6.6 refuse it, and are only slower.
        let _ = unsafe { sys::syscall(call::IOCTL, [number(&listener), SET_FLAGS, WAKE_ON_THE_SAME_PROCESSOR]) };
        Self(Arc::new(listener))
    }

    /// None if no call came in time. It is an error when no process has the filter any more.
    pub fn next(&self, timeout: Option<Duration>) -> io::Result<Option<Call>> {
        match sys::poll(self.0.as_fd(), sys::POLLIN, timeout) {
            0 => return Ok(None),
            happened if happened & sys::POLLIN == 0 && happened & sys::POLLHUP != 0 => {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            happened if happened & sys::POLLIN == 0 => return Ok(None),
            _ => {}
        }
        let mut received = Notification::default();
        // SAFETY: `received` is a `struct seccomp_notif` of zeros.
        if unsafe { sys::syscall(call::IOCTL, [number(&*self.0), RECEIVE, address_mut(&mut received)]) }.is_err() {
            // A signal took the caller out of its call.
            return Ok(None);
        }
        let Notification { id, thread, number, arguments, .. } = received;
        Ok(Some(Call { listener: self.0.clone(), id, thread, number: number.into(), arguments }))
    }
}

impl Call {
    pub fn answer(&self, outcome: io::Result<Reply>) {
        const CONTINUE: u32 = 1;
        let mut response = Response { id: self.id, value: 0, error: 0, flags: 0 };
        match outcome {
            Ok(Reply::Handled) => return,
            Ok(Reply::Continue) => response.flags = CONTINUE,
            Ok(Reply::Value(value)) => response.value = value,
            Ok(Reply::Descriptor(file, flags)) => {
                return self.answer(self.hand_in(&file, flags).map(|_| Reply::Handled));
            }
            Err(error) => response.error = -error.raw_os_error().unwrap_or(errno::EINVAL),
        }
        // SAFETY: `response` is a `struct seccomp_notif_resp`. It fails only if the caller has stopped waiting.
        let _ = unsafe { sys::syscall(call::IOCTL, [number(&*self.listener), SEND, address(&response)]) };
    }

    /// Answers with a copy of a descriptor, and returns the number that it has in the caller.
    pub fn hand_in(&self, source: &impl AsRawFd, flags: u64) -> io::Result<i32> {
        const AS_THE_ANSWER: u32 = 2;
        let target_flags = (flags & sys::O_CLOEXEC) as u32;
        let addition =
            Addition { id: self.id, flags: AS_THE_ANSWER, source: source.as_raw_fd(), target: 0, target_flags };
        // SAFETY: `addition` is a `struct seccomp_notif_addfd`.
        let added = unsafe { sys::syscall(call::IOCTL, [number(&*self.listener), ADD_DESCRIPTOR, address(&addition)]) };
        added.map(|descriptor| descriptor as i32)
    }

    /// An argument that the kernel takes as an `int`, whose upper half it ignores.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// The bytes to which an argument points.
    pub fn bytes(&self, index: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        read_memory(self.thread, self.arguments[index], &mut bytes)?;
        Ok(bytes)
    }

    /// The C string to which an argument points.
    pub fn path(&self, index: usize) -> io::Result<PathBuf> {
        // Pages are multiples of this, so no read runs on into one that is not mapped.
        const STEP: usize = 256;
        let mut text = Vec::with_capacity(STEP);
        while text.len() < PATH_MAX {
            let from = self.arguments[index].wrapping_add(text.len());
            let mut buffer = [0; STEP];
            let piece = &mut buffer[..STEP - from % STEP];
            read_memory(self.thread, from, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                return Ok(OsString::from_vec(text).into());
            }
        }
        Err(io::Error::from_raw_os_error(errno::ENAMETOOLONG))
    }

    /// The link in `/proc` that leads to one of the caller's descriptors, or to its current folder.
    pub fn descriptor(&self, descriptor: i32) -> PathBuf {
        match descriptor {
            sys::AT_FDCWD => format!("/proc/{}/cwd", self.thread).into(),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread).into(),
        }
    }

    /// The path to which an argument points, made absolute from `folder`. No link in it is followed.
    pub fn absolute_path(&self, folder: i32, index: usize) -> io::Result<PathBuf> {
        let path = self.path(index)?;
        if path.is_absolute() { Ok(path) } else { Ok(fs::read_link(self.descriptor(folder))?.join(path)) }
    }

    /// Finds what the caller means by a path, without opening it. An empty path means `folder` itself.
    pub fn locate(&self, folder: i32, path: &Path, follow: bool) -> io::Result<File> {
        let flags = if follow { sys::O_PATH } else { sys::O_PATH | sys::O_NOFOLLOW };
        if path.is_absolute() {
            return sys::open(&self.as_seen_by_caller(path), flags, 0);
        }
        let folder = sys::open(&self.descriptor(folder), sys::O_PATH, 0);
        let folder = folder.map_err(|_| io::Error::from_raw_os_error(errno::EBADF))?;
        if path.as_os_str().is_empty() { Ok(folder) } else { sys::open_in(&folder, path, flags, 0) }
    }

    /// Spells out the paths that mean something else to each process.
    pub fn as_seen_by_caller(&self, path: &Path) -> PathBuf {
        const ALIASES: [(&str, &str); 6] = [
            ("/proc/self", ""),
            ("/proc/thread-self", ""),
            ("/dev/fd", "fd"),
            ("/dev/stdin", "fd/0"),
            ("/dev/stdout", "fd/1"),
            ("/dev/stderr", "fd/2"),
        ];
        for (alias, meaning) in ALIASES {
            if let Ok(rest) = path.strip_prefix(alias) {
                let mut own = PathBuf::from(format!("/proc/{}", self.thread));
                own.extend(Path::new(meaning));
                own.extend(rest);
                return own;
            }
        }
        path.to_owned()
    }

    /// The id of the caller's process.
    pub fn process(&self) -> io::Result<i32> {
        // A process chooses its own name, which comes first, but line breaks in it are escaped.
        let status = processes::read_one(self.thread, "status");
        let id = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        id.ok_or_else(|| io::Error::from_raw_os_error(errno::ESRCH))
    }
}

pub fn read_memory(thread: i32, from: usize, into: &mut [u8]) -> io::Result<()> {
    let ours = [into.as_mut_ptr().expose_provenance(), into.len()];
    let theirs = [from, into.len()];
    // SAFETY: both are a `struct iovec`, and the first describes `into`.
    let count =
        unsafe { sys::syscall(call::PROCESS_VM_READV, [thread as usize, address(&ours), 1, address(&theirs), 1]) }?;
    if count as usize == into.len() { Ok(()) } else { Err(io::Error::from_raw_os_error(errno::EFAULT)) }
}

/// The link in `/proc` through which a call that takes a path reaches exactly this file.
pub fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
