//! What a turn does with its models: whole answers, retries, fallbacks, the bill, and typed failures.

use std::time::Duration;

use hame::model::{Delta, ModelError, ModelErrorKind, Request};
use hame::*;

use crate::scripts::{Runs, agent, call, last_text, watch};

fn failure(kind: ModelErrorKind, status: u16) -> ModelError {
    let mut error = ModelError::new(kind, "No.");
    error.status = Some(status);
    error
}

fn costing(mut reply: Reply, input_tokens: u64) -> Reply {
    reply.usage = Usage::new(input_tokens, 0);
    reply
}

fn notices(events: &[Event]) -> String {
    let message =
        |event: &Event| if let Event::Notice { message, .. } = event { message.clone() } else { String::new() };
    events.iter().map(message).collect()
}

fn kind_of(result: Result<RunResult>) -> (FailureKind, Option<u16>) {
    let failure = result.unwrap_err().failure().unwrap();
    (failure.kind, failure.status)
}

#[tokio::test]
async fn a_reply_that_is_no_whole_answer_goes_back_and_at_last_fails_the_turn() {
    let mut cut = Reply::say("The three causes are: first,");
    cut.cut = true;
    let harness = || Harness::new().tool(Runs::default().tool("look", Risk::Read));
    for (flawed, feedback) in [
        (Reply::say(" "), "no answer"),
        (cut, "output limit"),
        (Reply::say("<tool_call>{\"name\": \"look\"}</tool_call>"), "written as text"),
    ] {
        let (recovering, model) = agent(harness(), vec![flawed.clone(); 3]);
        assert_eq!(recovering.run("go").await.unwrap().answer, "done");
        assert!(last_text(&model).contains(feedback));

        let (failing, _) = agent(harness(), vec![flawed.clone(); 4]);
        assert_eq!(kind_of(failing.run("go").await), (FailureKind::Incomplete, None));

        let delegating = [Reply::call("helper", json!({ "task": "Look." }))].into_iter().chain(vec![flawed; 4]);
        let (parent, _) = agent(harness().subagent(Subagent::new("helper", "Helps.")), delegating);
        assert_eq!(kind_of(parent.run("go").await), (FailureKind::Incomplete, None));
    }
}

#[tokio::test]
async fn a_failure_has_its_kind_its_status_and_its_cost() {
    for (kind, status, expected) in [
        (ModelErrorKind::BadKey, 401, FailureKind::BadKey),
        (ModelErrorKind::Busy, 429, FailureKind::RateLimit),
        (ModelErrorKind::Busy, 503, FailureKind::Unavailable),
        (ModelErrorKind::BadRequest, 404, FailureKind::BadRequest),
        (ModelErrorKind::Refusal, 400, FailureKind::Refusal),
    ] {
        let mut error = failure(kind, status);
        error.usage = Usage::new(1_000_000, 100_000);
        let agent = Agent::with_model(ScriptedModel::default().then_fail(error)).price(Price::new(2.0, 15.0));
        let error = agent.limits(Limits::new().retry_time(Duration::ZERO)).run("go").await.unwrap_err();
        assert_eq!((error.usage().input_tokens, error.cost_usd()), (1_000_000, Some(3.5)));
        assert_eq!(kind_of(Err(error)), (expected, Some(status)));
    }
}

#[tokio::test]
async fn a_guards_refusal_and_an_answer_that_never_fits_have_kinds_of_their_own() {
    struct Guard;
    #[async_trait]
    impl Hook for Guard {
        async fn pre_agent_turn(&self, _: &Context, _: &str) -> anyhow::Result<Flow<String>> {
            Ok(Flow::refuse("off topic"))
        }
    }
    let (guarded, _) = agent(Harness::new().hook(Guard), []);
    assert_eq!(kind_of(guarded.run("go").await), (FailureKind::Guard, None));
    let (strict, _) = agent(Harness::new(), vec![Reply::say("words"); 4]);
    assert_eq!(kind_of(strict.output::<u32>().run("go").await), (FailureKind::InvalidAnswer, None));
}

