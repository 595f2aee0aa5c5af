//! One real Postgres server for all the tests, which ends with their process.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio_postgres::{Client, NoTls};

struct Server {
    url: String,
    /// Its standard input stays open for as long as the server is wanted.
    _script: Child,
}

static SERVER: LazyLock<Server> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let key = certificate().with_extension("key");
    std::fs::write(certificate(), made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres"));
    let mut script = command.args([certificate(), key]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(script.stdout.take().unwrap()).lines().next().expect("the server starts").unwrap();
    Server { url, _script: script }
});

/// The server's certificate, which is for `localhost` and signed by itself.
pub fn certificate() -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("postgres.crt")
}

/// The URL of a new, empty schema. It has a parameter already.
pub async fn new_schema() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
    connect(&SERVER.url).await.batch_execute(&format!("CREATE SCHEMA {name}")).await.unwrap();
    format!("{}?options=-csearch_path%3D{name}", SERVER.url)
}

pub async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
