//! The store that all workers and clients reach: a folder or S3.
//!
//! ```text
//! format                     the version of this layout
//! sessions/NAMESPACE/HASH    a session's card; the one kind of object that is ever replaced
//! records/WRITER/PACK        messages and results
//! files/XX/HASH              the objects of workspace snapshots
//! live/WRITER-TICKET-N       events of work that is still running; deleted when it ends
//! ```
//!
//! Which records and which snapshot make up a session is known to its workflow alone, so a late write changes nothing.

mod files;
mod records;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use hame_core::machine::Ticket;
use hame_runtime::driver::Header;
use hame_runtime::{Error, ErrorKind, Event, Result};
use object_store::aws::AmazonS3Builder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig, prefix::PrefixStore};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use files::Files;
pub(crate) use records::Writer;

const FORMAT: u32 = 1;
const AT_ONCE: usize = 32;
const OPEN_TIME: Duration = Duration::from_secs(10);
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Store(Arc<Inner>);

struct Inner {
    objects: Arc<dyn ObjectStore>,
    /// The same objects, for those that need not outlast a power cut.
    passing: Arc<dyn ObjectStore>,
    place: String,
    folder: Option<PathBuf>,
    cards: Path,
}

#[derive(Serialize, Deserialize)]
struct Format {
    hame_durable_store: u32,
}

/// What a session's clients have said of it. Temporal holds none of this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Card {
    pub id: String,
    /// The agent's name, which is the task queue.
    pub agent: String,
    /// The fingerprint of the agent with which it was last opened.
    pub harness: BTreeMap<String, u64>,
    /// The names of the variables that it redacts.
    pub secrets: Vec<String>,
    pub priced: bool,
    pub header: Header,
}

/// Names the events of one piece of work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Feed {
    pub writer: u64,
    pub ticket: Ticket,
}

impl Store {
    pub async fn open(place: Option<String>, namespace: &str) -> Result<Self> {
        let named = place.map(Into::into).or_else(|| std::env::var_os("HAME_STORE")).filter(|it| !it.is_empty());
        let named = match named {
            Some(named) => PathBuf::from(named),
            None => hame_runtime::Store::default_folder()?.join("durable"),
        };
        let (place, cards) = (named.to_string_lossy().into_owned(), Path::from_iter(["sessions", namespace]));
        let unusable = |why: &dyn std::fmt::Display| {
            let remedy = "HAME_STORE must be a folder or s3://BUCKET/PREFIX";
            Error::new(ErrorKind::Config, format!("{place} cannot be the store: {why}; {remedy}"))
        };
        let (objects, passing, folder): (Arc<dyn ObjectStore>, Arc<dyn ObjectStore>, _) = match place.split_once("://")
        {
            Some(("s3", rest)) => {
                let bucket = s3(rest).map_err(|error| unusable(&error))?;
                (Arc::clone(&bucket), bucket, None)
            }
            Some((scheme, _)) => return Err(unusable(&format_args!("{scheme}:// is not supported"))),
            None => {
                let folder = make_private(&named).map_err(|error| unusable(&error))?;
                let open = || LocalFileSystem::new_with_prefix(&folder).map_err(|error| unusable(&error));
                (Arc::new(open()?.with_fsync(true)), Arc::new(open()?), Some(folder))
            }
        };
        let store = Self(Arc::new(Inner { objects, passing, place, folder, cards }));
        store.check_format().await.map(|()| store)
    }

    async fn check_format(&self) -> Result<()> {
        let path = Path::from("format");
        let read = tokio::time::timeout(OPEN_TIME, self.json::<Format>(&path)).await;
        match read.map_err(|_| self.failure("it did not answer"))?? {
            Some(Format { hame_durable_store: FORMAT }) => Ok(()),
            Some(_) => {
                let problem = "was written by a newer version of hame, and is left untouched; upgrade hame";
                Err(Error::new(ErrorKind::Store, format!("the store {} {problem}", self.place())))
            }
            None => self.put(&path, encode(&Format { hame_durable_store: FORMAT })).await,
        }
    }

