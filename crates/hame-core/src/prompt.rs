//! A prompt and its parts: text, images, PDFs and text files. These types are stored, so variants are only added.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize, Serializer};

use crate::message::{Image, Message};
use crate::{size, text};

const PDF: &str = "application/pdf";
/// The most images and PDFs in one prompt. No provider takes more.
const MOST_MEDIA: usize = 100;

/// What a person asks: a string, or a list of [`Part`]s.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Vec<Part>")]
pub struct Prompt {
    parts: Vec<Part>,
    /// The text of all the parts. It is empty if the prompt is one text, which then need not be held twice.
    joined: String,
}

/// One part of a [`Prompt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Words for the model.
    Text(String),
    /// A PNG, JPEG, GIF or WebP image.
    Image(Image),
    /// A PDF.
    Pdf {
        /// The file's name, which the model is told.
        name: String,
        /// The file's bytes, in standard base64.
        base64: String,
    },
    /// A text file.
    TextFile {
        /// The file's name, which the model is told.
        name: String,
        /// What the file holds.
        text: String,
    },
}

/// Why something cannot be a prompt, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PromptError(String);

impl Prompt {
    /// The parts, in order. A string is one [`Part::Text`].
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// All that the model reads as text: the words and the text files, without images and PDFs.
    pub fn text(&self) -> &str {
        match self.parts.as_slice() {
            [Part::Text(text)] => text,
            _ => &self.joined,
        }
    }

    /// The images and PDFs.
    pub fn media(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.is_media())
    }

    /// Whether it has no image, no PDF, and no text but white space.
    pub fn is_blank(&self) -> bool {
        self.media().next().is_none() && self.text().trim().is_empty()
    }

    /// The prompt with `change` applied to each text and each file's name, as redaction needs.
    pub fn map_text(mut self, mut change: impl FnMut(&str) -> String) -> Self {
        for part in &mut self.parts {
            match part {
                Part::Text(text) | Part::Pdf { name: text, .. } => *text = change(text),
                Part::TextFile { name, text } => {
                    *name = change(name);
                    *text = change(text);
                }
                Part::Image(_) => {}
            }
        }
        self.parts.into()
    }

    /// The prompt with `text` in place of its [`text`](Self::text). Its images and PDFs stay.
    pub fn with_text(mut self, text: String) -> Self {
        if text == self.text() {
            return self;
        }
        self.parts.retain(Part::is_media);
        self.parts.insert(0, Part::Text(text));
        self.parts.into()
    }

    /// Checks the limits on its size, and that each image and PDF is what it claims to be.
    pub fn check(&self) -> Result<(), PromptError> {
        if self.text().len() > size::PROMPT {
            return Err(PromptError(format!("the prompt is over the limit of {}", size::describe(size::PROMPT))));
        }
        if self.media().count() > MOST_MEDIA {
            return Err(PromptError(format!("the prompt is over the limit of {MOST_MEDIA} images and PDFs")));
        }
        let mut total = 0;
        for part in self.media() {
            total += part.check_media()?;
            if total > size::MEDIA {
                let limit = size::describe(size::MEDIA);
                return Err(PromptError(format!("the prompt's images and PDFs are over the limit of {limit}")));
            }
        }
        Ok(())
    }
}

impl Part {
    /// A file as an image, a PDF or a text, whichever its bytes say that it is.
    pub fn from_file(name: impl Into<String>, bytes: &[u8]) -> Result<Self, PromptError> {
        let name = name.into();
        if let Some(format) = ImageFormat::of(bytes) {
            check_size(&name, bytes, size::IMAGE)?;
            check_whole(&name, format)?;
            return Ok(Self::Image(Image::new(format.media_type, BASE64_STANDARD.encode(bytes))));
        }
        if is_pdf(bytes) {
            check_size(&name, bytes, size::PDF)?;
            return Ok(Self::Pdf { name, base64: BASE64_STANDARD.encode(bytes) });
        }
        check_size(&name, bytes, size::PROMPT)?;
        if text::is_binary(bytes) {
            return Err(PromptError(format!("{name} is not text, a PDF, or an image in PNG, JPEG, GIF or WebP")));
        }
        Ok(Self::TextFile { name, text: text::plain(bytes) })
    }

    /// Bytes that came with a media type, such as `image/png`, `application/pdf` or `text/plain`.
    ///
    /// The bytes must be of that kind. An image's format is taken from its bytes, since providers check that it fits.
    pub fn from_media(media_type: &str, bytes: &[u8]) -> Result<Self, PromptError> {
        let media_type = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let part = Self::from_file(if media_type == PDF { "attachment.pdf" } else { "attachment" }, bytes)?;
        if media_type.starts_with("image/") && !matches!(part, Self::Image(_)) {
            return Err(PromptError(format!("the {media_type:?} attachment is no image in PNG, JPEG, GIF or WebP")));
        }
        if media_type == PDF && !matches!(part, Self::Pdf { .. }) {
            return Err(PromptError(format!("the {media_type:?} attachment is no PDF")));
        }
        Ok(part)
    }

