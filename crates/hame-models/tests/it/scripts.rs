//! The scripted models.

use std::sync::Arc;

use hame_core::message::Reply;
use hame_models::{Endpoint, Model, ModelError, ModelErrorKind, OpenError, ScriptedModel};
use serde_json::json;

use crate::conversation::Conversation;

const SCRIPT: &str = include_str!("../fixtures/script-v1.json");

fn load(text: &str) -> Result<Arc<dyn Model>, OpenError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("demo.json");
    std::fs::write(&path, text).unwrap();
    hame_models::open(&format!("script/{}", path.display()), &Endpoint::default())
}

#[tokio::test]
async fn a_file_goes_on_in_another_process_and_a_subagent_has_its_own_replies() {
    let mut parent = Conversation::new(load(SCRIPT).unwrap(), "Ship it.");
    assert_eq!(parent.model.name(), "script/demo.json (scripted)");
    assert_eq!(parent.step().await.calls[0].tool, "reviewer");

    let mut child = Conversation::new(parent.model.clone(), "Review the diff.");
    assert_eq!(child.step().await.calls[0].arguments, "{}");
    assert_eq!(child.step().await.text, "Looks fine.");

    parent.model = load(&format!("\u{feff}{}", SCRIPT.replace('\n', "\r\n"))).unwrap();
    parent.reload();
    let reply = parent.step().await;
    assert_eq!((&*reply.text, reply.usage.total()), ("Shipped.", 12));
    assert!(parent.ask().await.unwrap_err().message.contains("no reply left after 2"));
}

#[test]
fn a_bad_or_newer_file_is_refused_with_its_line() {
    for (text, words) in [
        (SCRIPT.replace("\"version\": 1", "\"version\": 2, \"new\": 0"), "has version 2"),
        (SCRIPT.replace("\"usage\"", "\"usgae\""), "demo.json:5: not a script: unknown field `usgae`"),
        ("{}".into(), "missing field `version`"),
    ] {
        let error = load(&text).err().unwrap();
        assert!(error.message.contains(words), "{error}");
    }
}

#[tokio::test]
async fn replies_in_code_are_played_in_order_and_each_request_is_kept_as_it_was() {
    let busy = ModelError::new(ModelErrorKind::Retry, "busy");
    let model = ScriptedModel::new([Reply::call("grep", json!({}))]).then_fail(busy).then(Reply::say("Done."));
    let mut conversation = Conversation::new(Arc::new(model.clone()), "go");
    conversation.step().await;
    assert_eq!(conversation.ask().await.unwrap_err().kind, ModelErrorKind::Retry);
    conversation.step().await;
    assert_eq!(conversation.streamed.0, "Done.");
    assert!(conversation.ask().await.unwrap_err().message.contains("no reply left"));

    let requests = model.requests();
    assert_eq!(requests.iter().map(|request| request.messages.len()).collect::<Vec<_>>(), [1, 3, 3, 5]);
    assert_eq!((requests[1].results(), &*requests[1].instructions), (vec!["found"], "Be brief."));
}
