//! One step: asks the model for its next reply, and records it.

use std::time::{Duration, Instant};

use hame_core::Risk;
use hame_core::machine::{Incomplete, Outcome, Replied, ThreadView};
use hame_core::message::{Call, Message, Reply};
use hame_models::Request;

use super::Executor;
use super::attempt::Answered;
use super::conversation::id_digest;
use super::incomplete::Flaw;
use crate::executor::WorkContext;
use crate::executor::hooks::Hooks;
use crate::records::Entry;
use crate::{FailureKind, Result, lock};

const LONGEST_ID: usize = 256;
/// In tokens. A provider that reports more is mistaken, and sums with its figure could overflow.
const LARGEST_CONTEXT: u64 = 1 << 32;

impl Executor {
    pub(super) async fn ask(&self, context: &WorkContext, thread: &ThreadView, delay_millis: u64) -> Result<Outcome> {
        wait(delay_millis).await;
        let (agent, records) = (&self.scope.agent, self.records());
        let (mut conversation, toolbox) = self.prepared(context, thread).await?;
        let is_root = thread.agent.is_none();

        let input_tokens = conversation.tokens();
        let mut request = Request::new(context.session(), &conversation.messages, &mut conversation.cache);
        request.instructions = &conversation.prefix.instructions;
        request.tools = &conversation.prefix.tools;
        request.output_schema = conversation.prefix.output_schema.as_ref();
        let began = Instant::now();
        let wants_json = request.output_schema.is_some();
        let Answered { mut reply, spent, choice } = match self.attempt(context, thread, request, input_tokens).await? {
            Ok(answered) => answered,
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
        let must_finish = |call: &Call| toolbox.find(context.subagent(), &call.tool).is_some_and(|it| it.must_finish());
        let finishing = (0..reply.calls.len()).filter(|&place| must_finish(&reply.calls[place])).collect();
        let flaw = Flaw::of(&reply, &conversation.prefix.tools, wants_json);
        let incomplete = flaw.map(|flaw| self.incomplete(context, flaw));
        let model = Some(choice.name().into());
        let head = conversation.link(records);
        let entry = Entry { micros, model, nano_usd: spent.known_nano_usd(), ..Entry::new(Message::Assistant(reply)) };
        let reply = records.put_entry(entry);
        let tokens = (conversation.tokens() + reply.tokens).max(spent.usage.total().min(LARGEST_CONTEXT));
        lock(&self.conversations).insert(thread.id, conversation);
        let check = is_root && (wants_json || !agent.harness.hooks.is_empty());
        Ok(Outcome::Replied(Replied {
            head,
            reply: reply.record,
            tokens,
            spent,
            calls,
            finishing,
            refusal,
            check,
            incomplete,
            context_tokens: choice.context_tokens(agent.limits.context_tokens.is_some()),
        }))
    }

    fn incomplete(&self, context: &WorkContext, flaw: Flaw) -> Incomplete {
        context.notice(flaw.description());
        let reason = format!("{}, several times in a row; {}", flaw.description(), flaw.remedy());
        let reason = self.put_failure(FailureKind::Incomplete.into(), &reason);
        Incomplete { feedback: self.records().put_aside(flaw.feedback()), reason }
    }

    /// Redacts the reply, and gives each call an id that is unique in the session.
    fn tidy(&self, context: &WorkContext, reply: &mut Reply) {
        let secrets = &self.scope.agent.secrets;
        secrets.scrub(&mut reply.text);
        secrets.scrub(&mut reply.reasoning);
        reply.opaque.iter_mut().for_each(|opaque| secrets.scrub_json(opaque));
        let mut ids = lock(&self.ids);
        for call in &mut reply.calls {
            call.redacted = secrets.scrub_written_json(&mut call.arguments);
            secrets.scrub(&mut call.tool);
            let plain = call.id.len() <= LONGEST_ID && call.id.bytes().all(|byte| byte.is_ascii_graphic());
            if !plain || call.id == "null" {
                call.id.clear();
            }
            while call.id.is_empty() || !ids.insert(id_digest(&call.id)) {
                call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
            }
        }
        if reply.cut && !reply.calls.is_empty() {
            context.notice(Flaw::Cut.description());
        }
    }
}

pub(super) async fn wait(millis: u64) {
    if millis > 0 {
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
}
