//! The Messages API.

use std::sync::Arc;

use hame_core::message::Message;
use hame_models::ModelErrorKind;
use serde_json::{Value, json};

use crate::conversation::{Conversation, KEY, start, tool};
use crate::server::{Server, refusal, stream};

/// A stream of these blocks, each with its deltas.
pub fn message(blocks: &[(Value, Vec<Value>)], stop_reason: &str) -> String {
    let usage = json!({"input_tokens": 5, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 75, "output_tokens": 1});
    let mut all = vec![json!({"type": "message_start", "message": {"usage": usage}}), json!({"type": "ping"})];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        all.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        all.extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        all.push(json!({"type": "content_block_stop", "index": index}));
    }
    all.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 10}}));
    all.push(json!({"type": "message_stop"}));
    stream(&all)
}

fn text(text: &str) -> (Value, Vec<Value>) {
    (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": text})])
}

fn thinking(text: &str, signature: &str) -> (Value, Vec<Value>) {
    let deltas = vec![
        json!({"type": "thinking_delta", "thinking": text}),
        json!({"type": "signature_delta", "signature": signature}),
    ];
    (json!({"type": "thinking", "thinking": "", "signature": ""}), deltas)
}

fn call(id: &str, pieces: &[&str]) -> (Value, Vec<Value>) {
    let deltas = pieces.iter().map(|piece| json!({"type": "input_json_delta", "partial_json": piece})).collect();
    (json!({"type": "tool_use", "id": id, "name": "grep", "input": {}}), deltas)
}

async fn think(conversation: &mut Conversation, server: &Server, signature: &str) {
    server.plays([message(&[thinking("Hm.", signature), call(&signature.replace('-', "_"), &[])], "tool_use")]);
    conversation.step().await;
}

#[tokio::test]
async fn blocks_go_back_unchanged_and_in_order_from_another_process() {
    let (mut conversation, server) = start("anthropic/test").await;
    let redacted = json!({"type": "redacted_thinking", "data": "sealed"});
    let blocks = [
        thinking("Hm.", "one"),
        text("A"),
        (redacted.clone(), vec![]),
        call("a", &["", "{\"n\"", ":1}"]),
        thinking("", "two"),
        text("B"),
        call("b", &[]),
    ];
    server.plays([message(&blocks, "tool_use")]);
    let reply = conversation.step().await;
    assert_eq!((reply.usage.input_tokens, reply.usage.cached_input_tokens, reply.usage.output_tokens), (100, 75, 10));
    assert_eq!(reply.usage.cache_write_tokens, 20);
    assert_eq!(conversation.streamed, ("AB".into(), "Hm.".into()));

    conversation.reload();
    conversation.step().await;
    let seen = server.last();
    let expected = json!([
        {"type": "thinking", "thinking": "Hm.", "signature": "one"},
        {"type": "text", "text": "A"},
        redacted,
        {"type": "tool_use", "id": "a", "name": "grep", "input": {"n": 1}},
        {"type": "thinking", "thinking": "", "signature": "two"},
        {"type": "text", "text": "B"},
        {"type": "tool_use", "id": "b", "name": "grep", "input": {}},
    ]);
    assert_eq!(seen.body["messages"][1]["content"], expected);
    assert_eq!(seen.body["messages"][2]["content"][1]["tool_use_id"], "b");
    assert!(seen.head.starts_with("POST /v1/messages ") && seen.head.contains(&format!("x-api-key: {KEY}\r")));
    assert_eq!(seen.text.matches("cache_control").count(), 2);
    assert_eq!(seen.body["tools"][0]["eager_input_streaming"], true);
}

#[tokio::test]
async fn a_request_that_none_will_follow_is_not_cached() {
    let (mut conversation, server) = start("anthropic/test").await;
    conversation.one_off = true;
    conversation.step().await;
    assert!(!server.last().text.contains("cache_control"));
}

#[tokio::test]
async fn thinking_is_sent_only_behind_the_prefix_that_it_was_made_for() {
    let changes: [fn(&mut Conversation); 2] = [
        |conversation| conversation.tools.push(tool("found_later", json!({}))),
        |conversation| conversation.messages[0] = Arc::new(Message::User("A summary.".into())),
    ];
    for change in changes {
        let (mut conversation, server) = start("anthropic/test").await;
        think(&mut conversation, &server, "signed-before").await;
        change(&mut conversation);
        conversation.reload();
        think(&mut conversation, &server, "signed-after").await;
        conversation.reload();
        conversation.step().await;
        let sent = server.last().text;
        assert!(!sent.contains("signed-before") && sent.contains("signed-after"), "{sent}");
    }
}

#[tokio::test]
async fn a_refused_signature_is_dropped_and_later_ones_are_kept() {
    let (mut conversation, server) = start("anthropic/test").await;
    think(&mut conversation, &server, "signed-before").await;
    server.plays([refusal(400, "messages.1.content.0: Invalid `signature` in `thinking` block")]);
    think(&mut conversation, &server, "signed-after").await;
    conversation.step().await;
    let sent = server.last().text;
    assert!(!sent.contains("signed-before") && sent.contains("signed-after"), "{sent}");
}

#[tokio::test]
async fn an_older_model_gets_a_budget_and_a_lower_output_limit() {
    let (mut conversation, server) = start("anthropic/test").await;
    conversation.effort = Some("high");
    server.plays([
        refusal(400, "adaptive thinking is not supported on this model"),
        refusal(400, "max_tokens: 64000 > 8192"),
    ]);
    conversation.step().await;
    let (first, last) = (server.seen().remove(0).body, server.last().body);
    assert_eq!([&first["thinking"]["type"], &first["output_config"]["effort"]], ["adaptive", "high"]);
    assert_eq!([&last["max_tokens"], &last["thinking"]["budget_tokens"]], [8192, 4096]);
}

#[tokio::test]
async fn a_paused_reply_is_sent_back_and_goes_on() {
    let (mut conversation, server) = start("anthropic/test").await;
    server.plays([message(&[text("Half ")], "pause_turn")]);
    let reply = conversation.step().await;
    assert_eq!((&*reply.text, reply.usage.output_tokens), ("Half done", 20));
    assert_eq!(server.last().body["messages"][1]["role"], "assistant");
}

#[tokio::test]
async fn stop_reasons_that_void_the_reply_give_none_of_its_calls() {
    let (mut conversation, server) = start("anthropic/test").await;
    for (reason, kind) in [
        ("refusal", ModelErrorKind::Refusal),
        ("model_context_window_exceeded", ModelErrorKind::Overflow),
        ("schema_enforcement_failed", ModelErrorKind::Retry),
    ] {
        server.plays([message(&[call("a", &["{}"])], reason)]);
        assert_eq!(conversation.ask().await.unwrap_err().kind, kind);
    }
    server.plays([message(&[call("a", &["{\"n\":"])], "max_tokens")]);
    assert!(conversation.ask().await.unwrap().calls[0].unfinished);
}
