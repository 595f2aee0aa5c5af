//! Prompts with parts.

use hame_core::message::{Image, Message};
use hame_core::{Part, Prompt, size};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n....IEND....";

#[test]
fn a_files_kind_is_read_from_its_bytes_and_not_its_name() {
    assert!(matches!(Part::from_file("a.jpg", PNG), Ok(Part::Image(image)) if image.media_type == "image/png"));
    assert!(matches!(Part::from_file("a", b"%PDF-1.7"), Ok(Part::Pdf { .. })));
    assert!(matches!(Part::from_file("a.png", b"\xef\xbb\xbfhi"), Ok(Part::TextFile { text, .. }) if text == "hi"));
    let utf16 = Part::from_file("a.txt", b"\xff\xfeh\0\r\0\n\0\xe9\0");
    assert!(matches!(utf16, Ok(Part::TextFile { text, .. }) if text == "h\né"));
}

#[test]
fn what_no_model_could_read_is_refused_with_its_cause() {
    let large = [PNG, &vec![0; size::IMAGE]].concat();
    for (part, cause) in [
        (Part::from_file("a.zip", b"PK\x03\x04\0\0\0\x08\0\0"), "a.zip is not text"),
        (Part::from_file("a.png", &PNG[..10]), "a.png is damaged"),
        (Part::from_file("a.png", &large), "a.png is over the limit of 5 MB"),
        (Part::from_media("image/svg+xml", b"<svg/>"), "is no image"),
        (Part::from_media("application/pdf", PNG), "is no PDF"),
    ] {
        let error = part.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn parts_that_were_made_by_hand_are_checked() {
    let image = Part::from_file("a.png", PNG).unwrap();
    assert_eq!(Prompt::from(vec![image.clone(); 100]).check(), Ok(()));
    for (parts, cause) in [
        (vec![image; 101], "100 images"),
        (vec![Part::Image(Image::new("image/png", "not base64!"))], "not in base64"),
        (vec![Part::Image(Image::new("image/png", "AAAA"))], "is not \"image/png\""),
        (vec![Part::Pdf { name: "a.pdf".into(), base64: "AAAA".into() }], "a.pdf is no PDF"),
        (vec!["x".repeat(size::PROMPT).into(), "y".into()], "16 MB"),
    ] {
        let error = Prompt::from(parts).check().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_a_prompt_with_an_image_or_a_pdf_needs_a_message_of_parts() {
    let file = Part::from_file("a.txt", b"hi").unwrap();
    let text = "Read it.\n\n<file name=\"a.txt\">\nhi\n</file>";
    assert_eq!(Message::from(Prompt::from(["Read it.".into(), file.clone()])), Message::User(text.into()));

    let message = Message::from(Prompt::from(["Read it.".into(), Part::from_file("a.png", PNG).unwrap(), file]));
    let stored: Message = serde_json::from_str(&serde_json::to_string(&message).unwrap()).unwrap();
    assert!(matches!(stored, Message::UserParts(_)));
    assert_eq!((&stored, stored.text()), (&message, text));
}

#[test]
fn rewriting_the_text_keeps_the_images() {
    let image = Part::from_file("a.png", PNG).unwrap();
    let prompt = Prompt::from([image.clone(), "one".into(), Part::from_file("a.txt", b"two").unwrap()]);
    assert_eq!(prompt.clone().with_text(prompt.text().into()), prompt);
    assert_eq!(prompt.with_text("other".into()).parts(), ["other".into(), image]);
}
