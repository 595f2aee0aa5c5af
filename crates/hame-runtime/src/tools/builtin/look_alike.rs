//! Finds text that differs from what the model wrote only in characters that look the same.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization as _;

/// Cyrillic and Greek letters, and in the same order the Latin ones that they look like.
const FOREIGN: &str = "аеорсухіјѕАВЕКМНОРСТХοΑΒΕΗΙΚΜΝΟΡΤΧ";
const LATIN: &str = "aeopcyxijsABEKMHOPCTXoABEHIKMNOPTX";

/// Where `text` has what looks like `wanted`, and a sentence that names the first difference.
pub(super) fn find(text: &str, wanted: &str) -> Option<(Range<usize>, String)> {
    if text.is_ascii() && wanted.is_ascii() {
        return None;
    }
    let plain_wanted: String = wanted.chars().flat_map(plain).collect();
    let plain_text: String = text.chars().flat_map(plain).collect();
    let found = plain_text.find(&plain_wanted).filter(|_| !plain_wanted.is_empty())?;

    let (mut range, mut offset) = (0..0, 0);
    for (at, character) in text.char_indices() {
        if offset <= found {
            range.start = at;
        }
        offset += plain(character).map(char::len_utf8).sum::<usize>();
        range.end = at + character.len_utf8();
        if offset >= found + plain_wanted.len() {
            break;
        }
    }
    let mut pairs = text[range.start..].chars().zip(wanted.chars());
    let (theirs, ours) = pairs.find(|(theirs, ours)| theirs != ours)?;
    Some((range, format!("the file has {} where old_string has {}", name(theirs), name(ours))))
}

/// The plainest characters that look like this one: none, if it cannot be seen.
fn plain(character: char) -> impl Iterator<Item = char> {
    std::iter::once(character).nfkd().filter_map(|character| match character {
        _ if character.is_ascii() => Some(character),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}' | '\u{fe0f}' | '\u{feff}' => None,
        '‘' | '’' | '‚' | 'ʼ' | '′' => Some('\''),
        '“' | '”' | '„' => Some('"'),
        '‐'..='―' | '−' => Some('-'),
        _ => Some(FOREIGN.chars().zip(LATIN.chars()).find(|pair| pair.0 == character).map_or(character, |pair| pair.1)),
    })
}

fn name(character: char) -> String {
    let kind = match character {
        '\u{a0}' => "a no-break space".into(),
        _ if plain(character).next().is_none() => "an invisible character".into(),
        _ if character.is_whitespace() || character.is_control() => format!("{character:?}"),
        _ => format!("\"{character}\""),
    };
    format!("{kind} (U+{:04X})", u32::from(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_look_alike_is_named_on_both_sides() {
        for (text, wanted, found, says) in [
            ("x = “it’s”;", "\"it's\"", "“it’s”", "(U+201C) where old_string has \"\"\" (U+0022)"),
            ("é 10\u{a0}km", "10 km", "10\u{a0}km", "a no-break space (U+00A0) where old_string has ' ' (U+0020)"),
            ("to\u{200b}tal", "total", "to\u{200b}tal", "an invisible character (U+200B)"),
            ("cafe\u{301}!", "café", "cafe\u{301}", "(U+0065) where old_string has \"é\" (U+00E9)"),
            ("a - b", "a – b", "a - b", "old_string has \"–\" (U+2013)"),
            ("let соst", "cost", "соst", "(U+0441)"),
        ] {
            let (range, said) = find(text, wanted).unwrap();
            assert!(&text[range] == found && said.contains(says), "{text}: {said}");
        }
        assert_eq!(find("café", "cave"), None);
    }
}
