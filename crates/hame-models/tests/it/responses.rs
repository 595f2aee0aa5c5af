//! The Responses API.

use serde_json::{Value, json};

use crate::conversation::start;
use crate::server::stream;

/// A stream of these items.
pub fn response(items: &[Value]) -> String {
    let mut all = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let mut started = item.clone();
        (started["arguments"], started["encrypted_content"]) = ("".into(), "partial".into());
        all.push(json!({"type": "response.output_item.added", "output_index": index, "item": started}));
        for (kind, delta) in [
            ("output_text", &item["content"][0]["text"]),
            ("reasoning_summary_text", &item["summary"][0]["text"]),
            ("function_call_arguments", &item["arguments"]),
        ] {
            all.extend(
                delta.as_str().map(
                    |delta| json!({"type": format!("response.{kind}.delta"), "output_index": index, "delta": delta}),
                ),
            );
        }
        all.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
    }
    let usage = json!({"input_tokens": 100, "output_tokens": 10, "input_tokens_details": {"cached_tokens": 64}});
    all.push(json!({"type": "response.completed", "response": {"output": items, "usage": usage}}));
    stream(&all)
}

fn items() -> Vec<Value> {
    let content = json!([{"type": "output_text", "text": "Looking.", "annotations": []}]);
    vec![
        json!({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "sealed"}),
        json!({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "phase": "commentary", "content": content}),
        json!({"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "grep", "arguments": "{\"n\":1}"}),
    ]
}

#[tokio::test]
async fn finished_items_go_back_whole_and_in_order_from_another_process() {
    let (mut conversation, server) = start("openai/test").await;
    server.plays([response(&items())]);
    assert_eq!(conversation.step().await.usage.cached_input_tokens, 64);
    assert_eq!(conversation.streamed, ("Looking.".into(), "Hm.".into()));
    conversation.reload();
    conversation.step().await;
    let body = server.last().body;
    assert_eq!(body["input"].as_array().unwrap()[1..4], items());
    assert_eq!(body["input"][4], json!({"type": "function_call_output", "call_id": "call_1", "output": "found"}));
    assert_eq!([&body["store"], &body["tools"][0]["strict"]], [false, false]);
}

#[tokio::test]
async fn reasoning_with_no_encrypted_content_is_left_out_with_the_ids_that_need_it() {
    let (mut conversation, server) = start("openai/test").await;
    let mut items = items();
    items[0]["encrypted_content"] = Value::Null;
    server.plays([response(&items)]);
    conversation.step().await;
    conversation.step().await;
    let sent = server.last().text;
    assert!(!sent.contains("\"id\"") && !sent.contains("Hm.") && sent.contains("commentary"), "{sent}");
}

#[tokio::test]
async fn an_incomplete_response_is_cut_and_items_may_come_only_at_the_end() {
    let (mut conversation, server) = start("openai/test").await;
    let mut items = items();
    items[2]["arguments"] = "{\"n\"".into();
    let response = json!({"output": items, "incomplete_details": {"reason": "max_output_tokens"}});
    server.plays([stream(&[json!({"type": "response.incomplete", "response": response})])]);
    let reply = conversation.ask().await.unwrap();
    assert!(reply.cut && reply.calls[0].unfinished && reply.text == "Looking.");
}

#[tokio::test]
async fn commentary_is_no_part_of_an_answer_and_still_goes_back() {
    let (mut conversation, server) = start("openai/test").await;
    let mut items = items();
    items[2] = items[1].clone();
    items[2]["phase"] = "final_answer".into();
    items[2]["content"][0]["text"] = "42".into();
    server.plays([response(&items), response(&items[..2])]);
    assert_eq!(conversation.step().await.text, "42");
    assert_eq!(conversation.step().await.text, "");
    assert_eq!(server.last().body["input"].as_array().unwrap()[1..4], items);
}
