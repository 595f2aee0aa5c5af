//! Finds which images and PDFs to leave out when a server refuses a request that has some.

use std::collections::BTreeSet;
use std::sync::Arc;

use hame_core::Part;
use hame_core::message::Message;

use crate::legal;

/// The most new images that are each tried as the one at fault. Every try is a request.
const MOST_SINGLED_OUT: usize = 8;
const TOO_MANY: [&str; 6] =
    ["number of images", "too many images", "images exceed", "at most", "too much media", "many-image"];
const NOT_TAKEN: [&str; 6] =
    ["not support", "n't support", "unsupported content", "only supported", "not a multimodal", "not enabled"];

/// Names an image or a PDF: the position of its message, and its own in that message.
pub type MediaId = (usize, usize);

/// One image or PDF of a conversation.
#[derive(Clone, Copy)]
struct Item {
    id: MediaId,
    is_pdf: bool,
    /// It came after the last reply, so the server has never accepted it.
    is_new: bool,
}

/// Whether the last message is a prompt with an image or a PDF. An answer without those would be none, so they stay.
pub fn ends_in_attachments(messages: &[Arc<Message>]) -> bool {
    messages.last().is_some_and(|message| matches!(**message, Message::UserParts(_)))
}

/// The sets that could be at fault, the smallest first. `words` is the refusal, in lower case, if it speaks of media.
pub fn suspects(messages: &[Arc<Message>], left_out: &BTreeSet<MediaId>, words: Option<&str>) -> Vec<Vec<MediaId>> {
    let mut items = items_of(messages);
    items.retain(|item| !left_out.contains(&item.id));
    let sent = items.len();
    if ends_in_attachments(messages) {
        items.retain(|item| item.id.0 + 1 < messages.len());
    }
    let those = |wanted: fn(&Item) -> bool| items.iter().filter(|item| wanted(item)).map(|item| item.id).collect();
    let all: Vec<MediaId> = those(|_| true);

    let mut sets: Vec<Vec<MediaId>> = Vec::new();
    let says = |signs: &[&str]| words.is_some_and(|words| signs.iter().any(|sign| words.contains(sign)));
    if says(&["pdf", "document"]) {
        sets.push(those(|item| item.is_pdf));
    }
    if says(&TOO_MANY) {
        let mut kept = words.and_then(|words| cap_in(words, sent)).unwrap_or(sent / 2);
        while kept > 0 {
            sets.push(all.iter().copied().take(sent - kept).collect());
            kept /= 2;
        }
    } else if words.is_some() && !says(&NOT_TAKEN) {
        let new: Vec<MediaId> = those(|item| item.is_new);
        if new.len() <= MOST_SINGLED_OUT {
            sets.extend(new.iter().map(|id| vec![*id]));
        }
        sets.push(new);
        sets.push(those(|item| !item.is_new));
    }
    sets.push(all);
    let mut seen = BTreeSet::new();
    sets.retain(|set| !set.is_empty() && seen.insert(set.clone()));
    sets
}

/// What a person is told once these have been left out.
pub fn notice(model: &str, left_out: usize) -> String {
    let kind = if left_out == 1 { "image or PDF" } else { "images or PDFs" };
    format!("{model} refused the request, so it is sent without {left_out} {kind}")
}

fn items_of(messages: &[Arc<Message>]) -> Vec<Item> {
    let last_reply = messages.iter().rposition(|message| matches!(**message, Message::Assistant(_)));
    let mut items = Vec::new();
    for (position, message) in messages.iter().enumerate() {
        let item = |index, is_pdf| Item { id: (position, index), is_pdf, is_new: Some(position) > last_reply };
        match &**message {
            Message::Tool(result) => {
                let readable = result.images.iter().enumerate().filter(|(_, image)| legal::is_readable(image));
                items.extend(readable.map(|(index, _)| item(index, false)));
            }
            Message::UserParts(prompt) => {
                let media = prompt.parts().iter().enumerate().filter(|(_, part)| part.is_media());
                items.extend(media.map(|(index, part)| item(index, matches!(part, Part::Pdf { .. }))));
            }
            _ => {}
        }
    }
    items
}

/// The most images that the server takes: the largest number in its words that is below the number sent.
fn cap_in(words: &str, sent: usize) -> Option<usize> {
    let numbers = words.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    numbers.filter(|number| (1..sent).contains(number)).max()
}
