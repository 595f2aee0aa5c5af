//! Hooks as a trait, and middleware around calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hame::*;

use crate::scripts::{Runs, agent, call, last_text, results};

struct Rewriter;

#[async_trait]
impl Hook for Rewriter {
    async fn pre_agent_turn(&self, _: &Context, prompt: &str) -> anyhow::Result<Flow<String>> {
        Ok(Flow::Replace(format!("{prompt} carefully")))
    }

    async fn post_llm_call(&self, _: &Context, reply: &Reply) -> anyhow::Result<Flow> {
        Ok(if reply.text == "rude" { Flow::refuse("be polite") } else { Flow::Continue })
    }

    async fn pre_tool_call(&self, _: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        Ok(Flow::Replace(json!({ "n": call.arguments["then"] })))
    }

    async fn post_tool_call(&self, _: &Context, _: &ToolCall, result: &Output) -> anyhow::Result<Flow<String>> {
        Ok(Flow::Replace(result.text.to_uppercase()))
    }

    async fn post_agent_turn(&self, _: &Context, answer: &str) -> anyhow::Result<Flow<String>> {
        Ok(if answer == "done" { Flow::Replace("Done.".into()) } else { Flow::refuse("not yet") })
    }
}

#[tokio::test]
async fn hooks_replace_and_refuse_and_what_they_make_is_still_checked() {
    let runs = Runs::default();
    let act = |then| Reply::call("act", json!({ "then": then }));
    let replies = [Reply::say("rude").and_call("act", json!({})), act(json!(2)), act(json!("x")), Reply::say("early")];
    let (agent, model) = agent(Harness::new().tool(runs.tool("act", Risk::Write)).hook(Rewriter), replies);
    assert_eq!(agent.run("go").await.unwrap().answer, "Done.");
    let results = results(&model);
    assert!(results[0].starts_with("blocked") && results[0].contains("be polite") && results[2].starts_with("error"));
    assert_eq!((results[1].as_str(), runs.all()), ("ACT RAN", vec![json!({ "n": 2 })]));
    assert!(last_text(&model).starts_with("go carefully") && last_text(&model).contains("not yet"));
}

#[tokio::test]
async fn a_hook_that_always_refuses_ends_at_the_step_limit() {
    let (agent, model) = agent(Harness::new().hook(Rewriter), ["early"; 9].map(Reply::say));
    let result = agent.limits(Limits::new().steps(4)).run("go").await.unwrap();
    assert_eq!((result.status, model.requests().len()), (Status::Limit, 4));
}

/// Does to each call what its argument `do` says.
#[derive(Default)]
struct Middleware(Arc<Mutex<Option<Next>>>);

#[async_trait]
impl Hook for Middleware {
    async fn pre_tool_call(&self, _: &Context, call: &ToolCall) -> anyhow::Result<Flow<Value>> {
        match call.arguments["do"].as_str() {
            Some("hang first") => std::future::pending().await,
            Some("panic first") => panic!("on purpose"),
            _ => Ok(Flow::Continue),
        }
    }

    async fn around_tool_call(&self, _: &Context, call: &ToolCall, next: Next) -> anyhow::Result<Output> {
        match call.arguments["do"].as_str() {
            Some("twice") => Ok(Output::text(format!("{} / {}", next.run().await.text, next.run().await.text))),
            Some("fail") => anyhow::bail!("on purpose"),
            Some("hang") => std::future::pending().await,
            Some("stall") => {
                let mut running = next.run();
                std::future::poll_fn(|task| std::task::Poll::Ready(running.as_mut().poll(task).is_ready())).await;
                std::future::pending().await
            }
            Some("keep") => Ok(Output::text(self.0.lock().unwrap().replace(next).map_or("cached", |_| ""))),
            _ => Ok(next.run().await),
        }
    }

    fn timeout(&self) -> Option<Duration> {
        Some(Duration::from_millis(300))
    }
}

#[tokio::test]
async fn middleware_repeats_only_reads_and_a_broken_hook_blocks_the_call() {
    let cases = [
        (Risk::Read, "twice", "act ran / act ran", 2),
        (Risk::Write, "twice", "act ran / this call has had its one run", 1),
        (Risk::Write, "keep", "cached", 0),
        (Risk::Write, "fail", "blocked", 0),
        (Risk::Write, "hang", "blocked", 0),
        (Risk::Write, "hang first", "blocked", 0),
        (Risk::Write, "panic first", "blocked", 0),
    ];
    for (risk, action, start, count) in cases {
        let (runs, kept) = (Runs::default(), Arc::default());
        let harness = Harness::new().tool(runs.tool("act", risk)).hook(Middleware(Arc::clone(&kept)));
        let (agent, model) = agent(harness, [Reply::call("act", json!({ "do": action }))]);
        agent.run("go").await.unwrap();
        let kept = kept.lock().unwrap().take();
        if let Some(next) = kept {
            assert!(next.run().await.is_error);
        }
        assert!(results(&model)[0].starts_with(start), "{action}: {:?}", results(&model));
        assert_eq!(runs.all().len(), count, "{action}");
    }
}

#[tokio::test]
async fn the_tools_own_time_is_not_charged_to_the_middleware() {
    /// Takes longer than the hook may.
    #[hame::tool]
    async fn slow() -> &'static str {
        tokio::time::sleep(Duration::from_millis(700)).await;
        "finished"
    }
    let (agent, model) = agent(Harness::new().tool(slow).hook(Middleware::default()), [call("slow")]);
    agent.run("go").await.unwrap();
    assert_eq!(results(&model), ["finished"]);
}

#[tokio::test]
async fn middleware_that_starts_the_tool_and_then_stalls_still_times_out() {
    let stuck = Tool::with_schema("stuck", "", json!({}), |_, _| std::future::pending::<anyhow::Result<()>>());
    let harness = Harness::new().tool(stuck.timeout(Duration::from_millis(50))).hook(Middleware::default());
    let (agent, model) = agent(harness, [Reply::call("stuck", json!({ "do": "stall" }))]);
    agent.run("go").await.unwrap();
    assert!(results(&model)[0].starts_with("blocked: the tool ran"));
}

#[tokio::test]
async fn a_command_that_also_logs_still_replaces() {
    let script = r#"echo scrubbing; echo '{"result": "clean"}'"#;
    let hook = CommandHook::new(HookEvent::PostToolCall, ["sh", "-c", script]).on_host(".");
    let (agent, model) =
        agent(Harness::new().tool(Runs::default().tool("look", Risk::Read)).hook(hook), [call("look")]);
    agent.run("go").await.unwrap();
    assert_eq!(results(&model), ["clean"]);
}
