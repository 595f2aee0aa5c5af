//! What the command line and the Python package need beyond the public API. The `hame` crate does not export it.

use std::sync::Arc;

use hame_core::Ref;
use serde_json::Value;

use crate::driver::{Events, Executor, Records, Seat};
use crate::{
    Agent, CommandTool, Context, Event, Limits, Result, Session, SessionBuilder, SessionInfo, Store, ToolInfo,
};

/// The name of the agent's model.
pub fn model(agent: &Agent) -> &str {
    agent.definition.model.name()
}

/// The schema that the agent's answers must fit.
pub fn output_schema(agent: &Agent) -> Option<&Value> {
    agent.definition.output_schema.as_ref()
}

/// The agent's limits.
pub fn limits(agent: &Agent) -> &Limits {
    &agent.definition.limits
}

/// The session of one [`Agent::run`], with these settings.
pub fn passing(session: SessionBuilder) -> Result<Session> {
    session.passing()
}

/// Stores what the command line remembers of the session.
pub fn with_origin(session: SessionBuilder, origin: Value) -> SessionBuilder {
    session.origin(origin)
}

/// What [`with_origin`] stored, or `null`.
pub fn origin(session: &SessionInfo) -> &Value {
    &session.origin
}

/// A command that stands for a function: its standard output alone is the result, and any exit but 0 is a failure.
pub fn as_function(tool: CommandTool) -> CommandTool {
    tool.function()
}

/// A context that belongs to no stored session, for using the agent's sandbox or servers outside a turn.
fn detached_context(agent: &Agent, events: &Events) -> Result<Context> {
    let records = Arc::new(Records::new(Store::memory().backend, Ref { writer: 0, number: 0 }));
    let (context, deps) = Default::default();
    let seat = Seat { session: crate::random_id(), context, deps, records, folder: None, snapshots: None };
    Ok(Executor::new(agent, seat)?.context(events, None))
}

/// Starts the sandbox that a session of this agent would get, without running its `setup`.
pub async fn start_sandbox(agent: &Agent) -> Result<Arc<dyn hame_sandbox::Workspace>> {
    let context = detached_context(agent, &Events::default())?;
    context.scope.sandboxes.started(&context).await
}

/// The agent's tools, and the notices that gathering them gave.
pub async fn inspect(agent: &Agent) -> Result<(Vec<ToolInfo>, Vec<String>)> {
    let events = Events::default();
    events.listen(std::task::Waker::noop());
    let context = detached_context(agent, &events)?;
    let tools = context.scope.toolbox(&context).await?.describe(&context.scope.agent);
    let notices = std::iter::from_fn(|| events.pop()).filter_map(|event| match event {
        Event::Notice { message } => Some(message),
        _ => None,
    });
    Ok((tools, notices.collect()))
}
