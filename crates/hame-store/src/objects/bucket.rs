//! Named bytes in a folder or on S3.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: u32 = 2;
const FORMAT_FILE: &str = "format";
const OPEN_TIME: Duration = Duration::from_secs(10);
/// How long S3 may be silent, or a folder away.
const PATIENCE: Duration = Duration::from_secs(60);

/// A folder or a prefix on S3.
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    /// The same objects, for those that need not outlast a power cut.
    unflushed: Arc<dyn ObjectStore>,
    place: String,
    folder: Option<Folder>,
}

struct Folder {
    path: PathBuf,
    /// One that was opened to other users, so that they can share it, gets files that they can read.
    is_private: bool,
}

#[derive(Serialize, Deserialize)]
struct Format {
    hame_durable_store: u32,
}

impl Bucket {
    /// `place` is a folder, which is made if it is missing, or `s3://BUCKET/PREFIX`.
    pub(super) async fn open(place: &std::path::Path) -> Result<Self> {
        let name = place.to_string_lossy().into_owned();
        if crate::is_postgres_url(&name) {
            let problem = "durable sessions are kept in a folder or s3://BUCKET/PREFIX, and HAME_STORE names Postgres";
            return Err(Error::Config(format!("{problem}; sessions in Postgres need neither --durable nor a worker")));
        }
        let unusable = |why: &dyn Display| {
            let remedy = "HAME_STORE must be a folder or s3://BUCKET/PREFIX";
            Error::Config(format!("{name} cannot be the store: {why}; {remedy}"))
        };
        let bucket = match name.split_once("://") {
            Some(("s3", rest)) => {
                let objects = s3(rest).map_err(|error| unusable(&error))?;
                Self { unflushed: Arc::clone(&objects), objects, place: name.clone(), folder: None }
            }
            Some((scheme, _)) => return Err(unusable(&format_args!("{scheme}:// is not supported"))),
            None => {
                let folder = Folder::make(place).map_err(|error| unusable(&error))?;
                let open = || LocalFileSystem::new_with_prefix(&folder.path).map_err(|error| unusable(&error));
                let (objects, unflushed) = (Arc::new(open()?.with_fsync(true)), Arc::new(open()?));
                Self { objects, unflushed, place: name.clone(), folder: Some(folder) }
            }
        };
        bucket.check_format().await?;
        Ok(bucket)
    }

    /// Version 2 reads the objects of version 1 as they are, so only the number changes.
    async fn check_format(&self) -> Result<()> {
        let path = Path::from(FORMAT_FILE);
        let fetched = tokio::time::timeout(OPEN_TIME, self.fetch(&path)).await;
        let stored = fetched
            .map_err(|_| self.failure("it did not answer"))??
            .map(|(bytes, _)| serde_json::from_slice::<Format>(&bytes));
        match stored.transpose().map_err(|error| self.damaged(&path, error))?.map(|it| it.hame_durable_store) {
            Some(FORMAT) => Ok(()),
            Some(newer) if newer > FORMAT => {
                let problem = "was written by a newer version of hame, and is left untouched; upgrade hame";
                Err(Error::Failed(format!("the store {} {problem}", self.place)))
            }
            _ => self
                .store(&path, super::encode(&Format { hame_durable_store: FORMAT }), PutMode::Overwrite)
                .await
                .map(drop),
        }
    }

    pub fn place(&self) -> &str {
        &self.place
    }

