//! The prompt that is being typed: its text, the editing keys, and its rows on the screen.

use std::ops::Range;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::line::Line;
use super::streams::{BOLD, PLAIN};

/// Only this much on each side of the cursor is laid out, so a key costs the same in a paste of any size.
const WINDOW_BYTES: usize = 2_000;
const MARK: &str = "> ";

#[derive(Default)]
pub struct Editor {
    text: String,
    cursor: usize,
    /// What was last cut, for Ctrl-Y.
    cut: String,
}

/// The rows of an [`Editor`].
pub struct Layout {
    pub rows: Vec<Line>,
    /// The cursor's column, if it is in the first row and so is left to the terminal to draw.
    pub column: Option<usize>,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before_cursor(&self) -> &str {
        &self.text[..self.cursor]
    }

    /// Replaces the text, and gives what it was.
    pub fn replace(&mut self, text: String) -> String {
        self.cursor = text.len();
        std::mem::replace(&mut self.text, text)
    }

    pub fn insert(&mut self, text: &str) {
        self.replace_from(self.cursor, text);
    }

    /// Puts `text` in place of what lies between `start` and the cursor.
    pub fn replace_from(&mut self, start: usize, text: &str) {
        self.text.replace_range(start..self.cursor, text);
        self.cursor = start + text.len();
    }

    /// Applies a key, and says whether it did anything. Up and Down do nothing on the first and the last line.
    pub fn edit(&mut self, key: KeyEvent) -> bool {
        use KeyCode::{Backspace, Char, Delete, Down, End, Home, Left, Right, Up};
        let control = key.modifiers.contains(KeyModifiers::CONTROL);
        let alt = key.modifiers.contains(KeyModifiers::ALT);
        match (key.code, control, alt) {
            (Char(c), false, false) => self.insert(c.encode_utf8(&mut [0; 4])),
            (Left, false, false) | (Char('b'), true, _) => self.cursor = self.previous(),
            (Right, false, false) | (Char('f'), true, _) => self.cursor = self.next(),
            (Left, ..) | (Char('b'), _, true) => self.cursor = self.word_start(char::is_alphanumeric),
            (Right, ..) | (Char('f'), _, true) => self.cursor = self.word_end(),
            (Home, ..) | (Char('a'), true, _) => self.cursor = self.line_start(self.cursor),
            (End, ..) | (Char('e'), true, _) => self.cursor = self.line_end(self.cursor),
            (Backspace, false, false) | (Char('h'), true, _) => self.replace_from(self.previous(), ""),
            (Delete, ..) | (Char('d'), true, _) => self.text.replace_range(self.cursor..self.next(), ""),
            (Backspace, ..) => self.cut(self.word_start(char::is_alphanumeric)..self.cursor),
            (Char('w'), true, _) => self.cut(self.word_start(|c| !c.is_whitespace())..self.cursor),
            (Char('d'), _, true) => self.cut(self.cursor..self.word_end()),
            (Char('u'), true, _) => self.cut(self.line_start(self.cursor).min(self.previous())..self.cursor),
            (Char('k'), true, _) => self.cut(self.cursor..self.line_end(self.cursor).max(self.next())),
            (Char('y'), true, _) => self.insert(&self.cut.clone()),
            (Up, ..) if self.line_start(self.cursor) > 0 => {
                self.move_to_line(self.line_start(self.line_start(self.cursor) - 1));
            }
            (Down, ..) if self.line_end(self.cursor) < self.text.len() => {
                self.move_to_line(self.line_end(self.cursor) + 1);
            }
            _ => return false,
        }
        true
    }

    /// At most `height` rows, among them the cursor's. The terminal's own cursor can serve only if they are `on_top`.
    pub fn layout(&self, width: usize, height: usize, on_top: bool) -> Layout {
        let start = self.text.floor_char_boundary(self.cursor.saturating_sub(WINDOW_BYTES));
        let end = self.text.ceil_char_boundary(self.cursor + WINDOW_BYTES);
        let before = self.text[start..self.cursor].graphemes(true).map(|text| (text, false));
        let after = self.text[self.cursor..end].graphemes(true).chain([""]);
        let cells: Vec<_> = before.chain(after.enumerate().map(|(index, text)| (text, index == 0))).collect();

        let mut rows = Vec::new();
        let mut row = Line::new(BOLD, if start == 0 { MARK } else { "… " });
        let mut used = MARK.len();
        let mut cursor_row = 0;
        let mut column = None;
        for (index, &(text, is_cursor)) in cells.iter().enumerate() {
            let ends_line = text.is_empty() || text.ends_with('\n');
            let shown = if ends_line { " " } else { text };
            let cell_width = Line::plain(shown).width().max(is_cursor.into());
            let word = if index > 0 && cells[index - 1].0 == " " { word_width(&cells[index..]) } else { 0 };
            let needed = if MARK.len() + word <= width { word.max(cell_width) } else { cell_width };
            if used + needed > width && (is_cursor || !ends_line) {
                rows.push(std::mem::replace(&mut row, Line::plain("  ")));
                used = MARK.len();
            }
            if is_cursor {
                cursor_row = rows.len();
                column = (on_top && rows.is_empty()).then_some(used);
            }
            if is_cursor && column.is_none() {
                // With no colour there is no inverse either.
                let has_colour = super::streams::has_colour();
                row.push(PLAIN.invert(), if has_colour { shown } else { "█" });
            } else if !ends_line {
                row.push(PLAIN, shown);
            }
            used += cell_width;
            if ends_line {
                rows.push(std::mem::replace(&mut row, Line::plain("  ")));
                used = MARK.len();
            }
        }
        rows.drain(..(cursor_row + 1).saturating_sub(height.max(1)));
        rows.truncate(height.max(1));
        Layout { rows, column }
    }

