//! Colours a line of code: comments, strings, numbers and the keywords that most languages share.
//!
//! A grammar for each language would add megabytes to the binary, and a wrong colour costs little.

use super::line::Line;
use super::streams::{CYAN, DIM, GREEN, MAGENTA, PLAIN};

const KEYWORDS: &str = "False None True and as async await break case catch class const continue def defer do done elif \
    else enum esac except export extends false fi finally fn for from func function if impl import in interface is \
    lambda let loop match mod mut new nil not null or package private pub public raise return static struct switch then \
    throw trait true try type use var void while with yield";

/// `text` as a line of `language`, which is a fence's label. An unknown language stays plain.
pub fn highlight(language: &str, text: &str) -> Line {
    let comment = match language {
        "diff" | "patch" => return super::diff::patch_line(text),
        "bash" | "dockerfile" | "make" | "makefile" | "perl" | "py" | "python" | "r" | "rb" | "ruby" | "sh"
        | "shell" | "toml" | "yaml" | "yml" | "zsh" => "#",
        "c" | "c++" | "cpp" | "cs" | "csharp" | "go" | "java" | "javascript" | "js" | "json" | "jsx" | "kotlin"
        | "php" | "rs" | "rust" | "scala" | "swift" | "ts" | "tsx" | "typescript" | "zig" => "//",
        "haskell" | "lua" | "sql" => "--",
        _ => return Line::plain(text),
    };
    let quotes: &[char] = if matches!(language, "rs" | "rust") { &['"'] } else { &['"', '\'', '`'] };
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut line = Line::default();
    let mut rest = text;
    let mut after_space = true;
    while let Some(first) = rest.chars().next() {
        let (style, length) = if after_space && rest.starts_with(comment) {
            (DIM, rest.len())
        } else if quotes.contains(&first) {
            (GREEN, string_length(rest, first))
        } else if is_in_word(first) {
            let word = rest.split(|c| !is_in_word(c)).next().unwrap_or(rest);
            let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword == word);
            let other = if first.is_ascii_digit() { CYAN } else { PLAIN };
            (if is_keyword { MAGENTA } else { other }, word.len())
        } else {
            (PLAIN, first.len_utf8())
        };
        line.push(style, &rest[..length]);
        after_space = first.is_whitespace();
        rest = &rest[length..];
    }
    line
}

/// The length of the string that `text` begins with, which ends with the line if nothing closes it.
fn string_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, c) in text.char_indices().skip(1) {
        if c == quote && !is_escaped {
            return at + 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_strings_numbers_and_comments_have_their_colours() {
        let expected = Line::new(MAGENTA, "return")
            .with(PLAIN, " iffy(")
            .with(GREEN, r##""a \" # b""##)
            .with(PLAIN, ", ")
            .with(CYAN, "12")
            .with(PLAIN, ") ")
            .with(DIM, "# it's so");
        assert_eq!(highlight("python", &expected.text()), expected);
        assert_eq!(highlight("text", "if 1"), Line::plain("if 1"));
    }
}
