//! Messages between the library and the helper: a length, then fields, with descriptors passed alongside.

use std::ffi::{OsStr, c_int, c_void};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

/// The largest message, and so the largest file that can be written in one piece.
pub const MOST_BYTES: usize = 1 << 30;
const MOST_DESCRIPTORS: usize = 4;

/// The first field of a request.
pub mod request {
    /// To init or the keeper. A socket comes along, on which a new worker, or the keeper, takes further requests.
    pub const CONVERSE: u64 = 0;
    /// To init. A socket comes along, on which it says how many of the commands' processes are alive.
    pub const COUNT: u64 = 5;
    /// To init. Likewise, with a number that stays the same for as long as none of those processes runs.
    pub const ACTIVITY: u64 = 6;
    /// Arguments follow, with standard output, standard error and perhaps standard input. The reply is the exit code,
    /// and whether the worker stays.
    pub const RUN: u64 = 1;
    /// A path follows. The open file comes back.
    pub const OPEN: u64 = 2;
    /// A path and the content follow.
    pub const WRITE: u64 = 3;
    /// A path follows. The reply is where it leads.
    pub const RESOLVE: u64 = 4;
    /// To the supervisor. A command's seccomp listener comes along.
    pub const SUPERVISE: u64 = 7;
    /// To the supervisor. A socket comes along, on which it takes paths in `/proc` and replies with their content.
    pub const READ: u64 = 8;
}

/// The first field of a reply.
pub mod reply {
    pub const DONE: u64 = 0;
    /// An `errno`, or 0, and a sentence follow.
    pub const FAILED: u64 = 1;
    /// This machine does not allow namespaces, or a supervisor. A sentence follows.
    pub const FORBIDDEN: u64 = 2;
}

/// A message being written.
pub struct Message(Vec<u8>);

impl Message {
    pub fn new(kind: u64) -> Self {
        let mut message = Self(vec![0; 8]);
        message.number(kind);
        message
    }

    pub fn failed(error: &io::Error) -> Self {
        let mut message = Self::new(reply::FAILED);
        message.number(error.raw_os_error().unwrap_or(0) as u64).text(error.to_string());
        message
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).0.extend(bytes);
        self
    }

    pub fn text(&mut self, text: impl AsRef<OsStr>) -> &mut Self {
        self.bytes(text.as_ref().as_bytes())
    }

    pub fn list<T>(&mut self, items: &[T], write: impl for<'a> Fn(&'a mut Self, &T) -> &'a mut Self) -> &mut Self {
        items.iter().fold(self.number(items.len() as u64), write)
    }

    /// The bytes to send.
    pub fn framed(&mut self) -> &[u8] {
        let length = self.0.len() as u64 - 8;
        self.0[..8].copy_from_slice(&length.to_le_bytes());
        &self.0
    }
}

/// A message being read.
pub struct Received {
    pub body: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
    at: usize,
}

impl Received {
    /// Room for the body that `header` announces.
    pub fn expecting(header: [u8; 8], descriptors: Vec<OwnedFd>, limit: usize) -> io::Result<Self> {
        let length = usize::try_from(u64::from_le_bytes(header)).ok().filter(|length| *length <= limit);
        Ok(Self { body: vec![0; length.ok_or_else(garbled)?], descriptors, at: 0 })
    }

    fn take(&mut self, count: usize) -> io::Result<&[u8]> {
        let taken = self.body[self.at..].get(..count).ok_or_else(garbled)?;
        self.at += count;
        Ok(taken)
    }

    pub fn number(&mut self) -> io::Result<u64> {
        Ok(u64::from_le_bytes(self.take(8)?.try_into().map_err(|_| garbled())?))
    }

    pub fn bytes(&mut self) -> io::Result<&[u8]> {
        let length = self.number()?;
        self.take(length as usize)
    }

    pub fn path(&mut self) -> io::Result<PathBuf> {
        Ok(OsStr::from_bytes(self.bytes()?).into())
    }

    pub fn list<T>(&mut self, read: impl Fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.number()?).map(|_| read(self)).collect()
    }

    /// The next descriptor, in the order sent.
    pub fn descriptor(&mut self) -> io::Result<OwnedFd> {
        if self.descriptors.is_empty() { Err(garbled()) } else { Ok(self.descriptors.remove(0)) }
    }
}

pub fn garbled() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "a garbled message between hame and its sandbox")
}

