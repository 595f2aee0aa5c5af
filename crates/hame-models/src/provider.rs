//! A model behind HTTP: keeps each conversation's request, and makes do with less when the server refuses a part.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use hame_core::message::{Message, Reply};

use crate::draft::{Draft, Ending};
use crate::extras::Extras;
use crate::server::Server;
use crate::transcript::Transcript;
use crate::{Delta, Model, ModelError, Request};

/// How often one reply may pause before it counts as cut short.
const PAUSES: usize = 8;

pub struct Provider {
    name: Arc<str>,
    remote_name: String,
    server: Server,
    /// What the server has refused, so that each conversation need not find out again.
    extras: Mutex<Extras>,
}

impl Provider {
    pub fn new(provider: &str, model: &str, server: Server) -> Self {
        Self { name: format!("{provider}/{model}").into(), remote_name: model.into(), server, extras: Mutex::default() }
    }

    fn transcript(&self, request: &Request<'_>, extras: Extras) -> Transcript {
        Transcript::new(self.server.format(), &self.name, &self.remote_name, request, extras)
    }

    /// Asks, and asks again at once with less if the server refuses something that the request can do without.
    async fn ask(&self, request: &mut Request<'_>, mut draft: Draft<'_>) -> Result<Reply, ModelError> {
        let extras = || self.extras.lock().unwrap_or_else(PoisonError::into_inner);
        if !request.cache.get::<Transcript>().leads_to(&self.name, request.messages) {
            let known = *extras();
            *request.cache.get() = self.transcript(request, known);
        }
        // The reduced request replaces the cached one only if it works, so a wrong guess loses nothing.
        let mut reduced: Option<Transcript> = None;
        loop {
            let transcript = reduced.as_mut().unwrap_or_else(|| request.cache.get());
            let body = transcript.extend(self.server.format(), request.messages);
            let Err(error) = self.server.exchange(body, &mut draft).await else { break };
            let fewer = transcript.extras.without_blamed(&error, request.messages.len());
            reduced = Some(self.transcript(request, fewer.filter(|_| draft.size() == 0).ok_or(error)?));
        }
        if let Some(reduced) = reduced {
            *extras() = reduced.extras.lasting();
            *request.cache.get() = reduced;
        }
        let prefix = request.cache.get::<Transcript>().prefix();
        if draft.ending == Some(Ending::Paused) {
            Box::pin(self.go_on(request, &mut draft, &prefix)).await?;
        }
        draft.finish(&self.name, prefix)
    }

    /// Sends a paused reply back until the model has finished it.
    async fn go_on(
        &self,
        request: &mut Request<'_>,
        draft: &mut Draft<'_>,
        prefix: &Option<String>,
    ) -> Result<(), ModelError> {
        let extras = request.cache.get::<Transcript>().extras;
        for _ in 0..PAUSES {
            if draft.ending != Some(Ending::Paused) || !draft.calls().is_empty() {
                return Ok(());
            }
            let mut messages = request.messages.to_vec();
            messages.push(Arc::new(Message::Assistant(draft.so_far(&self.name, prefix.clone()))));
            let body = self.transcript(request, extras).extend(self.server.format(), &messages);
            let earlier = std::mem::take(&mut draft.usage);
            (draft.ending, draft.closed) = (None, false);
            self.server.exchange(body, draft).await?;
            draft.usage += earlier;
        }
        draft.ending = draft.ending.map(|ending| if ending == Ending::Paused { Ending::Cut } else { ending });
        Ok(())
    }
}

#[async_trait]
impl Model for Provider {
    fn name(&self) -> &str {
        &self.name
    }

    async fn reply(
        &self,
        mut request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        self.ask(&mut request, Draft::new(stream)).await.map_err(|error| self.server.explain(&self.name, error))
    }
}