#[tokio::test]
async fn a_fallback_keeps_the_rest_of_the_turn_with_its_own_settings_and_price() {
    let first = ScriptedModel::new([costing(call("look"), 1_000_000)])
        .then_fail(failure(ModelErrorKind::BadKey, 401))
        .then(Reply::say("First again."));
    let spare = ScriptedModel::new([costing(call("look"), 1_000_000), costing(Reply::say("Spare."), 1_000_000)]);
    let agent = Agent::with_model(first)
        .temperature(0.5)
        .price(Price::new(1.0, 0.0))
        .fallback(ModelSpec::with_model(spare.clone()).price(Price::new(10.0, 0.0)))
        .harness(Harness::new().tool(Runs::default().tool("look", Risk::Read)));
    let session = agent.session().open().await.unwrap();
    let (events, result) = watch(session.run("go")).await;
    let result = result.unwrap();
    assert_eq!((result.answer.as_str(), result.cost_usd), ("Spare.", Some(21.0)));
    assert_eq!(notices(&events).matches("falling back").count(), 1);
    assert_eq!(spare.requests()[0].temperature, None);
    assert_eq!(session.run("more").await.unwrap().answer, "First again.");
}

#[tokio::test]
async fn a_subagent_asks_its_own_model_and_a_cost_with_an_unknown_part_is_unknown() {
    let own = ScriptedModel::new([costing(Reply::say("Found."), 10)]);
    let helper = Subagent::new("helper", "Helps.").model(ModelSpec::with_model(own.clone()));
    let (agent, model) = agent(Harness::new().subagent(helper), [Reply::call("helper", json!({ "task": "Find." }))]);
    let agent = agent.price(Price::new(1.0, 1.0));
    assert_eq!(agent.run("go").await.unwrap().cost_usd, None);
    assert_eq!((own.requests().len(), model.requests()[1].results()), (1, vec!["Found."]));
    let error = agent.limits(Limits::new().cost_usd(1.0)).check().unwrap_err();
    assert!(error.to_string().contains("needs a price"), "{error}");
}

#[tokio::test]
async fn an_overflow_in_unknown_words_is_compacted_and_another_refusal_loses_nothing() {
    let long = || Reply::say("An early finding. ".repeat(2_000));
    let refused = || failure(ModelErrorKind::BadRequest, 400);
    let model = ScriptedModel::new([long()]).then_fail(refused()).then(Reply::say("")).then(Reply::say("Short."));
    let session = Agent::with_model(model.clone().then(Reply::say("Fits."))).session().open().await.unwrap();
    session.run("one").await.unwrap();
    assert_eq!(session.run("two").await.unwrap().answer, "Fits.");
    assert!(last_text(&model).contains("Short.") && !last_text(&model).contains("early"), "an empty summary is none");

    let model = ScriptedModel::new([long()]).then_fail(refused()).then(Reply::say("Short.")).then_fail(refused());
    let session = Agent::with_model(model.clone().then(Reply::say("Mended."))).session().open().await.unwrap();
    session.run("one").await.unwrap();
    assert_eq!(kind_of(session.run("two").await), (FailureKind::BadRequest, Some(400)));
    assert_eq!(session.resume().await.unwrap().answer, "Mended.");
    assert!(last_text(&model).contains("early") && !last_text(&model).contains("Short."));
}

/// Says what it was asked, with a key of its own.
struct Parrot;

#[async_trait]
impl Model for Parrot {
    fn name(&self) -> &str {
        "parrot"
    }

    async fn reply(
        &self,
        request: Request<'_>,
        stream: &mut (dyn for<'a> FnMut(Delta<'a>) + Send),
    ) -> Result<Reply, ModelError> {
        stream(Delta::Secret("token-12345678"));
        Ok(Reply::say(request.messages[0].text()))
    }
}

