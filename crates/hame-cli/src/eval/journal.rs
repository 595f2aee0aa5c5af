//! The finished runs of an eval that has not ended, so that an interrupted one goes on where it stopped.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use hame::Store;
use serde::{Deserialize, Serialize};

use super::suite::{Task, Variant};
use super::trial::Trial;
use crate::exit::Failure;

const VERSION: u64 = 1;

/// One file for each run, under `HAME_HOME/evals`.
pub struct Journal {
    folder: PathBuf,
    _lock: File,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    version: u64,
    #[serde(default)]
    trial: Trial,
    /// The transcript's markup, which is escaped already.
    #[serde(default)]
    transcript: String,
}

/// Names a run by all that it depends on, so that a changed variant or task is run again.
pub fn key(variant: &Variant, task: &Task, repeat: usize) -> String {
    let parts = serde_json::json!([variant.name, variant.digest(), task.digest, repeat]);
    blake3::hash(parts.to_string().as_bytes()).to_hex()[..32].into()
}

impl Journal {
    pub fn open(suite: &Path) -> Result<Self, Failure> {
        let name = blake3::hash(suite.as_os_str().as_encoded_bytes()).to_hex();
        let folder = Store::default_folder()?.join("evals").join(&name[..32]);
        let mut builder = fs::DirBuilder::new();
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700).recursive(true);
        let lock = builder.create(&folder).and_then(|()| File::create(folder.with_extension("lock")));
        let lock = lock.map_err(|why| failure(&folder, why))?;
        lock.try_lock().map_err(|_| Failure::failed(format!("another eval of {} is running", suite.display())))?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn trial(&self, key: &str) -> Result<Option<Trial>, Failure> {
        Ok(self.read(key)?.map(|entry| entry.trial))
    }

    pub fn transcript(&self, key: &str) -> Result<String, Failure> {
        Ok(self.read(key)?.map(|entry| entry.transcript).unwrap_or_default())
    }

    /// A file that a power cut has torn counts as missing, so that its run is made again.
    fn read(&self, key: &str) -> Result<Option<Entry>, Failure> {
        let path = self.folder.join(key);
        match fs::read(&path).map(|bytes| serde_json::from_slice::<Entry>(&bytes).ok()) {
            Ok(Some(entry)) if entry.version > VERSION => Err(Failure::failed(format!(
                "{} is from a newer hame; upgrade this one, or pass --fresh",
                path.display()
            ))),
            Ok(entry) => Ok(entry),
            Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(why) => Err(failure(&path, why)),
        }
    }

    pub fn write(&self, key: &str, trial: &Trial, transcript: String) -> Result<(), Failure> {
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&Entry { version: VERSION, trial: trial.clone(), transcript })?)?;
            file.persist(self.folder.join(key)).map(drop).map_err(|error| error.error)
        };
        write().map_err(|why| failure(&self.folder, why))
    }

    pub fn clear(&self) -> Result<(), Failure> {
        let clear = || fs::read_dir(&self.folder)?.try_for_each(|entry| fs::remove_file(entry?.path()));
        clear().map_err(|why| failure(&self.folder, why))
    }
}

fn failure(path: &Path, why: io::Error) -> Failure {
    Failure::failed(format!("cannot keep the eval's runs in {}: {why}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::eval::trial::Outcome;

    #[test]
    fn the_first_format_opens() {
        let entry: Entry = serde_json::from_str(include_str!("../../tests/fixtures/eval-run-1.json")).unwrap();
        assert_eq!(
            (entry.trial.outcome, entry.trial.tokens, entry.trial.tools["bash"].calls),
            (Outcome::Passed, 220, 1)
        );
        assert!(entry.transcript.contains("Done."));
    }
}
