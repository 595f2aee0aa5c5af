//! `job`: waits for a background command, gives it input, or stops it.

use std::time::Duration;

use anyhow::ensure;
use hame_core::Risk;
use serde::Deserialize;
use serde_json::json;

use super::bash::duration;
use crate::tools::tool::SubjectArgument;
use crate::workspace::shell::{End, Job};
use crate::{Context, Output, Tool, text};

/// A program that was given input may only answer and ask again, so by default it is not waited for to its end.
const WAIT_AFTER_INPUT: Duration = Duration::from_secs(3);
/// Ctrl-D.
const END_OF_INPUT: char = '\x04';

#[derive(Deserialize)]
struct Arguments {
    id: usize,
    wait_seconds: Option<f64>,
    input: Option<String>,
    stop: Option<bool>,
}

pub(super) fn tool() -> Tool {
    let description = "Wait for a background job to end, and return its new output.";
    let properties = json!({
        "id": { "type": "integer", "minimum": 0 },
        "wait_seconds": { "type": "number", "description": "At most this long." },
        "input": { "type": "string", "description": "Lines to send first. \\u0004 ends its input." },
        "stop": { "type": "boolean" },
    });
    let mut tool = super::define("job", description, Risk::Write, properties, &["id"], run);
    tool.traits.subject = SubjectArgument::Input;
    tool.traits.times_itself = true;
    tool
}

async fn run(context: Context, Arguments { id, wait_seconds, input, stop }: Arguments) -> anyhow::Result<Output> {
    let job = context.shell().job(id)?;
    let input = input.filter(|input| !input.is_empty());
    let is_stopping = stop == Some(true);
    let mut remark = None;
    if let Some(input) = &input {
        remark = send(&job, input).await.err();
    }
    if !is_stopping || input.is_some() {
        let usual = if input.is_some() { WAIT_AFTER_INPUT } else { context.limits().call_time() };
        let time = wait_seconds.map_or(usual, duration).min(context.timeout());
        context.shell().wait(&context, &job, if remark.is_some() { Duration::ZERO } else { time }).await?;
    }
    if is_stopping {
        job.stop().await;
    }

    let (mut text, end) = job.report(&context);
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text += &describe(id, end.as_ref());
    let mut output = match remark {
        Some(error) => Output::error(format!("{error:#}\n{text}")),
        None => Output::text(text),
    };
    if let Some(End::Exited(ending)) = &end {
        output = output.exited(ending.code);
    }
    output.is_waiting = end.is_none() && input.is_none();
    output.shell_line = Some(job.line.clone());
    Ok(output)
}

/// Only whole lines are sent, since the rules judge each call's input by itself.
async fn send(job: &Job, input: &str) -> anyhow::Result<()> {
    ensure!(job.is_running(), "the job has ended, so it got no input");
    let (lines, closes) = match input.strip_suffix('\n').unwrap_or(input).strip_suffix(END_OF_INPUT) {
        Some(lines) => (lines, true),
        None => (input, false),
    };
    ensure!(
        !lines.trim_end_matches('\n').ends_with('\\'),
        "the input ends in a backslash; send the whole line at once"
    );
    ensure!(!lines.contains('\0'), "the input holds a NUL character, which a shell would drop");
    if !lines.is_empty() {
        job.write(&format!("{}\n", lines.strip_suffix('\n').unwrap_or(lines))).await?;
    }
    if closes {
        job.close_input().await;
    }
    Ok(())
}

fn describe(id: usize, end: Option<&End>) -> String {
    match end {
        None => format!("[job {id} is still running]"),
        Some(End::Exited(ending)) => {
            let facts: String = ending.facts.iter().map(|fact| format!("{fact}\n")).collect();
            format!("{facts}[job {id} ended with exit code {}]", ending.code)
        }
        Some(End::Stopped) => format!("[job {id} was stopped]"),
        Some(End::TimedOut(time)) => {
            format!("[job {id} {}]", text::timed_out(*time))
        }
        Some(End::Failed(error)) => format!("[job {id} could not run: {error}]"),
    }
}
