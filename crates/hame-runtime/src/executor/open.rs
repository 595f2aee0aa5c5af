//! The start of a turn: the prompt's hooks, and the workspace's own instructions.

use std::io::ErrorKind;
use std::path::Path;

use hame_core::machine::Outcome;
use hame_core::{Ref, size};

use super::Executor;
use crate::hooks::Hooks;
use crate::records::Entry;
use crate::text::decode::decode;
use crate::{Context, Error, Result, lock};

const BRIEFING: &str = "AGENTS.md";
const LONGEST_BRIEFING: usize = 256 << 10;

impl Executor {
    pub(super) async fn open(&self, context: &Context, prompt: Ref, briefing: Option<Ref>) -> Result<Outcome> {
        let records = self.records();
        let prompt = records.prompt(prompt).await?;
        let text = Hooks(context).pre_agent_turn(prompt.text().into()).await.map_err(Error::failed)?;
        let prompt = prompt.with_text(text).map_text(|text| context.redact(text));
        let briefing = match briefing {
            Some(briefing) => briefing,
            None => records.put_text(&context.redact(&read_briefing(context).await?)),
        };
        *lock(&self.instructions) = None;
        Ok(Outcome::Opened { prompt: records.put_entry(Entry::new(prompt.into())), briefing })
    }
}

/// Read through the sandbox, so that a link to a file outside leads nowhere.
async fn read_briefing(context: &Context) -> Result<String> {
    let absent = context.scope.folder().is_some_and(|folder| folder.join(BRIEFING).symlink_metadata().is_err());
    if context.scope.agent.sandbox.is_none() || absent {
        return Ok(String::new());
    }
    let workspace = context.scope.sandboxes.started(context).await?;
    match workspace.read(Path::new(BRIEFING), LONGEST_BRIEFING + 1).await {
        Ok(mut bytes) => {
            if bytes.len() > LONGEST_BRIEFING {
                context.notice(format!("only the first {} of {BRIEFING} are used", size::describe(LONGEST_BRIEFING)));
                bytes.truncate(LONGEST_BRIEFING);
            }
            Ok(decode(&bytes))
        }
        Err(error) => {
            if error.kind() != ErrorKind::NotFound {
                context.notice(format!("{BRIEFING} could not be read in the sandbox, so it is not used: {error}"));
            }
            Ok(String::new())
        }
    }
}
