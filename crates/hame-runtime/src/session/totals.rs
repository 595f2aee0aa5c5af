//! What a session has used, summed over its history.

use hame_core::message::{CallStatus, Usage};

use crate::{History, HistoryItem};

/// What a session has used in all its turns, subagents included.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Totals {
    /// The model's replies.
    pub steps: u64,
    /// The calls.
    pub calls: u64,
    /// Those of them that failed or were blocked.
    pub failed_calls: u64,
    /// The tokens of the replies.
    pub usage: Usage,
    /// What the replies and summaries of models with a price cost, if there are any.
    pub cost_usd: Option<f64>,
    /// The time of the model and the tools.
    pub seconds: f64,
}

impl History {
    /// Its sums.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        totals.add(&self.items);
        totals
    }
}

impl Totals {
    fn add(&mut self, items: &[HistoryItem]) {
        for item in items {
            match item {
                HistoryItem::Reply { usage, cost_usd, seconds, .. } => {
                    self.steps += 1;
                    self.usage += *usage;
                    self.seconds += seconds;
                    self.add_cost(*cost_usd);
                }
                HistoryItem::Summary { cost_usd, .. } => self.add_cost(*cost_usd),
                HistoryItem::Call(call) => {
                    self.calls += 1;
                    self.failed_calls += u64::from(call.status.is_some_and(|status| status != CallStatus::Ok));
                    // A subagent's time is that of its own steps.
                    if call.subagent.is_empty() {
                        self.seconds += call.seconds;
                    }
                    self.add(&call.subagent);
                }
                HistoryItem::Prompt { .. } | HistoryItem::Feedback { .. } => {}
            }
        }
    }

    fn add_cost(&mut self, cost_usd: Option<f64>) {
        if let Some(cost) = cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }
}
