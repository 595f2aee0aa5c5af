//! Chat completions and its dialects.

use hame_core::message::{Message, Reply};
use serde_json::{Value, json};

use crate::conversation::{start, tool};
use crate::server::{answer, delta, events, finish, refusal, stream};

fn piece(index: Option<u8>, id: &str, name: &str, arguments: impl Into<Value>) -> Value {
    delta(
        json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments.into()}}]}),
    )
}

#[tokio::test]
async fn two_calls_are_told_apart_however_they_are_numbered() {
    let (a, b, zero, one) = (r#"{"n":1}"#, r#"{"n":2}"#, Some(0), Some(1));
    let (head, a_tail, b_tail) = (&a[..5], &a[5..], &b[5..]);
    let cases = [
        vec![piece(zero, "a", "grep", a), piece(one, "b", "grep", b)],
        vec![piece(zero, "", "grep", a), piece(one, "", "grep", b)],
        vec![piece(zero, "a", "grep", a), piece(one, "a", "grep", b)],
        vec![piece(zero, "a", "grep", a), piece(zero, "b", "grep", b)],
        vec![piece(zero, "null", "grep", a), piece(zero, "null", "grep", b)],
        vec![piece(None, "", "grep", a), piece(None, "", "grep", b)],
        vec![piece(None, "a", "grep", json!({"n": 1})), piece(None, "a", "grep", json!({"n": 2}))],
        vec![
            piece(zero, "a", "grep", head),
            piece(one, "b", "grep", head),
            piece(zero, "", "", a_tail),
            piece(one, "", "", b_tail),
        ],
        vec![
            piece(None, "a", "grep", head),
            piece(None, "b", "grep", head),
            piece(None, "a", "", a_tail),
            piece(None, "b", "", b_tail),
        ],
        vec![
            piece(zero, "a", "grep", head),
            piece(zero, "a", "grep", a_tail),
            piece(one, "b", "grep", b),
            piece(one, "b", "grep", ""),
        ],
        vec![piece(zero, "a", "grep", head), piece(zero, "x", "", a_tail), piece(one, "b", "grep", b)],
        vec![piece(zero, "a", "gr", ""), piece(zero, "", "ep", ""), piece(zero, "", "", a), piece(one, "b", "grep", b)],
    ];
    let (mut conversation, server) = start("compatible/test").await;
    for mut case in cases {
        case.push(finish("stop"));
        server.plays([stream(&case)]);
        let reply = conversation.ask().await.unwrap();
        let calls: Vec<_> = reply.calls.iter().map(|call| (&*call.tool, &*call.arguments)).collect();
        assert_eq!(calls, [("grep", a), ("grep", b)], "{case:?}");
    }
}

#[tokio::test]
async fn a_call_that_a_stream_restates_comes_once() {
    let (whole, zero) = (r#"{"n":1}"#, Some(0));
    let (mut conversation, server) = start("compatible/test").await;
    for mut case in [
        vec![piece(zero, "a", "grep", whole), piece(zero, "a", "grep", whole)],
        vec![piece(zero, "", "grep", whole), piece(zero, "", "grep", whole)],
        vec![piece(zero, "a", "grep", whole), piece(Some(1), "a", "grep", r#"{"n": 1}"#)],
        vec![piece(zero, "a", "grep", &whole[..3]), piece(zero, "", "", &whole[3..]), piece(None, "a", "grep", whole)],
        vec![piece(zero, "a", "grep", whole), piece(zero, "", "", whole)],
    ] {
        case.push(finish("tool_calls"));
        server.plays([stream(&case)]);
        let calls = conversation.ask().await.unwrap().calls;
        assert_eq!(calls.iter().map(|call| &*call.arguments).collect::<Vec<_>>(), [whole], "{case:?}");
    }
    server.plays([stream(&[piece(zero, "a", "grep", whole), piece(Some(1), "b", "grep", whole), finish("stop")])]);
    assert_eq!(conversation.ask().await.unwrap().calls.len(), 2, "the model did make two");
}

#[tokio::test]
async fn reasoning_between_tags_is_no_part_of_the_text_and_goes_back_as_it_came() {
    let tagged = "<think>Hm.\n</think>\n\nFour.";
    let quoted = "```\nHm.\n</think>\n```";
    for (said, reasoning, text, sent_back) in [
        (tagged, "Hm.\n", "Four.", tagged),
        ("Hm.\n</think>\n\nFour.", "Hm.\n", "Four.", tagged),
        (quoted, "", quoted, quoted),
    ] {
        let (mut conversation, server) = start("compatible/test").await;
        let (start, rest) = said.split_at(3);
        server.plays([stream(&[delta(json!({"content": start})), delta(json!({"content": rest})), finish("stop")])]);
        let reply = conversation.step().await;
        assert_eq!((&*reply.reasoning, &*reply.text), (reasoning, text));
        conversation.step().await;
        assert_eq!(server.last().body["messages"][2]["content"], sent_back);
    }
}

#[tokio::test]
async fn gemini_gets_names_and_results_that_it_takes() {
    let (mut conversation, server) = start("gemini/test").await;
    conversation.tools = vec![tool("1password__find", json!({}))];
    server.plays([stream(&[piece(None, "a", "_1password__find", "{}"), finish("stop")])]);
    let reply = conversation.ask().await.unwrap();
    assert_eq!(reply.calls[0].tool, "1password__find");
    conversation.add(reply, r##"{"$ref": "#/a"}"##, None);
    conversation.step().await;
    let seen = server.last();
    assert!(!seen.text.contains("\"1password"), "{}", seen.text);
    assert!(serde_json::from_str::<Value>(seen.body["messages"][3]["content"].as_str().unwrap()).is_err());
}

#[tokio::test]
async fn the_output_limit_leaves_only_the_cut_call_unfinished() {
    let (mut conversation, server) = start("compatible/test").await;
    for cut in ["", r#"{"n":"#] {
        server.plays([stream(&[piece(Some(0), "a", "grep", ""), piece(Some(1), "b", "grep", cut), finish("length")])]);
        let reply = conversation.ask().await.unwrap();
        assert!(reply.cut && !reply.calls[0].unfinished && reply.calls[1].unfinished);
        assert_eq!(reply.calls[0].arguments, "{}");
    }
}

#[tokio::test]
async fn usage_is_read_from_a_last_chunk_with_no_choices() {
    let (mut conversation, server) = start("compatible/test").await;
    for usage in [
        json!({"prompt_tokens": 90, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 64}}),
        json!({"prompt_tokens": 90, "completion_tokens": 7, "prompt_cache_hit_tokens": 64, "prompt_tokens_details": null}),
        json!({"prompt_tokens": 90, "completion_tokens": 2, "total_tokens": 97, "num_cached_tokens": 64}),
    ] {
        server.plays([stream(&[finish("stop"), json!({"choices": [], "usage": usage})])]);
        let usage = conversation.ask().await.unwrap().usage;
        assert_eq!((usage.input_tokens, usage.cached_input_tokens, usage.output_tokens), (90, 64, 7));
    }
    assert_eq!(server.last().body["stream_options"]["include_usage"], true);
}

#[tokio::test]
async fn loose_servers_still_give_a_reply() {
    let said = events(&[delta(json!({"content": "hi"}))]);
    let whole = json!({"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]});
    let (mut conversation, server) = start("compatible/test").await;
    for case in [
        answer(200, "", format!("{said}data: [DONE]")),
        answer(200, "", format!("data: ping\n\ndata:\n\n{said}{}", events(&[finish("eos")]))),
        answer(200, "content-type: application/json\r\n", format!("{said}data: [DONE]\n\n")),
        answer(200, "content-type: application/json\r\n", whole),
        // The body never ends.
        format!("HTTP/1.1 200 OK\r\n\r\n{said}data: [DONE]\n\n"),
    ] {
        server.plays([case.clone()]);
        assert_eq!(conversation.ask().await.unwrap().text, "hi", "{case}");
    }
    server.plays([answer(200, "", "data: {\"choices\":[{\"delta\":{\"content\":\"a\\ud83d\"}}]}\n\ndata: [DONE]\n\n")]);
    assert!(conversation.ask().await.unwrap().text.starts_with("a\u{fffd}"));
}

#[tokio::test]
async fn mistral_gets_its_thinking_back_and_only_fields_that_it_knows() {
    let (mut conversation, server) = start("test").await;
    let thinking = |text| json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
    let mut signed = thinking("m.");
    signed["signature"] = "signed".into();
    server.plays([stream(&[
        delta(json!({"content": [thinking("H")]})),
        delta(json!({"content": [signed, {"type": "text", "text": "Look"}]})),
        delta(json!({"content": "ing."})),
        piece(None, "a1B2c3D4e", "grep", json!({})),
        finish("tool_calls"),
    ])]);
    let reply = conversation.step().await;
    assert_eq!(conversation.streamed, ("Looking.".into(), "Hm.".into()));
    assert_eq!(reply, serde_json::from_str::<Reply>(include_str!("../fixtures/reply-v1.json")).unwrap());

    conversation.push(Message::User("Hurry.".into()));
    conversation.step().await;
    let body = server.last().body;
    let keys: Vec<_> = body.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["model", "stream", "stream_options", "prompt_cache_key", "tools", "messages"]);
    let roles: Vec<_> = body["messages"].as_array().unwrap().iter().map(|message| &message["role"]).collect();
    assert_eq!(roles, ["system", "user", "assistant", "tool", "assistant", "user"]);
    let mut thought = thinking("Hm.");
    thought["signature"] = "signed".into();
    assert_eq!(body["messages"][2]["content"], json!([thought, {"type": "text", "text": "Looking."}]));
}

#[tokio::test]
async fn an_opaque_part_of_a_newer_version_is_not_sent() {
    let (mut conversation, server) = start("mistral/test").await;
    let newer = include_str!("../fixtures/reply-v1.json").replace(r#""version": 1"#, r#""version": 2"#);
    conversation.add(serde_json::from_str(&newer).unwrap(), "found", None);
    conversation.step().await;
    assert_eq!(server.last().body["messages"][2]["content"], "Looking.");
}

#[tokio::test]
async fn gemini_gets_each_signature_back_and_a_stand_in_for_foreign_calls() {
    let extra = json!({"google": {"thought_signature": "signed"}});
    let (call, alone) = (piece(None, "", "grep", "{}"), delta(json!({"tool_calls": [{"extra_content": extra}]})));
    let loose = delta(json!({"extra_content": extra}));
    for case in [[&call, &alone, &call], [&alone, &call, &call], [&call, &call, &loose]] {
        let (mut conversation, server) = start("gemini/test").await;
        conversation.add(Reply::call("grep", json!({})), "found", None);
        server.plays([stream(&[case[0].clone(), case[1].clone(), case[2].clone(), finish("stop")])]);
        conversation.step().await;
        conversation.reload();
        conversation.step().await;
        let messages = &server.last().body["messages"];
        let foreign = &messages[2]["tool_calls"][0]["extra_content"]["google"]["thought_signature"];
        assert_eq!(foreign, "skip_thought_signature_validator");
        assert_eq!(messages[4]["tool_calls"][0]["extra_content"], extra);
        assert_eq!(messages[4]["tool_calls"][1]["extra_content"], Value::Null);
    }
}

#[tokio::test]
async fn openrouter_gets_its_reasoning_details_back_whole() {
    let (mut conversation, server) = start("openrouter/anthropic/test").await;
    conversation.effort = Some("high");
    let text = |text, signature: Option<&str>| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let sealed = json!({"type": "reasoning.encrypted", "index": 1, "data": "sealed"});
    server.plays([stream(&[
        delta(json!({"reasoning": "H", "reasoning_details": [text("H", None)]})),
        delta(json!({"reasoning": "m.", "reasoning_details": [text("m.", Some("signed")), sealed]})),
        piece(Some(0), "a", "grep", "{}"),
        finish("tool_calls"),
    ])]);
    assert_eq!(conversation.step().await.reasoning, "Hm.");
    conversation.step().await;
    let body = server.last().body;
    assert_eq!(body["messages"][2]["reasoning_details"], json!([text("Hm.", Some("signed")), sealed]));
    assert_eq!(
        (&body["reasoning"], &body["cache_control"]),
        (&json!({"effort": "high"}), &json!({"type": "ephemeral"}))
    );
}

#[tokio::test]
async fn deepseek_gets_reasoning_content_on_every_reply_even_under_another_name() {
    let demand = refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.");
    for (model, refusals) in [("compatible/deepseek-chat", None), ("compatible/test", Some(demand))] {
        let (mut conversation, server) = start(model).await;
        let call = piece(Some(0), "", "grep", "{}");
        server.plays([stream(&[
            delta(json!({"reasoning_content": "Hm.", "reasoning": "Hm."})),
            call.clone(),
            finish("stop"),
        ])]);
        server.plays([stream(&[call, finish("stop")])].into_iter().chain(refusals));
        for _ in 0..3 {
            conversation.step().await;
        }
        let messages = &server.last().body["messages"];
        assert_eq!([&messages[2]["reasoning_content"], &messages[4]["reasoning_content"]], ["Hm.", ""]);
    }
}

#[tokio::test]
async fn a_refused_option_is_dropped_for_later_conversations_too() {
    let (mut conversation, server) = start("compatible/test").await;
    let detail =
        json!({"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"], "msg": "Not permitted"}]});
    server.plays([answer(422, "", detail)]);
    conversation.step().await;
    conversation.reload();
    conversation.step().await;
    let asked: Vec<_> = server.seen().iter().map(|seen| seen.text.contains("stream_options")).collect();
    assert_eq!(asked, [true, false, false]);
}

#[tokio::test]
async fn a_template_that_wants_roles_to_alternate_gets_them_so() {
    let (mut conversation, server) = start("ollama/test").await;
    conversation.push(Message::User("Well?".into()));
    server.plays([refusal(500, "Conversation roles must alternate user/assistant/user/assistant/...")]);
    conversation.step().await;
    assert_eq!(server.last().body["messages"][2]["role"], "assistant");
}
