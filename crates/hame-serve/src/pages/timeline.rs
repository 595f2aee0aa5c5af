//! A transcript as a timeline.

use std::time::Duration;

use hame_core::display::{call_summary, dollars, moment_at, took};
use hame_core::message::CallStatus;
use hame_runtime::{HistoryItem, RecordedCall};
use maud::{Markup, html};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::{Text, badge};

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// A diff is quadratic at worst; past this it is coarser, and still right.
const DIFF_TIME: Duration = Duration::from_millis(200);

pub fn list(items: &[HistoryItem]) -> Markup {
    html! { ol.timeline { (rows(items, start_of(items))) } }
}

/// The time from which a timeline counts.
pub fn start_of(items: &[HistoryItem]) -> u64 {
    let first = items.iter().find_map(|item| if let HistoryItem::Prompt { at, .. } = item { Some(*at) } else { None });
    first.unwrap_or_default()
}

/// Exactly one element for each item.
pub fn rows(items: &[HistoryItem], start: u64) -> Markup {
    html! {
        @for item in items {
            @let (class, at, body) = entry(item, start);
            @let since = at.saturating_sub(start) / 1_000;
            li class=(class) {
                time title=(moment_at(at)) { @if at > 0 { (format!("{}:{:02}", since / 60, since % 60)) } }
                div { (body) }
            }
        }
    }
}

/// An item's class, time and markup.
fn entry(item: &HistoryItem, start: u64) -> (&'static str, u64, Markup) {
    match item {
        HistoryItem::Prompt { text, attachments, at, .. } => {
            let body = html! {
                (said(text))
                @if !attachments.is_empty() { p.meta { "attached: " (Text(&attachments.join(", "))) } }
            };
            ("prompt", *at, body)
        }
        HistoryItem::Feedback { text, at, .. } => {
            ("feedback", *at, html! { p.meta { "hame told the model" } (said(text)) })
        }
        HistoryItem::Summary { text, at, .. } => {
            ("reply", *at, folded("the context was compacted to this summary", text))
        }
        HistoryItem::Reply { text, reasoning, model, usage, cost_usd, seconds, at, .. } => {
            // A script is named by its whole path, which says more of the machine than of the run.
            let model = if model.starts_with("script") { "scripted model" } else { model };
            let body = html! {
                p.meta {
                    (Text(model)) " · " (usage.input_tokens) " tokens in, " (usage.output_tokens) " out · " (took(*seconds))
                    @if let Some(cost) = cost_usd { " · " (dollars(*cost)) }
                }
                @if !reasoning.is_empty() { (folded("reasoning", reasoning)) }
                (said(text))
            };
            ("reply", *at, body)
        }
        HistoryItem::Call(recorded) => {
            (if is_notable(recorded) { "call notable" } else { "call" }, recorded.at, call(recorded, start))
        }
        _ => ("reply", 0, html! {}),
    }
}

fn said(text: &str) -> Markup {
    html! { @if !text.trim().is_empty() { p.said { (Text(text)) } } }
}

fn folded(label: &str, text: &str) -> Markup {
    html! { details { summary.meta { (label) } (said(text)) } }
}

fn is_notable(call: &RecordedCall) -> bool {
    let inner = |item: &HistoryItem| matches!(item, HistoryItem::Call(call) if is_notable(call));
    let has_failed = call.status != Some(CallStatus::Ok) || call.exit_code.is_some_and(|code| code != 0);
    has_failed || call.decision.is_some() || call.subagent.iter().any(inner)
}

fn call(call: &RecordedCall, start: u64) -> Markup {
    let status = call.status.map_or("open".into(), |status| status.to_string());
    let decided = call.decision.as_ref().map(|decision| {
        let verb = if decision.approved { "approved" } else { "denied" };
        (if decision.by.is_empty() { verb.into() } else { format!("{verb} by {}", decision.by) }, decision)
    });
    html! {
        details open[call.tool == "edit_file" || !call.subagent.is_empty()] {
            summary {
                code { (call_summary(&call.tool, &call.arguments, 200)) }
                @if let Some(code) = call.exit_code.filter(|&code| code != 0) {
                    (badge("limit", &format!("exit code {code}")))
                }
                @if let Some((by, _)) = &decided { (badge("waiting", by)) }
                (badge(&status, &status))
                span.meta.took { (took(call.seconds)) }
            }
            @if let Some(verdict) = &call.verdict {
                p.meta { "Call " (Text(&call.call)) " · " (verdict.name()) ": " (Text(verdict.reason())) }
            }
            @if let Some((by, decision)) = &decided {
                p.meta { (Text(by)) " at " (moment_at(decision.at)) " " (Text(&decision.reason)) }
            }
            (arguments(&call.tool, &call.arguments, None))
            @if !call.subagent.is_empty() { ol.timeline { (rows(&call.subagent, start)) } }
            @if call.shown_bytes < call.output.len() {
                p.meta { "The model saw " (call.shown_bytes) " of these " (call.output.len()) " bytes." }
            }
            // A browser drops the first line feed of a `pre`.
            @if !call.output.is_empty() { pre.output { "\n" (Text(&call.output)) } }
            @for image in call.images.iter().filter(|image| IMAGE_TYPES.contains(&image.media_type.as_str())) {
                img alt="An image in the result" src={ "data:" (image.media_type) ";base64," (image.base64) };
            }
        }
    }
}

/// Every argument: a command as typed, a change to a file as its diff, and the rest as JSON.
pub fn arguments(tool: &str, arguments: &Value, preview: Option<&str>) -> Markup {
    let text = |key| arguments[key].as_str();
    let (main, shown): (Markup, &[&str]) = match (tool, preview) {
        (_, Some(preview)) => (patch(preview), &["old_string", "new_string", "content"]),
        ("bash", _) if let Some(command) = text("command") => (html! { pre { "$ " (Text(command)) } }, &["command"]),
        ("edit_file", _) if let Some((old, new)) = text("old_string").zip(text("new_string")) => {
            (diff(old, new), &["old_string", "new_string"])
        }
        ("write_file", _) if let Some(content) = text("content") => (diff("", content), &["content"]),
        _ => return html! { pre { (Text(&format!("{arguments:#}"))) } },
    };
    let rest = arguments.as_object().into_iter().flatten().filter(|(key, _)| !shown.contains(&key.as_str()));
    html! {
        @for (key, value) in rest { p.meta.said { (Text(key)) ": " code { (Text(&value.to_string())) } } }
        (main)
    }
}

/// A patch, with its added and removed lines marked.
pub fn patch(patch: &str) -> Markup {
    html! {
        pre.diff {
            @for line in patch.lines() {
                @match line.as_bytes().first() {
                    Some(b'-') => del { (Text(line)) },
                    Some(b'+') => ins { (Text(line)) },
                    _ => span { (Text(line)) },
                }
            }
        }
    }
}

fn diff(old: &str, new: &str) -> Markup {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(old, new);
    let mut lines = String::new();
    for change in diff.iter_all_changes() {
        let sign = match change.tag() {
            ChangeTag::Delete => "- ",
            ChangeTag::Insert => "+ ",
            ChangeTag::Equal => "  ",
        };
        lines.extend([sign, change.value().trim_end_matches(['\r', '\n']), "\n"]);
    }
    patch(&lines)
}
