//! A versioned JSON file that only its owner can read, replaced in one step under a lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u64,
    #[serde(flatten)]
    content: T,
}

#[derive(Clone, Debug)]
pub(crate) struct StateFile {
    folder: PathBuf,
    path: PathBuf,
}

impl StateFile {
    /// The file in `folder` for the server that `identity` stands for.
    pub fn new(folder: PathBuf, identity: &str) -> Self {
        let path = folder.join(format!("{}.json", &blake3::hash(identity.as_bytes()).to_hex()[..32]));
        Self { folder, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What the file holds, or the default if there is none yet.
    pub fn read<T: DeserializeOwned + Default>(&self) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }
        let bytes = match fs::read(&self.path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(T::default());
            }
            other => other.map_err(|error| self.failed("read", &error))?,
        };
        let path = self.path.display();
        // serde's own message can quote a value, which here may be a token.
        let damaged = |_| Error::Failed(format!("{path} is damaged; delete it to start afresh"));
        if serde_json::from_slice::<Head>(&bytes).map_err(damaged)?.version > VERSION {
            return Err(Error::Failed(format!("{path} was written by a newer hame; upgrade this one")));
        }
        Ok(serde_json::from_slice::<Versioned<T>>(&bytes).map_err(damaged)?.content)
    }

    /// Replaces the file. The caller holds [`StateFile::lock`].
    pub fn write<T: Serialize>(&self, content: &T) -> Result<(), Error> {
        let write = || -> io::Result<()> {
            // A temporary file is made with mode 0600, and keeps it.
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&Versioned { version: VERSION, content })?)?;
            file.as_file().sync_data()?;
            file.persist(&self.path)?;
            Ok(())
        };
        write().map_err(|error| self.failed("write", &error))
    }

    /// Keeps other writers, in any process, waiting until the result is dropped.
    pub async fn lock(&self) -> Result<File, Error> {
        let Self { folder, path } = self.clone();
        let locked = tokio::task::spawn_blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let mut options = File::options();
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            let file = options.create(true).append(true).open(path.with_extension("lock"))?;
            file.lock().map(|()| file)
        });
        locked.await.map_err(io::Error::other).flatten().map_err(|error| self.failed("write", &error))
    }

    fn failed(&self, verb: &str, error: &io::Error) -> Error {
        Error::Failed(format!("cannot {verb} {}: {error}; set HAME_HOME to a folder of your own", self.path.display()))
    }
}
