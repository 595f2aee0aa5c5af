//! Whether this machine has what a config names: its folders, its model's key and its secrets.

use hame_sandbox::SandboxKind;

use super::Config;
use super::search::holds_home;
use crate::spec::SkillSpec;
use crate::{Agent, Error, Result};

impl Config {
    /// Checks what only a turn needs, before anything is spent: the sandbox's paths, the model, keys and tokens.
    /// `agent` is from this config, and an error has the line of the key at fault.
    pub fn check(&self, agent: &Agent) -> Result<()> {
        self.check_sandbox_paths()?;
        self.check_skills()?;
        let Err(error) = agent.check() else { return Ok(()) };
        let spec = agent.spec().model_spec();
        let Err(fault) = spec.open() else {
            return Err(self.unusable_other_model(agent).or_else(|| self.unset_variable()).unwrap_or(error));
        };
        Err(match fault.setting {
            "api_key_env" if spec.api_key_env.is_some() => self.layers.error(&["api_key_env"], fault),
            "base_url" if spec.base_url.is_some() => self.layers.error(&["base_url"], fault),
            "header_env_vars" => self.layers.error(&["header_env_vars"], fault),
            _ if self.model.is_some() => Error::config(fault.message),
            _ if self.spec.agent.model.is_set() => self.layers.error(&["model"], fault),
            "api_key_env" => Error::config(format!(
                "no model is named and no provider's key is set; export one of {}, or name a model such as ollama/NAME",
                hame_models::provider_key_variables().collect::<Vec<_>>().join(", ")
            )),
            _ => Error::config(fault.message),
        })
    }

    /// The first fallback, or model of a subagent, that cannot be opened.
    fn unusable_other_model(&self, agent: &Agent) -> Option<Error> {
        let spec = agent.spec();
        for (index, fallback) in spec.fallback.iter().enumerate() {
            if let Err(fault) = fallback.open() {
                return Some(self.layers.error(&["fallback", &index.to_string(), "model"], fault));
            }
        }
        for subagent in agent.definition.harness.subagents.iter().filter(|subagent| subagent.model.is_set()) {
            if let Err(fault) = subagent.model.reached_like(&spec.model).open() {
                return Some(self.layers.error(&["subagents", &subagent.name, "model"], fault));
            }
        }
        None
    }

    /// What would otherwise stop the sandbox only at the first call, after the model has been paid for a reply.
    fn check_sandbox_paths(&self) -> Result<()> {
        let Some(sandbox) = self.sandbox()? else { return Ok(()) };
        for (key, paths) in [("read", &sandbox.read), ("write", &sandbox.write)] {
            for (index, path) in paths.iter().enumerate() {
                if let Err(why) = path.metadata() {
                    let problem = format!("cannot use {}: {why}; make it, or remove it from the list", path.display());
                    return Err(self.layers.error(&["sandbox", key, &index.to_string()], problem));
                }
            }
        }
        let workspace = &sandbox.workspace;
        if !holds_home(workspace) || sandbox.force || sandbox.kind == SandboxKind::Unconfined {
            return Ok(());
        }
        let problem =
            format!("{} holds your whole home folder, keys included; work in a project's folder", workspace.display());
        if self.file().is_none() || self.workspace.is_some() {
            return Err(Error::config(problem));
        }
        Err(self.layers.error(&["sandbox", "workspace"], format_args!("{problem}, or add force = true")))
    }

    fn check_skills(&self) -> Result<()> {
        for (index, skill) in self.spec.harness.skills.iter().enumerate() {
            let SkillSpec::Local(folder) = skill else { continue };
            let at = ["skills", &index.to_string()];
            let folder = self.layers.resolve(&at, folder)?;
            if let Err(why) = folder.metadata() {
                let problem = format!("cannot read {}: {why}; make it, or remove it from the list", folder.display());
                return Err(self.layers.error(&at, problem));
            }
        }
        Ok(())
    }

    /// The first secret or token that the file names and the environment lacks.
    fn unset_variable(&self) -> Option<Error> {
        let harness = &self.spec.harness;
        let mut named = Vec::new();
        for variable in harness.sandbox.iter().flat_map(|sandbox| sandbox.grants.secrets.keys()) {
            named.push((vec!["sandbox", "secrets", variable], variable));
        }
        for (name, tool) in &harness.tools {
            for variable in tool.grants.secrets.keys() {
                named.push((vec!["tools", name, "secrets", variable], variable));
            }
        }
        for (name, server) in harness.mcp.iter().filter(|(_, server)| !server.settings.optional) {
            for (header, variable) in &server.auth_header_env_vars {
                named.push((vec!["mcp", name, "auth_header_env_vars", header], variable));
            }
        }
        let is_unset = |variable: &str| std::env::var_os(variable).is_none_or(|value| value.is_empty());
        let (at, variable) = named.into_iter().find(|(_, variable)| is_unset(variable))?;
        Some(self.layers.error(&at, format_args!("{variable} is not set; export it, or remove it from the file")))
    }
}
