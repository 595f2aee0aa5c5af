//! Runs a command for a tool or a hook, in the sandbox or on the host, and keeps a bounded amount of its output.

use std::path::PathBuf;
use std::time::Duration;

use hame_core::size;
use hame_sandbox::{Command, Grants, Stream};

use crate::Context;
use crate::tools::tool::Demands;

/// How much of the end is kept of output that passes the limit.
const TAIL: usize = 1 << 20;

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
            Place::Sandbox => tokio::time::timeout(time, context.workspace().await?.exec(command, &mut sink)).await,
            Place::OwnSandbox(grants) => {
                tokio::time::timeout(time, sandboxes.granted(context, grants).await?.exec(command, &mut sink)).await
            }
            Place::Host(folder) => {
                let mut env: Vec<_> = std::env::vars_os().collect();
                env.extend(context.scope.folder().map(|workspace| ("HAME_WORKSPACE".into(), workspace.into())));
                tokio::time::timeout(time, hame_sandbox::host::exec(command, folder, env, &mut sink)).await
            }
        };
        let (code, facts) = ending.ok().transpose()?.map_or((None, Vec::new()), |end| (Some(end.code), end.facts));
        Ok(Finished { output: both.into_text(), stdout: stdout.into_text(), code, facts, time })
    }
}

impl Finished {
    /// The output, then a line for each thing that the model could not tell from it.
    pub fn report(self) -> String {
        let ending = match self.code {
            Some(0) => None,
            Some(code) => Some(format!("exit code {code}")),
            None => Some(format!("timed out after {} seconds", self.time.as_secs_f64())),
        };
        let mut report = self.output;
        for line in self.facts.into_iter().chain(ending) {
            if !report.is_empty() && !report.ends_with('\n') {
                report.push('\n');
            }
            report += &line;
        }
        report
    }

    /// The result for the model. Only running out of time is the tool's failure.
    pub fn into_result(self) -> crate::Output {
        if self.code.is_some() { crate::Output::text(self.report()) } else { crate::Output::error(self.report()) }
    }
}

/// The head and the tail of a stream, within what the record keeps of one result.
#[derive(Default)]
pub(crate) struct Capture {
    head: Vec<u8>,
    tail: Vec<u8>,
    dropped: u64,
}

impl Capture {
    pub fn push(&mut self, bytes: &[u8]) {
        let room = (size::RESULT - 3 * TAIL).saturating_sub(self.head.len());
        let (head, tail) = bytes.split_at(room.min(bytes.len()));
        self.head.extend_from_slice(head);
        self.tail.extend_from_slice(tail);
        if self.tail.len() > 2 * TAIL {
            self.dropped += self.tail.drain(..self.tail.len() - TAIL).len() as u64;
        }
    }

    pub fn into_text(mut self) -> String {
        if self.dropped > 0 {
            let limit = size::describe(size::RESULT);
            self.head.extend(format!("\n[{} bytes dropped: a result keeps at most {limit}]\n", self.dropped).bytes());
        }
        self.head.append(&mut self.tail);
        String::from_utf8(self.head).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}
