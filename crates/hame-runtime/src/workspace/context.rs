//! What tools, hooks and policies know of where they run.

use std::any::{Any, TypeId};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use hame_core::machine::Transcript;
use hame_sandbox::Workspace;
use serde_json::Value;

use crate::event::Events;
use crate::workspace::scope::SessionScope;
use crate::workspace::shell::{ScriptGate, Shell};
use crate::{Event, Limits, Result};

/// What a tool, hook or policy knows of the session that it runs in: its ids, owner, stored JSON, deps and sandbox.
///
/// The model sees none of this and cannot set it, so take the signed-in user from here and never from an argument. It
/// is cheap to clone.
///
/// ```
/// # mod hame { pub use {hame_core::{Risk, message::Reply}, hame_models::ScriptedModel, hame_runtime::*, serde_json::{Value, json}}; }
/// use hame::{Agent, Context, Harness, Reply, ScriptedModel, Tool, json};
///
/// # #[tokio::main] async fn main() -> hame::Result<()> {
/// let orders = Tool::with_schema("orders", "Lists the user's orders.", json!({}), |context: Context, _| async move {
///     Ok(format!("customer {} has ordered a lamp", context.context()["customer"]))
/// });
///
/// let model = ScriptedModel::new([Reply::call("orders", json!({})), Reply::say("A lamp.")]);
/// let agent = Agent::with_model(model.clone()).harness(Harness::new().tool(orders));
/// let session = agent.session().context(json!({ "customer": 42 })).open().await?;
/// session.run("What did I order?").await?;
/// assert_eq!(model.requests()[1].results(), ["customer 42 has ordered a lamp"]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Context {
    pub(crate) scope: Arc<SessionScope>,
    pub(crate) events: Events,
    pub(crate) subagent: Option<Arc<str>>,
    pub(crate) call: Option<Arc<CallScope>>,
}

pub(crate) struct CallScope {
    pub id: String,
    pub timeout: Duration,
    /// The conversation in which the call was made.
    pub transcript: Transcript,
    /// For a call of the shell: where its scripts' calls go.
    script_gate: Option<Arc<dyn ScriptGate>>,
    /// Whether a script made the call, so that its result does not go to the model.
    is_for_script: bool,
}

impl Context {
    /// The session's id.
    pub fn session(&self) -> &str {
        &self.scope.session
    }

    /// The call's id, outside of which there is none. With the session's, it makes a stable idempotency key.
    pub fn call(&self) -> Option<&str> {
        self.call.as_deref().map(|call| call.id.as_str())
    }

    /// The name of the subagent at work, if it is not the agent itself.
    pub fn subagent(&self) -> Option<&str> {
        self.subagent.as_deref()
    }

    /// The session's stored context, which the model never sees. It is `null` if none was given.
    pub fn context(&self) -> &Value {
        &self.scope.context
    }

    /// Whose session it is, if it has an owner.
    pub fn owner(&self) -> Option<&str> {
        self.scope.owner.as_deref()
    }

    /// The live object of this type that the session was given, or else the harness.
    pub fn deps<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.scope.deps.get().or_else(|| self.made_deps()).or_else(|| self.scope.agent.state.get())
    }

    fn made_deps<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let maker = self.scope.agent.state.get::<DepsMaker<T>>()?;
        if let Some(made) = crate::lock(&self.scope.made_deps).get() {
            return Some(made);
        }
        // Not under the lock, since it may ask for other deps.
        let value = (maker.0)(self);
        let mut made = crate::lock(&self.scope.made_deps);
        if made.get::<T>().is_none() {
            made.insert(value);
        }
        made.get()
    }

    /// The session's sandbox, started and set up. It is an error if the harness has none.
    pub async fn workspace(&self) -> Result<Arc<dyn Workspace>> {
        self.scope.sandboxes.ready(self).await
    }

    /// Tells whoever is watching. The model does not see it.
    pub fn notice(&self, message: impl AsRef<str>) {
        self.events.emit(|| Event::notice(self.redact(message.as_ref())));
    }

    /// Tells whoever is watching how far the call has come. The model does not see it.
    pub fn progress(&self, message: impl AsRef<str>) {
        if let Some(call) = self.call() {
            self.events.emit(|| Event::Progress { call: call.into(), message: self.redact(message.as_ref()) });
        }
    }

    pub(crate) fn for_call(mut self, id: &str, timeout: Option<Duration>, transcript: Transcript) -> Self {
        let timeout = timeout.unwrap_or(self.scope.agent.limits.call_time());
        self.call =
            Some(Arc::new(CallScope { id: id.into(), timeout, transcript, script_gate: None, is_for_script: false }));
        self
    }

    /// Lets the commands of a call that has just been set call tools through `gate`.
    pub(crate) fn with_script_gate(mut self, gate: Arc<dyn ScriptGate>) -> Self {
        if let Some(call) = self.call.as_mut().and_then(Arc::get_mut) {
            call.script_gate = Some(gate);
        }
        self
    }

    /// Marks the call that has just been set as one that a script made.
    pub(crate) fn for_script(mut self) -> Self {
        if let Some(call) = self.call.as_mut().and_then(Arc::get_mut) {
            call.is_for_script = true;
        }
        self
    }

    /// How many bytes a tool that pages may give. A script gets no pages, since its filter would hide that there are more.
    pub(crate) fn page_bytes(&self) -> usize {
        match &self.call {
            Some(call) if call.is_for_script => usize::MAX,
            _ => self.scope.agent.limits.tool_output_bytes,
        }
    }

    pub(crate) fn script_gate(&self) -> Option<&dyn ScriptGate> {
        self.call.as_ref()?.script_gate.as_deref()
    }

    #[cfg_attr(not(feature = "sandbox"), allow(dead_code))]
    pub(crate) fn shell(&self) -> &Shell {
        &self.scope.shell
    }

    #[cfg_attr(not(feature = "sandbox"), allow(dead_code))]
    pub(crate) fn limits(&self) -> &Limits {
        &self.scope.agent.limits
    }

    /// Redacts text that comes in pieces. What may be the start of a secret stays in `held` until the next.
    pub(crate) fn redact_piece(&self, held: &mut String, piece: &str) -> String {
        self.redact(&self.scope.agent.secrets.redact_piece(held, piece))
    }

    /// How long the call may take; outside of one, the agent's limit for tools and hooks.
    pub(crate) fn timeout(&self) -> Duration {
        self.call.as_ref().map_or(self.scope.agent.limits.call_time(), |call| call.timeout)
    }

    pub(crate) fn redact(&self, text: &str) -> String {
        self.scope.redact(text).into_owned()
    }
}

/// Application state, as a parameter of a `#[hame::tool]` function. It is found as by [`Context::deps`].
#[derive(Debug)]
pub struct State<T>(pub Arc<T>);

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Makes a session's `T`. A harness keeps it among its state, by this type.
pub(crate) struct DepsMaker<T>(pub Box<dyn Fn(&Context) -> T + Send + Sync>);

/// Live objects, one of each type.
#[derive(Clone, Default)]
pub struct Deps(Vec<(TypeId, Arc<dyn Any + Send + Sync>)>);

impl Deps {
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.retain(|(id, _)| *id != TypeId::of::<T>());
        self.0.push((TypeId::of::<T>(), Arc::new(value)));
    }

    fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let (_, value) = self.0.iter().find(|(id, _)| *id == TypeId::of::<T>())?;
        Arc::clone(value).downcast().ok()
    }
}
