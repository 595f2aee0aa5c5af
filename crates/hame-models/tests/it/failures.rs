//! Every provider's errors come out as the same few kinds.

use std::time::{Duration, SystemTime};

use hame_core::message::Message;
use hame_models::ModelErrorKind::{BadKey, BadRequest, Busy, Overflow, Refusal, Retry};
use serde_json::{Value, json};

use crate::conversation::{KEY, KEY_VARIABLE, MODELS, start};
use crate::server::{answer, delta, events, finish, refusal, stream};

#[tokio::test]
async fn statuses_and_words_decide_the_kind_and_the_words_are_kept() {
    let (mut conversation, server) = start("mistral/test").await;
    for (status, words, kind) in [
        (408, "Timeout", Retry),
        (429, "Too many tokens for the maximum context length of this minute", Busy),
        (529, "Overloaded", Busy),
        (500, "The template failed", Retry),
        (429, "You exceeded your current quota (insufficient_quota)", BadRequest),
        (429, "Request too large for m on tokens per min (TPM): Limit 9000, Requested 9900.", Overflow),
        (400, "The call could not be read (tool_use_failed)", Retry),
        (400, "The number of tokens to keep is greater than the context length", Overflow),
        (400, "Your request exceeded model token limit: 9000", Overflow),
        (400, "Prompt contains 9 tokens, too large for model with 8 maximum context length", Overflow),
        (400, "prompt is too long: 9 tokens > 8 maximum", Overflow),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", Overflow),
        (500, "the request exceeds the available context size", Overflow),
        (413, "Payload", Overflow),
        (401, "Unauthorized", BadKey),
        (400, "API key not valid. Please pass a valid API key.", BadKey),
        (400, "content_policy_violation", Refusal),
        (404, "No such model", BadRequest),
    ] {
        let bodies = [
            json!({"object": "error", "message": words, "code": "1300"}),
            json!([{"error": {"message": words}}]),
            json!({"error": {"message": "Provider returned error", "metadata": {"raw": words}}}),
            json!({"message": {"detail": [{"loc": ["body"], "msg": words}]}}),
        ];
        for body in bodies.iter().map(Value::to_string).chain([words.into()]) {
            server.plays([answer(status, "", &body)]);
            let error = conversation.ask().await.unwrap_err();
            assert!(error.kind == kind && error.message.contains(words), "{body}: {error:?}");
            assert_eq!(error.status, Some(status));
        }
    }
    assert_eq!(server.seen().len(), 90, "each is asked once");
}

#[tokio::test]
async fn a_bad_key_is_named_by_its_variable_and_never_shown() {
    let (mut conversation, server) = start("compatible/test").await;
    server.plays([refusal(401, &format!("Incorrect key \u{1b}[2J{KEY} {}", "é".repeat(9000)))]);
    let message = conversation.ask().await.unwrap_err().message;
    assert!(message.contains(KEY_VARIABLE) && !message.contains(KEY) && !message.contains('\u{1b}'), "{message}");
    assert!(message.len() < 2200);
}

#[tokio::test]
async fn the_wait_is_read_in_every_spelling() {
    let (mut conversation, server) = start("gemini/test").await;
    let date = format!("retry-after: {}\r\n", httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600)));
    let in_body = json!([{"error": {"message": "Quota", "details": [{"retryDelay": "7s"}]}}]).to_string();
    for (headers, body, milliseconds) in [
        ("retry-after: 1.5\r\n", "", 1500..1501),
        ("retry-after: 1\r\nretry-after-ms: 250\r\n", "", 250..251),
        (&date, "", 3_000_000..3_600_001),
        ("retry-after: 1e400\r\n", "", 3_600_000..u128::MAX),
        ("retry-after: NaN\r\n", &in_body, 7000..7001),
    ] {
        server.plays([answer(429, headers, body)]);
        let wait = conversation.ask().await.unwrap_err().retry_after.unwrap();
        assert!(milliseconds.contains(&wait.as_millis()), "{headers}: {wait:?}");
    }
    server.plays([answer(503, "x-should-retry: false\r\n", ""), answer(400, "x-should-retry: true\r\n", "")]);
    assert_eq!(conversation.ask().await.unwrap_err().kind, BadRequest);
    assert_eq!(conversation.ask().await.unwrap_err().kind, Retry);
}

