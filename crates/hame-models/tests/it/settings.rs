//! Keys, headers, the extra body and the output limit; and the table of well-known models.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hame_core::message::Usage;
use hame_models::{ApiKey, Endpoint, ModelErrorKind, known};
use serde_json::{Value, json};

use crate::conversation::{Conversation, KEY, KEY_VARIABLE, start};
use crate::server::{Server, refusal};

async fn start_with(name: &str, endpoint: Endpoint) -> (Conversation, Server) {
    let server = Server::start(None).await;
    let endpoint = Endpoint { base_url: Some(format!("http://127.0.0.1:{}/v1", server.port)), ..endpoint };
    (Conversation::new(hame_models::open(name, &endpoint).unwrap(), "go"), server)
}

fn with_key(key: ApiKey) -> Endpoint {
    Endpoint { api_key: Some(key), ..Endpoint::default() }
}

fn shell(line: &str) -> ApiKey {
    ApiKey::Command { words: vec!["sh".into(), "-c".into(), line.into()], folder: None }
}

fn keys_seen(server: &Server) -> Vec<String> {
    let key = |head: &str| head.lines().find_map(|line| line.strip_prefix("authorization: Bearer ")).map(String::from);
    server.seen().iter().filter_map(|seen| key(&seen.head)).collect()
}

#[tokio::test]
async fn a_command_runs_once_and_again_after_a_401_and_its_key_is_never_shown() {
    let runs = tempfile::NamedTempFile::new().unwrap();
    let line = format!("echo >> {0}; echo token-$(($(wc -l < {0})))", runs.path().display());
    let (mut conversation, server) = start_with("openai/test", with_key(shell(&line))).await;
    conversation.step().await;
    server.plays([refusal(401, "expired")]);
    conversation.step().await;
    conversation.step().await;
    assert_eq!(keys_seen(&server), ["token-1", "token-1", "token-2", "token-2"]);

    server.plays([refusal(401, "no"), refusal(401, "token-3 is wrong")]);
    let error = conversation.ask().await.unwrap_err();
    assert_eq!((error.kind, error.status), (ModelErrorKind::BadKey, Some(401)));
    assert!(error.message.contains("api_key_command") && !error.message.contains("token-3"), "{error}");
    assert_eq!(conversation.secrets, keys_seen(&server));
}

#[tokio::test]
async fn a_command_that_gives_no_key_sends_nothing_and_says_why() {
    for (key, cause) in [
        (shell("echo log in first >&2; exit 3"), "log in first"),
        (shell("true"), "empty"),
        (shell("echo one; echo two"), "one line"),
        (ApiKey::Command { words: vec!["no-such-program".into()], folder: None }, "cannot run no-such-program"),
    ] {
        let (mut conversation, server) = start_with("compatible/test", with_key(key)).await;
        let error = conversation.ask().await.unwrap_err();
        assert!(error.kind == ModelErrorKind::BadKey && error.message.contains(cause), "{error}");
        assert!(server.seen().is_empty());
    }
}

#[tokio::test]
async fn a_function_is_asked_before_each_request() {
    let calls = Arc::new(AtomicU32::new(0));
    let key = ApiKey::Function(Arc::new(move |_| {
        let number = calls.fetch_add(1, Ordering::Relaxed);
        Box::pin(async move { Ok(format!("token-{number}")) })
    }));
    let (mut conversation, server) = start_with("mistral/test", with_key(key)).await;
    conversation.step().await;
    conversation.step().await;
    assert_eq!(keys_seen(&server), ["token-0", "token-1"]);
}