/// Sends a whole message on a blocking socket.
pub fn send(mut socket: &UnixStream, message: &mut Message, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let bytes = message.framed();
    let sent = send_some(socket, bytes, descriptors)?;
    socket.write_all(&bytes[sent..])
}

/// Receives a whole message from a blocking socket.
pub fn receive(mut socket: &UnixStream) -> io::Result<Received> {
    let (mut header, mut descriptors) = ([0; 8], Vec::new());
    let count = receive_some(socket, &mut header, &mut descriptors)?;
    socket.read_exact(&mut header[count..])?;
    let mut received = Received::expecting(header, descriptors, MOST_BYTES)?;
    socket.read_exact(&mut received.body)?;
    Ok(received)
}

/// `struct msghdr` on 64-bit little-endian Linux.
#[repr(C)]
struct Header {
    name: usize,
    name_length: u64,
    /// One `struct iovec`: an address and a length.
    piece: *const [usize; 2],
    pieces: usize,
    rights: *mut Rights,
    rights_length: usize,
    flags: c_int,
}

/// `struct cmsghdr` for `SCM_RIGHTS`, with its data.
#[repr(C)]
struct Rights {
    length: usize,
    level: c_int,
    kind: c_int,
    descriptors: [c_int; MOST_DESCRIPTORS],
}

const RIGHTS_HEADER: usize = 16;
const SOL_SOCKET: c_int = 1;
const SCM_RIGHTS: c_int = 1;
const MSG_NOSIGNAL: c_int = 0x4000;
const MSG_CMSG_CLOEXEC: c_int = 0x4000_0000;

unsafe extern "C" {
    fn sendmsg(socket: c_int, header: *const c_void, flags: c_int) -> isize;
    fn recvmsg(socket: c_int, header: *mut c_void, flags: c_int) -> isize;
}

impl Header {
    fn new(piece: &[usize; 2], rights: &mut Rights) -> Self {
        Self { name: 0, name_length: 0, piece, pieces: 1, rights_length: rights.length, rights, flags: 0 }
    }
}

/// One `sendmsg`.
pub fn send_some(socket: &impl AsRawFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<usize> {
    let mut rights = Rights { length: 0, level: SOL_SOCKET, kind: SCM_RIGHTS, descriptors: [0; MOST_DESCRIPTORS] };
    for (index, descriptor) in descriptors.iter().enumerate() {
        *rights.descriptors.get_mut(index).ok_or_else(garbled)? = descriptor.as_raw_fd();
        rights.length = RIGHTS_HEADER + 4 * (index + 1);
    }
    let piece = [bytes.as_ptr().expose_provenance(), bytes.len()];
    let header = Header::new(&piece, &mut rights);
    // SAFETY: the header points to `piece`, `bytes` and `rights`, which outlive the call, and states their sizes.
    retry(|| unsafe { sendmsg(socket.as_raw_fd(), (&raw const header).cast(), MSG_NOSIGNAL) })
}

/// One `recvmsg`.
pub fn receive_some(socket: &impl AsRawFd, bytes: &mut [u8], descriptors: &mut Vec<OwnedFd>) -> io::Result<usize> {
    let mut rights = Rights { length: size_of::<Rights>(), level: 0, kind: 0, descriptors: [0; MOST_DESCRIPTORS] };
    let piece = [bytes.as_mut_ptr().expose_provenance(), bytes.len()];
    let mut header = Header::new(&piece, &mut rights);
    // SAFETY: the header points to `piece`, `bytes` and `rights`, which outlive the call, and states their sizes.
    let count = retry(|| unsafe { recvmsg(socket.as_raw_fd(), (&raw mut header).cast(), MSG_CMSG_CLOEXEC) })?;
    if (rights.level, rights.kind) == (SOL_SOCKET, SCM_RIGHTS) {
        for descriptor in rights.descriptors.into_iter().take(rights.length.saturating_sub(RIGHTS_HEADER) / 4) {
            // SAFETY: the kernel has just opened this descriptor for this process, and nothing else knows it.
            descriptors.push(unsafe { OwnedFd::from_raw_fd(descriptor) });
        }
    }
    Ok(count)
}

fn retry(mut call: impl FnMut() -> isize) -> io::Result<usize> {
    loop {
        match usize::try_from(call()).map_err(|_| io::Error::last_os_error()) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}
