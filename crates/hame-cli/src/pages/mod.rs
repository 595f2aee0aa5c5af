//! Self-contained HTML pages. They have no script and load nothing, and all outside text passes through [`Text`].

pub mod report;
pub mod session;
pub mod timeline;

mod plot;

use std::fmt::{self, Display};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::exit::Failure;
use crate::terminal::visible::visible;

const STYLE: &str = include_str!("style.css");
/// Even a mistake in escaping could then run nothing and fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// Shows as the text that it is, in an element or in a quoted attribute.
pub struct Text<'a>(pub &'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = visible(&self.0.replace("\r\n", "\n"));
        let mut rest = shown.as_str();
        while let Some(at) = rest.find(['&', '<', '>', '"', '\'']) {
            write!(f, "{}&#{};", &rest[..at], rest.as_bytes()[at])?;
            rest = &rest[at + 1..];
        }
        f.write_str(rest)
    }
}

/// A page on its way to a file, which it replaces only once it is whole.
pub struct Page {
    path: PathBuf,
    file: BufWriter<NamedTempFile>,
}

impl Page {
    pub fn create(path: &Path) -> Result<Self, Failure> {
        let unwritable = |why: &dyn Display| Failure::usage(format!("cannot write {}: {why}", path.display()));
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Err(unwritable(&"it is not a regular file"));
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let file = tempfile::Builder::new().prefix(".hame-page").permissions(permissions).tempfile_in(folder);
        Ok(Self { path: path.into(), file: BufWriter::new(file.map_err(|why| unwritable(&why.kind()))?) })
    }

    fn begin(&mut self, title: &str) -> Result<(), Failure> {
        self.add(format_args!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
             <title>{}</title><style>{STYLE}</style><main>",
            Text(title)
        ))
    }

    fn add(&mut self, markup: impl Display) -> Result<(), Failure> {
        writeln!(self.file, "{markup}").map_err(|why| failure(&self.path, why))
    }

    fn finish(mut self) -> Result<(), Failure> {
        self.add("</main></html>")?;
        let file = self.file.into_inner().map_err(|why| failure(&self.path, why))?;
        file.persist(&self.path).map(drop).map_err(|why| failure(&self.path, why))
    }
}

fn failure(path: &Path, why: impl Display) -> Failure {
    Failure::failed(format!("cannot write {}: {why}", path.display()))
}

/// A row of figures, each under its label.
fn tiles<'a>(figures: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let tile = |(label, figure): (&str, String)| format!("<div><dt>{label}</dt><dd>{}</dd></div>", Text(&figure));
    format!("<dl class=\"tiles\">{}</dl>", figures.into_iter().map(tile).collect::<String>())
}

fn badge(kind: &str, label: &str) -> String {
    format!("<span class=\"badge {}\">{}</span>", Text(kind), Text(label))
}
