//! The one thread that writes to SQLite. Whatever has queued up, from however many sessions, is one transaction.

use std::sync::mpsc;
use std::thread::JoinHandle;

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::oneshot;

/// Tells the caller whether the transaction that held its work was committed.
type Finish = Box<dyn FnOnce(Result<(), &rusqlite::Error>) + Send>;
type Work = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Finish> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Care {
    /// Outlasts the process.
    Usual,
    /// Outlasts a power cut.
    Flush,
    /// Then gives the space that it freed back to the file system.
    Shrink,
}

struct Job {
    care: Care,
    work: Work,
    failed: oneshot::Sender<String>,
}

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(mut connection: Connection) -> std::io::Result<Self> {
        // Each session has at most one job queued, so the queue is no longer than the list of sessions.
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("hame-store".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                write_all(&mut connection, [first].into_iter().chain(queue.try_iter()).collect());
            }
        })?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    /// Queues `work` at once. The future gives its value once that is committed, or else SQLite's error.
    pub fn write<T: Send + 'static, F>(
        &self,
        care: Care,
        work: F,
    ) -> impl Future<Output = Result<T, String>> + use<T, F>
    where
        F: FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    {
        let ((done, value), (failed, failure)) = (oneshot::channel(), oneshot::channel());
        let work: Work = Box::new(move |connection| {
            let value = work(connection)?;
            Ok(Box::new(move |committed| drop(done.send(committed.map(|()| value).map_err(ToString::to_string)))))
        });
        self.jobs.iter().zip([Job { care, work, failed }]).for_each(|(jobs, job)| drop(jobs.send(job)));
        async move {
            match value.await {
                Ok(value) => value,
                Err(_) => Err(failure.await.unwrap_or_else(|_| "its writer has stopped".into())),
            }
        }
    }
}

fn write_all(connection: &mut Connection, jobs: Vec<Job>) {
    let needs = |care| jobs.iter().any(|job| job.care == care);
    let (flush, shrink) = (needs(Care::Flush), needs(Care::Shrink));
    let (works, failures): (Vec<_>, Vec<_>) = jobs.into_iter().map(|job| (job.work, job.failed)).unzip();
    let mut finishes = Vec::new();
    let committed = (|| {
        if flush {
            connection.pragma_update(None, "synchronous", "FULL")?;
        }
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for work in works {
            finishes.push(work(&transaction)?);
        }
        transaction.commit()
    })();
    // Neither can undo a commit, so their failure is no job's.
    if flush {
        let _ = connection.pragma_update(None, "synchronous", "NORMAL");
    }
    if shrink && committed.is_ok() {
        let _ = connection.pragma_query(None, "incremental_vacuum", |_| Ok(()));
        let _ = connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()));
    }
    finishes.into_iter().for_each(|finish| finish(committed.as_ref().copied()));
    if let Err(error) = committed {
        failures.into_iter().for_each(|failed| drop(failed.send(error.to_string())));
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}
