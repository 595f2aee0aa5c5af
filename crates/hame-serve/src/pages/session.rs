//! The parts of a session's page.

use hame_core::display::{dollars, took};
use hame_core::message::CallStatus;
use hame_runtime::{History, HistoryItem, PendingCall, PlanStep, RunResult, StepStatus};
use maud::{Markup, html};
use serde::Deserialize;

use super::{Text, badge, tiles, timeline};

#[derive(Default)]
struct Totals {
    replies: u64,
    calls: u64,
    faults: u64,
    tokens: u64,
    cost_usd: f64,
    seconds: f64,
}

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
    let mut totals = Totals::default();
    totals.add(&history.items);
    let mut figures = vec![
        ("steps", totals.replies.to_string()),
        ("calls", totals.calls.to_string()),
        ("failed or blocked", totals.faults.to_string()),
        ("tokens", totals.tokens.to_string()),
        ("model and tool time", took(totals.seconds)),
    ];
    if totals.cost_usd > 0.0 {
        figures.push(("cost", dollars(totals.cost_usd)));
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

impl Totals {
    fn add(&mut self, items: &[HistoryItem]) {
        for item in items {
            match item {
                HistoryItem::Reply { usage, cost_usd, seconds, .. } => {
                    self.replies += 1;
                    self.tokens = self.tokens.saturating_add(usage.total());
                    self.cost_usd += cost_usd;
                    self.seconds += seconds;
                }
                HistoryItem::Summary { cost_usd, .. } => self.cost_usd += cost_usd,
                HistoryItem::Call(call) => {
                    self.calls += 1;
                    self.faults += u64::from(call.status.is_some_and(|status| status != CallStatus::Ok));
                    // A subagent's time is that of its own steps.
                    self.seconds += if call.subagent.is_empty() { call.seconds } else { 0.0 };
                    self.add(&call.subagent);
                }
                _ => {}
            }
        }
    }
}
