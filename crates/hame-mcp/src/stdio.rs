//! Looks after a server that is a process: drains its standard error, and learns how it ended.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rmcp::RoleClient;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::{Error, invisible, limits, unreadable};

/// How much of the end of standard error is kept.
const LAST_WORDS: usize = 2000;
/// How long a server has to exit by itself once its input is closed.
const GRACE: Duration = Duration::from_millis(500);

/// What a pipe holds on Linux.
const PIPE: usize = 64 << 10;

type Reader = Box<dyn AsyncRead + Send + Unpin>;
type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// Starts a server's process, as often as it is needed. The error says why it could not.
pub type Launcher = Arc<dyn Fn() -> BoxFuture<'static, Result<Process, String>> + Send + Sync>;

/// A running server, on the host or in a sandbox.
pub struct Process {
    /// Its standard input.
    pub stdin: Writer,
    /// Its standard output.
    pub stdout: Reader,
    /// Its standard error.
    pub stderr: Reader,
    /// Gives its exit code. Dropping this ends the process and all that it started.
    pub exit: BoxFuture<'static, Option<i32>>,
}

#[derive(Default)]
struct Seen {
    stderr: Vec<u8>,
    code: Option<i32>,
    ended: bool,
}

/// What is known of a process. Once every clone is dropped, it is ended.
#[derive(Clone)]
pub(crate) struct Watch(watch::Receiver<Seen>);

impl Process {
    pub(crate) fn supervise(self) -> (AsyncRwTransport<RoleClient, DuplexStream, Writer>, Watch) {
        let Self { stdin, stdout, stderr, mut exit } = self;
        let (seen, watch) = watch::channel(Seen::default());
        tokio::spawn(async move {
            let mut draining = std::pin::pin!(drain(stderr, &seen));
            let mut abandoned = std::pin::pin!(async {
                seen.closed().await;
                tokio::time::sleep(GRACE).await;
            });
            let mut drained = false;
            let code = loop {
                tokio::select! {
                    () = &mut draining, if !drained => drained = true,
                    () = &mut abandoned => return,
                    code = &mut exit => break code,
                }
            };
            // This ends its children too, which may be holding the pipes open.
            drop(exit);
            if !drained {
                timeout(GRACE, draining).await.ok();
            }
            seen.send_modify(|seen| (seen.code, seen.ended) = (code, true));
        });
        let (messages, relayed) = tokio::io::duplex(PIPE);
        tokio::spawn(relay(stdout, messages));
        (AsyncRwTransport::new(relayed, stdin).with_max_line_length(limits::MESSAGE), Watch(watch))
    }
}

/// Passes the server's lines on, with an error in place of each answer that cannot be read.
async fn relay(stdout: Reader, mut messages: DuplexStream) -> std::io::Result<()> {
    let mut stdout = BufReader::new(stdout);
    let mut starts_line = true;
    loop {
        let mut piece = Vec::new();
        if (&mut stdout).take(limits::MESSAGE as u64).read_until(b'\n', &mut piece).await? == 0 {
            return Ok(());
        }
        // A line over the limit comes in several pieces, and `rmcp` refuses it.
        let ends_line = piece.ends_with(b"\n");
        if starts_line
            && ends_line
            && let Some(error) = unreadable::replacement(&piece, None)
        {
            piece = format!("{error}\n").into_bytes();
        }
        starts_line = ends_line;
        messages.write_all(&piece).await?;
    }
}

async fn drain(mut stderr: Reader, seen: &watch::Sender<Seen>) {
    let mut buffer = vec![0; 16 * 1024];
    while let Ok(length @ 1..) = stderr.read(&mut buffer).await {
        // Returning false wakes nobody: waiters care only for the end.
        seen.send_if_modified(|Seen { stderr, .. }| {
            stderr.extend_from_slice(&buffer[..length]);
            if stderr.len() > LAST_WORDS {
                // Whole lines go, so that no secret is cut in two and missed by redaction.
                let excess = stderr.len() - LAST_WORDS;
                let line_end = stderr[excess..stderr.len() - 1].iter().position(|&byte| byte == b'\n');
                stderr.drain(..excess + line_end.map_or(0, |at| at + 1));
            }
            false
        });
    }
}

impl Watch {
    pub fn has_ended(&self) -> bool {
        self.0.borrow().ended
    }

    /// Waits a little for the process to end by itself.
    pub async fn settle(&self, time: Duration) {
        let mut seen = self.0.clone();
        timeout(time, seen.wait_for(|seen| seen.ended)).await.ok();
    }

    /// Adds to an error how the process ended and what it last wrote.
    pub async fn explain(&self, error: Error) -> Error {
        if matches!(error, Error::Lost(_)) {
            self.settle(GRACE * 2).await;
        }
        let seen = self.0.borrow();
        let mut words = String::from_utf8_lossy(&seen.stderr).trim().to_owned();
        invisible::strip(&mut words);
        error.map_text(|text| {
            let text = seen.code.map_or(text, |code| format!("it exited with code {code}"));
            if words.is_empty() { text } else { format!("{text}. Its last standard error:\n{words}") }
        })
    }

    /// Gives the process its time to exit, after its input was closed.
    pub async fn finish(&self) {
        self.settle(GRACE).await;
    }
}
