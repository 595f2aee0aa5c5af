//! Keeps a refused prompt out of the reason why it was refused.

use std::collections::HashSet;

use super::redact::{MARK, json_escaped};

/// A prompt that is shorter may be one of the reason's own words.
const SHORTEST_QUOTE: usize = 16;
/// A group of a card's number is this long.
const SHORTEST_CODE: usize = 4;

/// `reason` without `prompt` as a whole, and without those of its words that could be a number or a key.
pub(crate) fn without_quotes_of(prompt: &str, reason: &str) -> String {
    let prompt = prompt.trim();
    let mut reason = reason.to_owned();
    if prompt.len() >= SHORTEST_QUOTE {
        reason = reason.replace(prompt, MARK).replace(&json_escaped(prompt), MARK);
    }
    let codes: HashSet<&str> = prompt.split(is_separator).filter(|word| is_code(word)).collect();
    let mut kept = String::new();
    for piece in reason.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        kept += if codes.contains(word) { MARK } else { word };
        kept += &piece[word.len()..];
    }
    kept
}

fn is_separator(character: char) -> bool {
    !character.is_ascii_alphanumeric()
}

fn is_code(word: &str) -> bool {
    word.len() >= SHORTEST_CODE && word.bytes().any(|byte| byte.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_keeps_its_own_words_and_loses_the_prompts() {
        let cases = [
            ("go", "not today, go away", "not today, go away"),
            ("Pay with 4111 1111, é", "4111-1111 breaks rule 2024", "[redacted]-[redacted] breaks rule 2024"),
            ("Use sk-a1b2c3.", "é«sk-a1b2c3» is a key", "é«sk-[redacted]» is a key"),
            ("my password is\n\"horse\"", r#"{"prompt":"my password is\n\"horse\""}"#, r#"{"prompt":"[redacted]"}"#),
        ];
        for (prompt, reason, expected) in cases {
            assert_eq!(without_quotes_of(prompt, reason), expected);
        }
    }
}
