//! Everything around the model: sandbox, tools, hooks, rules and subagents.

use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hame_core::Verdict;
use hame_core::rules::Permissions;
use hame_sandbox::{Sandbox, Traits};

use crate::tools::context::Deps;
use crate::tools::source::ToolSource;
use crate::tools::tool::Demands;
use crate::{CommandHook, Context, Hook, Tool, ToolCall};

pub(crate) type Policy = dyn Fn(Context, ToolCall) -> BoxFuture<'static, Verdict> + Send + Sync;

/// Everything around the model. An empty one has no sandbox and executes nothing.
#[derive(Clone, Default)]
pub struct Harness {
    pub(crate) sandbox: Option<Arc<dyn Sandbox>>,
    pub(crate) tools: Vec<Tool>,
    pub(crate) hooks: Vec<Arc<dyn Hook>>,
    /// Of those hooks that are commands.
    pub(crate) hook_demands: Vec<Demands>,
    pub(crate) permissions: Permissions,
    pub(crate) policies: Vec<Arc<Policy>>,
    pub(crate) subagents: Vec<Subagent>,
    pub(crate) state: Deps,
    pub(crate) protected: Vec<PathBuf>,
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

    /// Adds a tool.
    pub fn tool(mut self, tool: impl Into<Tool>) -> Self {
        self.tools.push(tool.into());
        self
    }

    /// Adds a hook. Hooks run in the order in which they were added.
    pub fn hook(mut self, hook: impl Hook) -> Self {
        self.hook_demands.extend((&hook as &dyn Any).downcast_ref().map(CommandHook::demands));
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
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Harness").field("sandbox", &self.sandbox.is_some()).field("tools", &self.tools))
            .field("subagents", &self.subagents)
            .finish_non_exhaustive()
    }
}

/// An agent that the model can hand a task to. It has a context of its own, and shares everything else.
#[derive(Clone, Debug)]
pub struct Subagent {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) instructions: String,
    pub(crate) tools: Option<Vec<String>>,
}

impl Subagent {
    /// A subagent that has all of the harness's tools, but for other subagents.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self { name: name.into(), description: description.into(), instructions: String::new(), tools: None }
    }

    /// Sets its instructions, which stand in place of the agent's.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.instructions = instructions.into();
        self
    }

    /// Gives it only the tools whose names match one of these globs.
    pub fn tools(mut self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tools = Some(globs.into_iter().map(Into::into).collect());
        self
    }
}
