//! Standard output and standard error, written without the panic that `println!` has for a closed pipe.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};

use super::visible::visible;
use crate::exit::Failure;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const CYAN: Style = AnsiColor::Cyan.on_default();
pub const MAGENTA: Style = AnsiColor::Magenta.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const RED: Style = AnsiColor::Red.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Writes a line to standard output. A reader that has left is no error: `hame show ID | head` is ordinary use.
pub fn print(line: impl Display) -> Result<(), Failure> {
    match write_line(line) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard output, for callers that must know when nobody reads it.
pub fn write_line(line: impl Display) -> io::Result<()> {
    io::stdout().lock().write_all(format!("{line}\n").as_bytes())
}

/// Writes a line to standard error.
pub fn tell(line: impl Display) {
    tell_part(&format!("{line}\n"));
}

/// Writes an error to standard error. It may quote anything.
pub fn tell_error(message: &str) {
    tell(format_args!("{} {}", paint(RED, "error:"), visible(message)));
}

/// Writes a notice to standard error. It may quote anything.
pub fn tell_note(message: &str) {
    tell(format_args!("{} {}", paint(YELLOW, "note:"), visible(message)));
}

/// Writes part of a line to standard error. If that fails, there is nowhere left to say so.
pub fn tell_part(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Whether standard error is a terminal that can redraw a line.
pub fn is_live() -> bool {
    static LIVE: LazyLock<bool> =
        LazyLock::new(|| io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb"));
    *LIVE
}

/// Whether standard error shows colour.
pub fn has_colour() -> bool {
    static COLOUR: LazyLock<bool> =
        LazyLock::new(|| is_live() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));
    *COLOUR
}

/// `text` in `style`, if standard error shows colour.
pub fn paint(style: Style, text: impl Display) -> String {
    if has_colour() { format!("{style}{text}{style:#}") } else { text.to_string() }
}

/// How many characters fit on a line of standard error.
pub fn width() -> usize {
    size().0
}

/// The columns and rows of standard error.
pub fn size() -> (usize, usize) {
    match rustix::termios::tcgetwinsize(io::stderr()) {
        Ok(size) if size.ws_col > 0 && size.ws_row > 0 => (size.ws_col.into(), size.ws_row.into()),
        _ if is_live() => (80, 24),
        _ => (160, 24),
    }
}

/// Calls a person who may be in another window.
pub fn ring() {
    if is_live() {
        tell_part("\x07");
    }
}

/// Whether both streams end on one screen, where an answer that has streamed need not be printed again.
pub fn share_a_terminal() -> bool {
    let device = |stream: &dyn AsFd| rustix::fs::fstat(stream).ok().map(|stat| stat.st_rdev);
    io::stdout().is_terminal() && is_live() && device(&io::stdout()) == device(&io::stderr())
}

/// Prints rows with their columns lined up. The cells must already be safe to show.
pub fn print_table<const N: usize>(heading: [&str; N], rows: Vec<[String; N]>) -> Result<(), Failure> {
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    rows.iter().try_for_each(|row| {
        let line: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        print(line.trim_end())
    })
}