#[tokio::test]
async fn a_header_can_carry_the_key_and_is_then_never_shown() {
    let endpoint = Endpoint {
        headers: [("Anthropic-Version".into(), "2030-01-01".into())].into(),
        header_env_vars: [("Authorization".into(), KEY_VARIABLE.into())].into(),
        ..Endpoint::default()
    };
    let (mut conversation, server) = start_with("anthropic/test", endpoint).await;
    server.plays([refusal(403, &format!("{KEY} may not"))]);
    assert!(!conversation.ask().await.unwrap_err().message.contains(KEY));
    let head = server.last().head;
    assert!(head.contains(&format!("authorization: {KEY}\r")), "{head}");
    assert!(head.contains("2030-01-01") && !head.contains("2023-06-01"), "{head}");
}

#[tokio::test]
async fn the_extra_body_adds_merges_replaces_and_removes() {
    let extra = json!({"top_k": 7, "reasoning": {"summary": "detailed"}, "store": true, "include": null});
    let endpoint = Endpoint { extra_body: extra.as_object().unwrap().clone(), ..with_key(ApiKey::Value("k".into())) };
    let (mut conversation, server) = start_with("openai/test", endpoint).await;
    conversation.effort = Some("low");
    conversation.step().await;
    let seen = server.last();
    assert_eq!(
        [&seen.body["top_k"], &seen.body["store"], &seen.body["include"]],
        [&json!(7), &json!(true), &Value::Null]
    );
    assert_eq!(seen.body["reasoning"], json!({"effort": "low", "summary": "detailed"}));
    assert_eq!(seen.text.matches("\"store\"").count(), 1);
}

#[tokio::test]
async fn the_output_limit_has_each_providers_name() {
    for (model, refused, member) in [
        ("mistral/test", None, "max_tokens"),
        ("anthropic/test", None, "max_tokens"),
        ("openai/test", None, "max_output_tokens"),
        (
            "compatible/test",
            Some("'max_tokens' is not supported. Use 'max_completion_tokens'."),
            "max_completion_tokens",
        ),
    ] {
        let (mut conversation, server) = start(model).await;
        conversation.max_output_tokens = Some(321);
        server.plays(refused.map(|words| refusal(400, words)));
        conversation.step().await;
        assert_eq!(server.last().body[member], 321, "{model}");
    }
}

#[tokio::test]
async fn a_model_that_always_thinks_gets_the_lowest_effort_in_place_of_none() {
    for (model, words, pointer) in [
        ("anthropic/test", "\"thinking.type.disabled\" is not supported. Use adaptive.", "/output_config/effort"),
        ("mistral/test", "reasoning_effort none is not supported for this model", "/reasoning_effort"),
        ("openai/test", "Unsupported value: 'none' is not supported with this model", "/reasoning/effort"),
    ] {
        let (mut conversation, server) = start(model).await;
        conversation.effort = Some("none");
        server.plays([refusal(400, words)]);
        conversation.step().await;
        assert_eq!(server.last().body.pointer(pointer).unwrap(), "low");
        assert!(conversation.notices[0].contains("\"low\""));
    }
}

#[test]
fn a_well_known_model_is_priced_with_its_cache_and_its_tier() {
    let dollars = |name, input, cached, written, output| {
        let mut usage = Usage::new(input, output);
        usage.cached_input_tokens = cached;
        usage.cache_write_tokens = written;
        known(name).unwrap().rates.nano_usd(usage) as f64 / 1e9
    };
    assert_eq!(dollars("mistral-large-4", 1_000_000, 0, 0, 1_000_000), 2.8);
    assert_eq!(dollars("anthropic/claude-haiku-4-5-20251001", 3_000_000, 1_000_000, 1_000_000, 0), 2.35);
    assert_eq!(dollars("openrouter/anthropic/claude-sonnet-5.6", 0, 0, 0, 100_000), 1.0);
    assert_eq!(dollars("openai/gpt-6.2-sol", 272_000, 0, 0, 100_000), 1.544);
    assert_eq!(dollars("openai/gpt-6.2-sol", 300_000, 0, 0, 100_000), 2.7);
    for unknown in ["ollama/mistral-large-4", "anthropic/claude-sonnet-5-6-x", "openrouter/openrouter/auto"] {
        assert_eq!(known(unknown), None);
    }
}
