//! An approval is for what the person saw: the diff that they were shown, and the files on which a command would run.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use crate::executor::WorkContext;
use crate::records::{Basis, Request};
use crate::tools::tool::SubjectArgument;
use crate::{Result, Tool};

const NAMES_LISTED: usize = 10;

/// What a person who was asked about a call now would be deciding on.
pub(super) struct Question {
    /// What the call would change, redacted.
    pub preview: Option<String>,
    pub basis: Basis,
}

impl Question {
    pub async fn new(context: &WorkContext, tool: &Tool, arguments: &Value) -> Result<Self> {
        let mut preview = None;
        if let Some(make) = &tool.traits.preview {
            let made = tokio::time::timeout(context.timeout(), make(context.public.clone(), arguments.clone())).await;
            preview = made.ok().flatten().map(|preview| context.redact(&preview));
        }
        let runs_command = tool.traits.runs_command
            || matches!(tool.traits.subject, SubjectArgument::Command | SubjectArgument::Input);
        let snapshot = if runs_command { context.scope.tracker.take(context).await? } else { None };
        Ok(Self { basis: Basis { diff: preview.as_deref().map(digest_of_diff), snapshot, named: Vec::new() }, preview })
    }

    /// What has changed since the person was `shown` the call, in words, if they must be asked again.
    pub async fn news_since(&mut self, context: &WorkContext, shown: &Request) -> Result<Option<String>> {
        let earlier = &shown.basis;
        let shown_diff = earlier.diff.or(shown.pending.preview.as_deref().map(digest_of_diff));
        if shown_diff != self.basis.diff {
            let path = shown.pending.arguments["path"].as_str().unwrap_or("the file");
            return Ok(Some(format!("{path} changed while the call waited, so its diff is no longer the one shown")));
        }

        let (Some(then), Some(now)) = (&earlier.snapshot, &self.basis.snapshot) else { return Ok(None) };
        let Some(snapshots) = context.scope.tracker.snapshots.as_ref().filter(|_| then != now) else { return Ok(None) };
        let changed = snapshots.reader().await?.differing(then, now).await?;
        // A file that never stops changing, such as a server's log, must not keep the call from ever running.
        let mut named: HashSet<u64> = earlier.named.iter().copied().collect();
        let known = named.len();
        named.extend(changed.iter().map(|path| digest_of_path(path)));
        if named.len() == known {
            return Ok(None);
        }
        self.basis.named = named.into_iter().collect();
        let listed = changed.iter().take(NAMES_LISTED).map(|path| path.display().to_string());
        let more = (changed.len() > NAMES_LISTED).then(|| format!("and {} more", changed.len() - NAMES_LISTED));
        Ok(Some(format!("files changed while the call waited: {}", listed.chain(more).collect::<Vec<_>>().join(", "))))
    }
}

/// A diff that has only moved up or down in its file still applies as it was shown.
fn digest_of_diff(diff: &str) -> u64 {
    crate::digest(&diff.lines().filter(|line| !line.starts_with("@@")).collect::<Vec<_>>())
}

fn digest_of_path(path: &Path) -> u64 {
    crate::digest(&[&path.to_string_lossy()])
}
