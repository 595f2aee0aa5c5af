//! Hooks written in Python, and the settings of those that are commands.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hame::{
    CommandHook, Context, Flow, Harness, Hook, HookEvent, Image, Message, Next, Output, Reply, ToolCall, Value,
    async_trait,
};
use pyo3::prelude::*;

use super::Settings;
use crate::callback::{Callback, Rest};
use crate::convert::{Json, Text};
use crate::lock;

pub fn hook(harness: Harness, settings: &Settings<'_>) -> PyResult<Harness> {
    if settings.kind()? == "class" {
        let (methods, time) = (settings.need("methods")?, settings.seconds("seconds")?);
        return Ok(harness.hook(PythonHook { callback: settings.callback()?, methods, time }));
    }
    Ok(harness.hook(settings.read::<CommandHook>()?))
}

struct PythonHook {
    callback: Callback,
    /// Those that the class overrides. The others cost no trip to Python.
    methods: Vec<String>,
    time: Option<Duration>,
}

impl PythonHook {
    fn has(&self, method: &str) -> bool {
        self.methods.iter().any(|own| own == method)
    }

    /// Python answers with `None`, or with whether it refuses and then the reason or the replacement.
    async fn ask<A, T>(
        &self,
        context: &Context,
        method: &'static str,
        arguments: impl FnOnce() -> A,
        replacement: impl FnOnce(Value) -> T,
    ) -> anyhow::Result<Flow<T>>
    where
        A: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        if !self.has(method) {
            return Ok(Flow::Continue);
        }
        Ok(match self.callback.call(context, method, arguments()).await? {
            None => Flow::Continue,
            Some((true, Json(reason))) => Flow::Refuse(text(reason)),
            Some((false, Json(value))) => Flow::Replace(replacement(value)),
        })
    }
}

fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

#[async_trait]
impl Hook for PythonHook {
    async fn pre_agent_turn(&self, context: &Context, prompt: &str) -> anyhow::Result<Flow<String>> {
        self.ask(context, "pre_agent_turn", || (prompt.to_owned(),), text).await
    }

    async fn pre_llm_call(&self, context: &Context, messages: &[Arc<Message>]) -> anyhow::Result<Flow> {
        self.ask(context, "pre_llm_call", || (Messages(messages.to_vec()),), drop).await
    }

    async fn post_llm_call(&self, context: &Context, reply: &Reply) -> anyhow::Result<Flow> {
        self.ask(context, "post_llm_call", || (Json::of(reply),), drop).await
    }

    async fn pre_tool_call(&self, context: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        self.ask(context, "pre_tool_call", || (call_for_python(call),), |arguments| arguments).await
    }

    async fn around_tool_call(&self, context: &Context, call: &ToolCall, next: Next) -> anyhow::Result<Output> {
        if !self.has("around_tool_call") {
            return Ok(next.run().await);
        }
        let (last, call) = (Arc::new(Mutex::default()), (call_for_python(call),));
        let rest = Rest { next, output: Arc::clone(&last) };
        let Returned(given) = self.callback.call_with(context, Some(rest), "around_tool_call", call).await?;
        // The tool's own output has more to it than Python sees, such as the tools that it unlocks.
        let mut output: Output = std::mem::take(&mut lock(&last));
        (output.text, output.images, output.is_error) = (given.text, given.images, given.is_error);
        Ok(output)
    }

    async fn post_tool_call(
        &self,
        context: &Context,
        call: &ToolCall,
        result: &Output,
    ) -> anyhow::Result<Flow<String>> {
        self.ask(context, "post_tool_call", || (call_for_python(call), output_for_python(result)), text).await
    }

    async fn post_agent_turn(&self, context: &Context, answer: &str) -> anyhow::Result<Flow<String>> {
        self.ask(context, "post_agent_turn", || (answer.to_owned(),), text).await
    }

    fn changes_files(&self, event: HookEvent) -> bool {
        self.has(event.name())
    }

    async fn offer_tools(&self, context: &Context, tools: &[String]) -> anyhow::Result<Flow<Vec<String>>> {
        let names = |chosen| serde_json::from_value(chosen).unwrap_or_default();
        self.ask(context, "offer_tools", || (tools.to_vec(),), names).await
    }

    async fn validate_answer(&self, context: &Context, answer: &str) -> anyhow::Result<Flow> {
        self.ask(context, "validate_answer", || (answer.to_owned(),), drop).await
    }

    fn timeout(&self) -> Option<Duration> {
        self.time
    }
}

/// A conversation whose messages are converted only when they are read, so that a step's cost does not grow with it.
#[pyclass(frozen, module = "hame._native")]
pub struct Messages(pub Vec<Arc<Message>>);

#[pymethods]
impl Messages {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> Option<Json> {
        self.0.get(index).map(Json::of)
    }
}

pub fn call_for_python(call: &ToolCall) -> (String, String, Json, String) {
    (call.id.clone(), call.tool.clone(), Json(call.arguments.clone()), call.risk.to_string())
}

pub fn output_for_python(output: &Output) -> (String, Json, bool) {
    (output.text.clone(), Json::of(&output.images), output.is_error)
}

/// What a tool gave: text; or text, images and whether it failed.
pub struct Returned(pub Output);

impl FromPyObject<'_, '_> for Returned {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(Text(text)) = object.extract() {
            return Ok(Self(Output::text(text)));
        }
        let (Text(text), images, failed): (_, Vec<(String, String)>, bool) = object.extract()?;
        let output = if failed { Output::error(text) } else { Output::text(text) };
        Ok(Self(images.into_iter().fold(output, |output, (kind, base64)| output.image(Image::new(kind, base64)))))
    }
}
