//! `hame show`: a session whole, with uncut results, verdicts and approvals.

use std::path::PathBuf;

use hame::words::count;
use hame::{History, HistoryItem, RecordedCall, RunResult, SessionInfo};
use serde::Serialize;

use crate::exit::{self, Exit, Failure};
use crate::figures::{moment, moment_at, took};
use crate::pages;
use crate::session::SessionArgs;
use crate::terminal::call::in_full;
use crate::terminal::streams::print;
use crate::terminal::visible::{json_line, one_line, visible};

#[derive(clap::Args)]
pub struct Args {
    /// Print it as one JSON object
    #[arg(long)]
    json: bool,
    /// Write it as one self-contained page
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    html: Option<PathBuf>,
    #[command(flatten)]
    session: SessionArgs,
}

#[derive(Serialize)]
struct Whole<'a> {
    #[serde(flatten)]
    session: serde_json::Value,
    items: &'a [HistoryItem],
    last_turn: &'a RunResult,
}

pub async fn run(args: Args) -> Exit {
    let session = args.session.attach().await?;
    let (info, history) = (session.info().await?, session.history().await?);
    if let Some(file) = &args.html {
        pages::Page::create(file)?.write_session(&history)?;
    }
    if args.json {
        let session = super::sessions::describe(&info);
        print(json_line(&Whole { session, items: &history.items, last_turn: &history.last_turn }))?;
    } else if args.html.is_none() {
        print_session(&info, &history)?;
    }
    Ok(exit::OK)
}

fn print_session(info: &SessionInfo, history: &History) -> Result<(), Failure> {
    let (id, turns) = (one_line(&info.id, usize::MAX), count(info.turns, "turn"));
    print(format_args!("session {id}: {}, {turns}, begun {}", info.status, moment(info.created)))?;
    if let Some(workspace) = &info.workspace {
        print(format_args!("workspace {}", one_line(&workspace.to_string_lossy(), usize::MAX)))?;
    }
    print_items(&history.items, "")?;
    for pending in &history.last_turn.pending {
        let heading = format!("waiting for approval {}: {}", pending.call, pending.reason);
        print_block("", &heading, &in_full(&pending.tool, &pending.arguments, None))?;
    }
    match &history.last_turn.reason {
        Some(reason) => print_block("", history.last_turn.status.name(), reason),
        None => Ok(()),
    }
}

fn print_items(items: &[HistoryItem], indent: &str) -> Result<(), Failure> {
    items.iter().try_for_each(|item| match item {
        HistoryItem::Prompt { text, attachments, at, .. } => {
            let mut heading = format!("prompt, {}", moment_at(*at));
            if !attachments.is_empty() {
                heading += &format!(", attached: {}", attachments.join(", "));
            }
            print_block(indent, &heading, text)
        }
        HistoryItem::Feedback { text, .. } => print_block(indent, "feedback from hame", text),
        HistoryItem::Summary { text, .. } => print_block(indent, "summary of the steps before", text),
        HistoryItem::Reply { text, reasoning, model, usage, seconds, .. } => {
            if !reasoning.is_empty() {
                print_block(indent, "reasoning", reasoning)?;
            }
            let (input, output) = (usage.input_tokens, usage.output_tokens);
            print_block(indent, &format!("reply of {model}, {input} tokens in, {output} out, {}", took(*seconds)), text)
        }
        HistoryItem::Call(call) => print_call(call, indent),
        _ => Ok(()),
    })
}

fn print_call(call: &RecordedCall, indent: &str) -> Result<(), Failure> {
    let verdict = call.verdict.as_ref().map(|verdict| format!(", {}: {}", verdict.name(), verdict.reason()));
    let heading = format!("call {}{}", call.call, verdict.unwrap_or_default());
    print_block(indent, &heading, &in_full(&call.tool, &call.arguments, None))?;
    if let Some(decision) = &call.decision {
        let verb = if decision.approved { "approved" } else { "denied" };
        print_block(indent, &format!("{verb} by {}, {}", decision.by, moment_at(decision.at)), &decision.reason)?;
    }
    print_items(&call.subagent, &format!("{indent}│ "))?;
    let Some(status) = call.status else { return Ok(()) };
    let mut heading = format!("result {}, {status}, {}", call.call, took(call.seconds));
    if call.shown_bytes < call.output.len() {
        heading += &format!(", the model saw {} of {} bytes", call.shown_bytes, call.output.len());
    }
    if !call.images.is_empty() {
        heading += &format!(", {}", count(call.images.len(), "image"));
    }
    print_block(indent, &heading, &call.output)
}

/// Only headings start at the margin, so no text can pass for one.
fn print_block(indent: &str, heading: &str, text: &str) -> Result<(), Failure> {
    let mut block = format!("{}\n{indent}{}", indent.trim_end(), one_line(heading, usize::MAX));
    for line in text.lines() {
        block.extend(["\n", indent, "  ", &visible(line)]);
    }
    print(block)
}
