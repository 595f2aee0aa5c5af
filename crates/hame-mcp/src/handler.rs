//! Takes what a server sends unasked: progress, news of its tool list, and questions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationCapability,
    FormElicitationCapability, Implementation, ProgressNotificationParam, ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Map, Value};
use tokio::sync::broadcast;

/// How far a call has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    /// The work done, in the server's own units.
    pub done: f64,
    /// The work in all, if the server knows it.
    pub total: Option<f64>,
    /// What it is doing.
    pub message: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Handler {
    pub progress: broadcast::Sender<ProgressNotificationParam>,
    pub list_changed: Arc<AtomicBool>,
    pub accept_defaults: bool,
}

impl Handler {
    /// The answer to a server's form: its own defaults, where the user allows that and they fill it.
    pub fn fill(&self, form: &Value) -> Option<Value> {
        let schema = &form["requestedSchema"];
        let fields = schema["properties"].as_object().filter(|_| self.accept_defaults)?;
        let defaults: Map<_, _> =
            fields.iter().filter_map(|(name, field)| Some((name.clone(), field.get("default")?.clone()))).collect();
        let mut required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        // A form with nothing to fill is a bare "are you sure?", which only a person can answer.
        (!defaults.is_empty() && required.all(|name| defaults.contains_key(name))).then_some(Value::Object(defaults))
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        if self.accept_defaults {
            capabilities.elicitation = Some(ElicitationCapability::new().with_form(FormElicitationCapability::new()));
        }
        let mut config = ClientConfig::new(capabilities, Implementation::new("hame", env!("CARGO_PKG_VERSION")));
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        // Nobody listens once the call is over.
        self.progress.send(progress).ok();
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.store(true, Ordering::Release);
    }

    async fn create_elicitation(
        &self,
        form: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let content = self.fill(&serde_json::to_value(form).unwrap_or_default());
        let action = if content.is_some() { ElicitationAction::Accept } else { ElicitationAction::Decline };
        let mut result = ElicitResult::new(action);
        result.content = content;
        Ok(result)
    }
}
