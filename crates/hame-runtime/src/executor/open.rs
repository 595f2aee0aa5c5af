//! The start of a turn: the prompt's hooks, and the briefing if the session has none yet.

use hame_core::machine::Outcome;
use hame_core::{Part, Prompt, Ref};

use super::Executor;
use super::briefing::Briefing;
use crate::executor::WorkContext;
use crate::executor::hooks::Hooks;
use crate::records::Entry;
use crate::{Error, Result, lock};

impl Executor {
    /// A prompt as it may be stored. An attached text may well be one of the workspace's files of secrets.
    pub async fn redacted(&self, prompt: Prompt) -> Prompt {
        if prompt.parts().iter().any(|part| matches!(part, Part::TextFile { .. })) {
            Box::pin(self.scope.find_secrets()).await;
        }
        prompt.map_text(|text| self.scope.redact(text).into_owned())
    }

    pub(super) async fn open(&self, context: &WorkContext, prompt: Ref, briefing: Option<Ref>) -> Result<Outcome> {
        let records = self.records();
        let record = prompt;
        let prompt = records.prompt(record).await?;
        let text = Hooks(context).pre_agent_turn(prompt.text().into()).await.map_err(Error::guard)?;
        let has_lost_text = !text.contains(prompt.text());
        let prompt = prompt.with_text(text).map_text(|text| context.redact(text));
        if has_lost_text {
            records.overwrite_prompt(record, &prompt).await?;
        }
        self.scope.choose_tools_again();
        let briefing = match briefing {
            Some(briefing) => briefing,
            None => records.put(&Briefing::gather(context).await?),
        };
        *lock(&self.instructions) = None;
        Ok(Outcome::Opened { prompt: records.put_entry(Entry::new(prompt.into())), briefing })
    }
}
