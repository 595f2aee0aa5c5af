//! Removes the characters that a model reads and a person does not see.

/// Removes them from `text`, and counts them.
///
/// One joiner or variation selector after a character beyond ASCII stays: emoji, Persian and Indic scripts need it.
pub(crate) fn strip(text: &mut String) -> usize {
    let (mut removed, mut previous) = (0, ' ');
    let mut rest = text.chars().peekable();
    let mut kept = String::with_capacity(text.len());
    while let Some(character) = rest.next() {
        let after_letter = !previous.is_ascii() && !is_invisible(previous);
        let needed = match character {
            '\u{200C}' | '\u{200D}' => after_letter || previous == '\u{FE0F}',
            '\u{FE0E}' | '\u{FE0F}' => after_letter,
            _ => false,
        };
        if character == '\r' && rest.peek() == Some(&'\n') {
            continue;
        } else if needed || !is_invisible(character) {
            kept.push(character);
            previous = character;
        } else {
            removed += 1;
        }
    }
    *text = kept;
    removed
}

/// Spells them out, so that a person sees them in a diff or a name.
pub(crate) fn reveal(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_invisible(character) { shown.extend(character.escape_unicode()) } else { shown.push(character) }
    }
    shown
}

/// Controls, and Unicode's default-ignorable code points.
fn is_invisible(character: char) -> bool {
    (character.is_control() && !matches!(character, '\n' | '\t'))
        || matches!(character,
            '\u{AD}' | '\u{34F}' | '\u{61C}' | '\u{115F}' | '\u{1160}' | '\u{17B4}' | '\u{17B5}' | '\u{180B}'..='\u{180F}'
            | '\u{200B}'..='\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{2060}'..='\u{206F}' | '\u{3164}'
            | '\u{FE00}'..='\u{FE0F}' | '\u{FEFF}' | '\u{FFA0}' | '\u{FFF0}'..='\u{FFFB}' | '\u{1BCA0}'..='\u{1BCA3}'
            | '\u{1D173}'..='\u{1D17A}' | '\u{E0000}'..='\u{E0FFF}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_text_goes_and_real_writing_stays() {
        for (given, kept, removed) in [
            ("Adds.\u{E0049}\u{E0067}", "Adds.", 2),
            ("a\u{200B}b\u{202E}c\u{200D}", "abc", 3),
            ("\x1b[8mhidden", "[8mhidden", 1),
            ("one\r\n\ttwo", "one\n\ttwo", 0),
            ("⚠\u{FE0F} می\u{200C}خواهم ❤\u{FE0F}\u{200D}🔥", "⚠\u{FE0F} می\u{200C}خواهم ❤\u{FE0F}\u{200D}🔥", 0),
            ("é\u{200D}\u{200C}\u{200D}\u{FE0F}", "é\u{200D}", 3),
        ] {
            let mut text = given.to_owned();
            assert_eq!((strip(&mut text), text.as_str()), (removed, kept));
        }
    }
}
