//! The start of a turn: the prompt's hooks, and the briefing if the session has none yet.

use hame_core::machine::Outcome;
use hame_core::{Part, Prompt, Ref};

use super::Executor;
use super::briefing::Briefing;
use crate::executor::WorkContext;
use crate::executor::hooks::Hooks;
use crate::records::Entry;
use crate::{FailureKind, Result, lock, text};

impl Executor {
    /// A prompt as it may be stored. An attached text may well be one of the workspace's files of secrets.
    pub(crate) async fn redacted(&self, prompt: Prompt) -> Prompt {
        if prompt.parts().iter().any(|part| matches!(part, Part::TextFile { .. })) {
            return Box::pin(self.redacted_after_search(prompt)).await;
        }
        prompt.map_text(|text| self.scope.redact(text).into_owned())
    }

    /// A prompt without the secrets that the workspace holds now.
    pub(crate) async fn redacted_after_search(&self, prompt: Prompt) -> Prompt {
        self.scope.find_secrets().await;
        prompt.map_text(|text| self.scope.redact(text).into_owned())
    }

    pub(super) async fn open(&self, context: &WorkContext, record: Ref, briefing: Option<Ref>) -> Result<Outcome> {
        let records = self.records();
        let sent = records.prompt(record).await?;
        // No blank prompt is taken, so this one was erased: just before a crash, or by a session that shares it.
        if sent.is_blank() {
            return Ok(self.barred("a message was refused or withdrawn, and has been erased"));
        }
        let text = match Hooks(context).pre_agent_turn(sent.text().into()).await {
            Ok(text) => text,
            Err(reason) => {
                records.erase_prompt(record).await?;
                return Ok(self.barred(&text::without_quotes_of(sent.text(), &reason)));
            }
        };
        // Whoever stored it may have known fewer secrets.
        let has_lost_text = !context.redact(&text).contains(sent.text());
        let prompt = sent.with_text(text).map_text(|text| context.redact(text));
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

    fn barred(&self, reason: &str) -> Outcome {
        Outcome::Barred {
            reason: self.put_failure(FailureKind::Guard.into(), reason),
            stand_in: self.records().put_aside("The user sent a message that a hook refused, so it is not shown."),
        }
    }
}
