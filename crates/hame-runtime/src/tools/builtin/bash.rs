//! `bash`: runs a shell line in the sandbox.

use std::time::Duration;

use anyhow::ensure;
use hame_core::Risk;
use serde::Deserialize;
use serde_json::json;

use crate::tools::tool::SubjectArgument;
use crate::workspace::program::{Finished, Program};
use crate::{Context, Output, Tool};

/// Linux refuses an argument of 128 KiB, so a longer line goes in by standard input.
const LONGEST_ARGUMENT: usize = 100_000;

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout_seconds: Option<f64>,
}

pub(super) fn tool() -> Tool {
    let description = "Run a bash command and return its output. Each call is a fresh shell in the workspace's root, \
                       with no input or terminal. For a server or a long job, use `cmd > log 2>&1 &`.";
    let properties = json!({
        "command": { "type": "string" },
        "timeout_seconds": { "type": "number" },
    });
    let mut tool = super::define("bash", description, Risk::Write, properties, &["command"], run);
    (tool.traits.subject, tool.traits.times_itself) = (SubjectArgument::Command, true);
    tool
}

async fn run(context: Context, Arguments { command, timeout_seconds }: Arguments) -> anyhow::Result<Output> {
    ensure!(!command.contains('\0'), "the command holds a NUL character, which no shell takes; write it as \\0");
    let limit = context.timeout();
    let asked = timeout_seconds.filter(|seconds| *seconds > 0.0);
    let time = asked.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).map_or(limit, |it| it.min(limit));

    let mut finished = run_with("bash", &context, &command, time).await;
    // Some images have only `sh`. If bash cannot run an empty line, it did not run this one either.
    if never_started(&finished) && never_started(&run_with("bash", &context, ":", limit).await) {
        finished = run_with("sh", &context, &command, time).await;
    }
    let mut output = finished?.into_result();
    if output.is_error && time == limit {
        output.text += ", the most that a call may take. Run a longer job in the background: `cmd > log 2>&1 &`";
    }
    Ok(output)
}

async fn run_with(shell: &str, context: &Context, command: &str, time: Duration) -> anyhow::Result<Finished> {
    let (line, input) = if command.len() > LONGEST_ARGUMENT { ("eval \"$(cat)\"", command) } else { (command, "") };
    // One pipe for both streams keeps them in the order in which they were written.
    Program::new([shell, "-c", &format!("exec 2>&1; {line}")]).run(context, input.into(), time, false).await
}

fn never_started(finished: &anyhow::Result<Finished>) -> bool {
    finished.as_ref().map_or(true, |finished| finished.code == Some(127))
}
