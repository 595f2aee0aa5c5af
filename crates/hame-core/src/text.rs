//! Turns a file's bytes into text, however it was saved, and text back into bytes of the same kind.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

/// How much of a file decides whether it is binary.
const BINARY_SAMPLE: usize = 8 << 10;
/// How much decides its encoding, from the first byte that is not ASCII.
const ENCODING_SAMPLE: usize = 64 << 10;

/// How a text is saved.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Encoding {
    form: Form,
    /// The length of its byte order mark, or 0.
    bom: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Standard(&'static encoding_rs::Encoding),
    /// The Encoding Standard, and so the library, leaves it out.
    Utf32 {
        big_endian: bool,
    },
}

/// The text of `bytes` without a byte order mark, and its encoding. What is invalid in it becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> (String, Encoding) {
    let encoding = Encoding::of(bytes);
    let body = &bytes[encoding.bom..];
    let text = match encoding.form {
        Form::Standard(standard) => standard.decode_without_bom_handling(body).0.into_owned(),
        Form::Utf32 { big_endian } => {
            let number = if big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
            let units = body.as_chunks().0.iter();
            units.map(|unit| char::from_u32(number(*unit)).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
        }
    };
    (text, encoding)
}

/// The text of `bytes`, with `\n` for every line end.
pub fn plain(bytes: &[u8]) -> String {
    decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// Whether a file that starts with `bytes` is no text.
pub fn is_binary(bytes: &[u8]) -> bool {
    let sample = &bytes[..bytes.len().min(BINARY_SAMPLE)];
    if Encoding::marked(sample).is_some() {
        return decode(sample).0.contains('\0');
    }
    let controls = || sample.iter().filter(|byte| matches!(byte, 1..=6 | 14..=25 | 28..=31)).count();
    sample.contains(&0) || (str::from_utf8(sample).is_err() && controls() * 20 > sample.len())
}

impl Encoding {
    fn of(bytes: &[u8]) -> Self {
        if let Some(marked) = Self::marked(bytes) {
            return marked;
        }
        if is_mostly_utf8(bytes) {
            return Self { form: Form::Standard(UTF_8), bom: 0 };
        }
        let end = bytes.len().min(encoding_rs::Encoding::ascii_valid_up_to(bytes) + ENCODING_SAMPLE);
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&bytes[..end], end == bytes.len());
        Self { form: Form::Standard(detector.guess(None, Utf8Detection::Deny)), bom: 0 }
    }

    /// The encoding that the first bytes give away: a byte order mark, or two ASCII characters in UTF-16.
    fn marked(bytes: &[u8]) -> Option<Self> {
        let (form, bom) = match bytes {
            [0xff, 0xfe, 0, 0, ..] => (Form::Utf32 { big_endian: false }, 4),
            [0, 0, 0xfe, 0xff, ..] => (Form::Utf32 { big_endian: true }, 4),
            [b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => (Form::Standard(UTF_16LE), 0),
            [0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => (Form::Standard(UTF_16BE), 0),
            _ => encoding_rs::Encoding::for_bom(bytes).map(|(standard, bom)| (Form::Standard(standard), bom))?,
        };
        Some(Self { form, bom })
    }

    /// Its name, as `iconv` spells it.
    pub fn name(&self) -> &'static str {
        match self.form {
            Form::Utf32 { .. } => "UTF-32",
            // These are Windows's larger sets. `iconv` would refuse some characters, and make a backslash a yen sign.
            Form::Standard(standard) if standard == encoding_rs::SHIFT_JIS => "CP932",
            Form::Standard(standard) if standard == encoding_rs::EUC_KR => "CP949",
            Form::Standard(standard) => standard.name(),
        }
    }

    /// Appends `text` to `out` in this encoding. The error is a character that it does not have.
    pub fn encode(&self, text: &str, out: &mut Vec<u8>) -> Result<(), char> {
        match self.form {
            Form::Utf32 { big_endian } => {
                let bytes = if big_endian { u32::to_be_bytes } else { u32::to_le_bytes };
                out.extend(text.chars().flat_map(|letter| bytes(letter.into())));
            }
            Form::Standard(wide) if wide == UTF_16LE => out.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            Form::Standard(wide) if wide == UTF_16BE => out.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            Form::Standard(standard) => {
                let (bytes, _, is_lossy) = standard.encode(text);
                if is_lossy {
                    let is_missing = |letter: &char| standard.encode(letter.encode_utf8(&mut [0; 4])).2;
                    return Err(text.chars().find(is_missing).unwrap_or(char::REPLACEMENT_CHARACTER));
                }
                out.extend_from_slice(&bytes);
            }
        }
        Ok(())
    }

    /// Where in `bytes` each of these rising offsets into their `text` lies.
    ///
    /// Encoding a text again need not give its bytes back, so a change that is to leave the rest alone is made here.
    pub fn locate(&self, bytes: &[u8], text: &str, offsets: &[usize]) -> Vec<usize> {
        let body = &bytes[self.bom..];
        let located = match self.form {
            Form::Standard(standard) if standard == UTF_8 => locate_in_utf8(body, offsets),
            Form::Standard(wide) if wide == UTF_16LE || wide == UTF_16BE => {
                locate_by_width(text, offsets, |letter| 2 * letter.len_utf16())
            }
            Form::Utf32 { .. } => locate_by_width(text, offsets, |_| 4),
            Form::Standard(legacy) => locate_by_decoding(legacy, body, offsets),
        };
        located.into_iter().map(|offset| self.bom + offset.min(body.len())).collect()
    }
}

/// The detector takes one stray byte, or a character that a size limit cut short, as proof of another encoding.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    if str::from_utf8(bytes).is_ok() {
        return true;
    }
    let sound: usize = bytes.utf8_chunks().map(|chunk| chunk.valid().chars().filter(|it| !it.is_ascii()).count()).sum();
    let stray: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    sound >= stray
}

