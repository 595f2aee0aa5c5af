//! The record of config files that the user has read and trusts: one small file for each, under `HAME_HOME/trust`.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use hame_runtime::Store;
use hame_runtime::config::Document;
use serde::{Deserialize, Serialize};

use crate::exit::Failure;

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
#[derive(Debug, PartialEq)]
pub enum Standing {
    /// It was trusted as it is now.
    Trusted,
    /// It was trusted with other content.
    Changed,
    /// It was never trusted.
    Unknown,
}

/// Looks `document` up. The same bytes in another folder are not trusted: their relative paths lead elsewhere.
pub fn standing(document: &Document) -> Result<Standing, Failure> {
    let place = place(document)?;
    let entry = fs::read(&place).ok().and_then(|bytes| serde_json::from_slice::<Entry>(&bytes).ok());
    match entry {
        Some(entry) if entry.version > VERSION => {
            Err(Failure::failed(format!("{} was written by a newer hame; upgrade this one", place.display())))
        }
        Some(entry) if entry.blake3 == document.digest() => Ok(Standing::Trusted),
        Some(_) => Ok(Standing::Changed),
        None => Ok(Standing::Unknown),
    }
}

/// Records `document` as trusted, in place of any earlier content at its path.
pub fn record(document: &Document) -> Result<(), Failure> {
    if standing(document)? == Standing::Trusted {
        return Ok(());
    }
    let place = place(document)?;
    let path = document.path().display().to_string();
    let entry = Entry { version: VERSION, path, blake3: document.digest().to_owned() };
    let write = || -> io::Result<()> {
        let folder = place.parent().unwrap_or(&place);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&entry)?)?;
        file.persist(&place)?;
        Ok(())
    };
    write().map_err(|error| {
        Failure::failed(format!(
            "cannot write {}: {error}; set HAME_HOME to a folder that you can write",
            place.display()
        ))
    })
}

fn place(document: &Document) -> Result<PathBuf, Failure> {
    let name = blake3::hash(document.path().as_os_str().as_encoded_bytes());
    Ok(Store::default_folder()?.join("trust").join(format!("{}.json", name.to_hex())))
}
