//! AG-UI 1.0: one POST is one run, and a thread is a session. The session's record is the truth, so of the conversation
//! that a client sends only the user's newest messages count.

mod events;
mod input;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use futures_util::stream;
use hame_runtime::{Event, RunResult, Session, Status};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::Served;
use crate::failure::{Answer, Failure};
use crate::request::Body;
use crate::sessions::Sessions;
use crate::sse;
use events::Translator;
use input::{Answered, Input, interrupt_id};

/// How many events wait for a slow client. The turn itself never waits for one.
const BUFFERED: usize = 16;

pub fn routes() -> Router<Arc<Sessions>> {
    Router::new().route("/ag-ui", post(run))
}

/// What a run does first.
enum First {
    /// Follows the turn after this position, or else from its start.
    Follow(Option<u64>),
    /// Answers interrupts, or raises them again.
    Answer(Vec<(String, Answered)>),
    /// Its answers have been acted on before.
    Nothing,
}

struct Running {
    sessions: Arc<Sessions>,
    session: Session,
    translator: Translator,
    client: mpsc::Sender<Value>,
}

async fn run(State(sessions): Served, Body(input): Body<Input>) -> Answer<Response> {
    if !input.ends_with_user() && !input.has_answers() {
        return Err(Failure::invalid("a run needs a new message from the user, or answers in `resume`"));
    }
    let place = sessions.stream_place()?;
    let session = sessions.get_or_create(&input.thread_id).await?;
    let mut translator = Translator::start(&input.thread_id, &input.run_id);
    let first = first(&sessions, &session, &input, &mut translator).await?;

    let (client, mut events) = mpsc::channel(BUFFERED);
    let running = Running { sessions: Arc::clone(&sessions), session, translator, client };
    tokio::spawn(running.run(first));
    let events = stream::poll_fn(move |context| events.poll_recv(context).map(|it| it.as_ref().map(sse::event)));
    Ok(sse::answer(&sessions, place, events))
}

async fn first(sessions: &Sessions, session: &Session, input: &Input, translator: &mut Translator) -> Answer<First> {
    let status = session.info().await?.status;
    if status == Status::Waiting {
        let answers = input.answers(&session.pending().await?)?;
        if answers.is_empty() {
            translator.notice("a call waits for approval, and must be answered before anything else");
        }
        return Ok(First::Answer(answers));
    }
    let said = input.said(session).await?;
    let is_new = match &said {
        Some(said) => !session.has_run(&said.key).await?,
        None => false,
    };
    if input.has_answers() && !is_new {
        translator.notice("no call is waiting, so the answers in `resume` are ignored");
        return Ok(First::Nothing);
    }
    let Some(said) = said else { return Ok(First::Nothing) };
    if !is_new && matches!(status, Status::Failed | Status::Limit | Status::Cancelled) {
        return Ok(First::Follow(sessions.start(session, || session.resume()).await?));
    }
    if !is_new {
        // A message is known by its id alone, since several of them may have made up its prompt.
        sessions.resume_if_interrupted(session).await?;
        return Ok(First::Follow(None));
    }
    for why in &said.skipped {
        translator.notice(why);
    }
    Ok(First::Follow(sessions.prompt(session, said.prompt, Some(&said.key)).await?))
}

impl Running {
    async fn run(mut self, first: First) {
        let client = self.client.clone();
        let ended = tokio::select! {
            ended = self.run_to_stop(first) => ended,
            () = client.closed() => {
                // That is how an AG-UI client says stop.
                if !self.sessions.stopping.is_cancelled() && self.session.info().await.is_ok_and(|it| it.status == Status::Running) {
                    let _ = self.sessions.cancel(&self.session).await;
                }
                return;
            }
        };
        match ended {
            Ok(Some(result)) => self.translator.finish(&result),
            Ok(None) => self.translator.end(json!({ "type": "success" })),
            Err(failure) => self.translator.fail(failure.kind, &failure.message),
        }
        self.flush().await;
    }

    async fn run_to_stop(&mut self, first: First) -> Answer<Option<RunResult>> {
        self.flush().await;
        let answers = match first {
            First::Follow(after) => return self.follow(after).await.map(Some),
            First::Nothing => return Ok(None),
            First::Answer(answers) => answers,
        };
        let mut result = self.last_turn().await?;
        for (id, answered) in answers {
            let Some(pending) = result.pending.iter().find(|pending| interrupt_id(pending) == id) else { continue };
            result = match answered {
                Answered::Decided(decision) => {
                    let decide = || self.session.decide(Some(&pending.call), decision);
                    let after = self.sessions.start(&self.session, decide).await?;
                    self.follow(after).await?
                }
                Answered::Abandoned => {
                    self.sessions.cancel(&self.session).await?;
                    self.last_turn().await?
                }
            };
        }
        Ok(Some(result))
    }

    async fn follow(&mut self, after: Option<u64>) -> Answer<RunResult> {
        let mut events = self.session.events(after);
        let mut last = None;
        while let Some(event) = events.next().await {
            match event? {
                Event::Finished(result) => last = Some(result),
                event => self.translator.take(event),
            }
            self.flush().await;
        }
        match last {
            Some(result) => Ok(result),
            None => self.last_turn().await,
        }
    }

    async fn last_turn(&self) -> Answer<RunResult> {
        Ok(self.session.history().await?.last_turn)
    }

    async fn flush(&mut self) {
        for event in std::mem::take(&mut self.translator.out) {
            let _ = self.client.send(event).await;
        }
    }
}
