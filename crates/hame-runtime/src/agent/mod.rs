//! A model with its instructions, limits and harness.

pub(crate) mod assembly;
mod builtins;
mod digest;
pub(crate) mod harness;
pub(crate) mod models;
pub(crate) mod restrictions;
#[cfg(any(feature = "mcp", feature = "skills"))]
mod sources;
pub(crate) mod toolbox;

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::BoxFuture;
use hame_models::Model;
use schemars::JsonSchema;
use serde_json::Value;

use crate::agent::assembly::Assembly;
use crate::schema;
use crate::spec::{AgentSpec, ModelSpec, model_builder_methods};
use crate::{Context, Decision, Harness, Limits, PendingCall, Result};

pub(crate) type InstructionsFn = dyn Fn(Context) -> BoxFuture<'static, anyhow::Result<String>> + Send + Sync;
pub(crate) type TypeCheck =
    dyn Fn(Context, String, Option<Value>) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync;
pub(crate) type Approver = dyn Fn(Context, PendingCall) -> BoxFuture<'static, Option<Decision>> + Send + Sync;

/// A model with its instructions, [`Limits`] and [`Harness`]: the thing that you run.
///
/// [`run`](Self::run) takes one prompt to its answer. For a conversation of several turns, open a
/// [`session`](Self::session). An agent holds no conversation itself, so one can serve all of a program's users. Clones
/// are cheap, and share connections and sessions.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Limits, Reply, ScriptedModel};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// // A scripted model needs no key. `Agent::new("mistral-large-4")` takes a real one.
/// let model = ScriptedModel::new([Reply::say("Paris.")]);
/// let agent = Agent::with_model(model).instructions("Answer in one word.").limits(Limits::new().steps(10));
///
/// let result = agent.run("What is the capital of France?").await?;
/// assert_eq!(result.answer, "Paris.");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Agent {
    pub(crate) definition: Arc<Definition>,
    assembly: Arc<OnceLock<Arc<Assembly>>>,
}

#[derive(Clone)]
pub(crate) struct Definition {
    pub spec: AgentSpec,
    pub instructions_fn: Option<Arc<InstructionsFn>>,
    pub harness: Harness,
    pub approver: Option<Arc<Approver>>,
    pub type_check: Option<Arc<TypeCheck>>,
    pub store: StoreSlot,
}

/// Where an agent's sessions are kept. Only the sessions know the store's type, since a store in turn runs agents.
#[derive(Clone, Default)]
pub(crate) struct StoreSlot {
    pub store: Arc<OnceLock<Box<dyn Any + Send + Sync>>>,
    pub folder: Option<PathBuf>,
    /// Whether the user chose the store, and so wants every session kept.
    pub is_given: bool,
}

impl Deref for Definition {
    type Target = AgentSpec;

    fn deref(&self) -> &AgentSpec {
        &self.spec
    }
}

impl From<ModelSpec> for Agent {
    fn from(model: ModelSpec) -> Self {
        Self::on(model)
    }
}

impl Agent {
    /// An agent on the model of this name, such as `mistral-large-4` or `anthropic/NAME`.
    /// Its definition is checked when it first runs, or by [`check`](Self::check).
    pub fn new(model: impl Into<String>) -> Self {
        Self::on(ModelSpec::new(model))
    }

    /// An agent on a [`Model`] of your own, or a scripted one.
    pub fn with_model(model: impl Model) -> Self {
        Self::on(ModelSpec::with_model(model))
    }

    fn on(model: ModelSpec) -> Self {
        let definition = Definition {
            spec: AgentSpec { model, ..AgentSpec::default() },
            instructions_fn: None,
            harness: Harness::default(),
            approver: None,
            type_check: None,
            store: StoreSlot::default(),
        };
        Self { definition: Arc::new(definition), assembly: Arc::default() }
    }

    pub(crate) fn change(mut self, change: impl FnOnce(&mut Definition)) -> Self {
        change(Arc::make_mut(&mut self.definition));
        Self { definition: self.definition, assembly: Arc::default() }
    }

    /// The agent's settings as data, under the keys of `hame.toml`. Those of its harness are not included.
    pub fn spec(&self) -> &AgentSpec {
        &self.definition.spec
    }

    /// Replaces the settings that [`spec`](Self::spec) gives. It keeps its model if `spec` names none.
    pub fn with_spec(self, mut spec: AgentSpec) -> Self {
        self.change(|agent| {
            spec.keep_unwritten(&agent.spec);
            agent.spec = spec;
        })
    }

