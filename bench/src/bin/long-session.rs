//! Runs a 10,000-step turn with a scripted model. Fails if memory grows with its length, or if resuming it takes
//! more than twice as long as resuming a 100-step turn whose live context is as large.
//!
//! Resuming is timed in this process, from opening the store to the answer, so start-up does not hide a difference.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame::model::{Delta, ModelError, ModelErrorKind, Request};
use hame::{Agent, Harness, Limits, Model, Reply, Risk, Store, Tool, json};

const CONTEXT_TOKENS: u64 = 32_000;
const RESULT_BYTES: usize = 2_000;
const ROUNDS: usize = 51;
const TARGET: f64 = 2.0;
/// A quarter of what the results alone would take if they stayed in memory.
const GROWTH_KB: usize = 9_000 * RESULT_BYTES / 1024 / 4;

/// What the model saw when it last spoke.
#[derive(Default)]
struct Seen {
    steps: AtomicUsize,
    messages: AtomicUsize,
    early_peak_kb: AtomicUsize,
}

/// Calls a tool until `steps` have passed and the context has `messages`, then fails. With no `steps`, it answers.
struct Scripted {
    steps: Option<usize>,
    messages: Option<usize>,
    seen: Arc<Seen>,
}

#[hame::async_trait]
impl Model for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    async fn reply(
        &self,
        request: Request<'_>,
        _: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        if request.tools.is_empty() {
            return Ok(Reply::say("A summary."));
        }
        self.seen.messages.store(request.messages.len(), Relaxed);
        let Some(steps) = self.steps else { return Ok(Reply::say("done")) };
        let step = self.seen.steps.load(Relaxed);
        if step == 1_000 {
            self.seen.early_peak_kb.store(peak_kb(), Relaxed);
        }
        if step >= steps && self.messages.is_none_or(|messages| messages == request.messages.len()) {
            return Err(ModelError::new(ModelErrorKind::BadRequest, "stopped on purpose"));
        }
        self.seen.steps.store(step + 1, Relaxed);
        // Results are cleared and arguments are not, so it is these that bring on a summary within 100 steps.
        Ok(Reply::call("look", json!({ "at": format!("{step:0RESULT_BYTES$}") })))
    }
}

fn agent(folder: &Path, steps: Option<usize>, messages: Option<usize>) -> Result<(Agent, Arc<Seen>)> {
    let look = Tool::with_schema("look", "Looks.", json!({}), |_, _| async { Ok("x".repeat(RESULT_BYTES)) });
    let seen = Arc::<Seen>::default();
    let agent = Agent::with_model(Scripted { steps, messages, seen: Arc::clone(&seen) })
        .harness(Harness::new().tool(look.risk(Risk::Read)))
        .limits(Limits::new().steps(11_000).context_tokens(CONTEXT_TOKENS));
    Ok((agent.store(Store::open(folder)?), seen))
}

/// Runs a turn until the model stops it.
async fn grow(folder: &Path, id: &str, steps: usize, messages: Option<usize>) -> Result<Arc<Seen>> {
    let (agent, seen) = agent(folder, Some(steps), messages)?;
    let ended = agent.session().id(id).open().await?.run("go").await;
    ensure!(ended.as_ref().is_err_and(|error| error.to_string().contains("on purpose")), "{ended:?}");
    Ok(seen)
}

async fn resume(folder: &Path, id: &str, round: usize, messages: usize) -> Result<Duration> {
    let fork = format!("{id}-{round}");
    Store::open(folder)?.fork(id, &fork).await?;
    let start = Instant::now();
    let (agent, seen) = agent(folder, None, None)?;
    let answer = agent.session().existing(fork).open().await?.resume().await?.answer;
    let time = start.elapsed();
    ensure!(answer == "done" && seen.messages.load(Relaxed) == messages, "{id} came back with another context");
    Ok(time)
}

fn peak_kb() -> usize {
    // SAFETY: all zeros is a valid `rusage`, and `getrusage` writes only to the one that it is given.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    };
    usage.ru_maxrss as usize / if cfg!(target_os = "macos") { 1024 } else { 1 }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let top = tempfile::tempdir()?;
    let messages = grow(top.path(), "short", 100, None).await?.messages.load(Relaxed);
    let start = Instant::now();
    let long = grow(top.path(), "long", 10_000, Some(messages)).await?;
    let (steps, early, late) = (long.steps.load(Relaxed), long.early_peak_kb.load(Relaxed), peak_kb());
    println!("{steps} steps of a scripted model in {:.1?}, with results of {RESULT_BYTES} bytes", start.elapsed());
    println!("peak memory at step 1,000    {early} KB");
    println!("peak memory at the end       {late} KB");

    let mut times = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for (id, times) in ["short", "long"].iter().zip(&mut times) {
            times.push(resume(top.path(), id, round, messages).await?);
        }
    }
    let [short, long] = times.map(|mut times| {
        times.sort();
        times[ROUNDS / 2]
    });
    let ratio = long.div_duration_f64(short);
    println!("resuming with {messages} live messages; medians of {ROUNDS} rounds");
    println!("after 100 steps              {short:.2?}");
    println!("after {steps} steps            {long:.2?}");
    println!("ratio                        {ratio:.2} (target: at most {TARGET})");
    ensure!(late - early <= GROWTH_KB, "memory grew by more than {GROWTH_KB} KB");
    ensure!(ratio <= TARGET, "the target was missed");
    Ok(())
}
