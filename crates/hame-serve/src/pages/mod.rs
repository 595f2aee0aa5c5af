//! Sessions as HTML, for the server's page and for pages that stand alone. `maud` escapes all text, and [`Text`] also
//! spells out the characters that could hide or reorder some.

pub(crate) mod session;
pub(crate) mod timeline;

use hame_core::display::visible;
use hame_runtime::{History, HistoryItem};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

pub(crate) const STYLE: &str = include_str!("style.css");
/// Even a mistake in escaping could then run nothing and fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// A session as one page, which has no script and loads nothing.
pub fn session(history: &History) -> String {
    let title = format!("hame session {}", history.last_turn.session);
    format!("{}{}{END}", start(&title), session::whole(history).0)
}

/// The markup of a transcript as a timeline, for a page that begins with [`start`].
pub fn timeline(items: &[HistoryItem]) -> String {
    timeline::list(items).0
}

/// A row of figures, each under its label.
pub fn tiles(figures: &[(&str, String)]) -> Markup {
    html! { dl.tiles { @for (label, figure) in figures { div { dt { (label) } dd { (Text(figure)) } } } } }
}

/// A label in the colour of `kind`, such as a status.
pub fn badge(kind: &str, label: &str) -> Markup {
    html! { span.badge.(kind) { (Text(label)) } }
}

/// The markup with which a page that stands alone begins. It ends with [`END`].
pub fn start(title: &str) -> String {
    let head = html! {
        (DOCTYPE)
        (PreEscaped("<html lang=\"en\">"))
        meta charset="utf-8";
        meta http-equiv="Content-Security-Policy" content=(POLICY);
        meta name="viewport" content="width=device-width, initial-scale=1";
        title { (Text(title)) }
        style { (PreEscaped(STYLE)) }
    };
    head.0 + "<main>"
}

/// The markup with which such a page ends.
pub const END: &str = "</main></html>\n";

/// Text from a person, a model or a tool.
pub struct Text<'a>(pub &'a str);

impl Render for Text<'_> {
    fn render(&self) -> Markup {
        html! { (visible(&self.0.replace("\r\n", "\n"))) }
    }
}
