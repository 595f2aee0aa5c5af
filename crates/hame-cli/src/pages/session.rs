//! The page of one session.

use hame_core::message::CallStatus;
use hame_runtime::{History, HistoryItem};

use super::{Page, Text, badge, tiles, timeline};
use crate::exit::Failure;
use crate::figures::{dollars, took};

#[derive(Default)]
struct Totals {
    replies: u64,
    calls: u64,
    faults: u64,
    tokens: u64,
    cost_usd: f64,
    seconds: f64,
}

pub fn write(mut page: Page, history: &History) -> Result<(), Failure> {
    let (turn, mut totals) = (&history.last_turn, Totals::default());
    totals.add(&history.items);
    page.begin(&format!("hame session {}", turn.session))?;
    page.add(format_args!(
        "<h1>Session {} {}</h1>",
        Text(&turn.session),
        badge(turn.status.name(), turn.status.name())
    ))?;
    let cost = (totals.cost_usd > 0.0).then(|| ("cost", dollars(totals.cost_usd)));
    let counts = [
        ("steps", totals.replies),
        ("calls", totals.calls),
        ("failed or blocked", totals.faults),
        ("tokens", totals.tokens),
    ];
    let counts = counts.map(|(label, count)| (label, count.to_string()));
    page.add(tiles(counts.into_iter().chain([("model and tool time", took(totals.seconds))]).chain(cost)))?;
    page.add("<label class=\"filter\"><input type=\"checkbox\"> Only prompts, problems and approvals</label>")?;
    page.add(timeline::render(&history.items))?;
    for pending in &turn.pending {
        let (call, arguments) = (Text(&pending.call), timeline::arguments(&pending.tool, &pending.arguments));
        page.add(format_args!(
            "<aside><h2>{} waits for approval</h2><p>Call {call}: {}</p>{arguments}</aside>",
            Text(&pending.tool),
            Text(&pending.reason)
        ))?;
    }
    if let Some(reason) = &turn.reason {
        page.add(format_args!("<aside><h2>Why it stopped</h2><p class=\"said\">{}</p></aside>", Text(reason)))?;
    }
    page.finish()
}

impl Totals {
    fn add(&mut self, items: &[HistoryItem]) {
        for item in items {
            match item {
                HistoryItem::Reply { usage, cost_usd, seconds, .. } => {
                    (self.replies, self.tokens) = (self.replies + 1, self.tokens.saturating_add(usage.total()));
                    (self.cost_usd, self.seconds) = (self.cost_usd + cost_usd, self.seconds + seconds);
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
