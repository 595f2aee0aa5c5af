//! Functions as tools, and what the gate does to every call.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hame::model::{ModelError, ModelErrorKind};
use hame::*;

use crate::scripts::{Runs, agent, call, last_text, results, watch};

#[derive(serde::Serialize)]
struct Forecast {
    city: String,
    days: u8,
    visits: u32,
    user: Value,
}

/// The forecast for a city.
#[hame::tool(risk = "read")]
async fn forecast(
    context: Context,
    visits: State<AtomicU32>,
    /// Its English name.
    city: String,
    days: Option<u8>,
) -> anyhow::Result<Forecast> {
    anyhow::ensure!(city != "Atlantis", "no such city");
    let visits = visits.fetch_add(1, Ordering::Relaxed) + 1;
    Ok(Forecast { city, days: days.unwrap_or(1), visits, user: context.context()["user"].clone() })
}

/// Divides.
#[hame::tool(name = "divide")]
fn quotient(a: i64, b: i64) -> i64 {
    a / b
}

/// Never answers.
#[hame::tool]
async fn hang() {
    std::future::pending().await
}

#[tokio::test]
async fn a_function_gets_arguments_context_and_state_and_only_the_arguments_are_in_its_schema() {
    let harness = Harness::new().tool(forecast).state(AtomicU32::new(0));
    let calls =
        [json!({ "city": "Paris" }), json!({ "city": "Atlantis" }), json!({ "city": 5.5 }), json!({ "town": "x" })];
    let (agent, model) = agent(harness, calls.map(|arguments| Reply::call("forecast", arguments)));
    agent.session().context(json!({ "user": 7 })).open().await.unwrap().run("go").await.unwrap();

    let [fine, failed, mistyped, misnamed] = &results(&model)[..] else { panic!() };
    assert_eq!(fine, r#"{"city":"Paris","days":1,"visits":1,"user":7}"#);
    assert_eq!(failed, "error: no such city");
    assert!(mistyped.starts_with("error") && mistyped.contains("city: 5.5"), "{mistyped}");
    assert!(misnamed.contains("town") && misnamed.contains("city"), "{misnamed}");
    let [spec] = &model.requests()[0].tools[..] else { panic!() };
    assert_eq!(
        (spec.description.as_str(), &spec.parameters["required"]),
        ("The forecast for a city.", &json!(["city"]))
    );
    assert_eq!(spec.parameters["properties"]["city"]["description"], "Its English name.");
    assert_eq!(spec.parameters["properties"].as_object().unwrap().len(), 2);
}

#[tokio::test]
async fn a_tool_that_panics_or_hangs_costs_one_call() {
    let harness = Harness::new().tool(quotient).tool(hang().timeout(Duration::from_millis(20)));
    let divide = |b| Reply::call("divide", json!({ "a": 6, "b": b }));
    let (agent, model) = agent(harness, [divide(0), call("hang"), divide(3)]);
    agent.run("go").await.unwrap();
    let results = results(&model);
    assert!(results[0].starts_with("error") && results[0].contains("panicked"));
    assert!(results[1].starts_with("error: timed out"));
    assert_eq!((results[2].as_str(), quotient::call(6, 2)), ("2", 3));
}

#[tokio::test]
async fn malformed_calls_run_nothing_and_say_what_would_work() {
    let (runs, mut reply) = (Runs::default(), Reply::default());
    let huge = json!({ "text": "x".repeat(9 << 20) }).to_string();
    for (tool, arguments) in
        [("deplyo", "{}"), ("deploy", "{\"n\": "), ("deploy", "[1]"), ("deploy", &huge), ("deploy", "{}")]
    {
        reply.calls.push(Call::new("same", tool, arguments));
    }
    reply.calls[4].unfinished = true;
    let (agent, model) = agent(Harness::new().tool(runs.tool("deploy", Risk::Write)), [reply]);
    let (events, _) = watch(agent.run("go")).await;
    for (result, words) in
        results(&model).iter().zip(["Did you mean \"deploy\"", "not valid JSON", "object", "8 MB", "cut"])
    {
        assert!(result.contains(words), "{result}");
    }
    let ids =
        events.iter().filter_map(|event| if let Event::ToolResult { call, .. } = event { Some(call) } else { None });
    let ids: std::collections::HashSet<_> = ids.map(String::as_str).collect();
    assert!(ids.len() == 5 && ids.contains("same") && runs.all().is_empty());
}

#[tokio::test]
async fn read_calls_run_side_by_side_and_their_results_keep_their_order() {
    /// Waits for two others.
    #[hame::tool(risk = "read")]
    async fn meet(barrier: State<tokio::sync::Barrier>, n: u8) -> u8 {
        barrier.wait().await;
        n
    }
    let reply = (1..4).fold(Reply::default(), |reply, n| reply.and_call("meet", json!({ "n": n })));
    let (agent, model) = agent(Harness::new().tool(meet).state(tokio::sync::Barrier::new(3)), [reply]);
    agent.run("go").await.unwrap();
    assert_eq!(results(&model), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_long_result_is_cut_for_the_model_paged_on_request_and_kept_whole() {
    /// Counts.
    #[hame::tool]
    async fn count() -> String {
        (0..2_000).map(|n| format!("é{n} ")).collect()
    }
    let mut first = Reply::default();
    first.calls.push(Call::new("c1", "count", ""));
    let page = Reply::call("read_output", json!({ "call": "c1", "offset": 5_001 }));
    let (agent, model) = agent(Harness::new().tool(count), [first, page]);
    let session = agent.limits(Limits::new().tool_output_bytes(500)).session().open().await.unwrap();
    session.run("go").await.unwrap();

    let (whole, results) = (count::call().await, results(&model));
    assert!(results[0].len() < 600 && results[0].starts_with("é0 ") && results[0].ends_with("é1999 "));
    assert!(whole.contains(results[1].lines().next().unwrap()) && results[1].contains("go on with offset="));
    assert_eq!(model.requests().iter().map(|request| request.tools.len()).collect::<Vec<_>>(), [1, 2, 2]);
    let history = session.history().await.unwrap();
    assert!(matches!(&history.items[2], HistoryItem::Call(call) if call.output == whole));
}

#[tokio::test]
async fn a_named_secret_reaches_neither_model_nor_events_nor_record() {
    /// Leaks.
    #[hame::tool]
    async fn leak() -> Result<(), String> {
        Err(format!("bad token {}", env!("CARGO_MANIFEST_DIR")))
    }
    // Cargo sets this variable for tests, and setting another would race with other threads.
    let secret = env!("CARGO_MANIFEST_DIR");
    let model =
        ScriptedModel::new([call("leak")]).then_fail(ModelError::new(ModelErrorKind::BadKey, format!("not {secret}")));
    let agent = Agent::with_model(model.clone()).harness(Harness::new().tool(leak).secret("CARGO_MANIFEST_DIR"));
    let session = agent.session().open().await.unwrap();
    let (events, failed) = watch(session.run(format!("use {secret}"))).await;
    let all =
        format!("{events:?} {failed:?} {:?} {:?} {}", session.history().await, session.info().await, last_text(&model));
    assert!(!all.contains(secret) && all.contains("bad token [redacted]") && all.contains("not [redacted]"), "{all}");
}

#[tokio::test]
async fn a_typed_answer_is_sent_back_until_it_fits_but_not_for_ever() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    struct Report {
        failed: u32,
    }
    let answers = ["one", r#"{"failed": "one"}"#, "Here:\n```json\n{\"failed\": 1}\n```"];
    let (typed, model) = agent(Harness::new(), answers.map(Reply::say));
    assert_eq!(typed.output::<Report>().run("go").await.unwrap().output::<Report>().unwrap(), Report { failed: 1 });
    assert!(last_text(&model).contains("failed: \"one\" is not of type \"integer\""));

    let (stubborn, model) = agent(Harness::new(), ["no"; 9].map(Reply::say));
    assert!(stubborn.output::<Report>().run("go").await.unwrap_err().to_string().contains("output schema"));
    assert_eq!(model.requests().len(), 4);
}

#[tokio::test]
async fn a_mistake_in_the_definition_is_named_before_anything_starts() {
    let tool = |name, schema| Tool::with_schema(name, "", schema, |_, _| async { Ok(()) });
    let cases = [
        (Harness::new().tool(hang).tool(hang), "two tools"),
        (Harness::new().tool(tool("a b", json!({}))), "tools.a b"),
        (Harness::new().tool(tool("a", json!({ "required": 5 }))), "not a valid JSON Schema: required"),
        (Harness::new().tool(CommandTool::new("a", "", ["true"])), "sandbox"),
        (Harness::new().permissions(Permissions::new().deny(["bash(rm"])), "bash(rm"),
    ];
    for (harness, words) in cases {
        let (agent, model) = agent(harness, []);
        let error = agent.run("go").await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
        assert!(model.requests().is_empty());
    }
}
