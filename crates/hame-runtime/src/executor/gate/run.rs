//! Runs an allowed call inside its `around_tool_call` hooks.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hame_core::Risk;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Allowed;
use crate::executor::WorkContext;
use crate::executor::hooks::{guarded, guarded_verbatim};
use crate::hooks::Next;
use crate::tools::tool::Action;
use crate::{Output, lock, text};

/// The hooks of a call from this depth inwards, and then its tool.
struct Rest {
    chain: Arc<Chain>,
    depth: usize,
}

struct Chain {
    context: WorkContext,
    allowed: Allowed,
    state: Mutex<ChainState>,
    closing: Notify,
}

#[derive(Default)]
struct ChainState {
    /// When the latest run began.
    started: Option<Instant>,
    running: usize,
    tool_time: Duration,
    /// The gate has its result, so a `Next` that was kept must run nothing.
    closed: bool,
    fault: Option<String>,
}

impl Rest {
    fn run(&self) -> BoxFuture<'static, Output> {
        let (chain, depth) = (Arc::clone(&self.chain), self.depth);
        Box::pin(async move {
            let (context, call) = (&chain.context, &chain.allowed.call);
            let Some(hook) = context.scope.agent.harness.hooks.get(depth) else { return chain.run_tool().await };
            let rest = Self { chain: Arc::clone(&chain), depth: depth + 1 };
            let next = Next(Arc::new(move || rest.run()));
            guarded(Duration::MAX, hook.around_tool_call(context, call, next))
                .await
                .unwrap_or_else(|fault| Output::error(lock(&chain.state).fault.get_or_insert(fault).as_str()))
        })
    }
}

impl Chain {
    async fn run_tool(&self) -> Output {
        let Allowed { call, tool } = &self.allowed;
        let Action::Run(handler) = &tool.action else { return Output::error("a subagent does not run as a tool") };
        let closed = self.closing.notified();
        {
            let mut state = lock(&self.state);
            if state.closed || (state.started.is_some() && tool.risk != Risk::Read) {
                return Output::error("this call has had its one run; only a read tool can be run again");
            }
            state.started = Some(Instant::now());
            state.running += 1;
        }
        self.context.scope.must_finish.fetch_or(tool.must_finish(), Ordering::Relaxed);
        let _running = Running(self, Instant::now());
        let time = if tool.traits.times_itself { Duration::MAX } else { self.context.timeout() };
        let running = async { handler(self.context.public.clone(), call.arguments.clone()).await };
        tokio::select! {
            biased;
            ran = guarded_verbatim(time, running) => ran.unwrap_or_else(|fault| {
                Output::error(if tool.is_function() { text::without_credentials(&fault) } else { fault })
            }),
            // A hook has moved the run to a task of its own, which must not outlive the call.
            () = closed => Output::error("the call was interrupted"),
        }
    }

    /// Ends once the hooks have used up their time. The tool's own does not count.
    async fn hooks_time_out(&self) -> Duration {
        let (agent, began) = (&self.context.scope.agent, Instant::now());
        let times = agent.harness.hooks.iter().map(|hook| hook.timeout().unwrap_or(agent.limits.call_time()));
        let allowed = times.max().unwrap_or_default();
        loop {
            let left = match &*lock(&self.state) {
                ChainState { running: 0, tool_time, .. } => {
                    allowed.saturating_add(*tool_time).checked_sub(began.elapsed())
                }
                // A hook that stops polling a run stops the tool's own timeout with it.
                ChainState { started, .. } => {
                    let ran = started.map_or(Duration::ZERO, |started| started.elapsed());
                    allowed.saturating_add(self.context.timeout()).checked_sub(ran).map(|left| left.min(allowed))
                }
            };
            let Some(left) = left else { return allowed };
            tokio::time::sleep(left.max(Duration::from_millis(1))).await;
        }
    }
}

/// Counts a run's time, also if a hook drops it.
struct Running<'a>(&'a Chain, Instant);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.running -= 1;
        state.tool_time += self.1.elapsed();
    }
}

/// Closes the chain, also if the turn is cancelled.
struct Closing<'a>(&'a Chain);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).closed = true;
        self.0.closing.notify_waiters();
    }
}

/// The call's output, or the reason why a failed hook blocks it.
pub(super) async fn run(context: &WorkContext, allowed: Allowed) -> Result<Output, String> {
    let chain = Arc::new(Chain { context: context.clone(), allowed, state: Mutex::default(), closing: Notify::new() });
    if context.scope.agent.harness.hooks.is_empty() {
        return Ok(chain.run_tool().await);
    }
    let _closing = Closing(&chain);
    let mut timing_out = pin!(chain.hooks_time_out());
    let ended = tokio::select! {
        output = Rest { chain: Arc::clone(&chain), depth: 0 }.run() => Ok(output),
        time = &mut timing_out => Err(text::timed_out(time)),
    };
    let mut state = lock(&chain.state);
    state.fault.take().map_or(ended, Err).map_err(|fault| {
        let outcome =
            if state.started.is_some() { "the tool ran, but its result is withheld" } else { "the tool did not run" };
        format!("{outcome}, because an around_tool_call hook failed: {fault}")
    })
}