    /// Its folder, unless it is on S3.
    pub fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_ref().map(|folder| folder.path.as_path())
    }

    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        Ok(self.get_versioned(path).await?.map(|(bytes, _)| bytes))
    }

    pub(super) async fn get_versioned(&self, path: &Path) -> Result<Option<(Bytes, UpdateVersion)>> {
        loop {
            let found = self.fetch(path).await?;
            if found.is_some() || !self.was_away().await? {
                return Ok(found);
            }
        }
    }

    pub async fn has(&self, path: &Path) -> Result<bool> {
        match self.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|error| self.failure(error)),
        }
    }

    pub async fn put(&self, path: &Path, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_if(path, bytes.into(), PutMode::Overwrite).await.map(drop)
    }

    /// Says whether the condition held. For an update in a folder, the caller holds the [lock](Self::lock).
    pub(super) async fn put_if(&self, path: &Path, bytes: Bytes, mode: PutMode) -> Result<bool> {
        let mode = if self.folder.is_some() && matches!(mode, PutMode::Update(_)) { PutMode::Overwrite } else { mode };
        self.was_away().await?;
        loop {
            let stored = self.store(path, bytes.clone(), mode.clone()).await;
            if !self.was_away().await? {
                return stored;
            }
        }
    }

    /// Writes what can be done without, and so is neither flushed nor waited for.
    pub async fn put_unflushed(&self, path: &Path, bytes: Vec<u8>) {
        if !self.is_away() && self.unflushed.put(path, bytes.into()).await.is_ok() {
            self.make_private(path);
        }
    }

    pub(super) async fn list(&self, prefix: &Path) -> Result<Vec<Path>> {
        self.was_away().await?;
        let listed = self.objects.list(Some(prefix)).map_ok(|object| object.location);
        listed.try_collect().await.map_err(|error| self.failure(error))
    }

    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut deleted = self.unflushed.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(result) = deleted.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure(error)),
            }
        }
        Ok(())
    }

    /// Deletes all that is under `prefix`.
    pub(super) async fn delete_all(&self, prefix: &Path) -> Result<()> {
        self.delete(self.list(prefix).await?).await?;
        if let Some(folder) = &self.folder {
            let _ = fs::remove_dir_all(folder.path.join(prefix.as_ref()));
        }
        Ok(())
    }

    /// A folder has no conditional update, so those who replace one of its objects take turns. `stripe` picks the lock.
    pub(super) async fn lock(&self, stripe: u8) -> Result<Option<File>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        self.was_away().await?;
        let locks = folder.path.join("locks");
        let _ = fs::create_dir(&locks);
        let mode = if folder.is_private { 0o600 } else { 0o666 };
        let opened = File::options().append(true).create(true).mode(mode).open(locks.join(format!("{stripe:02x}")));
        let file = opened.map_err(|error| self.failure(error))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(fs::TryLockError::WouldBlock) if began.elapsed() < OPEN_TIME => {}
                Err(error) => return Err(self.failure(error)),
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn fetch(&self, path: &Path) -> Result<Option<(Bytes, UpdateVersion)>> {
        let fetching = async {
            let found = self.objects.get(path).await?;
            let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok((found.bytes().await?, version))
        };
        match fetching.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| self.failure(error)),
        }
    }

    async fn store(&self, path: &Path, bytes: impl Into<Bytes>, mode: PutMode) -> Result<bool> {
        match self.objects.put_opts(path, bytes.into().into(), mode.into()).await {
            Ok(_) => self.make_private(path),
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => {
                return Ok(false);
            }
            Err(error) => return Err(self.failure(error)),
        }
        Ok(true)
    }

    fn make_private(&self, path: &Path) {
        if let Some(folder) = self.folder.as_ref().filter(|folder| folder.is_private) {
            let _ = fs::set_permissions(folder.path.join(path.as_ref()), Permissions::from_mode(0o600));
        }
    }

    fn is_away(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| !folder.path.join(FORMAT_FILE).exists())
    }

    /// Waits for a folder that has vanished, as with its mount, and says whether it had. Writing would make it again,
    /// and what went there would be gone when the real one came back.
    async fn was_away(&self) -> Result<bool> {
        let began = Instant::now();
        let was_away = self.is_away();
        while was_away && self.is_away() {
            if began.elapsed() > PATIENCE {
                return Err(self.failure("its folder has vanished; put it back, then resume"));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(was_away)
    }

    fn failure(&self, why: impl Display) -> Error {
        Error::Failed(format!("the store {} failed: {why}", self.place))
    }

    pub(super) fn damaged(&self, path: &Path, why: impl Display) -> Error {
        let remedy = "check that every worker and client has the same HAME_STORE, or restore it from a backup";
        Error::Damaged(format!("the store {} is damaged at {path} ({why}); {remedy}", self.place))
    }
}

impl Folder {
    fn make(path: &std::path::Path) -> std::io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let is_private = path.metadata()?.permissions().mode() & 0o022 == 0;
        Ok(Self { path: path.canonicalize()?, is_private })
    }
}

/// Credentials, region and endpoint come from the standard `AWS_` variables.
fn s3(place: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let retry = RetryConfig { max_retries: 5, retry_timeout: PATIENCE, ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).with_http_connector(Connector);
    Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
}

/// The same TLS roots and proxy variables as for models.
#[derive(Debug)]
struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = hame_models::http::builder().connect_timeout(OPEN_TIME / 2).read_timeout(PATIENCE).build();
        client.map(HttpClient::new).map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}