#[tokio::test]
async fn a_failure_after_a_200_is_a_failure() {
    let begun = delta(json!({"content": "dead words"}));
    let failed = |code| json!({"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}});
    for (model, played, kind) in [
        ("compatible/test", stream(&[begun.clone(), json!({"error": {"code": 502, "message": "Upstream"}})]), Busy),
        ("compatible/test", stream(std::slice::from_ref(&begun)), Retry),
        ("compatible/test", answer(200, "", "data: [DONE]\n\n"), Retry),
        ("compatible/test", answer(200, "", format!("data: {{\"cho\n\n{}", events(&[finish("stop")]))), Retry),
        ("compatible/test", "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 99\r\n\r\ndata: {".into(), Retry),
        ("compatible/test", answer(200, "content-type: text/html\r\n", "<html>"), BadRequest),
        ("compatible/test", stream(&[finish("content_filter")]), Refusal),
        ("compatible/test", stream(&[delta(json!({"refusal": "No."})), finish("stop")]), Refusal),
        ("compatible/test", stream(&[finish("malformed_function_call")]), Retry),
        ("compatible/test", stream(&[finish("model_context_window_exceeded")]), Overflow),
        ("compatible/test", stream(&[begun.clone(), finish("RECITATION")]), Refusal),
        ("compatible/test", answer(200, "", "error: {\"message\": \"the prompt is too long\"}\n\n"), Overflow),
        ("mistral/test", stream(&[begun.clone(), finish("error")]), Retry),
        ("mistral/test", stream(&[begun.clone(), finish("model_length")]), Overflow),
        ("mistral/test", stream(&[json!({"object": "error", "message": "Busy"}), finish("stop")]), Retry),
        ("anthropic/test", stream(&[json!({"type": "error", "error": {"type": "overloaded_error"}})]), Busy),
        ("anthropic/test", stream(&[json!({"type": "message_start"})]), Retry),
        ("openai/test", stream(&[failed("server_error")]), Retry),
        ("openai/test", stream(&[failed("bio_policy")]), Refusal),
        (
            "openai/test",
            stream(&[json!({"type": "error", "code": "context_length_exceeded", "message": "No."})]),
            Overflow,
        ),
    ] {
        let (mut conversation, server) = start(model).await;
        server.plays([played.clone()]);
        assert_eq!(conversation.ask().await.unwrap_err().kind, kind, "{played}");
    }
}

#[tokio::test]
async fn a_429_with_the_whole_budget_left_is_an_overflow_only_if_the_request_could_be_above_it() {
    let (mut conversation, server) = start("mistral/test").await;
    conversation.push(Message::User("word ".repeat(8_000)));
    for (limit, remaining, kind) in [(9_000, 9_000, Overflow), (9_000, 100, Busy), (500_000, 500_000, Busy)] {
        let headers =
            format!("x-ratelimit-limit-tokens-minute: {limit}\r\nx-ratelimit-remaining-tokens-minute: {remaining}\r\n");
        server.plays([answer(429, &headers, "Rate limit exceeded")]);
        let error = conversation.ask().await.unwrap_err();
        assert_eq!((error.kind, error.context_tokens), (kind, (kind == Overflow).then_some(limit)));
    }
}

#[tokio::test]
async fn a_failed_attempt_says_what_it_used() {
    let counts = json!({"input_tokens": 90, "output_tokens": 7});
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 90, "completion_tokens": 7}});
    for (model, played, used) in [
        ("compatible/test", stream(&[finish("error"), usage.clone()]), (90, 7)),
        ("compatible/test", stream(&[finish("content_filter"), usage]), (90, 7)),
        ("compatible/test", stream(&[delta(json!({"content": "x".repeat(400)}))]), (0, 100)),
        ("compatible/test", refusal(503, "No."), (0, 0)),
        ("anthropic/test", stream(&[json!({"type": "message_start", "message": {"usage": counts}})]), (90, 7)),
        ("anthropic/test", crate::anthropic::message(&[], "refusal"), (100, 10)),
        ("openai/test", stream(&[json!({"type": "response.failed", "response": {"usage": counts}})]), (90, 7)),
    ] {
        let (mut conversation, server) = start(model).await;
        server.plays([played.clone()]);
        let usage = conversation.ask().await.unwrap_err().usage;
        assert_eq!((usage.input_tokens, usage.output_tokens), used, "{played}");
    }
}

#[tokio::test]
async fn a_reply_beyond_the_limit_is_refused() {
    let (mut conversation, server) = start("compatible/test").await;
    let endless = "x".repeat(2 * hame_core::size::REPLY + 1);
    server.plays([answer(200, "", format!("data: {endless}"))]);
    let error = conversation.ask().await.unwrap_err();
    assert!(error.kind == BadRequest && error.message.contains("32 MB"), "{error}");
}

/// A value of any shape, out of the keys and words that the readers look for.
fn noise(random: &mut fastrand::Rng, depth: u8) -> Value {
    const KEYS: &str = "type choices delta content tool_calls function name arguments id index output_index item \
        content_block text thinking signature usage prompt_tokens input_tokens response output reasoning_details";
    const WORDS: &str = "text thinking tool_use message function_call reasoning content_block_start content_block_delta \
        signature_delta input_json_delta response.output_item.added response.output_item.done é {}";
    let pick =
        |random: &mut fastrand::Rng, all: &'static str| random.choice(all.split(' ').collect::<Vec<_>>()).unwrap();
    match random.u8(if depth == 0 {
        0..4
    } else if depth == 4 {
        7..8
    } else {
        0..8
    }) {
        0 => random.choice([json!(null), json!(0), json!(-1.5), json!(u64::MAX)]).unwrap(),
        1..4 => pick(random, WORDS).into(),
        4 => json!([noise(random, depth - 1)]),
        _ => (0..8).map(|_| (pick(random, KEYS), noise(random, depth - 1))).collect(),
    }
}

#[tokio::test]
async fn no_stream_panics_and_whatever_it_gives_can_be_sent_back() {
    let mut random = fastrand::Rng::with_seed(2);
    for model in &MODELS[..3] {
        let (mut conversation, server) = start(model).await;
        for _ in 0..60 {
            let all: Vec<_> = (0..3).map(|_| noise(&mut random, 4)).collect();
            server.plays([answer(200, "", events(&all) + "data: [DONE]\n\n")]);
            if let Ok(reply) = conversation.ask().await {
                conversation.add(reply, "found", None);
            }
        }
        assert_eq!(conversation.step().await.text, "done");
    }
}
