//! Replies and files as models, servers and editors really write them.

use hame::*;

use crate::scripts::{Runs, agent, call, results};

fn written(tool: &str, arguments: &str) -> Reply {
    let mut reply = Reply::say("");
    reply.calls.push(Call::new("", tool, arguments));
    reply
}

fn with_tool(risk: Risk) -> Harness {
    Harness::new().tool(Runs::default().tool("act", risk))
}

#[tokio::test]
async fn arguments_wait_for_approval_only_if_they_can_be_read_back() {
    let nested = |depth| written("act", &format!(r#"{{"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth)));
    let (agent, model) = agent(with_tool(Risk::Irreversible), [nested(126), nested(99)]);
    let session = agent.session().open().await.unwrap();
    assert_eq!(session.run("go").await.unwrap().status, Status::Waiting);
    session.decide(None, Decision::approve()).await.unwrap();
    assert!(matches!(&results(&model)[..], [deep, ran] if deep.contains("nest deeper") && ran == "act ran"));
}

#[tokio::test]
async fn a_call_is_the_same_whatever_the_order_of_its_arguments() {
    let replies = [r#"{"n":1,"m":2}"#, r#"{ "m": 2, "n": 1 }"#].repeat(6).into_iter().map(|it| written("act", it));
    let result = agent(with_tool(Risk::Read), replies).0.run("go").await.unwrap();
    assert_eq!((result.status, result.steps), (Status::Limit, 10));
}

#[tokio::test]
async fn a_budget_binds_a_model_that_reports_no_usage() {
    let (agent, _) = agent(with_tool(Risk::Read), (0..50).map(|n| Reply::call("act", json!({ "n": n }))));
    let result = agent.limits(Limits::new().tokens(300)).run("go").await.unwrap();
    assert!(result.status == Status::Limit && result.reason.unwrap().contains("300 tokens"));
}

#[tokio::test]
async fn absurd_usage_sets_off_no_compaction() {
    let mut reply = call("act");
    reply.usage = Usage::new(u64::MAX, u64::MAX);
    let (agent, model) = agent(with_tool(Risk::Read), [reply]);
    assert_eq!((agent.run("go").await.unwrap().answer.as_str(), model.requests().len()), ("done", 2));
}

#[tokio::test]
async fn a_fence_is_stripped_whatever_its_label() {
    for label in ["", "json", " Json\r", "json5"] {
        let (agent, _) = agent(Harness::new(), [Reply::say(format!("Here:\n```{label}\n[true]\n```"))]);
        assert_eq!(agent.output_schema(json!({ "type": "array" })).run("go").await.unwrap().answer, "[true]");
    }
}

#[tokio::test]
async fn the_workspaces_instructions_are_read_in_any_encoding() {
    let utf16: Vec<u8> = "\u{feff}café\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cut = format!("café{}", "€".repeat(100_000)).into_bytes();
    for bytes in [utf16, b"caf\xe9".to_vec(), cut] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("AGENTS.md"), bytes).unwrap();
        let (agent, model) = agent(Harness::new().sandbox(LocalSandbox::new(folder.path())), []);
        agent.run("go").await.unwrap();
        assert!(model.requests()[0].instructions.contains("café"));
    }
}

#[tokio::test]
async fn a_glob_too_intricate_to_compile_is_an_error_wherever_it_is_given() {
    let glob = format!("{}b{}", "{a,x".repeat(99), "}".repeat(99));
    let folder = tempfile::tempdir().unwrap();
    let sandbox = || LocalSandbox::new(folder.path());
    for harness in [
        Harness::new().subagent(Subagent::new("helper", "Helps.").tools([&glob])),
        Harness::new().mcp("server", LocalMcp::new(["true"]).tools([&glob])),
        with_tool(Risk::Read).sandbox(sandbox().hide([&glob])),
        Harness::new().hook(CommandHook::new(HookEvent::PreToolCall, ["true"]).on_host(".").tools([&glob])),
    ] {
        let error = agent(harness, [call("act")]).0.run("go").await.unwrap_err();
        assert!(error.to_string().contains("bad glob"), "{error}");
    }
}

#[tokio::test]
async fn a_result_starts_with_its_status_however_small_the_limit() {
    let (agent, model) = agent(Harness::new(), [call("missing")]);
    agent.limits(Limits::new().tool_output_bytes(1)).run("go").await.unwrap();
    assert!(results(&model)[0].starts_with("blocked: "));
}

#[test]
fn a_token_given_in_place_of_its_variable_is_refused_and_not_repeated() {
    let token = "tok_0pasted1in2place3of4a5name6";
    let server = RemoteMcp::new("https://example.com/mcp").auth_header_env_var("X-Key", token);
    for harness in [Harness::new().secret(token), Harness::new().mcp("server", server.optional())] {
        let error = agent(harness, []).0.check().unwrap_err().to_string();
        assert!(error.contains("name of an environment variable") && !error.contains(token), "{error}");
    }
}

#[tokio::test]
async fn a_mistake_in_the_sandbox_is_found_before_the_model_is_asked() {
    let folder = tempfile::tempdir().unwrap();
    let sandbox = || LocalSandbox::new(folder.path());
    for (sandbox, says) in [
        (LocalSandbox::new(folder.path().join("missing")), "check `workspace`"),
        (sandbox().network(["https://example.com"]), "leave out the scheme"),
        (sandbox().env(["A=b"]), "names of variables"),
        (sandbox().memory_mb(0), "at least 1"),
    ] {
        let (agent, model) = agent(Harness::new().sandbox(sandbox), []);
        let error = agent.run("go").await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(says), "{error}");
        assert!(model.requests().is_empty());
    }
}
