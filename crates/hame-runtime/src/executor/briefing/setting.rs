//! The facts that can change during a session: the folder, whether it can be written, and the network.

use std::path::PathBuf;

use hame_sandbox::{Access, SandboxKind};

use crate::executor::WorkContext;
use crate::{Result, real};

const MOST_HOSTS: usize = 20;

/// Those facts as they are now, in words.
pub(super) async fn describe(context: &WorkContext) -> Result<String> {
    let (agent, root) = (&context.scope.agent, root(context).await?);
    let mut text = format!("You work in the folder {}. Give paths relative to it.", quoted(&root.to_string_lossy()));
    if agent.harness.is_read_only {
        text += " For now it is read-only.";
    }
    if agent.sandbox.as_ref().is_some_and(|sandbox| sandbox.access == Access::Full) {
        if let Some(start) = &agent.harness.start_folder {
            text += &format!(" The user is in {}, and commands start there.", quoted(&start.to_string_lossy()));
        }
        if let Some(spec) = agent.harness.sandbox.as_ref().and_then(|sandbox| sandbox.spec()) {
            let hosts =
                if spec.kind == SandboxKind::Unconfined { "open".into() } else { network(&spec.grants.network) };
            text += &format!("\nNetwork: {hosts}.");
        }
    }
    Ok(context.redact(&text))
}

/// The workspace's root, as commands see it.
pub(super) async fn root(context: &WorkContext) -> Result<PathBuf> {
    let is_built_in = context.scope.agent.harness.sandbox.as_ref().is_some_and(|sandbox| sandbox.spec().is_some());
    match context.scope.folder() {
        Some(folder) if is_built_in => Ok(real(folder)),
        _ => Ok(context.scope.sandboxes.started(context).await?.root().to_owned()),
    }
}

/// A name from the workspace is quoted unless it is plain, so that it cannot pass for a line of the briefing.
pub(super) fn quoted(name: &str) -> String {
    let is_plain = name.chars().all(|character| character.is_alphanumeric() || "/._-+@~".contains(character));
    if is_plain { name.into() } else { format!("{name:?}") }
}

fn network(hosts: &[String]) -> String {
    match hosts {
        [] => "none, unless the user allows a host".into(),
        _ if hosts.iter().any(|host| host == "open") => "open".into(),
        _ if hosts.len() > MOST_HOSTS => format!("only {}, and some more", hosts[..MOST_HOSTS].join(", ")),
        _ => format!("only {}", hosts.join(", ")),
    }
}
