//! A transcript as a timeline, for a session's page and for each run of an eval.

use std::time::Duration;

use hame_core::message::CallStatus;
use hame_runtime::{HistoryItem, RecordedCall};
use serde_json::Value;
use similar::TextDiff;

use super::{Text, badge};
use crate::figures::{dollars, moment_at, took};
use crate::terminal::call::summary;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// A diff is quadratic at worst; past this it is coarser, and still right.
const DIFF_TIME: Duration = Duration::from_millis(200);

pub fn render(items: &[HistoryItem]) -> String {
    let start = items.iter().find_map(|item| if let HistoryItem::Prompt { at, .. } = item { Some(*at) } else { None });
    list(items, start.unwrap_or_default())
}

fn list(items: &[HistoryItem], start: u64) -> String {
    let row = |item: &HistoryItem| {
        let (class, at, body) = entry(item, start)?;
        let since = at.saturating_sub(start) / 1_000;
        let time = if at == 0 { String::new() } else { format!("{}:{:02}", since / 60, since % 60) };
        Some(format!("<li class=\"{class}\"><time title=\"{}\">{time}</time><div>{body}</div></li>\n", moment_at(at)))
    };
    format!("<ol class=\"timeline\">{}</ol>", items.iter().filter_map(row).collect::<String>())
}

/// An item's class, time and markup.
fn entry(item: &HistoryItem, start: u64) -> Option<(&'static str, u64, String)> {
    let said = |text: &str| {
        if text.trim().is_empty() { String::new() } else { format!("<p class=\"said\">{}</p>", Text(text)) }
    };
    let folded =
        |label: &str, text| format!("<details><summary class=\"meta\">{label}</summary>{}</details>", said(text));
    Some(match item {
        HistoryItem::Prompt { text, at, .. } => ("prompt", *at, said(text)),
        HistoryItem::Feedback { text, at, .. } => {
            ("feedback", *at, format!("<p class=\"meta\">hame told the model</p>{}", said(text)))
        }
        HistoryItem::Summary { text, at, .. } => {
            ("reply", *at, folded("the context was compacted to this summary", text))
        }
        HistoryItem::Reply { text, reasoning, model, usage, cost_usd, seconds, at, .. } => {
            let tokens = format!("{} tokens in, {} out", usage.input_tokens, usage.output_tokens);
            let cost = (*cost_usd > 0.0).then(|| dollars(*cost_usd));
            // A script is named by its whole path, which says more of the machine than of the run.
            let model = if model.starts_with("script") { "scripted model" } else { model };
            let meta: Vec<String> = [model.into(), tokens, took(*seconds)].into_iter().chain(cost).collect();
            let reasoning = if reasoning.is_empty() { String::new() } else { folded("reasoning", reasoning) };
            ("reply", *at, format!("<p class=\"meta\">{}</p>{reasoning}{}", Text(&meta.join(" · ")), said(text)))
        }
        HistoryItem::Call(recorded) => {
            (if is_notable(recorded) { "call notable" } else { "call" }, recorded.at, call(recorded, start))
        }
        _ => return None,
    })
}

fn is_notable(call: &RecordedCall) -> bool {
    let inner = |item: &HistoryItem| matches!(item, HistoryItem::Call(call) if is_notable(call));
    call.status != Some(CallStatus::Ok) || call.decision.is_some() || call.subagent.iter().any(inner)
}

fn call(call: &RecordedCall, start: u64) -> String {
    let status = call.status.map_or("open".into(), |status| status.to_string());
    let exit = call.output.lines().next_back().filter(|line| line.starts_with("exit code ") && line.len() < 16);
    let mut badges = exit.map(|exit| badge("limit", exit)).unwrap_or_default();
    let mut body = String::new();
    if let Some(verdict) = &call.verdict {
        body += &format!(
            "<p class=\"meta\">Call {} · {}: {}</p>",
            Text(&call.call),
            verdict.name(),
            Text(verdict.reason())
        );
    }
    if let Some(decision) = &call.decision {
        let verb = if decision.approved { "approved" } else { "denied" };
        let by = if decision.by.is_empty() { verb.into() } else { format!("{verb} by {}", decision.by) };
        badges += &badge("waiting", &by);
        body +=
            &format!("<p class=\"meta\">{} at {} {}</p>", Text(&by), moment_at(decision.at), Text(&decision.reason));
    }
    body += &arguments(&call.tool, &call.arguments);
    if !call.subagent.is_empty() {
        body += &list(&call.subagent, start);
    }
    if call.shown_bytes < call.output.len() {
        body +=
            &format!("<p class=\"meta\">The model saw {} of these {} bytes.</p>", call.shown_bytes, call.output.len());
    }
    if !call.output.is_empty() {
        body += &format!("<pre class=\"output\">\n{}</pre>", Text(&call.output));
    }
    for image in call.images.iter().filter(|image| IMAGE_TYPES.contains(&image.media_type.as_str())) {
        body += &format!(
            "<img alt=\"An image in the result\" src=\"data:{};base64,{}\">",
            image.media_type,
            Text(&image.base64)
        );
    }
    let open = if call.tool == "edit_file" || !call.subagent.is_empty() { " open" } else { "" };
    format!(
        "<details{open}><summary><code>{}</code>{badges}{}<span class=\"meta took\">{}</span></summary>{body}</details>",
        Text(&summary(&call.tool, &call.arguments, 200)),
        badge(&status, &status),
        took(call.seconds)
    )
}

/// A command as typed, a change to a file as its diff, and anything else as JSON.
pub fn arguments(tool: &str, arguments: &Value) -> String {
    let text = |key| arguments[key].as_str();
    match (tool, text("command"), text("old_string").zip(text("new_string")), text("content")) {
        ("bash", Some(command), ..) => format!("<pre>$ {}</pre>", Text(command)),
        ("edit_file", _, Some((old, new)), _) => diff(old, new),
        ("write_file", .., Some(content)) => diff("", content),
        _ => format!("<pre>{}</pre>", Text(&format!("{arguments:#}"))),
    }
}

fn diff(old: &str, new: &str) -> String {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    let line = |change: similar::Change<&str>| {
        let (element, sign) = match change.tag() {
            similar::ChangeTag::Delete => ("del", '-'),
            similar::ChangeTag::Insert => ("ins", '+'),
            similar::ChangeTag::Equal => ("span", ' '),
        };
        format!("<{element}>{sign} {}</{element}>", Text(change.value().trim_end_matches(['\r', '\n'])))
    };
    format!("<pre class=\"diff\">{}</pre>", diff.iter_all_changes().map(line).collect::<String>())
}
