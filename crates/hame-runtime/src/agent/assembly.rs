//! An agent's definition, checked and compiled once for all of its sessions.

use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use hame_core::machine::Plan;
use hame_core::rules::Rules;
use hame_models::ApiKey;
use hame_sandbox::{Needs, SandboxKind, Traits};

use crate::agent::Definition;
use crate::agent::models::Models;
use crate::agent::toolbox::Toolbox;
use crate::schema::Schema;
use crate::spec::NOT_A_NAME;
use crate::text::redact::Secrets;
use crate::tools::source::ToolSource;
use crate::workspace::program::Demands;
use crate::workspace::scope::{AgentScope, ReadableFolders};
use crate::{CommandHook, Error, Result, Tool};

pub(crate) struct Assembly {
    definition: Arc<Definition>,
    pub models: Models,
    pub rules: Arc<Rules>,
    pub secrets: Arc<Secrets>,
    pub secret_variables: Vec<String>,
    pub sandbox: Option<Traits>,
    pub answer_schema: Option<Schema>,
    pub sources: Vec<Arc<dyn ToolSource>>,
    /// The built-in tools and the harness's own.
    pub tools: Vec<Tool>,
    /// What its calls may know of it.
    pub scope: Arc<AgentScope>,
    pub hooks_need_sandbox: bool,
    /// The toolbox of every session, when there are no sources.
    pub shared_toolbox: OnceLock<Arc<Toolbox>>,
}

impl Assembly {
    pub fn new(definition: &Arc<Definition>) -> Result<Self> {
        let harness = &definition.harness;
        harness.validate(&definition.spec)?;
        let sandbox = harness.sandbox.as_ref().map(|sandbox| sandbox.traits());
        let mut tools = super::builtins::builtins(harness, sandbox.as_ref());
        for tool in tools.iter_mut().filter(|tool| tool.runs_shell()) {
            tool.timeout = Some(definition.limits.longest_command());
        }
        tools.extend(harness.tools.iter().cloned());

        let sources = harness.sources();
        let mut demands: Vec<Demands> = harness.tools.iter().map(|tool| tool.traits.demands.clone()).collect();
        demands.extend(harness.command_hooks.iter().map(CommandHook::demands));
        for source in &sources {
            demands.extend(source.check()?);
        }

        let mut variables = harness.secrets.clone();
        let models = Models::new(&definition.spec, &harness.subagents);
        for choice in models.all() {
            variables.extend(choice.spec.secret_variables());
            // The command runs on the host, so the sandbox must not be able to rewrite the files that it names.
            if let Some(words) = choice.spec.api_key_command.clone() {
                let folder = choice.spec.unwritten.host_folder.clone().or_else(|| std::env::current_dir().ok());
                demands.push(Demands { privileged: words, folder, ..Demands::default() });
            }
        }
        variables.extend(sandbox.iter().flat_map(|sandbox| sandbox.secrets.iter().cloned()));
        variables.extend(demands.iter().flat_map(|it| it.secrets.iter().chain(&it.optional_secrets).cloned()));
        // These names are stored, and errors repeat them.
        if variables.iter().any(|name| hame_models::may_be_a_key(name)) {
            return Err(Error::config(format!("a secret is named by {NOT_A_NAME}")));
        }

        let secrets = Arc::new(Secrets::from_variables(&variables));
        for choice in models.all() {
            if let Some(ApiKey::Value(key)) = &choice.spec.unwritten.api_key {
                secrets.add(key);
            }
        }

        let answer_schema = definition.output_schema.as_ref().map(Schema::compile).transpose();
        let rules = Arc::new(Rules::compile(&harness.permissions).map_err(|error| Error::config(error.to_string()))?);
        let scope = AgentScope {
            limits: definition.limits.clone(),
            rules: Arc::clone(&rules),
            secrets: Arc::clone(&secrets),
            state: harness.state.clone(),
            sandbox_kind: harness.sandbox.clone(),
            sandbox: sandbox.clone(),
            readable: readable_folders(sources.clone()),
            protected: harness.protected.clone(),
            demands,
            is_read_only: harness.is_read_only,
            has_throwaway_workspace: harness.has_throwaway_workspace,
            start_folder: harness.start_folder.clone(),
            store_folder: definition.store.folder.clone(),
        };
        Ok(Self {
            definition: Arc::clone(definition),
            models,
            rules,
            secrets,
            secret_variables: variables,
            answer_schema: answer_schema
                .map_err(|why| Error::config(format!("the output schema is invalid: {why}")))?,
            sandbox,
            sources,
            tools,
            scope: Arc::new(scope),
            hooks_need_sandbox: harness.command_hooks.iter().any(|hook| hook.demands().sandbox),
            shared_toolbox: OnceLock::new(),
        })
    }

    /// Checks what only running a turn needs: the models, and the variables that hold secrets.
    pub fn check_keys(&self) -> Result<()> {
        for choice in self.models.all() {
            choice.open()?;
        }
        let of_sandbox = self.sandbox.iter().flat_map(|sandbox| &sandbox.secrets);
        let mut needed = of_sandbox.chain(self.scope.demands.iter().flat_map(|demands| &demands.secrets));
        match needed.find(|variable| std::env::var_os(variable).is_none_or(|value| value.is_empty())) {
            Some(variable) => Err(Error::config(format!("{variable} is not set; the harness needs it as a secret"))),
            None => Ok(()),
        }
    }

    /// Finds a mistake in the sandbox's settings before a reply has been paid for. `folder` replaces its workspace.
    pub fn check_sandbox(&self, folder: Option<&Path>) -> Result<()> {
        let Some(sandbox) = &self.harness.sandbox else { return Ok(()) };
        let mut needs = Needs::default();
        needs.folder = folder.map(Path::to_owned);
        sandbox.check(&needs).map_err(|error| Error::config(format!("the sandbox cannot start: {error}")))
    }

    /// Whether commands have `hame-call`. It rests on pipes and a temporary folder that only these sandboxes promise.
    pub fn offers_hame_call(&self) -> bool {
        let spec = self.harness.sandbox.as_ref().and_then(|sandbox| sandbox.spec());
        spec.is_some_and(|spec| spec.kind != SandboxKind::Unconfined)
    }

    pub fn plan(&self) -> Plan {
        let default_context_tokens = self.models.first().context_tokens(self.limits.context_tokens.is_some());
        Plan { default_context_tokens, ..self.limits.plan(self.sandbox.is_some()) }
    }
}

impl Deref for Assembly {
    type Target = Definition;

    fn deref(&self) -> &Definition {
        &self.definition
    }
}

fn readable_folders(sources: Vec<Arc<dyn ToolSource>>) -> Box<ReadableFolders> {
    Box::new(move |context| {
        let sources = sources.clone();
        Box::pin(async move {
            let mut folders = Vec::new();
            for source in sources {
                folders.extend(source.readable(&context).await?);
            }
            Ok(folders)
        })
    })
}
