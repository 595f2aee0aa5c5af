//! Keeps the start and the end of what a program prints, where its errors are.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::process::ChildStderr;

/// Of each end.
const KEPT: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Printed {
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Printed {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(&tail[tail.len().saturating_sub(KEPT)..]);
        if self.tail.len() > 2 * KEPT {
            self.tail.drain(..self.tail.len() - KEPT);
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&[&self.head[..], &self.tail].concat()).into_owned()
    }
}

/// A pipe that keeps what is read from it.
pub(super) struct Tee(Kept);

#[derive(Clone)]
pub(super) struct Kept(Arc<Mutex<Shared>>);

struct Shared {
    /// None once the reader has let go of it.
    pipe: Option<ChildStderr>,
    printed: Printed,
}

impl Tee {
    pub fn new(pipe: ChildStderr) -> (Self, Kept) {
        let kept = Kept(Arc::new(Mutex::new(Shared { pipe: Some(pipe), printed: Printed::default() })));
        (Self(kept.clone()), kept)
    }
}

impl Kept {
    /// The text, after the reader has had a moment to empty the pipe.
    pub async fn once_read(self) -> String {
        for _ in 0..50 {
            let waiting = self.lock().pipe.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok());
            if waiting.unwrap_or(0) == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        self.lock().printed.text()
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsyncRead for Tee {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut shared = self.0.lock();
        let before = buffer.filled().len();
        if let Some(pipe) = &mut shared.pipe {
            ready!(Pin::new(pipe).poll_read(context, buffer))?;
        }
        shared.printed.push(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        self.0.lock().pipe = None;
    }
}