fn locate_in_utf8(bytes: &[u8], offsets: &[usize]) -> Vec<usize> {
    let mut located = Vec::with_capacity(offsets.len());
    let mut in_text = 0;
    let mut in_bytes = 0;
    for chunk in bytes.utf8_chunks() {
        while let Some(offset) = offsets.get(located.len()).filter(|offset| **offset <= in_text + chunk.valid().len()) {
            located.push(in_bytes + offset - in_text);
        }
        in_text += chunk.valid().len() + char::REPLACEMENT_CHARACTER.len_utf8();
        in_bytes += chunk.valid().len() + chunk.invalid().len();
    }
    located.resize(offsets.len(), bytes.len());
    located
}

fn locate_by_width(text: &str, offsets: &[usize], width: impl Fn(char) -> usize) -> Vec<usize> {
    let mut located = Vec::with_capacity(offsets.len());
    let mut in_text = 0;
    let mut in_bytes = 0;
    for &offset in offsets {
        in_bytes += text[in_text..offset].chars().map(&width).sum::<usize>();
        in_text = offset;
        located.push(in_bytes);
    }
    located
}

fn locate_by_decoding(encoding: &'static encoding_rs::Encoding, bytes: &[u8], offsets: &[usize]) -> Vec<usize> {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let mut located = Vec::with_capacity(offsets.len());
    let mut in_text = 0;
    let mut in_bytes = 0;
    for &offset in offsets {
        while in_text < offset && in_bytes < bytes.len() {
            let is_last = in_bytes + 1 == bytes.len();
            in_text += decoder.decode_to_utf8(&bytes[in_bytes..=in_bytes], &mut [0; 32], is_last).2;
            in_bytes += 1;
        }
        // A byte that is invalid comes out together with the ASCII that showed it to be so.
        let overshoot = in_text.saturating_sub(offset);
        located.push(in_bytes.saturating_sub(overshoot).max(located.last().copied().unwrap_or(0)));
    }
    located
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [(&str, &str); 6] = [
        ("windows-1252", "Réponds en français, très brièvement.\n"),
        ("windows-1251", "# Настройки программы\nимя = значение\n"),
        ("shift_jis", "# 設定の表示\npath = C:\\work\n"),
        ("gbk", "# 这是程序的配置文件\n名称 = 测试\n"),
        ("euc-kr", "# 프로그램 설정 파일입니다\n"),
        ("windows-1250", "Příliš žluťoučký kůň úpěl ďábelské ódy.\n"),
    ];

    #[test]
    fn legacy_encodings_are_read_and_written() {
        for (label, text) in SAMPLES {
            let bytes = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap().encode(text).0;
            let (decoded, encoding) = decode(&bytes);
            let mut again = Vec::new();
            encoding.encode(&decoded, &mut again).unwrap();
            assert_eq!((decoded.as_str(), &again[..], is_binary(&bytes)), (text, &bytes[..], false));
            assert_eq!(encoding.encode("a🦀", &mut again), Err('🦀'));
        }
    }

    #[test]
    fn a_stray_byte_costs_only_itself() {
        assert_eq!(plain(&["très\r\nIt".as_bytes(), b"\x92s"].concat()), "très\nIt\u{fffd}s");
    }

    #[test]
    fn every_offset_of_any_text_is_located_in_order() {
        let starts: [&[u8]; 6] = [b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\xff\xfe\0\0", b"\x90\xdd\x92\xe8"];
        for seed in 0..600 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut bytes = starts[random.usize(..starts.len())].to_vec();
            for _ in 0..random.usize(..24) {
                bytes.push(if random.bool() { b'a' } else { random.u8(..) });
            }
            let (text, encoding) = decode(&bytes);
            let offsets: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
            let located = encoding.locate(&bytes, &text, &offsets);
            assert!(located.is_sorted() && located.iter().all(|at| *at <= bytes.len()), "seed {seed}");
            for (letter, place) in text.chars().zip(located.windows(2)).filter(|(letter, _)| *letter == 'a') {
                let mut expected = Vec::new();
                encoding.encode(&letter.to_string(), &mut expected).unwrap();
                assert_eq!(bytes[place[0]..place[1]], expected, "seed {seed}");
            }
        }
    }
}
