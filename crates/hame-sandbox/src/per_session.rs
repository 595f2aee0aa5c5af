//! What a session adds to a sandbox's settings or takes from them: hosts, and the right to write.

use crate::policy::{Policy, Programs, Region};
use crate::settings::Settings;
use crate::{Needs, SandboxError};

impl Policy {
    pub fn for_session(settings: &Settings, needs: &Needs, programs: Programs) -> Result<Self, SandboxError> {
        let mut policy = Self::new(settings, needs, programs)?;
        if needs.read_only {
            for region in policy.layout.regions.values_mut() {
                *region = Region::Read.min(*region);
            }
        }
        // A tool's own grants are all that it gets.
        if needs.grants.is_none() {
            policy.proxy.allow(&needs.hosts)?;
            policy.proxy.prompt = needs.host_prompt.clone();
        }
        Ok(policy)
    }
}