    /// Sets its name, for traces and as its durable task queue. The default is `hame`.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.change(|agent| agent.spec.name = name.into())
    }

    /// Replaces its model, with that model's address, key and settings.
    pub fn model(self, model: impl Into<ModelSpec>) -> Self {
        self.change(|agent| agent.spec.model = model.into())
    }

    /// The name of its model.
    pub fn model_name(&self) -> &str {
        self.definition.model.name()
    }

    /// The size at which its context is compacted, if that is known.
    pub fn context_tokens(&self) -> Option<u64> {
        self.assembly().ok()?.plan().window()
    }

    model_builder_methods!();

    fn change_model(self, change: impl FnOnce(&mut ModelSpec)) -> Self {
        self.change(|agent| change(&mut agent.spec.model))
    }

    /// Adds a model to try when those before it fail. It inherits none of their settings.
    pub fn fallback(self, model: impl Into<ModelSpec>) -> Self {
        self.change(|agent| agent.spec.fallback.push(model.into()))
    }

    /// Sets the system prompt.
    pub fn instructions(self, instructions: impl Into<String>) -> Self {
        self.change(|agent| agent.spec.instructions = instructions.into())
    }

    /// Adds instructions that depend on the session. The function is called once for each prompt.
    pub fn instructions_from<F>(self, function: impl Fn(Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<String>> + Send + 'static,
    {
        self.change(|agent| agent.instructions_fn = Some(Arc::new(move |context| Box::pin(function(context)))))
    }

    /// Sets whether a briefing follows the instructions: the folder, system, date, network and time limits.
    /// By default it does, if there is a sandbox.
    pub fn briefing(self, is_given: bool) -> Self {
        self.change(|agent| agent.spec.briefing = is_given)
    }

    /// Sets whether the model gets the `AGENTS.md` files that apply. By default it does.
    pub fn agents_md(self, is_given: bool) -> Self {
        self.change(|agent| agent.spec.agents_md = is_given)
    }

    /// Demands an answer in JSON that fits this schema.
    pub fn output_schema(self, schema: Value) -> Self {
        self.change(|agent| agent.spec.output_schema = Some(schema))
    }

    /// Demands an answer that fits `T`, which [`RunResult::output`](crate::RunResult::output) then reads.
    pub fn output<T: JsonSchema>(self) -> Self {
        self.output_schema(schema::of::<T>())
    }

    /// For a binding whose types check more than a schema can. `check` gets each answer that fits its schema, with that
    /// schema if it is the turn's own, and an error sends the answer back.
    #[doc(hidden)]
    pub fn type_check<F>(self, check: impl Fn(Context, String, Option<Value>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let check: Arc<TypeCheck> = Arc::new(move |context, answer, schema| Box::pin(check(context, answer, schema)));
        self.change(|agent| agent.type_check = Some(check))
    }

    /// Sets how many steps, tokens, dollars and seconds a turn may use.
    pub fn limits(self, limits: Limits) -> Self {
        self.change(|agent| agent.spec.limits = limits)
    }

    /// Sets its sandbox, tools, hooks and rules, in place of any that it has.
    pub fn harness(self, harness: Harness) -> Self {
        self.change(|agent| agent.harness = harness)
    }

    /// Sets who is asked about a waiting call. Without one, or if it gives `None`, the turn stops as
    /// [`Status::Waiting`](crate::Status::Waiting) and the call can be decided later.
    pub fn approver<F>(self, approver: impl Fn(Context, PendingCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Decision>> + Send + 'static,
    {
        self.change(|agent| agent.approver = Some(Arc::new(move |context, call| Box::pin(approver(context, call)))))
    }

    /// Whether its harness has a sandbox.
    pub fn has_sandbox(&self) -> bool {
        self.definition.harness.sandbox.is_some()
    }

    /// `text` without the values of its secrets.
    pub fn redact(&self, text: &str) -> Result<String> {
        Ok(self.assembly()?.secrets.redact(text).into_owned())
    }

    /// Redacts `value` from now on, in this agent and its clones. Call it last: a builder method makes a new agent,
    /// which does not know the value.
    pub fn add_secret(&self, value: &str) -> Result<()> {
        self.assembly()?.secrets.add(value);
        Ok(())
    }

    /// Checks the definition, keys included, without starting anything.
    pub fn check(&self) -> Result<()> {
        self.assembly()?.check_keys()
    }

    /// Closes its MCP connections, and gives local servers a moment to exit by themselves. Dropping the agent ends
    /// them too, but the program may be gone before they have tidied up. They start again if they are needed.
    pub async fn close(&self) {
        let sources = self.assembly.get().into_iter().flat_map(|assembly| &assembly.sources);
        futures_util::future::join_all(sources.map(|source| source.close())).await;
    }

    pub(crate) fn assembly(&self) -> Result<Arc<Assembly>> {
        if let Some(assembly) = self.assembly.get() {
            return Ok(Arc::clone(assembly));
        }
        let assembly = Assembly::new(&self.definition)?;
        Ok(Arc::clone(self.assembly.get_or_init(|| Arc::new(assembly))))
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Definition { spec, harness, .. } = &*self.definition;
        (f.debug_struct("Agent").field("name", &spec.name).field("model", &spec.model.name()).field("harness", harness))
            .finish_non_exhaustive()
    }
}
