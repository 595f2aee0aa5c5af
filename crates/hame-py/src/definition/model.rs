//! A model with its settings, and a model that is written in Python.

use std::time::Duration;

use hame::model::{Delta, ModelError, ModelErrorKind, Request, SeenRequest};
use hame::{Model, ModelSpec, Reply, Usage, async_trait, json};
use pyo3::prelude::*;
use serde::Deserialize;
use tokio::sync::mpsc;

use super::{Messages, Settings};
use crate::callback::Callback;
use crate::convert::{Json, Text};
use crate::scripted::ScriptedModel;

/// The model that a `ModelSpec` stands for.
pub fn model_spec(settings: &Settings<'_>) -> PyResult<ModelSpec> {
    with_code(settings, settings.read_over(json!({ "model": name_of(settings)? }), &["model"])?)
}

/// The attribute `model`, unless it is an object.
pub fn name_of(settings: &Settings<'_>) -> PyResult<Option<String>> {
    Ok(settings.object.getattr("model")?.extract().ok())
}

/// `spec` with what its keys cannot hold: a model that is an object, and a key or a function for one.
pub fn with_code(settings: &Settings<'_>, mut spec: ModelSpec) -> PyResult<ModelSpec> {
    if name_of(settings)?.is_none() {
        let model = settings.of(settings.need("model")?);
        spec = match model.object.getattr_opt("_native")?.map(Bound::cast_into::<ScriptedModel>) {
            Some(Ok(scripted)) => spec.own_model(scripted.get().0.clone()),
            _ => spec.own_model(PythonModel::new(&model)?),
        };
    }
    let Some(key) = settings.child("api_key")? else { return Ok(spec) };
    if !key.object.is_callable() {
        return Ok(spec.api_key(settings.need::<String>("api_key")?));
    }
    let function = key.callback()?;
    Ok(spec.api_key_from(move |session| {
        let function = function.clone();
        async move { function.call_for(&session, "api_key", ()).await }
    }))
}

/// The fields of Python's `_Request`, and its messages.
pub fn request_for_python(request: SeenRequest) -> (Json, Messages) {
    let fields = json!({
        "session": request.session,
        "instructions": request.instructions,
        "tools": request.tools,
        "output_schema": request.output_schema,
        "temperature": request.temperature,
        "reasoning_effort": request.reasoning_effort,
        "max_output_tokens": request.max_output_tokens,
    });
    (Json(fields), Messages(request.messages))
}

struct PythonModel {
    name: String,
    takes_attachments: bool,
    context_tokens: Option<u64>,
    callback: Callback,
}

/// What one attempt gave.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Attempt {
    Reply(Reply),
    Error { message: String, kind: String, retry_after: Option<f64>, status: Option<u16>, usage: Option<Usage> },
}

enum Piece {
    Text(String),
    Reasoning(String),
}

/// Takes the pieces of a reply from Python. Those that come after the attempt has ended are dropped.
#[pyclass(frozen, module = "hame._native")]
pub struct ReplyStream(mpsc::UnboundedSender<Piece>);

#[pymethods]
impl ReplyStream {
    fn text(&self, piece: Text) {
        _ = self.0.send(Piece::Text(piece.0));
    }

    fn reasoning(&self, piece: Text) {
        _ = self.0.send(Piece::Reasoning(piece.0));
    }
}

impl PythonModel {
    fn new(model: &Settings<'_>) -> PyResult<Self> {
        let class = model.object.get_type().name()?.to_string();
        Ok(Self {
            name: model.get("name")?.unwrap_or(class),
            takes_attachments: model.need("takes_attachments")?,
            context_tokens: model.get("context_tokens")?,
            callback: model.callback()?,
        })
    }

    fn read(&self, attempt: anyhow::Result<Json>) -> Result<Reply, ModelError> {
        let attempt = attempt.and_then(|Json(attempt)| Ok(serde_json::from_value(attempt)?));
        match attempt {
            Ok(Attempt::Reply(reply)) => Ok(reply),
            Ok(Attempt::Error { message, kind, retry_after, status, usage }) => {
                let mut error = ModelError::new(kind_of(&kind), format!("{}: {message}", self.name));
                error.retry_after = retry_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                error.status = status;
                error.usage = usage.unwrap_or_default();
                Err(error)
            }
            Err(fault) => Err(ModelError::new(ModelErrorKind::BadRequest, format!("{}: {fault}", self.name))),
        }
    }
}

fn kind_of(name: &str) -> ModelErrorKind {
    match name {
        "retry" => ModelErrorKind::Retry,
        "busy" => ModelErrorKind::Busy,
        "overflow" => ModelErrorKind::Overflow,
        "bad_key" => ModelErrorKind::BadKey,
        "refusal" => ModelErrorKind::Refusal,
        _ => ModelErrorKind::BadRequest,
    }
}

#[async_trait]
impl Model for PythonModel {
    fn name(&self) -> &str {
        &self.name
    }

    fn takes_attachments(&self) -> bool {
        self.takes_attachments
    }

    fn context_tokens(&self) -> Option<u64> {
        self.context_tokens
    }

    async fn reply(
        &self,
        request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        let (fields, messages) = request_for_python(SeenRequest::from(&request));
        let (sender, mut pieces) = mpsc::unbounded_channel();
        let arguments = (fields, messages, ReplyStream(sender));
        let mut attempt = std::pin::pin!(self.callback.call_for(request.session, "reply", arguments));
        let mut has_streamed = false;
        let reply = loop {
            tokio::select! {
                // Every piece was sent before the reply, and so is shown before it.
                biased;
                Some(piece) = pieces.recv() => {
                    has_streamed = true;
                    match piece {
                        Piece::Text(text) => stream(Delta::Text(&text)),
                        Piece::Reasoning(text) => stream(Delta::Reasoning(&text)),
                    }
                }
                attempt = &mut attempt => break self.read(attempt)?,
            }
        };
        if !has_streamed {
            stream(Delta::Reasoning(&reply.reasoning));
            stream(Delta::Text(&reply.text));
        }
        Ok(reply)
    }
}