#[tokio::test]
async fn a_key_that_no_variable_holds_is_redacted_too() {
    let agent = Agent::with_model(Parrot).fallback(ModelSpec::new("mistral/x").api_key("value-12345678"));
    assert!(!format!("{:?}", agent.spec()).contains("12345678"));
    assert_eq!(agent.run("token-12345678 value-12345678").await.unwrap().answer, "[redacted] [redacted]");
}

#[tokio::test]
async fn an_image_stays_with_the_session_and_never_goes_to_a_model_that_would_drop_it() {
    let image = Part::from_file("a.png", b"\x89PNG\r\n\x1a\n....IEND....").unwrap();
    let prompt = Prompt::from(["What is it?".into(), image]);
    let (agent, model) = agent(Harness::new(), [Reply::say("A dot.")]);
    let session = agent.session().open().await.unwrap();
    session.run(prompt.clone()).await.unwrap();
    session.fork("copy").await.unwrap().run("Its colour?").await.unwrap();
    assert_eq!(*model.requests()[1].messages[0], Message::UserParts(prompt.clone()));

    let error = Agent::with_model(Parrot).run(prompt).await.unwrap_err();
    assert!(error.to_string().contains("parrot does not take images"), "{error}");
}

#[test]
fn a_well_known_model_has_a_price_and_a_context_size_unless_the_agent_sets_them() {
    let known = || Agent::new("mistral-large-4").api_key("key");
    known().limits(Limits::new().cost_usd(1.0)).check().unwrap();
    assert_eq!(known().context_tokens(), Some(200_000));
    assert_eq!(known().limits(Limits::new().context_tokens(500_000)).context_tokens(), Some(500_000));
    assert_eq!(Agent::new("codestral-latest").context_tokens(), Some(128_000));
    assert_eq!(Agent::new("ollama/unknown").context_tokens(), None);
}

#[test]
fn a_mistake_in_a_models_keys_has_its_line() {
    for (keys, expected) in [
        ("headers = { 'X Team' = 'shop' }", ":2: headers: \"X Team\" is no header"),
        ("header_env_vars = { X-Token = 'sk-pasted' }", ":2: header_env_vars.X-Token:"),
        ("extra_body = { messages = [] }", ":2: extra_body: extra_body cannot set \"messages\""),
        ("api_key_env = 'KEY'\napi_key_command = ['cat', 'key']", ":3: api_key_command: give"),
        ("[limits]\nretry_seconds = -1", ":3: limits.retry_seconds: it must be at least 0"),
        ("[[fallback]]\nbase_url = 'http://localhost:1'", ":2: fallback: add `model`"),
        ("[[fallback]]\nmodel = 'ollama/b'\ntemprature = 1", ":4: unknown key \"temprature\""),
        ("[fallback]\nmodel = 'ollama/b'", "start each entry with [[fallback]]"),
        ("[subagents.scout]\ntemperature = 1", ":2: subagents.scout: add `model`"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("hame.toml");
        std::fs::write(&file, format!("model = 'ollama/a'\n{keys}")).unwrap();
        let error = Agent::from_file(file).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("pasted"), "{error}");
    }
}

#[tokio::test]
async fn a_reply_shows_the_estimate_that_it_is_billed_by() {
    let (agent, _) = agent(Harness::new(), [Reply::say("An answer that came with no usage.")]);
    let session = agent.price(Price::new(1.0, 1.0)).session().open().await.unwrap();
    let (events, result) = watch(session.run("go")).await;
    let total = result.unwrap().usage;
    assert!(total.output_tokens > 0);
    assert!(events.iter().any(|event| matches!(event, Event::Reply { usage, .. } if *usage == total)));
    let items = session.history().await.unwrap().items;
    assert!(items.iter().any(|item| matches!(item, HistoryItem::Reply { usage, .. } if *usage == total)));
}
