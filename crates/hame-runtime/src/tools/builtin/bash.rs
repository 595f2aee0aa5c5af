//! `bash`: runs a shell line in the sandbox, to its end or as a job.

use std::time::{Duration, Instant};

use anyhow::ensure;
use hame_core::Risk;
use serde::Deserialize;
use serde_json::json;

use crate::tools::tool::{SHELL, SubjectArgument};
use crate::{Context, Output, Tool};

/// A command that sleeps for this long is waiting for something, even if that is outside the sandbox.
const LONG_SLEEP: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout_seconds: Option<f64>,
    background: Option<bool>,
}

pub(super) fn tool() -> Tool {
    let description =
        "Run a bash command and return its output. Each call is a fresh shell, with no input or terminal.";
    let properties = json!({
        "command": { "type": "string" },
        "timeout_seconds": { "type": "number" },
        "background": { "type": "boolean", "description": "Start it as a job, and return at once." },
    });
    let mut tool = super::define(SHELL, description, Risk::Write, properties, &["command"], run);
    tool.traits.subject = SubjectArgument::Command;
    tool.traits.times_itself = true;
    tool
}

async fn run(
    context: Context,
    Arguments { command, timeout_seconds, background }: Arguments,
) -> anyhow::Result<Output> {
    ensure!(!command.contains('\0'), "the command holds a NUL character, which no shell takes; write it as \\0");
    let asked = timeout_seconds.filter(|seconds| *seconds > 0.0).map(duration);
    let shell = context.shell();
    if background == Some(true) {
        let number = shell.start(&context, &command, asked).await?;
        return Ok(Output::text(format!("started job {number}")));
    }

    let longest = context.timeout();
    let time = asked.unwrap_or(context.limits().call_time()).min(longest);
    let began = Instant::now();
    let mut output = shell.run(&context, &command, time).await?.into_result();
    if output.is_error && time < longest {
        output.text += &format!(". Set timeout_seconds, up to {}, or run it in the background", longest.as_secs_f64());
    } else if output.is_error {
        output.text += ", the most that a call may take. Run it in the background";
    }
    let sleeps = command.split(|character: char| !character.is_alphanumeric()).any(|word| word == "sleep");
    output.is_waiting = sleeps && !output.is_error && (shell.is_busy() || began.elapsed() >= LONG_SLEEP);
    Ok(output)
}

pub(super) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}
