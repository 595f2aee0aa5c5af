//! Whatever a conversation holds, each provider gets a request that it accepts.

use hame_core::message::{Call, Message, Reply};
use serde_json::{Value, json};

use crate::conversation::{Conversation, MODELS, start};

fn add_something_awkward(conversation: &mut Conversation, random: &mut fastrand::Rng) {
    let mut reply = Reply::say(random.choice(["", " \n", "Looking \"é\"\u{0}."]).unwrap());
    for position in 0..random.usize(..3) {
        let id = random.choice(["functions.bash:", "toolu_", &"x".repeat(90)]).unwrap().to_owned();
        let name = random.choice(["grep", "", "a.b é", &"n".repeat(99)]).unwrap().to_owned();
        let arguments = random.choice(["{}", "", "[1]", "{\"a\":", "{\"a\": 1}\n", "{}{}"]).unwrap();
        reply.calls.push(Call::new(format!("{id}{}{position}", conversation.messages.len()), name, arguments));
    }
    reply.opaque = random.choice([None, Some(json!(7)), Some(json!({"version": 1, "model": "other/model"}))]).unwrap();
    conversation.add(reply, random.choice(["", "found"]).unwrap(), random.choice([None, None, Some("AAAA")]).unwrap());
    for _ in 0..random.usize(..3) {
        conversation.push(Message::User(random.choice(["", "Hurry."]).unwrap().into()));
    }
}

/// Checks the rules that are about single values, wherever those are.
fn check(model: &str, key: &str, value: &Value) {
    let plain = |text: &str| {
        (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let is_id = ["id", "call_id", "tool_call_id", "tool_use_id"].contains(&key);
    let legal = match value {
        Value::Object(members) => return members.iter().for_each(|(key, value)| check(model, key, value)),
        Value::Array(all) => {
            all.iter().for_each(|value| check(model, "", value));
            key != "content" || !all.is_empty()
        }
        Value::String(id) if is_id && model == "mistral/test" => {
            id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric())
        }
        Value::String(id) if is_id && ["anthropic/test", "openai/test"].contains(&model) => plain(id),
        Value::String(name) if key == "name" => plain(name),
        Value::String(text) if key == "arguments" => serde_json::from_str::<Value>(text).is_ok_and(|it| it.is_object()),
        Value::String(text) if key == "text" && model == "anthropic/test" => !text.trim().is_empty(),
        _ => true,
    };
    assert!(legal, "{model} would refuse {key}: {value}");
}

#[tokio::test]
async fn an_awkward_history_is_legal_only_grows_at_its_end_and_is_the_same_in_another_process() {
    let mut random = fastrand::Rng::with_seed(3);
    for model in MODELS {
        let (mut conversation, server) = start(model).await;
        let mut before = String::from("]}");
        for _ in 0..25 {
            add_something_awkward(&mut conversation, &mut random);
            conversation.ask().await.unwrap();
            let sent = server.last().text;
            assert!(sent.starts_with(before.strip_suffix("]}").unwrap()));
            before = sent;
        }
        conversation.reload();
        conversation.ask().await.unwrap();
        let seen = server.last();
        assert_eq!(seen.text, before);
        check(model, "", &seen.body);
        if model == "mistral/test" {
            let messages = seen.body["messages"].as_array().unwrap();
            assert!(messages.windows(2).all(|pair| pair[0]["role"] != "tool" || pair[1]["role"] != "user"));
            assert!(messages.iter().all(|message| !message["content"].is_null() || message["tool_calls"].is_array()));
        }
    }
}

#[tokio::test]
async fn a_message_is_encoded_once_and_a_connection_is_used_again() {
    for model in MODELS {
        let (mut conversation, server) = start(model).await;
        conversation.step().await;
        // The runtime never does this without emptying the cache, so it shows whether the message is read again.
        conversation.messages[0] = Message::User("encoded twice".into()).into();
        for _ in 0..10 {
            conversation.step().await;
        }
        assert!(!server.last().text.contains("encoded twice"));
        assert!(server.connections() < 5);
    }
}
