//! One attempt on a model: which model it is, what it cost, and what its failure means.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Mutex, Once};

use futures_util::FutureExt;
use hame_core::machine::{Outcome, Setback, Spent, ThreadView, Unanswered};
use hame_core::message::{Message, Reply, Usage};
use hame_core::{count, size};
use hame_models::{Delta, ModelError, ModelErrorKind, Request, RequestCache};

use super::Executor;
use crate::agent::models::Choice;
use crate::executor::WorkContext;
use crate::executor::hooks::Hooks;
use crate::{Error, Event, Failure, FailureKind, Result, lock, text};

const MOST_CALLS: usize = 512;
/// A conversation below this is refused for some other reason than its size.
const FEWEST_TOKENS_TO_OVERFLOW: u64 = 2_000;

/// What an executor remembers of its attempts, so that it tells a person each thing once.
pub(super) struct Attempts {
    /// The threads that have moved to a fallback, each with its position.
    fallbacks: Mutex<HashMap<u64, usize>>,
    /// The notice that usage is estimated.
    estimating: Once,
}

impl Default for Attempts {
    fn default() -> Self {
        Self { fallbacks: Mutex::default(), estimating: Once::new() }
    }
}

/// A reply, with what it cost and who gave it.
pub(super) struct Answered<'a> {
    pub reply: Reply,
    pub spent: Spent,
    pub choice: &'a Choice,
}

/// What was asked, as far as a failure's meaning and cost depend on it.
struct Asked<'a> {
    choice: &'a Choice,
    models: usize,
    input_tokens: u64,
    could_shrink: bool,
}

impl Executor {
    /// The one place where a model is asked. It gives the reply, or the outcome that its failure makes.
    ///
    /// `input_tokens` is the request's estimated size. A `one_off` request is for a summary, which no one watches.
    pub(super) async fn attempt(
        &self,
        context: &WorkContext,
        thread: &ThreadView,
        mut request: Request<'_>,
        input_tokens: u64,
    ) -> Result<Result<Answered<'_>, Outcome>> {
        Hooks(context).pre_llm_call(request.messages).await.map_err(Error::guard)?;
        let choices = self.scope.agent.models.of(thread.agent.as_deref());
        // The agent may have lost a fallback since the turn began.
        let choice = choices.get(thread.model).unwrap_or(&choices[0]);
        self.note_change_of_model(context, thread, choice, request.cache);
        request.temperature = choice.spec.temperature;
        request.reasoning_effort = choice.spec.reasoning_effort.as_deref();
        request.max_output_tokens = choice.spec.max_output_tokens;
        let is_summary = request.one_off;
        let could_shrink = input_tokens >= FEWEST_TOKENS_TO_OVERFLOW && (is_summary || request.messages.len() > 1);
        let asked = Asked { choice, models: choices.len(), input_tokens, could_shrink };

