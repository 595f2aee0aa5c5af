//! The parts of a session's page.

use hame_core::display::{dollars, took};
use hame_core::message::CallStatus;
use hame_runtime::{History, HistoryItem, PendingCall, PlanStep, RunResult, StepStatus};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Text, badge, tiles, timeline};

pub fn whole(history: &History) -> Markup {
    let turn = &history.last_turn;
    html! {
        (heading(history))
        label.filter { input type="checkbox"; " Only prompts, problems and approvals" }
        (timeline::list(&history.items))
        (plan(&history.items))
        @for pending in &turn.pending { aside { (waiting(pending)) } }
        (reason(turn))
    }
}

/// Its name, status and totals.
pub fn heading(history: &History) -> Markup {
    let turn = &history.last_turn;
    let totals = history.totals();
    let mut figures = vec![
        ("steps", totals.steps.to_string()),
        ("calls", totals.calls.to_string()),
        ("failed or blocked", totals.failed_calls.to_string()),
        ("tokens", totals.usage.total().to_string()),
        ("model and tool time", took(totals.seconds)),
    ];
    if let Some(cost) = totals.cost_usd {
        figures.push(("cost", dollars(cost)));
    }
    html! {
        h1 { "Session " (Text(&turn.session)) " " (badge(turn.status.name(), turn.status.name())) }
        (tiles(&figures))
    }
}

/// All that a person approves: every argument, and an edit's diff.
pub fn waiting(call: &PendingCall) -> Markup {
    html! {
        h2 { (Text(&call.tool)) " waits for approval" }
        p { "Call " (Text(&call.call)) ": " (Text(&call.reason)) }
        (timeline::arguments(&call.tool, &call.arguments, call.preview.as_deref()))
    }
}

pub fn reason(turn: &RunResult) -> Markup {
    html! { @if let Some(reason) = &turn.reason { aside { h2 { "Why it stopped" } p.said { (Text(reason)) } } } }
}

/// The model's latest plan.
pub fn plan(items: &[HistoryItem]) -> Markup {
    let steps = items.iter().rev().find_map(|item| match item {
        HistoryItem::Call(call) if call.tool == "plan" && call.status == Some(CallStatus::Ok) => {
            Vec::<PlanStep>::deserialize(&call.arguments["steps"]).ok()
        }
        _ => None,
    });
    let mark = |step: &PlanStep| match step.status {
        StepStatus::Done => badge("ok", "done"),
        StepStatus::Doing => badge("running", "doing"),
        _ => badge("todo", "to do"),
    };
    html! {
        @if let Some(steps) = steps.filter(|steps| !steps.is_empty()) {
            aside.plan { h2 { "Plan" } ol { @for step in &steps { li { (mark(step)) " " (Text(&step.text)) } } } }
        }
    }
}
