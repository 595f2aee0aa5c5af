//! The record of config files that the user has read and trusts: one small file for each, under `HAME_HOME/trust`.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Config, Document};
use crate::workspace::folders::state_folder;
use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    #[serde(default)]
    path: String,
    #[serde(default)]
    blake3: String,
}

/// What the record says of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    /// It was trusted as it is now.
    Trusted,
    /// It was trusted with other content.
    Changed,
    /// It was never trusted.
    Unknown,
}

/// Looks `document` up. The same bytes in another folder are not trusted: their relative paths lead elsewhere.
pub(super) fn standing(document: &Document) -> Result<Standing> {
    let file = entry_file(document)?;
    let entry = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<Entry>(&bytes).ok());
    match entry {
        Some(entry) if entry.version > VERSION => {
            Err(Error::failed(format!("{} was written by a newer hame; upgrade this one", file.display())))
        }
        Some(entry) if entry.blake3 == document.digest() => Ok(Standing::Trusted),
        Some(_) => Ok(Standing::Changed),
        None => Ok(Standing::Unknown),
    }
}

/// Lets hame use this config when it merely finds it, until it changes. This is what `hame trust` does.
pub fn trust(document: &Document) -> Result<()> {
    Config::parse(document.clone())?;
    if standing(document)? == Standing::Trusted {
        return Ok(());
    }
    let file = entry_file(document)?;
    let path = document.path().display().to_string();
    let entry = Entry { version: VERSION, path, blake3: document.digest().to_owned() };
    write(&file, &entry).map_err(|error| {
        Error::failed(format!("cannot write {}: {error}; set HAME_HOME to a folder that you can write", file.display()))
    })
}

fn write(file: &Path, entry: &Entry) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    let mut folders = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    new.write_all(&serde_json::to_vec(entry)?)?;
    new.persist(file)?;
    Ok(())
}

fn entry_file(document: &Document) -> Result<PathBuf> {
    let name = blake3::hash(document.path().as_os_str().as_encoded_bytes());
    Ok(state_folder()?.join("trust").join(format!("{}.json", name.to_hex())))
}
