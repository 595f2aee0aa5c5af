//! Uses an agent's sandbox, tools and secrets outside any session.

use std::sync::Arc;

use hame_core::Ref;
use hame_sandbox::Workspace;
use serde_json::Value;

use crate::event::Events;
use crate::executor::{Executor, ExecutorSetup};
use crate::records::Records;
use crate::tools::context::Deps;
use crate::{Agent, Context, Event, Result, ToolInfo};

impl Agent {
    /// Starts the sandbox that a session of this agent would get, without running its `setup`.
    pub async fn start_sandbox(&self) -> Result<Arc<dyn Workspace>> {
        let context = self.detached_context(&Events::default(), Value::Null)?;
        context.scope.sandboxes.started(&context).await
    }

    /// Every tool, as [`tools`](Self::tools) gives them, and the notices that gathering them gave.
    pub async fn tools_and_notices(&self) -> Result<(Vec<ToolInfo>, Vec<String>)> {
        self.tools_for(Value::Null).await
    }

    /// The same, as the sources list them for a session with this context.
    pub(crate) async fn tools_for(&self, context: Value) -> Result<(Vec<ToolInfo>, Vec<String>)> {
        let events = Events::recording();
        let context = self.detached_context(&events, context)?;
        let tools = context.scope.all_tools(&context).await?.describe(&context.scope.agent);
        let notices = events.take().into_iter().filter_map(|event| match event {
            Event::Notice { message, .. } => Some(message),
            _ => None,
        });
        Ok((tools, notices.collect()))
    }

    /// Whether its harness has a sandbox.
    pub fn has_sandbox(&self) -> bool {
        self.definition.harness.sandbox.is_some()
    }

    /// `text` without the values of its secrets.
    pub fn redact(&self, text: &str) -> Result<String> {
        Ok(self.assembly()?.secrets.redact(text).into_owned())
    }

    /// Has it, and its clones, redact `value` from now on. A builder method called afterwards makes an agent that does not.
    pub fn add_secret(&self, value: &str) -> Result<()> {
        self.assembly()?.secrets.add(value);
        Ok(())
    }

    fn detached_context(&self, events: &Events, context: Value) -> Result<Context> {
        let records = Records::new(Arc::new(hame_store::Memory::default()), Ref { writer: 0, number: 0 });
        let setup = ExecutorSetup {
            session: crate::Session::generate_id(),
            context,
            owner: None,
            deps: Deps::default(),
            records: Arc::new(records),
            folder: None,
            snapshots: None,
            client_permissions: None,
        };
        Ok(Executor::new(self, setup)?.context(events, None))
    }
}
