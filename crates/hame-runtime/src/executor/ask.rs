//! One request to the model, with its hooks.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use hame_core::machine::{Fault, Outcome, Plan, Replied, Spent, ThreadView};
use hame_core::message::{Call, Message, Reply, Usage};
use hame_core::{Risk, size};
use hame_models::{Delta, ModelError, ModelErrorKind, Request};

use super::Executor;
use super::conversation::id_digest;
use crate::hooks::Hooks;
use crate::records::{Author, Entry};
use crate::{Context, Error, Event, Price, Result, lock, text};

const MOST_CALLS: usize = 512;
const LONGEST_ID: usize = 256;
/// In tokens. A provider that reports more is mistaken, and sums with its figure could overflow.
const LARGEST_CONTEXT: u64 = 1 << 32;

impl Executor {
    pub(super) async fn ask(&self, context: &Context, thread: &ThreadView, delay_millis: u64) -> Result<Outcome> {
        wait(delay_millis).await;
        let (agent, records) = (&self.scope.agent, self.records());
        let (mut conversation, toolbox) = self.prepared(context, thread).await?;
        let is_root = thread.agent.is_none();

        let mut request = Request::new(context.session(), &conversation.messages, &mut conversation.cache);
        (request.instructions, request.tools) = (&conversation.prefix.instructions, &conversation.prefix.tools);
        request.output_schema = agent.output_schema.as_ref().filter(|_| is_root);
        let began = Instant::now();
        let mut reply = match self.request(context, request, true).await? {
            Ok(reply) => reply,
            Err(failure) => {
                lock(&self.conversations).insert(thread.id, conversation);
                return Ok(failure);
            }
        };
        let micros = began.elapsed().as_micros() as u64;
        self.tidy(context, &mut reply);
        let refusal = Hooks(context).post_llm_call(&reply).await.err().map(|reason| records.put_aside(reason));

        let risk = |call: &Call| toolbox.find(context.subagent(), &call.tool).map_or(Risk::Read, |tool| tool.risk);
        let calls = reply.calls.iter().map(risk).collect();
        let spent = self.spent(context, &reply, conversation.tokens());
        let model = Some(agent.model()?.name().into());
        let head = conversation.link(records);
        let entry = Entry { micros, model, nano_usd: spent.nano_usd, ..Entry::new(Message::Assistant(reply)) };
        let reply = records.put_entry(entry);
        let tokens = (conversation.tokens() + reply.tokens).max(spent.usage.total().min(LARGEST_CONTEXT));
        lock(&self.conversations).insert(thread.id, conversation);
        let check = is_root && (agent.answer_schema.is_some() || !agent.harness.hooks.is_empty());
        Ok(Outcome::Replied(Replied { head, reply: reply.record, tokens, spent, calls, refusal, check }))
    }

    /// The one place where a model is asked. It gives the reply, or the outcome that its failure makes.
    pub(super) async fn request(
        &self,
        context: &Context,
        mut request: Request<'_>,
        watched: bool,
    ) -> Result<Result<Reply, Outcome>> {
        let agent = &self.scope.agent;
        Hooks(context).pre_llm_call(request.messages).await.map_err(Error::failed)?;
        (request.temperature, request.reasoning_effort) = (agent.temperature, agent.reasoning_effort.as_deref());

        let (mut held_text, mut held_reasoning) = (String::new(), String::new());
        let mut stream = |delta: Delta<'_>| match delta {
            _ if !watched || !context.events.is_wanted() => {}
            Delta::Text(piece) => show(context, false, agent.secrets.redact_piece(&mut held_text, piece)),
            Delta::Reasoning(piece) => show(context, true, agent.secrets.redact_piece(&mut held_reasoning, piece)),
            _ => {}
        };
        let replied = AssertUnwindSafe(agent.model()?.reply(request, &mut stream)).catch_unwind().await;
        match replied.map_err(|_| Error::failed("the model's code panicked"))? {
            Ok(reply) => {
                check_size(&reply)?;
                show(context, true, held_reasoning);
                show(context, false, held_text);
                Ok(Ok(reply))
            }
            Err(error) => Ok(Err(self.model_failure(&error))),
        }
    }

    /// What a request of about `input_tokens` cost. A budget must bind even if the provider reports no usage.
    pub(super) fn spent(&self, context: &Context, reply: &Reply, input_tokens: u64) -> Spent {
        let (agent, mut usage) = (&self.scope.agent, reply.usage);
        if usage.total() == 0 && matches!(agent.plan(), Plan { tokens: Some(_), .. } | Plan { nano_usd: Some(_), .. }) {
            usage = Usage::new(input_tokens, text::tokens(bytes_of(reply)));
            self.estimating
                .call_once(|| context.notice("the model reports no usage, so tokens and cost are estimates"));
        }
        Price::of(agent.price.as_ref(), usage)
    }

    fn model_failure(&self, error: &ModelError) -> Outcome {
        let retry_after_millis = error.retry_after.map(|wait| u64::try_from(wait.as_millis()).unwrap_or(u64::MAX));
        let fault = match error.kind {
            ModelErrorKind::Retry => Fault::Passing { retry_after_millis },
            ModelErrorKind::Overflow => Fault::Overflow,
            _ => Fault::Lasting,
        };
        let author = if error.kind == ModelErrorKind::Refusal { Author::Harness } else { Author::Provider };
        let wait = error.retry_after.map(|wait| format!(" (it asks for a wait of {} seconds)", wait.as_secs()));
        self.failure(fault, author, &format!("{error}{}", wait.unwrap_or_default()))
    }

    /// Redacts the reply, and gives each call an id that is unique in the session.
    fn tidy(&self, context: &Context, reply: &mut Reply) {
        let secrets = &self.scope.agent.secrets;
        secrets.scrub(&mut reply.text);
        secrets.scrub(&mut reply.reasoning);
        reply.opaque.iter_mut().for_each(|opaque| secrets.scrub_json(opaque));
        let mut ids = lock(&self.ids);
        for call in &mut reply.calls {
            secrets.scrub_written_json(&mut call.arguments);
            secrets.scrub(&mut call.tool);
            let plain = call.id.len() <= LONGEST_ID && call.id.bytes().all(|byte| byte.is_ascii_graphic());
            if !plain || call.id == "null" {
                call.id.clear();
            }
            while call.id.is_empty() || !ids.insert(id_digest(&call.id)) {
                call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
            }
        }
        if reply.cut {
            context.notice("the provider's output limit cut the reply short");
        }
    }
}

pub(super) async fn wait(millis: u64) {
    if millis > 0 {
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}

fn show(context: &Context, reasoning: bool, text: String) {
    let subagent = context.subagent().map(str::to_owned);
    if !text.is_empty() {
        context
            .events
            .emit(|| if reasoning { Event::Reasoning { text, subagent } } else { Event::Text { text, subagent } });
    }
}

fn bytes_of(reply: &Reply) -> usize {
    reply.text.len() + reply.reasoning.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>()
}

fn check_size(reply: &Reply) -> Result<()> {
    if bytes_of(reply) > size::REPLY {
        return Err(Error::failed(format!("the model's reply is over the limit of {}", size::describe(size::REPLY))));
    }
    if reply.calls.len() > MOST_CALLS {
        return Err(Error::failed(format!(
            "the model's reply has {} calls; the limit is {MOST_CALLS}",
            reply.calls.len()
        )));
    }
    Ok(())
}