    /// Whether it is an image or a PDF, which not every model can take.
    pub fn is_media(&self) -> bool {
        matches!(self, Self::Image(_) | Self::Pdf { .. })
    }

    /// What the model reads of it as text. An image or a PDF has none.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::TextFile { name, text } => {
                let end = if text.ends_with('\n') { "" } else { "\n" };
                Some(format!("<file name={name:?}>\n{text}{end}</file>").into())
            }
            Self::Image(_) | Self::Pdf { .. } => None,
        }
    }

    /// Checks an image or a PDF, which may have been put together by hand, and gives its size.
    fn check_media(&self) -> Result<usize, PromptError> {
        let (name, base64, limit) = match self {
            Self::Image(image) => ("an image of the prompt", &image.base64, size::IMAGE),
            Self::Pdf { name, base64 } => (name.as_str(), base64, size::PDF),
            Self::Text(_) | Self::TextFile { .. } => return Ok(0),
        };
        let bytes = BASE64_STANDARD.decode(base64).map_err(|_| PromptError(format!("{name} is not in base64")))?;
        check_size(name, &bytes, limit)?;
        match (self, ImageFormat::of(&bytes)) {
            (Self::Image(image), Some(format)) if format.media_type == image.media_type => check_whole(name, format)?,
            (Self::Image(image), _) => return Err(PromptError(format!("{name} is not {:?}", image.media_type))),
            _ if !is_pdf(&bytes) => return Err(PromptError(format!("{name} is no PDF"))),
            _ => {}
        }
        Ok(bytes.len())
    }
}

/// What the bytes of an image say of themselves.
#[derive(Clone, Copy, Debug)]
pub struct ImageFormat {
    /// Such as `image/png`.
    pub media_type: &'static str,
    /// Whether the file runs to its format's end. A provider refuses every request that holds one that does not.
    pub is_whole: bool,
}

impl ImageFormat {
    /// The format, if it is one that models can see.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let has = |marker: &[u8]| bytes.windows(marker.len()).rev().any(|window| window == marker);
        let (media_type, is_whole) = match bytes {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => ("image/png", has(b"IEND")),
            [0xff, 0xd8, 0xff, ..] => ("image/jpeg", has(b"\xff\xd9")),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] if bytes.contains(&0) => ("image/gif", has(b"\0;")),
            [b'R', b'I', b'F', b'F', a, b, c, d, b'W', b'E', b'B', b'P', ..] => {
                ("image/webp", u32::from_le_bytes([*a, *b, *c, *d]) as usize <= bytes.len() - 8)
            }
            _ => return None,
        };
        Some(Self { media_type, is_whole })
    }
}

fn is_pdf(bytes: &[u8]) -> bool {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start().starts_with(b"%PDF-")
}

fn check_size(name: &str, bytes: &[u8], limit: usize) -> Result<(), PromptError> {
    if bytes.len() > limit {
        return Err(PromptError(format!("{name} is over the limit of {} for its kind", size::describe(limit))));
    }
    Ok(())
}

fn check_whole(name: &str, format: ImageFormat) -> Result<(), PromptError> {
    if !format.is_whole {
        return Err(PromptError(format!("{name} is damaged or cut short")));
    }
    Ok(())
}

impl From<Vec<Part>> for Prompt {
    fn from(parts: Vec<Part>) -> Self {
        let joined = match parts.as_slice() {
            [Part::Text(_)] => String::new(),
            _ => parts.iter().filter_map(Part::text).collect::<Vec<_>>().join("\n\n"),
        };
        Self { parts, joined }
    }
}

impl<const N: usize> From<[Part; N]> for Prompt {
    fn from(parts: [Part; N]) -> Self {
        Vec::from(parts).into()
    }
}

/// Whatever a prompt could be made from when it was a `String`.
macro_rules! from_text {
    ($($text:ty),*) => {$(
        impl From<$text> for Prompt {
            fn from(text: $text) -> Self {
                vec![Part::from(text)].into()
            }
        }

        impl From<$text> for Part {
            fn from(text: $text) -> Self {
                Self::Text(text.into())
            }
        }
    )*};
}

from_text!(&str, String, &String, Box<str>, Cow<'_, str>);

impl From<Prompt> for Message {
    /// A prompt with no image or PDF is a plain [`Message::User`], which every model takes. In any other, text
    /// files become texts.
    fn from(prompt: Prompt) -> Self {
        if prompt.media().next().is_none() {
            return Self::User(prompt.text().into());
        }
        let as_read = |part: Part| part.text().map(Part::from).unwrap_or(part);
        Self::UserParts(prompt.parts.into_iter().map(as_read).collect::<Vec<_>>().into())
    }
}

impl Serialize for Prompt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parts.serialize(serializer)
    }
}
