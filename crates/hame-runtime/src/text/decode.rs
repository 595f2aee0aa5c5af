//! Reads the text files that people write, however they were saved.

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
