//! What a session has used so far: tokens, money and context.

use hame::{Event, History, HistoryItem, Usage};

#[derive(Clone, Default)]
pub struct Totals {
    pub usage: Usage,
    /// The size of the conversation at the model's last reply, unless it has been changed since.
    pub context_tokens: Option<u64>,
    earlier_turns_usd: f64,
    /// A turn reports its whole cost each time that it stops.
    last_turn_usd: Option<f64>,
}

impl Totals {
    pub fn of(history: &History) -> Self {
        let whole = history.totals();
        let last_turn_usd = history.last_turn.cost_usd;
        let latest = history.items.iter().rev().find_map(|item| match item {
            HistoryItem::Reply { usage, .. } => Some(Some(usage.total())),
            HistoryItem::Summary { .. } => Some(None),
            _ => None,
        });
        Self {
            usage: whole.usage,
            context_tokens: latest.flatten(),
            earlier_turns_usd: (whole.cost_usd.unwrap_or(0.0) - last_turn_usd.unwrap_or(0.0)).max(0.0),
            last_turn_usd,
        }
    }

    pub fn begin_turn(&mut self) {
        if let Some(last) = &mut self.last_turn_usd {
            self.earlier_turns_usd += std::mem::take(last);
        }
    }

    pub fn take(&mut self, event: &Event) {
        match event {
            Event::Reply { usage, subagent, .. } => {
                self.usage += *usage;
                if subagent.is_none() {
                    self.context_tokens = Some(usage.total());
                }
            }
            Event::Finished(result) => self.last_turn_usd = result.cost_usd.or(self.last_turn_usd),
            _ => {}
        }
    }

    /// `None` if the model's price is not known.
    pub fn cost_usd(&self) -> Option<f64> {
        self.last_turn_usd.map(|last| self.earlier_turns_usd + last)
    }
}
