//! Shortening text, and guessing its size in tokens.

mod credentials;
pub(crate) mod decode;
mod quotes;
pub(crate) mod redact;

pub use credentials::without_credentials;
pub(crate) use quotes::without_quotes_of;

use std::borrow::Cow;
use std::time::Duration;

/// The head and the tail of `text`, of about `bytes` together, if it is longer than that.
pub(crate) fn ends(text: &str, bytes: usize) -> Option<(&str, &str)> {
    let (head, tail) = (bytes - bytes / 2, bytes / 2);
    (text.len() > bytes)
        .then(|| (&text[..text.floor_char_boundary(head)], &text[text.ceil_char_boundary(text.len() - tail)..]))
}

/// `text` with its middle left out, if it is longer than `bytes`.
pub(crate) fn clip(text: &str, bytes: usize) -> Cow<'_, str> {
    ends(text, bytes).map_or(text.into(), |(head, tail)| format!("{head} … {tail}").into())
}

/// A result's head and tail, with a line between them that says how to read the rest.
pub(crate) fn cut_result(call: &str, whole: &str, bytes: usize) -> Option<String> {
    let (head, tail) = ends(whole, bytes)?;
    let (offset, missing) = (head.len(), whole.len() - head.len() - tail.len());
    Some(format!("{head}\n[{missing} bytes cut; read_output(call={call:?}, offset={offset}) shows them]\n{tail}"))
}

/// What is said of anything that its time limit ended.
pub(crate) fn timed_out(after: Duration) -> String {
    format!("timed out after {}", hame_core::count(after.as_secs_f64(), "second"))
}

/// A rough count, which the provider's own replaces at the next reply if that is higher.
pub(crate) fn tokens(bytes: usize) -> u64 {
    bytes as u64 / 4
}

/// `word` as it can be pasted into a shell.
#[cfg(feature = "mcp")]
pub(crate) fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || "_-./".contains(letter));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
