//! A tool: what the model is told of it, how risky it is, and the function behind it.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hame_core::Risk;
use hame_core::message::{Call, ToolSpec};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::schema::{self, Schema};
use crate::workspace::program::Demands;
use crate::{Context, IntoOutput, Output};

/// The name of the tool that runs shell lines.
pub(crate) const SHELL: &str = "bash";

pub(crate) type Handler = dyn Fn(Context, Value) -> BoxFuture<'static, anyhow::Result<Output>> + Send + Sync;
/// Shows a person what a call would do, such as the diff of an edit.
pub(crate) type Preview = dyn Fn(Context, Value) -> BoxFuture<'static, Option<String>> + Send + Sync;

/// Something that the model can call: a name, a description, a schema for the arguments, and the function that runs.
///
/// The usual way to make one is `#[hame::tool]` on a function. [`new`](Self::new) and
/// [`with_schema`](Self::with_schema) make one from a closure. The function runs in your process, outside any sandbox.
/// Its risk is [`Risk::Write`] unless you set another.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Harness, Reply, Risk, ScriptedModel, Tool, json};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Place {
///     city: String,
/// }
///
/// let weather = Tool::new("get_weather", "Current weather in a city.", |_context, place: Place| async move {
///     Ok(format!("21 °C in {}", place.city))
/// });
///
/// let model = ScriptedModel::new([Reply::call("get_weather", json!({ "city": "Oslo" })), Reply::say("It is mild.")]);
/// let harness = Harness::new().tool(weather.risk(Risk::Read));
/// Agent::with_model(model.clone()).harness(harness).run("Do I need a coat?").await?;
/// assert_eq!(model.requests()[1].results(), ["21 °C in Oslo"]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Tool {
    pub(crate) spec: Arc<ToolSpec>,
    pub(crate) risk: Risk,
    pub(crate) timeout: Option<Duration>,
    pub(crate) action: Action,
    pub(crate) traits: ToolTraits,
    schema: Arc<OnceLock<Result<Schema, String>>>,
}

#[derive(Clone)]
pub(crate) enum Action {
    Run(Arc<Handler>),
    /// Starts the subagent of the tool's name.
    Delegate,
}

/// What only hame's own kinds of tool can say of themselves.
#[derive(Clone, Default)]
pub(crate) struct ToolTraits {
    /// Where it comes from, for `hame tools`. Empty means a function.
    pub source: String,
    /// Its name before it was mapped to a legal one. Rules match both.
    pub alias: Option<String>,
    /// The argument that rules with a pattern judge.
    pub subject: SubjectArgument,
    /// It is offered only once a result has unlocked it.
    pub deferred: bool,
    /// Why it is neither offered nor run.
    pub withheld: Option<String>,
    /// It keeps to [`Context::timeout`] by itself, so as to return what it has by then.
    pub times_itself: bool,
    /// It is a program, which may read any file of the workspace.
    pub runs_command: bool,
    /// It says that it reaches what lies outside the sandbox, so no script may call it.
    pub open_world: bool,
    /// It only writes, and counts as irreversible because nothing confines it.
    pub is_unconfined_write: bool,
    pub preview: Option<Arc<Preview>>,
    /// What runs, beyond the spec. An approval does not outlast a change to it.
    pub definition: String,
    pub demands: Demands,
    /// Its keys, if it is a command.
    pub command: Option<Arc<crate::spec::CommandTool>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[cfg_attr(not(feature = "sandbox"), allow(dead_code))]
pub(crate) enum SubjectArgument {
    #[default]
    None,
    /// `command` is a shell line.
    Command,
    /// `path` is a path in the sandbox, and the workspace's root if it is absent.
    Path,
    /// `input` is judged as a line of [`SHELL`]. Without it, the call is harmless.
    Input,
    /// There is none, and a call can do no harm.
    Harmless,
}

impl Tool {
    /// A tool whose schema comes from the type of its arguments. `#[hame::tool]` is sugar for this.
    pub fn new<A, O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(Context, A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        O: IntoOutput,
        F: Future<Output = anyhow::Result<O>> + Send + 'static,
    {
        Self::with_schema(name, description, schema::of::<A>(), move |context, arguments| {
            let called = serde_json::from_value(arguments).map(|arguments| function(context, arguments));
            async move { called.map_err(|error| anyhow::anyhow!("the arguments do not fit: {error}"))?.await }
        })
    }

    /// A tool with a JSON Schema of its own. The function gets only arguments that fit it.
    pub fn with_schema<O, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters: Value,
        function: impl Fn(Context, Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        O: IntoOutput,
        F: Future<Output = anyhow::Result<O>> + Send + 'static,
    {
        let handler = move |context, arguments| -> BoxFuture<'static, _> {
            let running = function(context, arguments);
            Box::pin(async move { running.await?.into_output() })
        };
        Self::from_parts(ToolSpec::new(name, description, parameters), Action::Run(Arc::new(handler)))
    }

    pub(crate) fn from_parts(mut spec: ToolSpec, action: Action) -> Self {
        // Some providers refuse a schema that lacks either.
        if let Value::Object(schema) = &mut spec.parameters {
            schema.entry("type").or_insert("object".into());
            schema.entry("properties").or_insert(Value::Object(Default::default()));
        }
        let (traits, schema) = Default::default();
        Self { spec: Arc::new(spec), risk: Risk::Write, timeout: None, action, traits, schema }
    }

    /// Sets its risk, which decides whether a call asks by default and whether it runs again after a crash.
    pub fn risk(mut self, risk: Risk) -> Self {
        self.risk = risk;
        self
    }

    /// Sets how long a call may take, in place of the agent's limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Its name, description and schema.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    pub(crate) fn name(&self) -> &str {
        &self.spec.name
    }

    /// Whether it is a function of the user's.
    pub(crate) fn is_function(&self) -> bool {
        self.traits.source.is_empty()
    }

    /// Whether a cancel lets its call finish.
    pub(crate) fn must_finish(&self) -> bool {
        self.is_function() && self.risk == Risk::Irreversible && !self.traits.is_unconfined_write
    }

    /// Whether a command runs, or is attended, during its calls.
    pub(crate) fn runs_shell(&self) -> bool {
        matches!(self.traits.subject, SubjectArgument::Command | SubjectArgument::Input)
    }

    /// Compiled on first use, since most of a large harness's tools are never called.
    pub(crate) fn schema(&self) -> Result<&Schema, &str> {
        self.schema.get_or_init(|| Schema::compile(&self.spec.parameters)).as_ref().map_err(String::as_str)
    }
}

/// `#[hame::tool]` makes a function of this shape.
impl<F: FnOnce() -> Self> From<F> for Tool {
    fn from(make: F) -> Self {
        make()
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tool").field("name", &self.name()).field("risk", &self.risk).finish_non_exhaustive()
    }
}

/// A call whose tool is known and whose arguments are a JSON object, as hooks and policies see it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ToolCall {
    /// Unique in the session.
    pub id: String,
    /// The tool's name.
    pub tool: String,
    /// The arguments, as a JSON object.
    pub arguments: Value,
    /// The tool's risk.
    pub risk: Risk,
    /// The tool's name before it was mapped to a legal one.
    pub(crate) alias: Option<String>,
}

/// A call's arguments as JSON, or as the string that the model wrote if that is none.
pub(crate) fn arguments_of(call: &Call) -> Value {
    match call.arguments.trim() {
        "" => Value::Object(Default::default()),
        written => serde_json::from_str(written).unwrap_or_else(|_| written.into()),
    }
}
