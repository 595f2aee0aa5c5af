//! Everything around the model: sandbox, tools, hooks, rules and subagents.

use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hame_core::Verdict;
use hame_core::rules::Permissions;
use hame_sandbox::{Sandbox, Traits};

use crate::spec::{self, AgentSpec, FromCode, HarnessSpec, Mistake, OwnTool, Spec};
use crate::tools::source::ToolSource;
use crate::workspace::context::Deps;
use crate::{CommandHook, Context, Hook, Subagent, Tool, ToolCall};

pub(crate) type Policy = dyn Fn(Context, ToolCall) -> BoxFuture<'static, Verdict> + Send + Sync;

/// What an [`Agent`](crate::Agent) can do, and under which rules: its sandbox, tools, hooks, permissions and subagents.
///
/// A new harness is empty: it has no sandbox and executes nothing. A sandbox brings the shell and the file tools.
///
/// ```
/// # #[cfg(feature = "config")] {
/// # mod hame { pub use {hame_core::rules::Permissions, hame_runtime::*, hame_sandbox::LocalSandbox}; }
/// use hame::{Agent, CommandHook, Harness, HookEvent, LocalSandbox, Permissions};
///
/// let harness = Harness::new()
///     .sandbox(LocalSandbox::new("."))
///     .permissions(Permissions::new().ask(["bash(git push *)"]))
///     .hook(CommandHook::new(HookEvent::PostAgentTurn, ["cargo", "test"]));
/// let agent = Agent::new("mistral-large-4").harness(harness);
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Harness {
    pub(crate) sandbox: Option<Arc<dyn Sandbox>>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    /// Those of the hooks that are commands.
    pub(crate) command_hooks: Vec<CommandHook>,
    pub(crate) permissions: Permissions,
    pub(crate) policies: Vec<Arc<Policy>>,
    pub(crate) subagents: Vec<Subagent>,
    pub(crate) state: Deps,
    pub(crate) protected: Vec<PathBuf>,
    /// Those of the protected paths that the harness was read from.
    pub(crate) definition_files: Vec<PathBuf>,
    pub(crate) is_read_only: bool,
    /// Where the model's commands start, from the workspace's root.
    pub(crate) start_folder: Option<PathBuf>,
    /// Whether hame chose the workspace, since nobody named one.
    pub(crate) has_default_workspace: bool,
    /// Whether the workspace is a copy for one session, so that no package cache is worth keeping for it.
    pub(crate) has_throwaway_workspace: bool,
    pub(crate) secrets: Vec<String>,
    #[cfg(feature = "mcp")]
    pub(crate) mcps: crate::tools::mcp::Mcps,
    #[cfg(feature = "skills")]
    pub(crate) skills: Vec<crate::Skill>,
    pub(crate) linked: Linked,
}

pub(crate) type MakeSource = fn(&Harness) -> Arc<dyn ToolSource>;

/// The code behind three slots. Only the method that fills a slot names its code, so a program that never calls that
/// method does not link it, and starts sooner.
#[derive(Clone, Default)]
pub(crate) struct Linked {
    pub sandbox_tools: Option<fn(&Traits) -> Vec<Tool>>,
    pub skills: Option<MakeSource>,
    pub mcp: Option<MakeSource>,
}

impl Harness {
    /// A harness with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the sandbox, which brings the shell and the file tools.
    pub fn sandbox(mut self, sandbox: impl Sandbox) -> Self {
        self.sandbox = Some(Arc::new(sandbox));
        self.linked.sandbox_tools = crate::tools::SANDBOX_TOOLS;
        self
    }

