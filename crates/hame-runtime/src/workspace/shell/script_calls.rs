//! hame's end of `hame-call`, the script with which a command calls a reading tool.
//!
//! It needs no socket and no process of its own. The script leaves its call in a file beside itself, and writes its
//! process id to the pipe that was the shell's standard error. hame reads and answers with the sandbox's own rights.

use std::convert::Infallible;
use std::path::PathBuf;

use async_trait::async_trait;
use hame_core::size;
use hame_sandbox::{Command, Stream, Workspace};
use tokio::sync::Mutex;

use super::spool::Spool;
use crate::Context;

const NAME: &str = "hame-call";
const SCRIPT: &str = include_str!("hame-call.sh");
/// The dot keeps the folder from `rm -rf /tmp/*`.
const INSTALL: &str = r#"folder=$(mktemp -d "${TMPDIR:-/tmp}/.hame.XXXXXX") && printf %s "$1" > "$folder/hame-call" &&
    chmod 700 "$folder/hame-call" && printf %s "$folder""#;
/// One pipe for both streams keeps them in the order in which they were written.
const MERGE_STREAMS: &str = "exec 2>&1; ";

/// The gate, as a command's scripts reach it.
#[async_trait]
pub(crate) trait ScriptGate: Send + Sync {
    /// The tool's uncut result, or else what went wrong.
    async fn call(&self, context: &Context, tool: &str, arguments: &str) -> Result<String, String>;
}

#[derive(Default)]
pub(super) struct Mailbox(Mutex<Folder>);

#[derive(Default)]
enum Folder {
    #[default]
    NotMade,
    At(PathBuf),
    Failed,
}

impl Mailbox {
    /// The start of a shell line, which merges its streams and gives it `hame-call`.
    pub async fn prelude(&self, context: &Context, workspace: &dyn Workspace, program: &str, line: &str) -> String {
        if context.script_gate().is_none() {
            return MERGE_STREAMS.into();
        }
        let mut folder = self.0.lock().await;
        let is_missing = match &*folder {
            Folder::NotMade => true,
            Folder::At(folder) => line.contains(NAME) && workspace.read(&folder.join(NAME), 0).await.is_err(),
            Folder::Failed => line.contains(NAME),
        };
        if is_missing {
            *folder = install(workspace).await.map_or(Folder::Failed, Folder::At);
        }
        let Folder::At(folder) = &*folder else { return MERGE_STREAMS.into() };
        // Scripts use 9 for locks, but a plain `sh` has no higher one.
        let bell = if program == "bash" { 19 } else { 9 };
        // At the end of PATH, a file that a command puts in the folder cannot stand in for a program that a rule allows.
        format!("exec {bell}>&2 2>&1; export HAME_CALL=$$:{bell} PATH=\"$PATH\":{}; ", super::quote(folder))
    }

    /// Answers the command's calls, one at a time.
    pub async fn serve(&self, context: &Context, workspace: &dyn Workspace, spool: &Spool) -> Infallible {
        loop {
            let caller = spool.next_caller().await;
            let file = match &*self.0.lock().await {
                Folder::At(folder) => folder.join(caller.to_string()),
                _ => continue,
            };
            // Twice the limit, so that the gate sees that the arguments are too long, and says so.
            let call = workspace.read(&file.with_extension("call"), 2 * size::ARGUMENTS).await;
            let (Ok(call), Some(gate)) = (call, context.script_gate()) else { continue };
            let call = String::from_utf8_lossy(&call);
            let (tool, arguments) = call.split_once('\n').unwrap_or((&call, ""));
            let answer = match gate.call(context, tool, arguments).await {
                Ok(result) => format!("0\n{result}"),
                Err(problem) => format!("1\n{NAME}: {problem}\n"),
            };
            let result = file.with_extension("result");
            if let Err(error) = workspace.write(&result, answer.as_bytes()).await {
                let problem = format!("1\n{NAME}: cannot hand over the result: {error}\n");
                workspace.write(&result, problem.as_bytes()).await.ok();
            }
        }
    }
}

async fn install(workspace: &dyn Workspace) -> Option<PathBuf> {
    let mut folder = Vec::new();
    let mut sink = |stream, bytes: &[u8]| {
        if stream == Stream::Stdout {
            folder.extend_from_slice(bytes);
        }
    };
    let ending = workspace.exec(Command::new(["sh", "-c", INSTALL, "sh", SCRIPT]), &mut sink).await.ok()?;
    String::from_utf8(folder).ok().filter(|_| ending.code == 0).map(PathBuf::from)
}
