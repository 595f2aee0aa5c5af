//! Makes text from a model, a tool or a file safe to put on a terminal.

use hame::words::is_unseen;
pub use hame::words::{one_line, visible};

/// `word` as a shell would need it, for commands that a person is to copy.
pub fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-./:@%+=,".contains(c));
    if plain { word.to_owned() } else { format!("'{}'", one_line(word, usize::MAX).replace('\'', r"'\''")) }
}

/// `value` as one line of JSON, in which the characters that [`visible`] would spell out are JSON escapes.
pub fn json_line(value: &impl serde::Serialize) -> String {
    let json = serde_json::to_string(value).expect("hame's own types have only string keys");
    let is_unsafe = |c: char| c.is_control() || is_unseen(c);
    if !json.contains(is_unsafe) {
        return json;
    }
    let mut line = String::with_capacity(json.len());
    for c in json.chars() {
        match is_unsafe(c) {
            true => line.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            false => line.push(c),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_json_line_is_safe_to_show_and_reads_back_the_same() {
        let text = "a\u{202e}\u{9b}\u{2028}\u{e0041}\x1b\n";
        let line = json_line(&text);
        assert!(line.is_ascii() && visible(&line) == line);
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }

    #[test]
    fn a_word_is_quoted_only_when_a_shell_needs_it() {
        assert_eq!(shell_word("fix-1"), "fix-1");
        assert_eq!(shell_word("it's $(mine)"), r"'it'\''s $(mine)'");
    }
}
