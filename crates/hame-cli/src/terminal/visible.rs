//! Makes text from a model, a tool or a file safe to put on a terminal.

/// `text` with every character that could move the cursor, reorder a line or hide itself written as an escape.
/// Line feeds and tabs stay.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => shown.push(c),
            _ => push_escaped(&mut shown, c),
        }
    }
    shown
}

/// `text` as [`visible`] shows it, but on one line, and cut to `width` characters with an ellipsis.
pub fn one_line(text: &str, width: usize) -> String {
    let mut shown = String::new();
    for c in text.chars().take(width.saturating_add(1)) {
        push_escaped(&mut shown, c);
    }
    if shown.chars().count() > width {
        shown = shown.chars().take(width.saturating_sub(1)).chain(['…']).collect();
    }
    shown
}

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

fn push_escaped(shown: &mut String, c: char) {
    match c {
        '\n' => shown.push_str("\\n"),
        '\r' => shown.push_str("\\r"),
        '\t' => shown.push_str("\\t"),
        _ if c.is_ascii_control() => shown.push_str(&format!("\\x{:02x}", c as u32)),
        _ if c.is_control() || is_unseen(c) => shown.extend(c.escape_unicode()),
        _ => shown.push(c),
    }
}

/// Direction marks, zero-width characters, line separators and tags. The two joiners stay: scripts and emoji need them.
fn is_unseen(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_trick_a_terminal_is_spelt_out_and_ordinary_text_stays() {
        for (text, shown) in [
            ("a\x1b[2K\rb", r"a\x1b[2K\rb"),
            ("\u{9b}1m\u{7f}\0", r"\u{9b}1m\x7f\x00"),
            ("ls\u{202e}\u{2066}\u{200b}\u{e0041}", r"ls\u{202e}\u{2066}\u{200b}\u{e0041}"),
            ("Grüße\t世界\n👩‍🔧", "Grüße\t世界\n👩‍🔧"),
        ] {
            assert_eq!(visible(text), shown);
        }
    }

    #[test]
    fn one_line_never_passes_its_width_or_holds_a_control_character() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..40)).map(|_| random.char('\0'..'\u{200}')).collect();
            let width = random.usize(1..30);
            let shown = one_line(&text, width);
            assert!(shown.chars().count() <= width && !shown.contains(char::is_control), "{text:?}");
        }
    }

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
