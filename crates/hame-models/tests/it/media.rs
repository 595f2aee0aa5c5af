//! Images and PDFs, in prompts and in results, and what is left out when a server refuses some.

use hame_core::message::{Image, Message, Reply};
use hame_core::{Part, Prompt};
use serde_json::json;

use crate::conversation::{Conversation, MODELS, start};
use crate::server::refusal;

fn prompt() -> Message {
    let pdf = Part::Pdf { name: "a.pdf".into(), base64: "PAGES".into() };
    Prompt::from(["Look.".into(), Part::Image(Image::new("image/png", "PIXELS")), " ".into(), pdf]).into()
}

fn add_image(conversation: &mut Conversation, base64: &str) {
    conversation.add(Reply::call("grep", json!({})), "a picture", Some(base64));
}

#[tokio::test]
async fn each_provider_gets_a_prompts_parts_in_its_own_form() {
    let (png, pdf) = ("data:image/png;base64,PIXELS", "data:application/pdf;base64,PAGES");
    let text = json!({"type": "text", "text": "Look."});
    let image = json!({"type": "image_url", "image_url": {"url": png}});
    let source = |media_type, data| json!({"type": "base64", "media_type": media_type, "data": data});
    for (model, pointer, expected) in [
        (
            "mistral/test",
            "/messages/1",
            json!([text, image, {"type": "document_url", "document_name": "a.pdf", "document_url": pdf}]),
        ),
        ("gemini/test", "/messages/1", json!([text, image, {"type": "image_url", "image_url": {"url": pdf}}])),
        (
            "openrouter/test",
            "/messages/1",
            json!([text, image, {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}}]),
        ),
        (
            "anthropic/test",
            "/messages/0",
            json!([
                text,
                {"type": "image", "source": source("image/png", "PIXELS")},
                {"type": "document", "title": "a.pdf", "source": source("application/pdf", "PAGES")},
            ]),
        ),
        (
            "openai/test",
            "/input/0",
            json!([
                {"type": "input_text", "text": "Look."},
                {"type": "input_image", "image_url": png},
                {"type": "input_file", "filename": "a.pdf", "file_data": pdf},
            ]),
        ),
    ] {
        let (mut conversation, server) = start(model).await;
        conversation.messages = vec![prompt().into()];
        conversation.step().await;
        assert_eq!(server.last().body.pointer(pointer).unwrap()["content"], expected, "{model}");
    }
}

#[tokio::test]
async fn a_prompt_is_never_answered_without_its_attachments_and_the_next_prompt_goes_on() {
    let (mut conversation, server) = start("compatible/test").await;
    conversation.messages = vec![prompt().into()];
    server.plays([refusal(400, "PDF input is not supported"), refusal(400, "PDF input is not supported")]);
    assert!(conversation.ask().await.unwrap_err().message.contains("may not take"));
    assert_eq!(server.seen().len(), 1);

    conversation.push(Message::User("The image, then?".into()));
    conversation.step().await;
    let sent = server.last().text;
    assert!(sent.contains("PIXELS") && !sent.contains("PAGES") && sent.contains("left out"), "{sent}");
    assert!(conversation.notices[0].contains("without 1 image or PDF"), "{:?}", conversation.notices);
}

#[tokio::test]
async fn past_a_cap_only_the_oldest_images_go() {
    let (mut conversation, server) = start("mistral/test").await;
    for number in 0..10 {
        add_image(&mut conversation, &format!("IMAGE{number}"));
    }
    server.plays([refusal(400, "Total number of images exceeds the maximum allowed of 8.")]);
    conversation.step().await;
    let sent = server.last().text;
    assert!(sent.matches("IMAGE").count() == 8 && !sent.contains("IMAGE1") && sent.contains("IMAGE2"), "{sent}");
}

#[tokio::test]
async fn one_bad_image_costs_only_itself_in_a_later_process_too() {
    let (mut conversation, server) = start("anthropic/test").await;
    let bad = || refusal(400, "image exceeds 5 MB maximum");
    add_image(&mut conversation, "GOOD");
    add_image(&mut conversation, "BAD");
    server.plays([bad()]);
    conversation.step().await;
    let sent = server.last().text;
    assert!(sent.contains("GOOD") && !sent.contains("BAD"), "{sent}");

    conversation.reload();
    add_image(&mut conversation, "NEW");
    server.plays([bad(), bad()]);
    conversation.step().await;
    let sent = server.last().text;
    assert!(sent.contains("NEW") && !sent.contains("BAD"), "{sent}");
}

#[tokio::test]
async fn a_refused_image_is_replaced_by_a_note_and_later_ones_are_tried() {
    for model in MODELS {
        for refused in [refusal(400, "Unknown variant"), refusal(500, "image input is not supported")] {
            let (mut conversation, server) = start(model).await;
            conversation.add(Reply::call("grep", json!({})), "a picture", Some("FIRST"));
            server.plays([refused]);
            conversation.step().await;
            assert!(server.seen()[0].text.contains("FIRST"));
            conversation.add(Reply::call("grep", json!({})), "a picture", Some("SECOND"));
            conversation.step().await;
            let sent = server.last().text;
            assert!(!sent.contains("FIRST") && sent.contains("left out") && sent.contains("SECOND"), "{sent}");
        }
    }
}

#[tokio::test]
async fn images_stay_when_they_were_not_the_fault() {
    let (mut conversation, server) = start("compatible/test").await;
    conversation.add(Reply::call("grep", json!({})), "a picture", Some("FIRST"));
    server.plays([refusal(400, "No credit"), refusal(400, "No credit"), refusal(429, "Too many images a minute")]);
    assert!(conversation.ask().await.unwrap_err().message.contains("No credit"));
    assert!(conversation.ask().await.unwrap_err().message.contains("429"));
    conversation.step().await;
    assert!(server.last().text.contains("FIRST"));
}
