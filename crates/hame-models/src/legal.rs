//! Spells what a model or another provider once wrote in a way that the present provider accepts.

use std::borrow::Cow;

use hame_core::message::{Call, Image};

/// Which call ids a provider accepts.
#[derive(Clone, Copy, Debug)]
pub enum Ids {
    /// Any. Some gateways keep a signature in the id, so it has to go back as it came.
    Any,
    /// One to 64 of `a-z A-Z 0-9 _ -`.
    Plain,
    /// Exactly nine letters and digits.
    Nine,
}

impl Ids {
    /// The id if it is legal, and otherwise a digest of it, so that the spelling is the same in every process.
    pub fn spell(self, id: &str) -> Cow<'_, str> {
        const ALPHABET: &[u8; 62] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
        let legal = match self {
            Self::Any => !id.is_empty(),
            Self::Plain => is_plain(id),
            Self::Nine => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        };
        if legal {
            return id.into();
        }
        let digest = blake3::hash(id.as_bytes());
        digest.as_bytes()[..9].iter().map(|&byte| char::from(ALPHABET[usize::from(byte) % 62])).collect()
    }
}

/// The name of a past call, which may have been no tool's.
pub fn tool_name(name: &str) -> Cow<'_, str> {
    match name {
        "" => "unnamed".into(),
        _ if is_plain(name) => name.into(),
        _ => name.chars().take(64).map(|c| if is_plain_char(c) { c } else { '_' }).collect(),
    }
}

/// The arguments of a past call. Broken ones are left out: the call's result says what was wrong with them.
pub fn arguments(call: &Call) -> &str {
    if crate::json::is_object(&call.arguments) { &call.arguments } else { "{}" }
}

/// Text for a place where a provider refuses a blank.
pub fn not_blank(text: &str) -> &str {
    if text.trim().is_empty() { "(empty)" } else { text }
}

/// Whether the image is of a kind that providers read.
pub fn is_readable(image: &Image) -> bool {
    matches!(image.media_type.as_str(), "image/png" | "image/jpeg" | "image/gif" | "image/webp")
}

pub fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

pub fn pdf_url(base64: &str) -> String {
    format!("data:application/pdf;base64,{base64}")
}

fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(is_plain_char)
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
