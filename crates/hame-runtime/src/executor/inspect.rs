//! Uses an agent's sandbox and tools outside any session.

use std::sync::Arc;

use hame_core::Ref;
use hame_sandbox::Workspace;
use serde_json::Value;

use crate::event::Events;
use crate::executor::WorkContext;
use crate::executor::{Executor, ExecutorSetup};
use crate::records::Records;
use crate::workspace::context::Deps;
use crate::{Agent, Event, Result, ToolInfo};

impl Agent {
    /// Starts the sandbox that a session of this agent would get, without running its `setup`.
    pub async fn start_sandbox(&self) -> Result<Arc<dyn Workspace>> {
        let context = self.detached_context(&Events::default(), Value::Null)?;
        context.scope.sandboxes.started(&context).await
    }

    /// Every tool, with its source, risk, verdict and cost. This connects to the MCP servers.
    pub async fn tools(&self) -> Result<Vec<ToolInfo>> {
        Ok(self.tools_and_notices().await?.0)
    }

    /// Pins every MCP tool as its server now defines it, and gives those that had changed and so were withheld.
    #[cfg(feature = "mcp")]
    pub async fn accept_tools(&self) -> Result<Vec<crate::mcp::ToolChange>> {
        self.accept_tools_for(Value::Null).await
    }

    /// The same with the credentials that header functions give for a session with this context.
    #[cfg(feature = "mcp")]
    pub async fn accept_tools_for(&self, context: Value) -> Result<Vec<crate::mcp::ToolChange>> {
        let accepted = Arc::default();
        let accepting = self.clone().change(|agent| agent.harness.mcps.accepted = Some(Arc::clone(&accepted)));
        accepting.tools_for(context).await?;
        accepting.close().await;
        let mut changes = std::mem::take(&mut *crate::lock(&accepted));
        changes.sort_by(|a, b| a.tool.cmp(&b.tool));
        Ok(changes)
    }

    /// Every tool, as [`tools`](Self::tools) gives them, and the notices that gathering them gave.
    pub async fn tools_and_notices(&self) -> Result<(Vec<ToolInfo>, Vec<String>)> {
        self.tools_for(Value::Null).await
    }

    /// The same, as the sources list them for a session with this context.
    async fn tools_for(&self, context: Value) -> Result<(Vec<ToolInfo>, Vec<String>)> {
        let events = Events::recording();
        let context = self.detached_context(&events, context)?;
        let tools = context.scope.all_tools(&context).await?.describe(&context.scope.agent);
        let notices = events.take().into_iter().filter_map(|event| match event {
            Event::Notice { message, .. } => Some(message),
            _ => None,
        });
        Ok((tools, notices.collect()))
    }

    fn detached_context(&self, events: &Events, context: Value) -> Result<WorkContext> {
        let records = Records::new(Arc::new(hame_store::Memory::default()), Ref { writer: 0, number: 0 });
        let setup = ExecutorSetup {
            session: format!("{:016x}", hame_store::unique()),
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
