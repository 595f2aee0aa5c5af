//! How work on Tokio's threads reaches an asyncio loop: letters in a queue, and one byte on a socket to wake it.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use hame::{Error, ErrorKind};
use pyo3::prelude::*;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use crate::callback::Request;
use crate::convert::{Parcel, exception};
use crate::lock;
use crate::runtime::{self, Local};

pub enum Letter {
    /// The job has ended, and all that it held is dropped.
    Done(hame::Result<Parcel>),
    Event(Parcel),
    /// One of Python's functions is to run.
    Request(Request),
    /// Nobody waits for the request of this number any more.
    Abandoned(u64),
}

struct Post {
    /// `None` once the loop is gone.
    letters: Mutex<Option<Vec<(u64, Letter)>>>,
    bell: UnixStream,
    ear: UnixStream,
}

/// The letters for one asyncio loop.
#[pyclass(frozen, module = "hame._native")]
pub struct Mailbox(Local<Arc<Post>>, RawFd);

#[pymethods]
impl Mailbox {
    #[new]
    fn new() -> PyResult<Self> {
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        let descriptor = ear.as_raw_fd();
        Ok(Self(Local::new(Arc::new(Post { letters: Mutex::new(Some(Vec::new())), bell, ear })), descriptor))
    }

    fn fileno(&self) -> RawFd {
        self.1
    }

    fn take(&self, py: Python<'_>) -> PyResult<Vec<(&'static str, u64, Py<PyAny>)>> {
        let Some(post) = self.0.here() else { return Ok(Vec::new()) };
        // Read first: a letter that comes after the queue is emptied rings again.
        let _ = (&post.ear).read(&mut [0; 16]);
        let letters = lock(&post.letters).as_mut().map(std::mem::take).unwrap_or_default();
        let open = |(job, letter)| {
            let (kind, parcel) = match letter {
                Letter::Done(Ok(value)) => ("done", value),
                Letter::Done(Err(error)) => {
                    return Ok(("failed", job, exception(py, &error).into_value(py).into_any()));
                }
                Letter::Event(event) => ("event", event),
                Letter::Request(request) => ("request", Parcel::new(request)),
                Letter::Abandoned(request) => ("abandoned", Parcel::new(request)),
            };
            Ok((kind, job, parcel.open(py)?))
        };
        letters.into_iter().map(open).collect()
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        let unread = self.0.here().map(|post| lock(&post.letters).take());
        drop(unread);
    }
}

/// The address of a job: who gets its events, and runs the Python functions that it calls.
#[derive(Clone)]
pub struct Caller {
    post: Arc<Post>,
    job: u64,
}

impl Caller {
    pub fn send(&self, letter: Letter) {
        let mut letters = lock(&self.post.letters);
        let Some(queue) = letters.as_mut() else { return };
        let first = queue.is_empty();
        queue.push((self.job, letter));
        drop(letters);
        if first {
            // It fails only if the socket is full, and then the loop wakes anyway.
            let _ = (&self.post.bell).write(&[0]);
        }
    }
}

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.job == other.job && Arc::ptr_eq(&self.post, &other.post)
    }
}

/// One piece of work on the runtime. Python makes it, and hands it to the method that starts the work.
#[pyclass(frozen, module = "hame._native")]
pub struct Job {
    pub caller: Caller,
    pub stopping: Arc<Notify>,
    task: Mutex<Option<Local<AbortHandle>>>,
}

#[pymethods]
impl Job {
    #[new]
    fn new(py: Python<'_>, mailbox: &Mailbox, number: u64) -> PyResult<Self> {
        let forked =
            || crate::convert::config_error(py, "this event loop belongs to the parent of a fork; start a new one");
        let caller = Caller { post: Arc::clone(mailbox.0.here().ok_or_else(forked)?), job: number };
        Ok(Self { caller, stopping: Arc::default(), task: Mutex::default() })
    }

    /// Asks a turn or a worker to come to an orderly end.
    fn stop(&self) {
        self.stopping.notify_one();
    }

    /// For a loop other than its own, which gets none of its letters.
    fn is_at_work(&self) -> bool {
        lock(&self.task).as_ref().and_then(Local::here).is_some_and(|task| !task.is_finished())
    }

    fn abort(&self) {
        if let Some(task) = lock(&self.task).as_mut().and_then(Local::take) {
            task.abort();
        }
    }
}

impl Job {
    pub fn spawn<T>(&self, py: Python<'_>, work: impl Future<Output = hame::Result<T>> + Send + 'static) -> PyResult<()>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let runtime = runtime::handle(py)?;
        let mut report = Report { caller: self.caller.clone(), outcome: None };
        let task = runtime.spawn(async move {
            let report = &mut report;
            report.outcome = Some(work.await.map(Parcel::new));
        });
        *lock(&self.task) = Some(Local::new(task.abort_handle()));
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.abort();
    }
}

/// Tells Python that a job has ended, however it did.
struct Report {
    caller: Caller,
    outcome: Option<hame::Result<Parcel>>,
}

impl Drop for Report {
    fn drop(&mut self) {
        let cut_short = || Err(Error::new(ErrorKind::Failed, "the work was interrupted before it had an outcome"));
        self.caller.send(Letter::Done(self.outcome.take().unwrap_or_else(cut_short)));
    }
}
