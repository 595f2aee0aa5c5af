//! Draws inline on standard error: finished lines go to the scrollback, and a few live rows below them are redrawn.
//!
//! Between frames the cursor rests in the first live row. Terminals disagree on whether a resize wraps the rows again,
//! but from there "erase all below" is right for each of them.

use std::fmt::Write;

use super::line::Line;
use super::streams::{self, tell_part};

/// The column is left first, since tmux moves the screen into its scrollback when it is erased from the top left.
const ERASE: &str = "\r\x1b[K\x1b[C\x1b[J\r";
const BEGIN_FRAME: &str = "\x1b[?2026h";
const END_FRAME: &str = "\x1b[?2026l";
const HIDE_CURSOR: &str = "\x1b[?25l";
const SHOW_CURSOR: &str = "\x1b[?25h";

/// Where the terminal's own cursor is seen.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Cursor {
    /// At the start of the live rows, so that a process that is killed leaves it on.
    #[default]
    Resting,
    Hidden,
    /// At this column of the first live row.
    At(usize),
}

#[derive(Default)]
pub struct Screen {
    /// Finished lines that the next frame writes.
    finished: String,
    rows: Vec<Line>,
    cursor: Cursor,
    size: (usize, usize),
}

impl Screen {
    /// The columns that a row may fill. The last stays free, since terminals differ on where that leaves the cursor.
    pub fn width() -> usize {
        streams::width().saturating_sub(1).max(4)
    }

    /// How many live rows there may be.
    pub fn height() -> usize {
        streams::size().1.saturating_sub(1).max(1)
    }

    /// Adds a line to the scrollback, at the next frame. If it is too long the terminal wraps it, so it copies whole.
    pub fn print(&mut self, line: &Line) {
        let _ = writeln!(self.finished, "{line}");
    }

    /// Writes the finished lines, and leaves no live row.
    pub fn flush(&mut self) {
        self.draw(&[], Cursor::Resting);
    }

    /// Writes the finished lines, and then as many of the last `rows` as fit in place of the live rows.
    pub fn draw(&mut self, rows: &[Line], cursor: Cursor) {
        if !streams::is_live() || (rows.is_empty() && self.rows.is_empty()) {
            return tell_part(&std::mem::take(&mut self.finished));
        }
        let size = streams::size();
        let width = Self::width();
        let rows: Vec<Line> =
            rows[rows.len().saturating_sub(Self::height())..].iter().map(|it| it.cut(width)).collect();
        if self.finished.is_empty() && rows == self.rows && cursor == self.cursor && size == self.size {
            return;
        }

        let mut frame = String::from(BEGIN_FRAME);
        if let Cursor::At(column) = self.cursor {
            // A window that has become narrower than the text before the cursor has wrapped it.
            move_up(&mut frame, column / size.0);
        }
        frame.push_str(ERASE);
        frame.push_str(&std::mem::take(&mut self.finished));
        // With wrapping off, a character that the terminal draws wider than expected cannot add a row.
        let drawn: Vec<String> = rows.iter().map(Line::to_string).collect();
        let _ = write!(frame, "\x1b[?7l{}\x1b[?7h\r", drawn.join("\n"));
        move_up(&mut frame, rows.len().saturating_sub(1));
        if let Cursor::At(column @ 1..) = cursor {
            let _ = write!(frame, "\x1b[{column}C");
        }
        if (cursor == Cursor::Hidden) != (self.cursor == Cursor::Hidden) {
            frame.push_str(if cursor == Cursor::Hidden { HIDE_CURSOR } else { SHOW_CURSOR });
        }
        frame.push_str(END_FRAME);
        tell_part(&frame);
        self.rows = rows;
        self.cursor = cursor;
        self.size = size;
    }

    /// Empties the window. The scrollback stays.
    pub fn clear(&mut self) {
        self.flush();
        tell_part("\x1b[H\x1b[2J");
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.flush();
    }
}

fn move_up(frame: &mut String, rows: usize) {
    if rows > 0 {
        let _ = write!(frame, "\x1b[{rows}A");
    }
}
