//! An agent harness: the model proposes a call, and hame decides whether it runs, runs it where it can do little
//! harm, records it and hands back the result.
//!
//! ```
//! use hame::{Agent, Harness, Reply, ScriptedModel, json};
//!
//! /// Current weather in a city.
//! #[hame::tool(risk = "read")]
//! async fn get_weather(city: String) -> anyhow::Result<String> {
//!     Ok(format!("21 °C in {city}"))
//! }
//!
//! # #[tokio::main] async fn main() -> hame::Result<()> {
//! // A scripted model needs no key. `Agent::new("mistral-large-4")` takes a real one.
//! let model = ScriptedModel::new([Reply::call("get_weather", json!({ "city": "Paris" })), Reply::say("It is mild.")]);
//! let agent = Agent::with_model(model).harness(Harness::new().tool(get_weather));
//! assert_eq!(agent.run("Do I need a coat?").await?.answer, "It is mild.");
//! # Ok(()) }
//! ```
//!
//! Start at [`Agent`], [`Harness`] and [`Session`]. hame needs a Tokio runtime with time and I/O enabled.

#![deny(missing_docs)]

#[doc(hidden)]
#[path = "expansion.rs"]
pub mod __expansion;

pub use async_trait::async_trait;
pub use hame_core::message::{Call, CallStatus, Image, Message, Reply, ToolResult, ToolSpec, Usage};
pub use hame_core::rules::{CallPattern, Mode, Permissions};
pub use hame_core::{Part, Prompt, PromptError, Risk, Verdict};
pub use hame_macros::tool;
pub use hame_models::{Model, ScriptedModel};
#[cfg(feature = "mcp")]
pub use hame_runtime::mcp::{Connector, LocalMcp, Mcp, RemoteMcp, SignIn, ToolChange};
pub use hame_runtime::{
    Agent, CommandHook, CommandTool, Context, Decision, Diff, Difference, Edit, Error, ErrorKind, Event, EventStream,
    Failure, FailureKind, Flow, Harness, History, HistoryItem, Hook, HookEvent, IntoOutput, Limits, ModelSpec, Next,
    Output, PendingCall, PlanStep, Price, RecordedCall, RecordedDecision, Replay, Result, Rewind, Run, RunResult,
    Session, SessionBuilder, SessionFilter, SessionInfo, SkippedFile, State, Status, StepStatus, Store, Subagent, Tool,
    ToolCall, ToolInfo, Totals,
};
#[cfg(feature = "skills")]
pub use hame_runtime::{Skill, SkillInfo};
pub use hame_sandbox::{Access, Sandbox};
#[cfg(feature = "sandbox")]
pub use hame_sandbox::{ContainerSandbox, LocalSandbox, Unconfined};
pub use serde_json::{Value, json};

/// The same agents on [Temporal](https://temporal.io): sessions that outlast their client and any one worker.
///
/// ```no_run
/// use hame::{Agent, durable::Cluster};
///
/// # async fn example(agent: Agent, stop: impl Future<Output = ()> + Send) -> hame::Result<()> {
/// let cluster = Cluster::from_env().await?;
/// // In each worker process:
/// cluster.worker(&agent).max_sessions(20).run_until(stop).await?;
/// // Anywhere else:
/// let session = cluster.session(&agent).id("release-42").open().await?;
/// let result = session.run("ship it").await?;
/// # Ok(()) }
/// ```
#[cfg(feature = "temporal")]
pub mod durable {
    pub use hame_runtime::{Session, SessionBuilder};
    pub use hame_temporal::{Cluster, ClusterBuilder, Worker};
}

/// One agent over HTTP: an API, AG-UI, and a page where a person approves. Start at [`Server`](serve::Server).
#[cfg(feature = "serve")]
pub mod serve {
    #[doc(hidden)]
    pub use hame_serve::pages;
    pub use hame_serve::{Listening, Server};
}

/// Finds and reads `hame.toml` as the `hame` command does. Start at [`Options`](config::Options).
#[cfg(feature = "config")]
pub mod config {
    pub use hame_runtime::config::{
        Config, Document, FILE_NAME, Options, Origin, Setup, find_file, has_own_file, json_schema, trust,
    };
}

/// An agent's definition as plain data, with the keys of `hame.toml`, for programs that get it from elsewhere.
///
/// ```
/// use hame::{Limits, json, spec};
///
/// let limits: Limits = spec::read(json!({ "steps": 20 })).unwrap();
/// let mistake = spec::read::<Limits>(json!({ "steps": 0 })).unwrap_err();
/// assert_eq!(mistake.to_string(), "steps: it must be at least 1");
/// ```
pub mod spec {
    pub use hame_runtime::Restrictions;
    pub use hame_runtime::spec::{AgentSpec, JsonSchema, McpSpec, Mistake, SandboxSpec, read, schema};
    pub use hame_sandbox::SandboxKind;
}

/// The limits on the size of input, in bytes, for a program that would stop reading at them.
pub mod size {
    pub use hame_core::size::{CONFIG, IMAGE, PDF, PROMPT};
}

/// What hame's own front ends share of locking.
#[doc(hidden)]
pub mod sync {
    pub use hame_core::lock;
}

/// Wording that hame's own front ends share.
#[doc(hidden)]
pub mod words {
    pub use hame_core::display::{call_summary, dollars, is_unseen, moment, moment_at, one_line, took, visible};
    pub use hame_core::{count, nearest};
    #[cfg(feature = "mcp")]
    pub use hame_runtime::mcp::looks_secret;
    pub use hame_runtime::without_credentials;
}

/// Logs, and traces by OpenTelemetry. Spans are sent when its standard variables name a collector.
#[cfg(feature = "traces")]
pub mod telemetry {
    pub use hame_runtime::telemetry::{log_to_stderr, within_trace};
}

/// What it takes to implement [`Model`], and which provider the environment has a key for.
pub mod model {
    pub use hame_models::{
        Delta, ModelError, ModelErrorKind, Request, RequestCache, SeenRequest, default_model, provider_key_variables,
    };
}

/// What it takes to implement [`Sandbox`], or to use one from a tool.
pub mod sandbox {
    pub use hame_sandbox::{
        Command, Ending, Entry, EntryKind, Grants, HostAnswer, HostPrompt, Needs, Process, SandboxError, Stream,
        Traits, Workspace,
    };
    #[cfg(feature = "sandbox")]
    pub use hame_sandbox::{Diagnosis, Finding, diagnose};
}