        let mut reply = match self.call_model(context, choice, request).await? {
            Ok(reply) => reply,
            Err(error) => return Ok(Err(self.unanswered(&asked, &error))),
        };
        reply.usage = self.usage_of(context, &reply, &asked);
        let spent = choice.spent(reply.usage);
        let (setback, kind, reason) = match oversize(&reply) {
            Some(reason) => (Setback::Final, FailureKind::Harness, reason),
            None if is_summary && reply.text.trim().is_empty() => {
                let reason = format!("{} gave an empty summary, so the context was not compacted", choice.name());
                (Setback::Passing { retry_after_millis: None }, FailureKind::Incomplete, reason)
            }
            None => return Ok(Ok(Answered { reply, spent, choice })),
        };
        let reason = self.put_failure(kind.into(), &reason);
        Ok(Err(Outcome::Unanswered(Unanswered {
            setback,
            reason,
            spent,
            models: asked.models,
            may_be_too_large: false,
        })))
    }

    fn note_change_of_model(
        &self,
        context: &WorkContext,
        thread: &ThreadView,
        choice: &Choice,
        cache: &mut RequestCache,
    ) {
        let mut fallbacks = lock(&self.attempts.fallbacks);
        if fallbacks.remove(&thread.id).unwrap_or(0) != thread.model {
            *cache = RequestCache::default();
            if thread.model > 0 {
                context.notice(format!("falling back to {} for the rest of the turn", choice.name()));
            }
        }
        if thread.model > 0 {
            fallbacks.insert(thread.id, thread.model);
        }
    }

    async fn call_model(
        &self,
        context: &WorkContext,
        choice: &Choice,
        request: Request<'_>,
    ) -> Result<Result<Reply, ModelError>> {
        let (model, secrets) = (choice.open()?, &self.scope.agent.secrets);
        let has_attachments = request.messages.last().is_some_and(|last| matches!(**last, Message::UserParts(_)));
        if has_attachments && !model.takes_attachments() {
            let message = format!("{} does not take images or PDFs; send the prompt without them", model.name());
            return Ok(Err(ModelError::new(ModelErrorKind::BadRequest, message)));
        }
        let is_watched = !request.one_off;
        let (mut held_text, mut held_reasoning) = (String::new(), String::new());
        let mut stream = |delta: Delta<'_>| match delta {
            Delta::Secret(value) if !secrets.values().iter().any(|known| known == value) => secrets.add(value),
            Delta::Notice(message) => context.notice(message),
            _ if !is_watched || !context.events.is_wanted() => {}
            Delta::Text(piece) => show_text(context, secrets.redact_piece(&mut held_text, piece)),
            Delta::Reasoning(piece) => show_reasoning(context, secrets.redact_piece(&mut held_reasoning, piece)),
            _ => {}
        };
        let replied = AssertUnwindSafe(model.reply(request, &mut stream)).catch_unwind().await;
        let replied = replied.map_err(|_| Error::failed("the model's code panicked"))?;
        if replied.is_ok() {
            show_reasoning(context, held_reasoning);
            show_text(context, held_text);
        }
        Ok(replied)
    }

    /// A reply is never free, and a budget must bind, even if the provider reports no usage.
    fn usage_of(&self, context: &WorkContext, reply: &Reply, asked: &Asked<'_>) -> Usage {
        if reply.usage.total() > 0 || (asked.choice.rates.is_none() && self.scope.agent.plan().tokens.is_none()) {
            return reply.usage;
        }
        let tell = || context.notice("the model reports no usage, so tokens and cost are estimates");
        self.attempts.estimating.call_once(tell);
        Usage::new(asked.input_tokens, text::tokens(bytes_of(reply)))
    }

    fn unanswered(&self, asked: &Asked<'_>, error: &ModelError) -> Outcome {
        let retry_after_millis = error.retry_after.map(|wait| u64::try_from(wait.as_millis()).unwrap_or(u64::MAX));
        let passing_kind = if error.status == Some(429) { FailureKind::RateLimit } else { FailureKind::Unavailable };
        let (setback, kind) = match error.kind {
            ModelErrorKind::Retry => (Setback::Passing { retry_after_millis }, passing_kind),
            ModelErrorKind::Busy => (Setback::Busy { retry_after_millis }, passing_kind),
            ModelErrorKind::Overflow => {
                (Setback::Overflow { context_tokens: error.context_tokens }, FailureKind::BadRequest)
            }
            ModelErrorKind::Refusal => (Setback::Final, FailureKind::Refusal),
            ModelErrorKind::BadKey => (Setback::Rejected, FailureKind::BadKey),
            _ => (Setback::Rejected, FailureKind::BadRequest),
        };
        // Servers word an overflow in more ways than any list has, but they send it with one of these.
        let has_status_of_overflow = match error.kind {
            ModelErrorKind::BadRequest => matches!(error.status, Some(400 | 422)),
            _ => matches!(error.status, Some(200 | 429 | 500)) && error.retry_after.is_none(),
        };
        let mut usage = error.usage;
        if usage.input_tokens == 0 && usage.output_tokens > 0 {
            usage.input_tokens = asked.input_tokens;
        }
        let wait =
            error.retry_after.map(|wait| format!(" (it asks for a wait of {})", count(wait.as_secs(), "second")));
        let failure = Failure { kind, status: error.status.filter(|&status| status != 200) };
        Outcome::Unanswered(Unanswered {
            setback,
            reason: self.put_failure(failure, &format!("{error}{}", wait.unwrap_or_default())),
            spent: if usage.total() > 0 { asked.choice.spent(usage) } else { Spent::default() },
            models: asked.models,
            may_be_too_large: asked.could_shrink && has_status_of_overflow && kind != FailureKind::BadKey,
        })
    }
}

fn show_text(context: &WorkContext, text: String) {
    if !text.is_empty() {
        context.events.emit(|| Event::Text { text, subagent: context.subagent().map(str::to_owned) });
    }
}

fn show_reasoning(context: &WorkContext, text: String) {
    if !text.is_empty() {
        context.events.emit(|| Event::Reasoning { text, subagent: context.subagent().map(str::to_owned) });
    }
}

fn bytes_of(reply: &Reply) -> usize {
    reply.text.len() + reply.reasoning.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>()
}

/// Which limit the reply is over, if any.
fn oversize(reply: &Reply) -> Option<String> {
    if bytes_of(reply) > size::REPLY {
        return Some(format!("the model's reply is over the limit of {}", size::describe(size::REPLY)));
    }
    let calls = reply.calls.len();
    (calls > MOST_CALLS).then(|| format!("the model's reply has {calls} calls; the limit is {MOST_CALLS}"))
}
