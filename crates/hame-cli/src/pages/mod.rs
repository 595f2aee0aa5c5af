//! Pages that stand alone, as files.

pub mod report;

mod plot;

use std::fmt::Display;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use hame::History;
use hame::serve::pages;
use tempfile::NamedTempFile;

use crate::exit::Failure;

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

    /// Makes it the page of a session.
    pub fn write_session(mut self, history: &History) -> Result<(), Failure> {
        self.add(pages::session(history))?;
        self.finish()
    }

    fn add(&mut self, markup: impl Display) -> Result<(), Failure> {
        writeln!(self.file, "{markup}").map_err(|why| failure(&self.path, why))
    }

    fn finish(self) -> Result<(), Failure> {
        let file = self.file.into_inner().map_err(|why| failure(&self.path, why))?;
        file.persist(&self.path).map(drop).map_err(|why| failure(&self.path, why))
    }
}

fn failure(path: &Path, why: impl Display) -> Failure {
    Failure::failed(format!("cannot write {}: {why}", path.display()))
}