    /// Sets the sandbox to the built-in one that these keys describe.
    #[cfg(feature = "sandbox")]
    pub fn sandbox_from_spec(self, spec: spec::SandboxSpec) -> Self {
        match spec.kind {
            hame_sandbox::SandboxKind::Local => self.sandbox(hame_sandbox::LocalSandbox::from(spec)),
            hame_sandbox::SandboxKind::Container => self.sandbox(hame_sandbox::ContainerSandbox::from(spec)),
            hame_sandbox::SandboxKind::Unconfined => self.sandbox(hame_sandbox::Unconfined::from(spec)),
        }
    }

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Into<Tool>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// Adds a hook. Hooks run in the order in which they were added.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.command_hooks.extend((&hook as &dyn Any).downcast_ref::<CommandHook>().cloned());
        self.hooks.push(Arc::new(hook));
        self
    }

    /// Sets the permission rules, in place of any that it has.
    pub fn permissions(mut self, permissions: Permissions) -> Self {
        self.permissions = permissions;
        self
    }

    /// Changes the permission rules that it has, such as those of a file: `|rules| rules.deny(["bash(rm *)"])`.
    pub fn change_permissions(mut self, change: impl FnOnce(Permissions) -> Permissions) -> Self {
        self.permissions = change(self.permissions);
        self
    }

    /// Adds a function that judges each call. The strictest of the rules and the policies wins, and a policy that
    /// panics or runs out of time denies.
    pub fn policy<F>(mut self, policy: impl Fn(Context, ToolCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.policies.push(Arc::new(move |context, call| Box::pin(policy(context, call))));
        self
    }

    /// Adds a subagent, which the model sees as a tool that takes a task.
    pub fn subagent(mut self, subagent: Subagent) -> Self {
        self.subagents.push(subagent);
        self
    }

    /// Shares a value with every session's tools and hooks, which find it by its type.
    pub fn state<T: Any + Send + Sync>(mut self, state: T) -> Self {
        self.state.insert(state);
        self
    }

    /// Makes each session's deps of this type from its stored context and owner, wherever it is opened, on a worker
    /// too. `make` is called when they are first asked for. Deps that a session was given win.
    pub fn deps<T: Any + Send + Sync>(self, make: impl Fn(&crate::Context) -> T + Send + Sync + 'static) -> Self {
        self.state(crate::workspace::context::DepsMaker(Box::new(make)))
    }

    /// Keeps a file or folder read-only in the sandbox, even inside the workspace.
    pub fn protect(mut self, path: impl Into<PathBuf>) -> Self {
        self.protected.push(path.into());
        self
    }

    /// Names an environment variable whose value is redacted from results, events, errors and the store.
    /// The model's key and the secrets of the sandbox, tools and servers are redacted without this.
    pub fn secret(mut self, variable: impl Into<String>) -> Self {
        self.secrets.push(variable.into());
        self
    }

    /// The sources of its other tools. Called once for each agent.
    pub(crate) fn sources(&self) -> Vec<Arc<dyn ToolSource>> {
        [self.linked.skills, self.linked.mcp].into_iter().flatten().map(|source| source(self)).collect()
    }

    /// Makes the sandbox's files read-only, and refuses each tool that it has now which could change something elsewhere.
    #[cfg(feature = "config")]
    pub(crate) fn read_only(mut self) -> Self {
        self.is_read_only = true;
        let is_own = |name: &str| self.tools.iter().any(|tool| tool.name() == name);
        let mut confined: Vec<String> =
            ["bash", "job"].into_iter().filter(|name| !is_own(name)).map(Into::into).collect();
        confined.extend(self.subagents.iter().map(|subagent| subagent.name.clone()));
        for command in self.tools.iter().filter_map(|tool| tool.traits.command.as_deref()) {
            if !command.on_host && command.grants == hame_sandbox::Grants::default() {
                confined.push(command.name.clone());
            }
        }
        self.policy(move |_, call| {
            let is_harmless = match call.risk {
                hame_core::Risk::Read => true,
                hame_core::Risk::Write => confined.contains(&call.tool),
                _ => false,
            };
            let refusal = || Verdict::deny("this turn is read-only, so describe the change rather than make it");
            std::future::ready(if is_harmless { Verdict::allow() } else { refusal() })
        })
    }

    /// Protects a file that the harness was read from.
    #[cfg(feature = "config")]
    pub(crate) fn defined_by(mut self, file: PathBuf) -> Self {
        self.definition_files.push(file.clone());
        self.protect(file)
    }

    #[cfg(feature = "config")]
    pub(crate) fn from_spec(spec: HarnessSpec) -> Self {
        let HarnessSpec { connectors, skills, sandbox, permissions, tools, mcp, hooks, subagents } = spec;
        let mut harness = Self::new().permissions(permissions);
        if let Some(sandbox) = sandbox {
            harness = harness.sandbox_from_spec(sandbox);
        }
        for (name, server) in mcp {
            harness = harness.mcp(name, server);
        }
        for entry in connectors {
            harness = harness.connector(entry.connector());
        }
        for skill in skills {
            harness = harness.skill(crate::Skill(skill));
        }
        for (name, tool) in tools {
            harness = harness.tool(tool.name(name));
        }
        for (name, subagent) in subagents {
            harness = harness.subagent(subagent.name(name));
        }
        for hook in hooks {
            harness = harness.hook(hook);
        }
        harness
    }

    /// Those of its parts that are data.
    fn spec(&self) -> HarnessSpec {
        let commands = self.tools.iter().filter_map(|tool| tool.traits.command.as_deref());
        HarnessSpec {
            #[cfg(feature = "mcp")]
            connectors: self.mcps.connectors().cloned().map(spec::ConnectorEntry::Table).collect(),
            #[cfg(not(feature = "mcp"))]
            connectors: Vec::new(),
            #[cfg(feature = "mcp")]
            mcp: self.mcps.specs().map(|(name, server)| (name.to_owned(), server.clone())).collect(),
            #[cfg(not(feature = "mcp"))]
            mcp: Default::default(),
            #[cfg(feature = "skills")]
            skills: self.skills.iter().map(|skill| skill.0.clone()).collect(),
            #[cfg(not(feature = "skills"))]
            skills: Vec::new(),
            sandbox: self.sandbox.as_ref().and_then(|sandbox| sandbox.spec()).cloned(),
            permissions: self.permissions.clone(),
            tools: commands.map(|command| (command.name.clone(), command.clone())).collect(),
            hooks: self.command_hooks.clone(),
            subagents: self.subagents.iter().map(|subagent| (subagent.name.clone(), subagent.clone())).collect(),
        }
    }

    /// Gives the validator the definition of an agent with this harness.
    pub(crate) fn validate(&self, agent: &AgentSpec) -> Result<(), Mistake> {
        let sandbox = self.sandbox.as_ref().map(|sandbox| sandbox.traits());
        let built_in = super::builtins::builtins(self, sandbox.as_ref());
        let tools = self.tools.iter().map(|tool| OwnTool {
            name: tool.name(),
            takes_an_object: tool.spec.parameters["type"] == "object",
            schema_error: tool.schema().err(),
        });
        let code = FromCode {
            has_sandbox: sandbox.is_some(),
            built_in_tools: built_in.iter().map(Tool::name).collect(),
            tools: tools.collect(),
            subagents: self.subagents.iter().map(|subagent| subagent.name.as_str()).collect(),
            #[cfg(feature = "mcp")]
            servers: self.mcps.specs().map(|(name, _)| name).collect(),
            #[cfg(not(feature = "mcp"))]
            servers: Vec::new(),
        };
        spec::check(&Spec { agent: agent.clone(), harness: self.spec() }, &code)
    }
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Harness").field("sandbox", &self.sandbox.is_some()).field("tools", &self.tools))
            .field("subagents", &self.subagents)
            .finish_non_exhaustive()
    }
}
