//! The one thread that writes to SQLite. Whatever has queued up, from however many sessions, is one transaction.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::oneshot;

/// How long a file that has vanished, as with its mount, is waited for.
const PATIENCE: Duration = Duration::from_secs(60);

/// Gives the caller its value, once the transaction that held its work is committed.
type Finish = Box<dyn FnOnce() + Send>;
type Work = Box<dyn FnOnce(&Connection) -> rusqlite::Result<Finish> + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// Outlasts the process.
    Usual,
    /// Outlasts a power cut.
    Flush,
    /// Then empties the log, which holds what was deleted, and gives the freed space back to the file system.
    Erase,
}

struct Job {
    durability: Durability,
    work: Work,
    failed: oneshot::Sender<String>,
}

pub(super) struct Writer {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(mut connection: Connection, path: PathBuf) -> std::io::Result<Self> {
        // Each session has at most one job queued, so the queue is no longer than the list of sessions.
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = std::thread::Builder::new().name("hame-store".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                write_all(&mut connection, &path, [first].into_iter().chain(queue.try_iter()).collect());
            }
        })?;
        Ok(Self { jobs: Some(jobs), thread: Some(thread) })
    }

    /// Queues `work` at once. The future gives its value once that is committed, or else SQLite's error.
    pub fn write<T: Send + 'static, F>(
        &self,
        durability: Durability,
        work: F,
    ) -> impl Future<Output = Result<T, String>> + use<T, F>
    where
        F: FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    {
        let (done, value) = oneshot::channel();
        let (failed, failure) = oneshot::channel();
        let work: Work = Box::new(move |connection| {
            let value = work(connection)?;
            Ok(Box::new(move || drop(done.send(value))))
        });
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Job { durability, work, failed });
        }
        async move {
            match value.await {
                Ok(value) => Ok(value),
                Err(_) => Err(failure.await.unwrap_or_else(|_| "its writer has stopped".into())),
            }
        }
    }
}

fn write_all(connection: &mut Connection, path: &Path, jobs: Vec<Job>) {
    let flush = jobs.iter().any(|job| job.durability == Durability::Flush);
    let erase = jobs.iter().any(|job| job.durability == Durability::Erase);
    let (works, failures): (Vec<_>, Vec<_>) = jobs.into_iter().map(|job| (job.work, job.failed)).unzip();
    let committed = wait_for(path).and_then(|()| commit(connection, works, flush).map_err(|error| error.to_string()));
    // Neither can undo a commit, so their failure is no job's.
    if flush {
        let _ = connection.pragma_update(None, "synchronous", "NORMAL");
    }
    if erase && committed.is_ok() {
        let _ = connection.pragma_query(None, "incremental_vacuum", |_| Ok(()));
        let _ = connection.pragma(None, "wal_checkpoint", "TRUNCATE", |_| Ok(()));
    }
    match committed {
        Ok(finishes) => {
            for finish in finishes {
                finish();
            }
        }
        Err(error) => {
            for failed in failures {
                let _ = failed.send(error.clone());
            }
        }
    }
}

fn commit(connection: &mut Connection, works: Vec<Work>, flush: bool) -> rusqlite::Result<Vec<Finish>> {
    if flush {
        connection.pragma_update(None, "synchronous", "FULL")?;
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let finishes = works.into_iter().map(|work| work(&transaction)).collect::<rusqlite::Result<_>>()?;
    transaction.commit()?;
    Ok(finishes)
}

/// SQLite would go on writing to a file that has been deleted, and lose it all.
fn wait_for(path: &Path) -> Result<(), String> {
    let began = Instant::now();
    while !path.exists() {
        if began.elapsed() > PATIENCE {
            return Err("it has vanished; put it back, then resume".into());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.jobs = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