    pub fn place(&self) -> &str {
        &self.0.place
    }

    /// Its folder, unless it is on S3.
    pub fn folder(&self) -> Option<&std::path::Path> {
        self.0.folder.as_deref()
    }

    pub async fn card(&self, session: &str) -> Result<Option<Card>> {
        self.json(&self.card_path(session)).await
    }

    pub async fn put_card(&self, card: &Card) -> Result<()> {
        self.put(&self.card_path(&card.id), encode(card)).await
    }

    pub async fn cards(&self) -> Result<Vec<Card>> {
        let listed = self.0.objects.list(Some(&self.0.cards));
        let read = listed.map(|object| {
            let store = self.clone();
            async move { store.json(&object.map_err(|error| store.failure(error))?.location).await }
        });
        let cards: Vec<Option<Card>> = read.buffer_unordered(AT_ONCE).try_collect().await?;
        Ok(cards.into_iter().flatten().collect())
    }

    /// An id may be too long for a file's name, and may differ from another only in case.
    fn card_path(&self, session: &str) -> Path {
        self.0.cards.clone().join(hame_snapshot::Id::of(session.as_bytes()).to_string())
    }

    /// A batch of events of running work. Each is also in the work's record, so one that is missed only comes later.
    pub async fn live(&self, feed: Feed, batch: usize) -> Option<Vec<Event>> {
        self.json(&feed.path(batch)).await.ok()?
    }

    pub async fn put_live(&self, feed: Feed, batch: usize, events: &[Event]) {
        let _ = self.0.passing.put(&feed.path(batch), encode(&events).into()).await;
    }

    pub async fn delete_live(&self, feed: Feed, batches: usize) {
        let paths = futures_util::stream::iter(0..batches).map(move |batch| Ok(feed.path(batch)));
        self.0.passing.delete_stream(paths.boxed()).count().await;
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.0.objects.get(path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| self.failure(error)),
        }
    }

    async fn has(&self, path: &Path) -> Result<bool> {
        match self.0.objects.head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(|error| self.failure(error)),
        }
    }

    async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        self.0.objects.put(path, bytes.into()).await.map(drop).map_err(|error| self.failure(error))
    }

    async fn json<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let parse = |bytes: Bytes| serde_json::from_slice(&bytes).map_err(|error| self.damaged(path, error));
        self.get(path).await?.map(parse).transpose()
    }

    fn failure(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Store, format!("the store {} failed: {why}", self.place()))
    }

    fn damaged(&self, path: &Path, why: impl std::fmt::Display) -> Error {
        let remedy = "check that every worker and client has the same HAME_STORE, or restore it from a backup";
        Error::new(ErrorKind::Store, format!("the store {} is damaged at {path} ({why}); {remedy}", self.place()))
    }
}

impl Feed {
    fn path(self, batch: usize) -> Path {
        format!("live/{:x}-{}-{batch}", self.writer, self.ticket.0).into()
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("stored values have only string keys")
}

/// A folder that is there already keeps its mode, so that several users can share one.
fn make_private(folder: &std::path::Path) -> std::io::Result<PathBuf> {
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700).create(folder)?;
    folder.canonicalize()
}

/// Credentials, region and endpoint come from the standard `AWS_` variables.
fn s3(place: &str) -> object_store::Result<Arc<dyn ObjectStore>> {
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let retry = RetryConfig { max_retries: 5, retry_timeout: SILENCE, ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).with_http_connector(Connector);
    Ok(Arc::new(PrefixStore::new(builder.build()?, prefix)))
}

/// The same TLS roots and proxy variables as for models.
#[derive(Debug)]
struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        let client = hame_models::http::builder().connect_timeout(OPEN_TIME / 2).read_timeout(SILENCE).build();
        client.map(HttpClient::new).map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}
