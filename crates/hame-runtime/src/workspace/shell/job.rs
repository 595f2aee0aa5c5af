//! A command that runs on between calls, with its output kept and its input open.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use hame_sandbox::{Command, Ending, Process, SandboxError, Stream, Workspace};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

use super::spool::Spool;
use crate::workspace::terminal::render;
use crate::{Context, lock};

/// A child may hold the pipes open after the job's own end. Its last output is waited for this long.
const LAST_OUTPUT: Duration = Duration::from_millis(200);
const INPUT_TIME: Duration = Duration::from_secs(5);

type Input = Box<dyn AsyncWrite + Send + Unpin>;

pub(crate) struct Job {
    pub line: String,
    spool: Arc<Spool>,
    /// None once it is closed, or if the sandbox has no way to give input.
    input: tokio::sync::Mutex<Option<Input>>,
    end: watch::Receiver<Option<End>>,
    stopping: Arc<Notify>,
    /// What may be the start of a secret, kept back from the last result.
    held: Mutex<String>,
    task: AbortHandle,
}

#[derive(Clone)]
pub(crate) enum End {
    Exited(Ending),
    Stopped,
    TimedOut(Duration),
    Failed(SandboxError),
}

impl Job {
    pub(super) async fn start(
        workspace: Arc<dyn Workspace>,
        argv: Vec<String>,
        line: &str,
        time: Option<Duration>,
    ) -> Self {
        let (spool, stopping) = (Arc::new(Spool::for_job()), Arc::new(Notify::new()));
        let (ended, end) = watch::channel(None);
        let watcher = Watcher { spool: Arc::clone(&spool), stopping: Arc::clone(&stopping), time, ended };
        let (input, task) = match workspace.spawn(argv.clone()).await {
            Ok(Process { stdin, stdout, stderr, ending, .. }) => {
                (Some(stdin), tokio::spawn(watcher.watch_process(stdout, stderr, ending)))
            }
            // A sandbox need only be able to run a command to its end.
            Err(_) => (None, tokio::spawn(watcher.watch_command(workspace, Command::new(argv)))),
        };
        let task = task.abort_handle();
        Self { line: line.into(), spool, input: input.into(), end, stopping, held: Mutex::default(), task }
    }

    pub(super) fn spool(&self) -> &Spool {
        &self.spool
    }

    pub fn is_running(&self) -> bool {
        self.end.borrow().is_none()
    }

    pub async fn ended(&self) {
        self.end.clone().wait_for(Option::is_some).await.ok();
    }

    /// Ends it, and all that it started.
    pub async fn stop(&self) {
        self.stopping.notify_one();
        self.ended().await;
    }

    pub async fn write(&self, text: &str) -> anyhow::Result<()> {
        let mut input = self.input.lock().await;
        let input = input.as_mut().context("the job takes no input")?;
        let written = tokio::time::timeout(INPUT_TIME, input.write_all(text.as_bytes())).await;
        let written = written.map_err(|_| anyhow!("the job is not reading, so it got only a part of the input"))?;
        written.context("the job has closed its input")
    }

    pub async fn close_input(&self) {
        self.input.lock().await.take();
    }

    /// The output since the last time, and how the job ended, if it has.
    pub fn report(&self, context: &Context) -> (String, Option<End>) {
        let (end, mut held) = (self.end.borrow().clone(), lock(&self.held));
        let written = if end.is_some() { self.spool.take_all() } else { self.spool.take_so_far() };
        let mut output = context.redact_piece(&mut held, &render(&written));
        if end.is_some() {
            output += &std::mem::take(&mut *held);
        }
        (output, end)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The job's side of its task.
struct Watcher {
    spool: Arc<Spool>,
    stopping: Arc<Notify>,
    time: Option<Duration>,
    ended: watch::Sender<Option<End>>,
}

impl Watcher {
    async fn watch_process(
        self,
        stdout: impl AsyncRead + Unpin,
        stderr: impl AsyncRead + Unpin,
        ending: impl Future<Output = Result<Ending, SandboxError>>,
    ) {
        let (closed, closing) = tokio::sync::oneshot::channel::<()>();
        // This goes on after the end, or a server that the job left would die of SIGPIPE at its next log line.
        let reading = async {
            tokio::join!(self.read(Stream::Stdout, stdout), self.read(Stream::Stderr, stderr));
            drop(closed);
        };
        let waiting = async {
            let end = self.end_of(ending).await;
            tokio::time::timeout(LAST_OUTPUT, closing).await.ok();
            self.ended.send_replace(Some(end));
        };
        tokio::join!(reading, waiting);
    }

    async fn watch_command(self, workspace: Arc<dyn Workspace>, command: Command) {
        let mut sink = |stream, bytes: &[u8]| self.spool.push(stream, bytes);
        let end = self.end_of(workspace.exec(command, &mut sink)).await;
        self.ended.send_replace(Some(end));
    }

    async fn read(&self, stream: Stream, mut pipe: impl AsyncRead + Unpin) {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
            self.spool.push(stream, &buffer[..length]);
        }
    }

    /// Dropping `ending` is what kills the command.
    async fn end_of(&self, ending: impl Future<Output = Result<Ending, SandboxError>>) -> End {
        let time = self.time.unwrap_or(Duration::MAX);
        tokio::select! {
            biased;
            ended = ending => ended.map_or_else(End::Failed, End::Exited),
            () = self.stopping.notified() => End::Stopped,
            () = tokio::time::sleep(time) => End::TimedOut(time),
        }
    }
}
