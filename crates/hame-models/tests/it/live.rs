//! A tool round trip with real models, for those who have keys. `docs/models.md` has the command.

use std::sync::Arc;

use hame_core::message::ToolSpec;
use hame_models::Endpoint;
use serde_json::json;

use crate::conversation::Conversation;

#[tokio::test]
#[ignore = "needs HAME_LIVE_MODELS and the providers' keys, and costs money"]
async fn a_real_model_calls_a_tool_and_answers_from_its_result() {
    let names = std::env::var("HAME_LIVE_MODELS").expect("HAME_LIVE_MODELS names the models, with commas between them");
    let endpoint = Endpoint {
        base_url: std::env::var("HAME_LIVE_BASE_URL").ok(),
        api_key_env: std::env::var("HAME_LIVE_API_KEY_ENV").ok(),
        ..Endpoint::default()
    };
    for name in names.split(',').map(str::trim) {
        let model = hame_models::open(name, &endpoint).unwrap();
        let mut conversation = Conversation::new(model, "What is the weather in Paris?");
        let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
        conversation.tools = vec![Arc::new(ToolSpec::new("get_weather", "Current weather in a city.", parameters))];
        conversation.effort = std::env::var("HAME_LIVE_EFFORT").ok().map(|effort| &*effort.leak());

        let reply = conversation.ask().await.unwrap();
        assert!(reply.calls.iter().any(|call| call.arguments.contains("Paris")), "{name}: {reply:?}");
        conversation.add(reply, "17 degrees and foggy", None);
        conversation.reload();
        let answer = conversation.ask().await.unwrap();
        assert!(answer.text.contains("17") && answer.usage.input_tokens > 0, "{name}: {answer:?}");
    }
}
