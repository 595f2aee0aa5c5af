//! Decoding text, shortening it, and guessing its size in tokens.

use std::borrow::Cow;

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

/// A rough count, which the provider's own replaces at the next reply if that is higher.
pub(crate) fn tokens(bytes: usize) -> u64 {
    bytes as u64 / 4
}

/// A file's text with `\n` line ends, whichever way an editor or a shell saved it.
#[cfg(any(feature = "sandbox", feature = "skills"))]
pub fn decode(bytes: &[u8]) -> String {
    let encoding = match bytes {
        [1..=127, 0, 1..=127, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=127, 0, 1..=127, ..] => encoding_rs::UTF_16BE,
        // A size limit can cut the last character short, which one byte of another encoding would also look like.
        _ if str::from_utf8(bytes).err().is_none_or(|error| is_cut(bytes, error)) => encoding_rs::UTF_8,
        _ => encoding_rs::WINDOWS_1252,
    };
    // A BOM overrides the guess.
    encoding.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

#[cfg(any(feature = "sandbox", feature = "skills"))]
fn is_cut(bytes: &[u8], error: std::str::Utf8Error) -> bool {
    error.error_len().is_none() && !bytes[..error.valid_up_to()].is_ascii()
}

/// A file's text with `\n` line ends. A build without the file tools has no tables of other encodings.
#[cfg(not(any(feature = "sandbox", feature = "skills")))]
pub fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
