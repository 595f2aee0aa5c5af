//! What an agent's permissions and sandbox forbid, in a form that means the same on another machine.

use std::collections::BTreeSet;
use std::path::Path;

use hame_core::rules::Permissions;
use hame_sandbox::{Access, Sandbox};
use serde::{Deserialize, Serialize};

use crate::{Agent, Harness, real};

/// What an agent's permissions and sandbox forbid. It is stored with durable sessions, so only add defaulted fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Restrictions {
    pub(crate) permissions: Permissions,
    pub(crate) sandbox: Option<SandboxRestrictions>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SandboxRestrictions {
    access: Access,
    unconfined: bool,
    network: BTreeSet<String>,
    /// Relative to the workspace or to `~`. Any other path belongs to one machine, and is left out.
    hide: BTreeSet<String>,
    protect: BTreeSet<String>,
}

impl Agent {
    /// What its permissions and its sandbox forbid.
    pub fn restrictions(&self) -> Restrictions {
        let harness = &self.definition.harness;
        let sandbox = harness.sandbox.as_deref().map(|sandbox| SandboxRestrictions::of(sandbox, harness));
        Restrictions { permissions: harness.permissions.clone(), sandbox }
    }
}

impl Restrictions {
    /// The permission rules.
    pub fn permissions(&self) -> &Permissions {
        &self.permissions
    }

    /// Says how this sandbox allows more than that of `client`, if it does. Permission rules are not compared.
    pub fn looser_than(&self, client: &Self) -> Option<String> {
        let own = self.sandbox.as_ref()?;
        let Some(client) = &client.sandbox else {
            return Some("it has a sandbox, and the client has none".into());
        };
        if own.unconfined && !client.unconfined {
            return Some("its sandbox is unconfined".into());
        }
        if reach(own.access) > reach(client.access) {
            return Some("its sandbox's `access` gives the model more tools".into());
        }
        let is_open = client.unconfined || client.network.contains("open");
        if let Some(host) = own.network.difference(&client.network).next().filter(|_| !is_open) {
            return Some(format!("its sandbox's `network` has {host:?}"));
        }
        if let Some(path) = client.hide.difference(&own.hide).next() {
            return Some(format!("its sandbox does not hide {path:?}"));
        }
        let path = client.protect.difference(&own.protect).next()?;
        Some(format!("its sandbox does not protect {path:?}"))
    }
}

fn reach(access: Access) -> u8 {
    match access {
        Access::None => 0,
        Access::Files => 1,
        _ => 2,
    }
}

impl SandboxRestrictions {
    fn of(sandbox: &dyn Sandbox, harness: &Harness) -> Self {
        let traits = sandbox.traits();
        let workspace = traits.folder.as_deref();
        // The config protects itself, under whatever name it has on this machine.
        let protected = harness.protected.iter().filter(|path| !harness.definition_files.contains(path));
        let protected = protected.filter_map(|path| std::path::absolute(path).ok());
        Self {
            access: traits.access,
            unconfined: traits.unconfined,
            network: sandbox.spec().into_iter().flat_map(|spec| spec.grants.network.iter().cloned()).collect(),
            hide: traits.hidden.iter().filter_map(|path| portable(path, workspace)).collect(),
            protect: protected.filter_map(|path| portable(&path, workspace)).collect(),
        }
    }
}

/// The path from the workspace or from `~`, unless it is in neither.
fn portable(path: &Path, workspace: Option<&Path>) -> Option<String> {
    if path.is_relative() {
        return Some(path.display().to_string());
    }
    let inside = |folder: &Path| {
        let rest = path.strip_prefix(folder).or_else(|_| path.strip_prefix(real(folder))).ok()?;
        Some(rest.display().to_string())
    };
    workspace.and_then(inside).or_else(|| Some(format!("~/{}", inside(&dirs::home_dir()?)?)))
}
