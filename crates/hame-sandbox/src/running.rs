//! A started program's pipes, and how they are emptied until it exits.

use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use crate::{Ending, Process, SandboxError, Stream};

/// What a pipe holds on Linux.
const CHUNK: usize = 64 * 1024;

pub(crate) type Output<'a> = &'a mut (dyn for<'b> FnMut(Stream, &'b [u8]) + Send);

pub(crate) struct Running {
    /// None when the program reads from the null device.
    pub stdin: Option<ChildStdin>,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
    /// Kills the program when dropped early.
    pub ending: Pin<Box<dyn Future<Output = Result<Ending, SandboxError>> + Send>>,
}

impl Running {
    /// Feeds the program and passes on what it prints, until it exits. A child may hold the pipes for longer.
    pub async fn finish(self, input: &[u8], output: Output<'_>) -> Result<Ending, SandboxError> {
        let Self { stdin, stdout, stderr, mut ending } = self;
        let mut feed = pin!(async move {
            if let Some(mut stdin) = stdin {
                // A program is free to exit without reading.
                let _ = stdin.write_all(input).await;
            }
            std::future::pending::<()>().await
        });
        let (mut stdout, mut stderr) = (Source::new(stdout, Stream::Stdout), Source::new(stderr, Stream::Stderr));
        let ending = loop {
            tokio::select! {
                // Looking at the streams in a fixed order keeps `echo a; echo b >&2` in order. One turn empties both,
                // so a flood on the first cannot starve the second.
                biased;
                ending = &mut ending => break ending,
                () = &mut feed => {}
                () = stdout.fill() => {
                    stdout.pass(output);
                    stderr.pass_waiting(output).await;
                }
                () = stderr.fill() => stderr.pass(output),
            }
        };
        stdout.close(output).await;
        stderr.close(output).await;
        ending
    }

    pub fn into_process(self) -> Process {
        match self.stdin {
            Some(stdin) => Process::new(stdin, self.stdout, self.stderr, self.ending),
            None => Process::new(tokio::io::sink(), self.stdout, self.stderr, self.ending),
        }
    }
}

#[cfg(unix)]
use std::os::fd::AsFd as Handle;
#[cfg(windows)]
use std::os::windows::io::AsHandle as Handle;

struct Source<R> {
    /// None once it has ended.
    pipe: Option<R>,
    stream: Stream,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + Handle + Unpin + Send + 'static> Source<R> {
    fn new(pipe: R, stream: Stream) -> Self {
        Self { pipe: Some(pipe), stream, buffer: Vec::with_capacity(CHUNK) }
    }

    async fn fill(&mut self) {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        if !matches!(pipe.read_buf(&mut self.buffer).await, Ok(1..)) {
            self.pipe = None;
        }
    }

    fn pass(&mut self, output: Output<'_>) {
        if !self.buffer.is_empty() {
            output(self.stream, &self.buffer);
            self.buffer.clear();
        }
    }

    /// Passes on what the pipe holds now, and nothing that is written later.
    #[cfg(unix)]
    async fn pass_waiting(&mut self, output: Output<'_>) {
        let mut waiting = self.pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0);
        while waiting > 0 && self.pipe.is_some() {
            self.fill().await;
            waiting = waiting.saturating_sub(self.buffer.len() as u64);
            self.pass(output);
        }
    }

    #[cfg(not(unix))]
    async fn pass_waiting(&mut self, output: Output<'_>) {
        let _ = tokio::time::timeout(std::time::Duration::from_millis(10), self.fill()).await;
        self.pass(output);
    }

    async fn close(mut self, output: Output<'_>) {
        self.pass_waiting(output).await;
        if let Some(mut pipe) = self.pipe {
            // A server left in the background would die of SIGPIPE at its next log line if nobody read it.
            tokio::spawn(async move { tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await });
        }
    }
}

/// Why a program did not start, with the remedy.
pub(crate) fn cannot_start(program: &str, error: &io::Error) -> SandboxError {
    SandboxError::new(match error.kind() {
        ErrorKind::NotFound => format!("cannot start `{program}`: not found; check its spelling and PATH"),
        ErrorKind::PermissionDenied => format!("cannot start `{program}`: permission denied; is it executable?"),
        ErrorKind::ArgumentListTooLong => {
            format!("cannot start `{program}`: the command is too long; put it in a file and run that")
        }
        ErrorKind::WouldBlock => {
            format!("cannot start `{program}`: too many processes; end some, or raise `processes` in [sandbox]")
        }
        _ => format!("cannot start `{program}`: {error}"),
    })
}

/// Splits a command into its program and the arguments.
pub(crate) fn program_of(argv: &[String]) -> Result<(&String, &[String]), SandboxError> {
    argv.split_first().ok_or_else(|| SandboxError::new("the command is empty; name a program"))
}
