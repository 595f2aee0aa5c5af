//! The shell of one session: its commands, its background jobs, and the way from a script back to the gate.

mod job;
mod script_calls;
mod spool;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use hame_core::count;
use hame_sandbox::{Command, Workspace};
use tokio::sync::OnceCell;

pub(crate) use job::{End, Job};
pub(crate) use script_calls::ScriptGate;

use super::program::{Finished, within};
use crate::{Context, lock};
use script_calls::Mailbox;
use spool::Spool;

/// Linux refuses an argument of 128 KiB, so a longer line goes in by standard input.
const LONGEST_ARGUMENT: usize = 100_000;
const MOST_RUNNING_JOBS: usize = 32;

#[derive(Default)]
pub(crate) struct Shell {
    /// `bash`, or `sh` in an image that has no other. It is settled only once that is in doubt.
    program: OnceCell<&'static str>,
    mailbox: Mailbox,
    /// Job 1 comes first.
    jobs: Mutex<Vec<Arc<Job>>>,
    /// Whether a command has had an `&`, and so may have left a process that no job stands for.
    has_detached: AtomicBool,
    /// Whether a job was running when [`ran_in_background`](Self::ran_in_background) was last asked, or has begun since.
    had_job: AtomicBool,
}

impl Shell {
    /// Runs a line to its end, or for `time`.
    pub async fn run(&self, context: &Context, line: &str, time: Duration) -> anyhow::Result<Finished> {
        let workspace = context.workspace().await?;
        self.has_detached.fetch_or(detaches(line), Ordering::Relaxed);
        let program = self.program.get().copied().unwrap_or("bash");
        let finished = self.run_with(program, context, &*workspace, line, time).await;
        let may_not_have_started = finished.as_ref().map_or(true, |finished| finished.code == Some(127));
        if may_not_have_started && self.program(&*workspace).await != program {
            return self.run_with("sh", context, &*workspace, line, time).await;
        }
        finished
    }

    async fn run_with(
        &self,
        program: &str,
        context: &Context,
        workspace: &dyn Workspace,
        line: &str,
        time: Duration,
    ) -> anyhow::Result<Finished> {
        let prelude = self.prelude(context, workspace, program, line).await;
        let (line, input) = if line.len() > LONGEST_ARGUMENT { ("eval \"$(cat)\"", line) } else { (line, "") };
        let command = Command::new([program, "-c", &format!("{prelude}{line}")]).stdin(input);
        let spool = Spool::for_command();
        let mut sink = |stream, bytes: &[u8]| spool.push(stream, bytes);
        let running = within(context, time, workspace.exec(command, &mut sink));
        let ending = self.attend(context, workspace, &spool, running).await.transpose()?;
        Ok(Finished::new(spool.take_all(), ending, time))
    }

    /// Starts a line as a job, and gives its number. `time` is when it is stopped, if ever.
    pub async fn start(&self, context: &Context, line: &str, time: Option<Duration>) -> anyhow::Result<usize> {
        ensure!(line.len() <= LONGEST_ARGUMENT, "the command is too long for a job; put it in a file and run that");
        let running = self.running().len();
        ensure!(running < MOST_RUNNING_JOBS, "{} are running, which is the limit; stop one", count(running, "job"));
        let workspace = context.workspace().await?;
        let program = self.program(&*workspace).await;
        let prelude = self.prelude(context, &*workspace, program, line).await;
        let argv = vec![program.into(), "-c".into(), format!("{prelude}{line}")];
        let job = Job::start(workspace, argv, line, time).await;
        self.has_detached.fetch_or(detaches(line), Ordering::Relaxed);
        self.had_job.store(true, Ordering::Relaxed);
        let mut jobs = lock(&self.jobs);
        jobs.push(Arc::new(job));
        Ok(jobs.len())
    }

    pub fn job(&self, number: usize) -> anyhow::Result<Arc<Job>> {
        let job = number.checked_sub(1).and_then(|index| lock(&self.jobs).get(index).cloned());
        job.with_context(|| match &self.running()[..] {
            [] => format!("there is no job {number}, and none is running; jobs end when the sandbox restarts"),
            running => format!("there is no job {number}; these are running: {running:?}"),
        })
    }

    /// Waits until the job has ended, or for `time`.
    pub async fn wait(&self, context: &Context, job: &Job, time: Duration) -> anyhow::Result<()> {
        let workspace = context.workspace().await?;
        self.attend(context, &*workspace, job.spool(), tokio::time::timeout(time, job.ended())).await.ok();
        Ok(())
    }

    /// Whether something that an earlier command started may still be at work.
    pub fn is_busy(&self) -> bool {
        self.has_detached.load(Ordering::Relaxed) || !self.running().is_empty()
    }

    /// Whether that was so at any time since this was last asked.
    pub fn ran_in_background(&self) -> bool {
        let is_busy = self.is_busy();
        self.had_job.swap(is_busy, Ordering::Relaxed) || is_busy
    }

    /// What the shell runs before `line`.
    async fn prelude(&self, context: &Context, workspace: &dyn Workspace, program: &str, line: &str) -> String {
        let mut prelude = self.mailbox.prelude(context, workspace, program, line).await;
        if let Some(folder) = &context.scope.agent.start_folder {
            prelude += &enter(folder, workspace.root(), line);
        }
        prelude
    }

    fn running(&self) -> Vec<usize> {
        (1..).zip(lock(&self.jobs).iter()).filter(|(_, job)| job.is_running()).map(|(number, _)| number).collect()
    }

    /// Until `work` ends, shows the command's output as it comes, and answers its `hame-call`s.
    async fn attend<T>(
        &self,
        context: &Context,
        workspace: &dyn Workspace,
        spool: &Spool,
        work: impl Future<Output = T>,
    ) -> T {
        tokio::select! {
            biased;
            done = work => done,
            never = spool.show_progress(context) => match never {},
            never = self.mailbox.serve(context, workspace, spool) => match never {},
        }
    }

    async fn program(&self, workspace: &dyn Workspace) -> &'static str {
        let works = async |program| {
            let ended = workspace.exec(Command::new([program, "-c", ":"]), &mut |_, _| {}).await;
            ended.is_ok_and(|ending| ending.code != 127).then_some(program)
        };
        let find = async || match works("bash").await {
            Some(bash) => Ok(bash),
            None => works("sh").await.ok_or(()),
        };
        // If neither starts, the sandbox is in trouble, and the next command asks again.
        self.program.get_or_try_init(find).await.copied().unwrap_or("bash")
    }
}

/// A path as one word of a shell line.
fn quote(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}

/// Goes to the folder in which commands start. If that is gone, a line that was meant for it must not run in another,
/// so only one that begins by going to an absolute path runs.
fn enter(folder: &Path, root: &Path, line: &str) -> String {
    let go = format!("cd ./{} 2>/dev/null", quote(folder));
    let destination = line.trim_start().strip_prefix("cd ").unwrap_or_default();
    if destination.trim_start_matches([' ', '"', '\'']).starts_with('/') {
        return format!("{go}; ");
    }
    let advice = format!(
        "This did not run: commands start in {}, which is gone or closed. Begin each with `cd {} &&`.",
        folder.display(),
        quote(root)
    );
    format!("{go} || {{ printf '%s\\n' {} >&2; exit 1; }}; ", quote(advice))
}

/// Whether a line has an `&` that is no part of `&&` or of a redirection.
fn detaches(line: &str) -> bool {
    line.match_indices('&')
        .any(|(at, _)| !line[..at].ends_with(['&', '>', '<', '|', '\\']) && !line[at + 1..].starts_with(['&', '>']))
}
