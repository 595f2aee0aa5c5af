//! A server that cuts the conversation and reports no error.

use hame_core::message::Reply;
use hame_models::{ModelError, ModelErrorKind};
use serde_json::json;

use crate::conversation::start;
use crate::server::{delta, finish, stream};

/// Takes steps that add about 1,000 tokens each, while the server gives these counts of input.
async fn steps(model: &str, window: Option<u64>, counts: &[u64]) -> (Result<Reply, ModelError>, Option<u64>) {
    let (mut conversation, server) = start(model).await;
    server.runs(json!({"models": [{"name": "test:latest", "context_length": window}]}));
    let mut last = Ok(Reply::default());
    for count in counts {
        last.expect("only the last step may fail");
        conversation.add(Reply::call("grep", json!({})), &"word ".repeat(800), None);
        let usage = json!({"choices": [], "usage": {"prompt_tokens": count, "completion_tokens": 5}});
        server.plays([stream(&[delta(json!({"content": "Hm."})), finish("stop"), usage])]);
        last = conversation.ask().await;
    }
    assert_eq!(last.is_err(), conversation.notices.iter().any(|notice| notice.contains("OLLAMA_CONTEXT_LENGTH")));
    (last, conversation.model.context_tokens())
}

#[tokio::test]
async fn a_count_that_stops_growing_is_an_overflow() {
    for (window, fits) in [(None, 3_300), (Some(4_096), 4_096)] {
        let (last, learnt) = steps("ollama/test", window, &[1_200, 2_250, 3_300, 3_290]).await;
        let error = last.unwrap_err();
        assert_eq!((error.kind, error.context_tokens, learnt), (ModelErrorKind::Overflow, Some(fits), window));
        assert_eq!(error.usage.input_tokens, 3_290);
    }
}

#[tokio::test]
async fn a_count_that_grows_or_cannot_have_been_cut_is_none() {
    for (model, window, counts) in [
        ("ollama/test", None, [1_200, 2_250, 3_300, 4_350]),
        ("ollama/test", None, [100; 4]),
        ("ollama/test", Some(64_000), [1_200, 2_250, 3_300, 3_290]),
        ("compatible/test", None, [1_200, 2_250, 3_300, 3_290]),
    ] {
        assert!(steps(model, window, &counts).await.0.is_ok(), "{model} {counts:?}");
    }
}
