//! Runs a command for a tool or a hook, in the sandbox or on the host, and keeps a bounded amount of its output.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use hame_core::size;
use hame_sandbox::{Command, Ending, Grants, HostPrompt, Stream};

use crate::workspace::terminal::render;
use crate::{Context, Output, text};

/// How much of the end is kept of output that passes the limit.
const TAIL: usize = 1 << 20;
/// A timer that fires this late shows that hame itself was suspended.
const LATE: Duration = Duration::from_millis(250);

/// What a tool or hook that runs a command demands of the harness.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demands {
    /// It cannot run without a sandbox.
    pub sandbox: bool,
    /// A command that has more rights than the shell. The files that it names stay read-only in the sandbox.
    pub privileged: Vec<String>,
    /// Where the relative paths of that command start, if not in the workspace.
    pub folder: Option<PathBuf>,
    /// The names of its secrets' variables.
    pub secrets: Vec<String>,
    /// The same for those that need not be set.
    pub optional_secrets: Vec<String>,
}

/// A command, and where it runs.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub argv: Vec<String>,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Sandbox,
    /// A second sandbox on the same files, so that the shell never has these grants.
    OwnSandbox(Grants),
    /// With hame's own environment, in this folder.
    Host(PathBuf),
}

/// What a command did.
pub(crate) struct Finished {
    /// Both streams, in the order in which they came.
    pub output: String,
    /// Standard output alone, if it was asked for.
    pub stdout: String,
    /// `None` if it ran out of time.
    pub code: Option<i32>,
    facts: Vec<String>,
    time: Duration,
}

impl Program {
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), place: Place::Sandbox }
    }

    pub fn demands(&self) -> Demands {
        let privileged = self.argv.clone();
        match &self.place {
            Place::Sandbox => Demands { sandbox: true, ..Demands::default() },
            Place::OwnSandbox(grants) => {
                let secrets = grants.secrets.keys().cloned().collect();
                Demands { sandbox: true, privileged, secrets, ..Demands::default() }
            }
            Place::Host(folder) => Demands { privileged, folder: Some(folder.clone()), ..Demands::default() },
        }
    }

    /// Runs it for at most `time`, which starts once its sandbox is ready.
    pub async fn run(
        &self,
        context: &Context,
        stdin: Vec<u8>,
        time: Duration,
        wants_stdout: bool,
    ) -> anyhow::Result<Finished> {
        anyhow::ensure!(!self.argv.is_empty(), "the command is empty");
        let command = Command::new(&self.argv).stdin(stdin);
        let (mut both, mut stdout) = (Capture::default(), Capture::default());
        let mut sink = |stream, bytes: &[u8]| {
            both.push(bytes);
            if wants_stdout && stream == Stream::Stdout {
                stdout.push(bytes);
            }
        };
        let sandboxes = &context.scope.sandboxes;
        let ending = match &self.place {
            Place::Sandbox => within(context, time, context.workspace().await?.exec(command, &mut sink)).await,
            Place::OwnSandbox(grants) => {
                within(context, time, sandboxes.granted(context, grants).await?.exec(command, &mut sink)).await
            }
            Place::Host(folder) => {
                let mut env: Vec<_> = std::env::vars_os().collect();
                env.extend(context.scope.folder().map(|workspace| ("HAME_WORKSPACE".into(), workspace.into())));
                within(context, time, hame_sandbox::host::exec(command, folder, env, &mut sink)).await
            }
        };
        Ok(Finished { stdout: stdout.take_text(), ..Finished::new(both.take_text(), ending.transpose()?, time) })
    }
}

/// Gives a command its time. One that ended while hame was suspended keeps its result, and the time that a person
/// takes to answer about a host is not counted.
pub(super) async fn within<T>(context: &Context, time: Duration, command: impl Future<Output = T>) -> Option<T> {
    let began = Instant::now();
    let mut command = pin!(command);
    let ended = match context.deps::<HostPrompt>() {
        Some(prompt) => prompt.timeout(time, &mut command).await,
        None => tokio::time::timeout(time, &mut command).await.ok(),
    };
    if ended.is_none() && began.elapsed() > time.saturating_add(LATE) {
        return tokio::time::timeout(LATE * 4, command).await.ok();
    }
    ended
}

impl Finished {
    /// With no `ending`, the command ran out of its `time`.
    pub(super) fn new(output: String, ending: Option<Ending>, time: Duration) -> Self {
        let code = ending.as_ref().map(|ending| ending.code);
        Self { output, stdout: String::new(), code, facts: ending.unwrap_or_default().facts, time }
    }

    /// The output, then a line for each thing that the model could not tell from it.
    pub fn report(self) -> String {
        let ending = match self.code {
            Some(0) => None,
            Some(code) => Some(format!("exit code {code}")),
            None => Some(text::timed_out(self.time)),
        };
        let mut report = render(&self.output).into_owned();
        for line in self.facts.into_iter().chain(ending) {
            if !report.is_empty() && !report.ends_with('\n') {
                report.push('\n');
            }
            report += &line;
        }
        report
    }

    /// The result for the model. Only running out of time is the tool's failure.
    pub fn into_result(self) -> Output {
        match self.code {
            Some(code) => Output::text(self.report()).exited(code),
            None => Output::error(self.report()),
        }
    }
}

/// The head and the tail of a stream. By default they fit in what the record keeps of one result.
pub(crate) struct Capture {
    limit: usize,
    head: Vec<u8>,
    tail: Vec<u8>,
    dropped: u64,
}

impl Default for Capture {
    fn default() -> Self {
        Self::new(size::RESULT)
    }
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { limit, head: Vec::new(), tail: Vec::new(), dropped: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let room = self.limit.saturating_sub(3 * TAIL + self.head.len());
        let (head, tail) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(tail);
        if self.tail.len() > 2 * TAIL {
            self.dropped += self.tail.drain(..self.tail.len() - TAIL).len() as u64;
        }
    }

    /// Empties it.
    pub fn take_text(&mut self) -> String {
        let Self { limit, mut head, mut tail, dropped } = std::mem::replace(self, Self::new(self.limit));
        if dropped > 0 {
            head.extend(
                format!("\n[{dropped} bytes dropped: a result keeps at most {}]\n", size::describe(limit)).bytes(),
            );
        }
        head.append(&mut tail);
        String::from_utf8(head).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }

    /// The same, but keeps the start of a character whose other bytes are still to come.
    pub fn take_whole_characters(&mut self) -> String {
        let end = if self.tail.is_empty() { &mut self.head } else { &mut self.tail };
        let unfinished = end.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let kept = end.split_off(end.len() - unfinished);
        let text = self.take_text();
        self.head = kept;
        text
    }
}
