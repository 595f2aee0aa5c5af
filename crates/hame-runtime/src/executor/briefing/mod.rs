//! What the model is told of where it works: the briefing that follows the instructions, and news after that.

mod agents_md;
#[cfg(feature = "sandbox")]
mod facts;
mod news;
mod setting;

use hame_core::Ref;
use serde::{Deserialize, Serialize};

pub(super) use news::Told;

use crate::Result;
use crate::executor::WorkContext;
use crate::records::Records;
use crate::spec::AgentSpec;

/// It is made once, when a session begins, so that every request starts with the same text.
#[derive(Default, Serialize, Deserialize)]
#[serde(tag = "record", rename = "briefing")]
pub(super) struct Briefing {
    /// The facts of which a change is told later.
    setting: String,
    facts: String,
    /// For a thread that has the shell.
    shell: String,
    /// Each `AGENTS.md`, outermost first, under a line that names it.
    agents_md: String,
}

impl Briefing {
    pub async fn gather(context: &WorkContext) -> Result<Self> {
        let (agent, mut briefing) = (&context.scope.agent, Self::default());
        if agent.sandbox.is_none() {
            return Ok(briefing);
        }
        #[cfg(feature = "sandbox")]
        if agent.briefing {
            facts::fill_in(context, &mut briefing).await?;
        }
        if agent.agents_md {
            briefing.agents_md = agents_md::at_the_start(context).await?.join("\n\n");
        }
        Ok(briefing)
    }

    pub async fn load(records: &Records, record: Option<Ref>) -> Result<Self> {
        let Some(record) = record else { return Ok(Self::default()) };
        let text = records.text(record).await?;
        if let Ok(briefing) = serde_json::from_str(&text) {
            return Ok(briefing);
        }
        // The record's first form is the plain text of the workspace's own `AGENTS.md`.
        Ok(Self { agents_md: agents_md::titled("", &text).unwrap_or_default(), ..Self::default() })
    }

    /// The parts that follow a thread's instructions.
    pub fn parts(self, keys: &AgentSpec, has_shell: bool) -> Vec<String> {
        let mut parts = Vec::new();
        if keys.briefing {
            parts.push(self.setting + &self.facts + if has_shell { &self.shell } else { "" });
        }
        if keys.agents_md {
            parts.push(self.agents_md);
        }
        parts
    }
}
