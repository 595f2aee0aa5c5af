//! The library's end of a socket to one of the helper's processes.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::Interest;

use super::wire::{self, Message, Received, reply};

/// A reply holds a path or a sentence at most.
const MOST_REPLY_BYTES: usize = 1 << 20;

/// Dropping it tells the other end to stop.
pub(super) struct Channel {
    socket: tokio::net::UnixStream,
    /// A child forked from a Python host has a copy of this value, and must not end its parent's sandbox.
    owner: u32,
}

impl Channel {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: tokio::net::UnixStream::from_std(socket)?, owner: std::process::id() })
    }

    /// A channel, and the end to hand over.
    pub fn pair() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::new(ours)?, theirs))
    }

    pub async fn send(&self, message: &mut Message, mut descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut rest = message.framed();
        while !rest.is_empty() {
            // A socket nearly always has room, so try before waiting for the reactor to say so.
            let sent = match wire::send_some(&self.socket, rest, descriptors) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.socket.async_io(Interest::WRITABLE, || wire::send_some(&self.socket, rest, descriptors)).await
                }
                sent => sent,
            }?;
            (rest, descriptors) = (&rest[sent..], &[]);
        }
        Ok(())
    }

    pub async fn receive(&self) -> io::Result<Received> {
        let (mut header, mut descriptors) = ([0; 8], Vec::new());
        self.fill(&mut header, &mut descriptors).await?;
        let mut received = Received::expecting(header, descriptors, MOST_REPLY_BYTES)?;
        self.fill(&mut received.body, &mut Vec::new()).await?;
        Ok(received)
    }

    async fn fill(&self, mut rest: &mut [u8], descriptors: &mut Vec<std::os::fd::OwnedFd>) -> io::Result<()> {
        while !rest.is_empty() {
            match self
                .socket
                .async_io(Interest::READABLE, || wire::receive_some(&self.socket, rest, descriptors))
                .await?
            {
                0 => return Err(io::Error::new(ErrorKind::UnexpectedEof, "the sandbox's helper has ended")),
                count => rest = &mut rest[count..],
            }
        }
        Ok(())
    }

    /// Tells the other end to stop, and still hears when it has.
    pub fn stop_sending(&self) {
        if self.owner == std::process::id() {
            let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
        }
    }

    /// After [`stop_sending`](Self::stop_sending), whether the other end has closed.
    pub fn is_closed(&self) -> bool {
        let mut polls = [PollFd::new(&self.socket, PollFlags::empty())];
        poll(&mut polls, Some(&Timespec::default())).is_ok_and(|count| count > 0)
    }

    /// Closing would not do: a forked child may hold the socket too.
    pub fn hang_up(&self) {
        if self.owner == std::process::id() {
            let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// The rest of a reply, or the failure that it reports.
pub(super) fn outcome(mut received: Received) -> io::Result<Received> {
    if received.number()? == reply::DONE { Ok(received) } else { Err(failure(&mut received)?) }
}

pub(super) fn failure(received: &mut Received) -> io::Result<io::Error> {
    Ok(match received.number()? {
        0 => io::Error::new(ErrorKind::InvalidInput, String::from_utf8_lossy(received.bytes()?)),
        errno => io::Error::from_raw_os_error(errno as i32),
    })
}
