//! What hame's other crates need beyond the public API: the parts from which a second driver is built.

use std::sync::Arc;

use hame_core::Ref;
use hame_core::machine::Plan;
use hame_sandbox::Traits;

pub use crate::call_context::Deps;
pub use crate::event::Events;
pub use crate::executor::{Executor, Seat, event_of, pending_calls, result_of, status_of};
pub use crate::history::{messages, read as history};
pub use crate::records::{Records, Shelf, now_millis};
pub use crate::session::check_prompt;
pub use crate::snapshots::Snapshots;
pub use crate::store::check_id;
use crate::{Agent, Context, Event, Result, Store, ToolInfo};

/// What the machine must know of this agent.
pub fn plan(agent: &Agent) -> Result<Plan> {
    Ok(agent.assembly()?.plan())
}

/// What is known of the agent's sandbox before it starts.
pub fn sandbox_traits(agent: &Agent) -> Result<Option<Traits>> {
    Ok(agent.assembly()?.sandbox.clone())
}

/// A context that belongs to no stored session, for using the agent's sandbox or servers outside a turn.
pub fn detached_context(agent: &Agent, folder: Option<std::path::PathBuf>, events: &Events) -> Result<Context> {
    let records = Arc::new(Records::new(Store::memory().backend, Ref { writer: 0, number: 0 }));
    let (context, deps) = Default::default();
    let seat = Seat { session: crate::random_id(), context, deps, records, folder, snapshots: None };
    Ok(Executor::new(agent, seat)?.context(events, None))
}

/// Starts the sandbox that a session of this agent would get, without running its `setup`.
pub async fn start_sandbox(agent: &Agent) -> Result<Arc<dyn hame_sandbox::Workspace>> {
    let context = detached_context(agent, None, &Events::default())?;
    context.scope.sandboxes.started(&context).await
}

/// The agent's tools, and the notices that gathering them gave.
pub async fn inspect(agent: &Agent) -> Result<(Vec<ToolInfo>, Vec<String>)> {
    let events = Events::default();
    events.listen(std::task::Waker::noop());
    let context = detached_context(agent, None, &events)?;
    let tools = context.scope.toolbox(&context).await?.describe(&context.scope.agent);
    let notices = std::iter::from_fn(|| events.pop()).filter_map(|event| match event {
        Event::Notice { message } => Some(message),
        _ => None,
    });
    Ok((tools, notices.collect()))
}

/// `text` without the values of the agent's secrets.
pub fn redact(agent: &Agent, text: &str) -> Result<String> {
    Ok(agent.assembly()?.secrets.redact(text).into_owned())
}
