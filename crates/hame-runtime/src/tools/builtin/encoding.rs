//! Tells how a file's text is encoded, in such a way that encoding it again gives the same bytes.

use encoding_rs::WINDOWS_1252;

/// How much of a file decides whether it is binary.
const SAMPLE: usize = 8192;
/// A stray byte in UTF-8 text is held as the private-use character this far above it.
const STRAY: u32 = 0x10_FE00;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Utf8,
    /// UTF-8 but for a few bytes.
    DamagedUtf8,
    /// UTF-16 or UTF-32.
    Wide {
        unit: usize,
        big_endian: bool,
    },
    /// Latin-1, as Windows extends it. Every byte is a character, so text in any other encoding survives too.
    Latin1,
}

impl Encoding {
    /// A file's text, with any BOM as its first character, or `None` if the file is binary.
    pub fn decode(bytes: Vec<u8>) -> Option<(Self, String)> {
        if let Some(wide @ Self::Wide { unit, big_endian }) = Self::wide(&bytes) {
            return decode_wide(&bytes, unit, big_endian).map(|text| (wide, text));
        }
        if is_binary(&bytes) {
            return None;
        }
        let bytes = match String::from_utf8(bytes) {
            Ok(text) => return Some((Self::Utf8, text)),
            Err(error) => error.into_bytes(),
        };
        let (mut text, mut sound, mut stray) = (String::new(), 0, 0);
        for chunk in bytes.utf8_chunks() {
            sound += chunk.valid().chars().filter(|c| !c.is_ascii()).count();
            stray += chunk.invalid().len();
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().filter_map(|byte| char::from_u32(STRAY + u32::from(*byte))));
        }
        let is_utf8 = sound >= stray || text.starts_with('\u{feff}');
        if is_utf8 && text.chars().filter_map(stray_byte).count() == stray {
            return Some((Self::DamagedUtf8, text));
        }
        Some((Self::Latin1, WINDOWS_1252.decode_without_bom_handling(&bytes).0.into_owned()))
    }

    /// Whether a file that starts with these bytes is surely binary.
    pub fn starts_binary(bytes: &[u8]) -> bool {
        Self::wide(bytes).is_none() && is_binary(bytes)
    }

    fn wide(bytes: &[u8]) -> Option<Self> {
        // Without a BOM, UTF-16 shows in its ASCII characters, each of which has a zero on the same side.
        let pairs = bytes[..bytes.len().min(SAMPLE)].chunks_exact(2);
        let is_ascii = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        let mostly_ascii = |low: usize| {
            let count = pairs.clone().filter(|pair| is_ascii(pair[low]) && pair[1 - low] == 0).count();
            count >= 2 && count * 4 > pairs.len() * 3
        };
        let (unit, big_endian) = match bytes {
            [0xff, 0xfe, 0, 0, ..] => (4, false),
            [0, 0, 0xfe, 0xff, ..] => (4, true),
            [0xff, 0xfe, ..] => (2, false),
            [0xfe, 0xff, ..] => (2, true),
            _ if mostly_ascii(0) => (2, false),
            _ if mostly_ascii(1) => (2, true),
            _ => return None,
        };
        Some(Self::Wide { unit, big_endian })
    }

    /// The bytes of `text`, or the first character that this encoding lacks.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        let mut bytes = Vec::with_capacity(text.len());
        match self {
            Self::Utf8 => bytes.extend(text.as_bytes()),
            Self::DamagedUtf8 => text.chars().for_each(|c| match stray_byte(c) {
                Some(byte) => bytes.push(byte),
                None => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }),
            Self::Wide { unit: 2, big_endian: true } => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Self::Wide { unit: 2, .. } => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Self::Wide { big_endian: true, .. } => bytes.extend(text.chars().flat_map(|c| u32::from(c).to_be_bytes())),
            Self::Wide { .. } => bytes.extend(text.chars().flat_map(|c| u32::from(c).to_le_bytes())),
            Self::Latin1 => match WINDOWS_1252.encode(text) {
                (encoded, _, false) => bytes.extend(encoded.iter()),
                _ => {
                    let is_missing = |c: &char| WINDOWS_1252.encode(c.encode_utf8(&mut [0; 4])).2;
                    return Err(text.chars().find(is_missing).unwrap_or(char::REPLACEMENT_CHARACTER));
                }
            },
        }
        Ok(bytes)
    }
}

fn stray_byte(c: char) -> Option<u8> {
    u32::from(c).checked_sub(STRAY)?.try_into().ok()
}

fn is_binary(bytes: &[u8]) -> bool {
    let sample = &bytes[..bytes.len().min(SAMPLE)];
    let controls = || sample.iter().filter(|byte| matches!(byte, 1..=6 | 14..=25 | 28..=31)).count();
    sample.contains(&0) || (str::from_utf8(sample).is_err() && controls() * 20 > sample.len())
}

fn decode_wide(bytes: &[u8], unit: usize, big_endian: bool) -> Option<String> {
    let shift = |value: u32, byte: &u8| value << 8 | u32::from(*byte);
    let value = |unit: &[u8]| if big_endian { unit.iter().fold(0, shift) } else { unit.iter().rfold(0, shift) };
    let units = bytes.chunks_exact(unit).map(value);
    let text: Option<String> = match unit {
        2 => char::decode_utf16(units.map(|unit| unit as u16)).map(Result::ok).collect(),
        _ => units.map(char::from_u32).collect(),
    };
    text.filter(|text| bytes.len().is_multiple_of(unit) && !text.contains('\0'))
}