    fn cut(&mut self, range: Range<usize>) {
        self.cursor = range.start;
        if !range.is_empty() {
            self.cut = self.text.drain(range).collect();
        }
    }

    fn previous(&self) -> usize {
        self.cursor - self.before_cursor().graphemes(true).next_back().map_or(0, str::len)
    }

    fn next(&self) -> usize {
        self.cursor + self.text[self.cursor..].graphemes(true).next().map_or(0, str::len)
    }

    fn word_start(&self, is_in_word: impl Fn(char) -> bool) -> usize {
        self.before_cursor().trim_end_matches(|c| !is_in_word(c)).trim_end_matches(is_in_word).len()
    }

    fn word_end(&self) -> usize {
        let from_word = self.text[self.cursor..].trim_start_matches(|c: char| !c.is_alphanumeric());
        self.text.len() - from_word.trim_start_matches(char::is_alphanumeric).len()
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find('\n').map_or(self.text.len(), |newline| at + newline)
    }

    fn move_to_line(&mut self, start: usize) {
        let column = self.text[self.line_start(self.cursor)..self.cursor].graphemes(true).count();
        let line = &self.text[start..self.line_end(start)];
        self.cursor = start + line.graphemes(true).take(column).map(str::len).sum::<usize>();
    }
}

/// The columns up to the next place where a row may end.
fn word_width(cells: &[(&str, bool)]) -> usize {
    cells.iter().take_while(|(text, _)| !text.trim().is_empty() && text.width() == 1).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn control(c: char) -> KeyEvent {
        KeyEvent::new(KeyCode::Char(c), KeyModifiers::CONTROL)
    }

    #[test]
    fn the_usual_keys_edit_by_character_word_and_line() {
        let (up, back) = (KeyEvent::from(KeyCode::Up), KeyEvent::from(KeyCode::Backspace));
        for (text, keys, expected) in [
            ("a👩‍🔧", vec![back], "a|"),
            ("cd src/a ", vec![control('w')], "cd |"),
            ("one two", vec![control('w'), control('a'), control('y')], "two|one "),
            ("世界你好\nab", vec![up, control('k')], "世界|\nab"),
            ("a\nb", vec![control('u'), control('u')], "a|"),
        ] {
            let mut editor = Editor::default();
            editor.insert(text);
            assert!(keys.into_iter().all(|key| editor.edit(key)));
            editor.insert("|");
            assert_eq!(editor.text(), expected);
        }
    }

    #[test]
    fn rows_break_between_words() {
        let mut editor = Editor::default();
        editor.insert("one two three");
        let Layout { rows, column } = editor.layout(12, 5, true);
        assert!(rows[0].text() == "> one two " && rows[1].text().starts_with("  three") && column.is_none());
    }

    #[test]
    fn after_any_keys_the_rows_fit() {
        let mut keys: Vec<KeyEvent> = "abdefhkuwy".chars().map(control).collect();
        keys.extend("bfd".chars().map(|c| KeyEvent::new(KeyCode::Char(c), KeyModifiers::ALT)));
        keys.extend([KeyCode::Up, KeyCode::Down].map(KeyEvent::from));
        let pieces = ["word ", "世", "\n", "\u{301}", "\t", "\x1b", "👩‍🔧"];
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..60 {
            let mut editor = Editor::default();
            for _ in 0..30 {
                editor.insert(pieces[random.usize(..pieces.len())]);
                editor.edit(keys[random.usize(..keys.len())]);
                let (width, height) = (random.usize(8..30), random.usize(1..5));
                let rows = editor.layout(width, height, random.bool()).rows;
                assert!((1..=height).contains(&rows.len()) && rows.iter().all(|row| row.width() <= width));
            }
        }
    }
}
