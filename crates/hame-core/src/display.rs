//! Text, calls, times and sums as people are shown them, at a terminal or on a page.

use std::time::{Duration, SystemTime};

use serde_json::{Map, Value};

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

/// The tool and its main argument, in at most `width` characters.
pub fn call_summary(tool: &str, arguments: &Value, width: usize) -> String {
    let main = ["command", "pattern", "path", "task", "query", "name"].iter().find_map(|key| arguments[key].as_str());
    let line = match main {
        Some(main) => format!("{tool} {}", main.chars().take(width).collect::<String>()),
        None if arguments.as_object().is_some_and(Map::is_empty) => tool.to_owned(),
        None => format!("{tool} {arguments}"),
    };
    one_line(&line, width)
}

/// A moment in UTC, to the second.
pub fn moment(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// The same for milliseconds since 1970.
pub fn moment_at(millis: u64) -> String {
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis)).map(moment).unwrap_or_default()
}

/// A length of time at the precision that a person cares for.
pub fn took(seconds: f64) -> String {
    let time = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds => format!("{} min {} s", seconds / 60, seconds % 60),
    }
}

/// With enough digits that a cheap run does not look free.
pub fn dollars(amount: f64) -> String {
    let digits = if amount > 0.0 { (1.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("${amount:.digits$}")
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
pub fn is_unseen(c: char) -> bool {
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
}
