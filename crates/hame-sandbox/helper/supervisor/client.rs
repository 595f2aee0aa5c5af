//! What init and the workers ask of the supervisor.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::restrict;
use crate::wire::{self, Message, request};

static CLIENT: OnceLock<Client> = OnceLock::new();

/// Many processes share its socket, so each message on that is one short write.
pub struct Client {
    supervisor: UnixStream,
    seccomp: Vec<u8>,
}

impl Client {
    /// Makes it known to this process and to those that it forks.
    pub(super) fn install(supervisor: UnixStream, seccomp: Vec<u8>) {
        let _ = CLIENT.set(Self { supervisor, seccomp });
    }

    /// None where there is no supervisor above this process.
    pub fn get() -> Option<&'static Self> {
        CLIENT.get()
    }

    /// For a command that is about to start. The helper's own processes have no such filter: the supervisor cannot
    /// read their memory, since no command may.
    pub fn supervise_this_process(&self) -> io::Result<()> {
        let listener = restrict::listen(&self.seccomp)?;
        wire::send(&self.supervisor, &mut Message::new(request::SUPERVISE), &[listener.as_fd()])
    }

    /// Reads files in `/proc`. Init and the workers cannot, since they share the commands' Landlock domain: commands in
    /// domains of their own could not signal or inspect one another.
    pub fn read(&self, paths: &[PathBuf]) -> io::Result<Vec<String>> {
        let (conversation, theirs) = UnixStream::pair()?;
        wire::send(&self.supervisor, &mut Message::new(request::READ), &[theirs.as_fd()])?;
        drop(theirs);
        wire::send(&conversation, Message::new(0).list(paths, |message, path| message.text(path)), &[])?;
        let mut answer = wire::receive(&conversation)?;
        answer.number()?;
        answer.list(|item| Ok(String::from_utf8_lossy(item.bytes()?).into_owned()))
    }
}
