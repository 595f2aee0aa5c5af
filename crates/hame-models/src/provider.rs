//! A model behind HTTP: keeps each conversation's request, and makes do with less when the server refuses a part.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use hame_core::message::{Message, Reply};
use serde_json::{Map, Value};

use crate::draft::{Draft, Ending};
use crate::extras::Extras;
use crate::server::Server;
use crate::transcript::Transcript;
use crate::{Delta, Model, ModelError, ModelErrorKind, Request, media, ollama};

/// How often one reply may pause before it counts as cut short.
const PAUSES: usize = 8;
/// How often one attempt asks again with less.
const REDUCTIONS: usize = 32;

pub struct Provider {
    name: Arc<str>,
    /// The model's name at its provider.
    remote_name: String,
    extra_body: Map<String, Value>,
    server: Server,
    /// What the server has refused, so that each conversation need not find out again.
    extras: Mutex<Extras>,
    /// Set if the server is Ollama.
    window: Option<ollama::Window>,
}

/// What is kept of one conversation.
#[derive(Default)]
struct Kept {
    transcript: Transcript,
    counts: ollama::Counts,
}

impl Provider {
    pub fn new(provider: &str, model: &str, server: Server, extra_body: Map<String, Value>, is_ollama: bool) -> Self {
        Self {
            name: format!("{provider}/{model}").into(),
            remote_name: model.into(),
            extra_body,
            server,
            extras: Mutex::default(),
            window: is_ollama.then(ollama::Window::default),
        }
    }

    fn transcript(&self, request: &Request<'_>, extras: Extras) -> Transcript {
        let mut transcript = Transcript::new(&self.name, extras);
        transcript.open(self.server.format(), request, &self.remote_name, &self.extra_body);
        transcript
    }

    async fn attempt(&self, request: &mut Request<'_>, draft: &mut Draft<'_>) -> Result<Reply, ModelError> {
        self.ask(request, draft).await?;
        let prefix = request.cache.get::<Kept>().transcript.prefix();
        if draft.ending == Some(Ending::Paused) {
            Box::pin(self.go_on(request, draft, &prefix)).await?;
        }
        if let Some(window) = &self.window {
            Box::pin(self.check_context(window, request, draft)).await?;
        }
        let mut reply = draft.finish(&self.name, prefix)?;
        for call in &mut reply.calls {
            let names = || request.tools.iter().map(|tool| &tool.name);
            if !names().any(|name| *name == call.tool)
                && let Some(name) = names().find(|name| self.server.format().tool_name(name) == call.tool)
            {
                call.tool.clone_from(name);
            }
        }
        Ok(reply)
    }

    /// Asks, and asks again at once with less if the server refuses something that the request can do without.
    async fn ask(&self, request: &mut Request<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let extras = || self.extras.lock().unwrap_or_else(PoisonError::into_inner);
        if !request.cache.get::<Kept>().transcript.leads_to(&self.name, request.messages) {
            let known = extras().clone();
            *request.cache.get() = Kept { transcript: self.transcript(request, known), ..Kept::default() };
        }
        let body = request.cache.get::<Kept>().transcript.extend(self.server.format(), request.messages);
        let Err(mut error) = self.server.exchange(request.session, body, draft).await else { return Ok(()) };

        // The reduced request replaces the cached one only if it works, so a wrong guess loses nothing.
        let before = request.cache.get::<Kept>().transcript.extras.clone();
        let mut tried = before.clone();
        for _ in 0..REDUCTIONS {
            let Some(fewer) = tried.without_blamed(&error, request).filter(|_| draft.size() == 0) else { break };
            let mut reduced = self.transcript(request, fewer);
            let body = reduced.extend(self.server.format(), request.messages);
            if let Err(another) = Box::pin(self.server.exchange(request.session, body, draft)).await {
                error = another;
                tried = reduced.extras;
                continue;
            }
            for notice in reduced.extras.settle(&before, &self.name) {
                draft.notice(&notice);
            }
            *extras() = reduced.extras.lasting();
            *request.cache.get() = Kept { transcript: reduced, ..Kept::default() };
            return Ok(());
        }
        if error.kind == ModelErrorKind::BadRequest && media::ends_in_attachments(request.messages) {
            error.message += "; the prompt has an image or a PDF, which this model may not take";
        }
        Err(error)
    }

    /// Sends a paused reply back until the model has finished it.
    async fn go_on(
        &self,
        request: &mut Request<'_>,
        draft: &mut Draft<'_>,
        prefix: &Option<String>,
    ) -> Result<(), ModelError> {
        let extras = request.cache.get::<Kept>().transcript.extras.clone();
        for _ in 0..PAUSES {
            if draft.ending != Some(Ending::Paused) || !draft.calls().is_empty() {
                return Ok(());
            }
            let mut messages = request.messages.to_vec();
            messages.push(Arc::new(Message::Assistant(draft.so_far(&self.name, prefix.clone()))));
            let body = self.transcript(request, extras.clone()).extend(self.server.format(), &messages);
            let earlier = std::mem::take(&mut draft.usage);
            draft.ending = None;
            draft.closed = false;
            let exchanged = self.server.exchange(request.session, body, draft).await;
            draft.usage += earlier;
            exchanged?;
        }
        if draft.ending == Some(Ending::Paused) {
            draft.ending = Some(Ending::Cut);
        }
        Ok(())
    }

    /// Fails if Ollama answered without the start of the conversation, since such a reply does not know its task.
    async fn check_context(
        &self,
        window: &ollama::Window,
        request: &mut Request<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        let mut counts = std::mem::take(&mut request.cache.get::<Kept>().counts);
        if counts.is_new() {
            window.learn(&self.server, &self.remote_name).await;
        }
        let Some(read) = counts.was_cut(request, draft.usage.input_tokens, window.tokens()) else {
            request.cache.get::<Kept>().counts = counts;
            return Ok(());
        };
        let tokens = window.tokens().unwrap_or(read);
        let cause = format!("Ollama dropped the start of the conversation to fit a context of about {tokens} tokens");
        draft.notice(&format!("{cause}; for more room, set OLLAMA_CONTEXT_LENGTH on its server"));
        Err(ModelError { context_tokens: Some(tokens), ..ModelError::new(ModelErrorKind::Overflow, cause) })
    }
}

#[async_trait]
impl Model for Provider {
    fn name(&self) -> &str {
        &self.name
    }

    fn takes_attachments(&self) -> bool {
        true
    }

    fn context_tokens(&self) -> Option<u64> {
        self.window.as_ref()?.tokens()
    }

    async fn reply(
        &self,
        mut request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        let mut draft = Draft::new(stream);
        let attempted = self.attempt(&mut request, &mut draft).await;
        attempted.map_err(|error| self.server.explain(&self.name, ModelError { usage: draft.spent(), ..error }))
    }
}
