//! Where a provider's key comes from: a variable, a value, a function or a command.

use std::fmt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};

/// How long a function or a command may take to give a key.
const PATIENCE: Duration = Duration::from_secs(60);
/// The most that is read of a command's output, and of its errors.
const OUTPUT_BYTES: u64 = 64 * 1024;

/// Gives a key for the session with this id, or says why it cannot.
pub type KeyFunction = dyn Fn(&str) -> Pin<Box<dyn Future<Output = Result<String, String>> + Send>> + Send + Sync;

/// A key that does not come from an environment variable.
#[derive(Clone)]
pub enum ApiKey {
    Value(String),
    /// Called before each request, so that it can renew a token that is about to expire.
    Function(Arc<KeyFunction>),
    /// A program and its arguments. It runs on the host before the first request, and again after a 401.
    Command {
        words: Vec<String>,
        folder: Option<PathBuf>,
    },
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(_) => f.write_str("Value(..)"),
            Self::Function(_) => f.write_str("Function(..)"),
            Self::Command { words, .. } => f.debug_tuple("Command").field(words).finish(),
        }
    }
}

/// A server's key, kept between requests.
pub struct Key {
    source: ApiKey,
    /// Where a person should look if it is refused, such as `the key in MISTRAL_API_KEY`.
    pub origin: String,
    latest: Mutex<Option<Arc<str>>>,
    /// Held while a command runs, so that sessions that need a key at the same time share one run.
    running: tokio::sync::Mutex<()>,
}

impl Key {
    pub fn new(source: ApiKey) -> Self {
        let origin = match &source {
            ApiKey::Value(_) => "the value of api_key",
            ApiKey::Function(_) => "what the function for api_key gives",
            ApiKey::Command { .. } => "what api_key_command prints",
        };
        Self { source, origin: origin.into(), latest: Mutex::default(), running: tokio::sync::Mutex::default() }
    }

    pub fn from_variable(variable: &str, value: String) -> Self {
        Self { origin: format!("the key in {variable}"), ..Self::new(ApiKey::Value(value)) }
    }

    /// The key that was given out last.
    pub fn latest(&self) -> Option<Arc<str>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The key for the next request. `refused` is one that the server has just answered with a 401.
    pub async fn get(&self, session: &str, refused: Option<&str>) -> Result<Arc<str>, String> {
        match &self.source {
            ApiKey::Value(value) => self.latest().map_or_else(|| self.keep(value), Ok),
            ApiKey::Function(function) => {
                let key = patiently(function(session)).await;
                self.keep(&key.map_err(|why| format!("the function for api_key failed: {why}"))?)
            }
            ApiKey::Command { words, folder } => {
                let _running = self.running.lock().await;
                if let Some(key) = self.latest().filter(|key| Some(&**key) != refused) {
                    return Ok(key);
                }
                let key = patiently(Box::pin(run(words, folder.as_deref()))).await;
                self.keep(&key.map_err(|why| format!("api_key_command failed: {why}"))?)
            }
        }
    }

    fn keep(&self, key: &str) -> Result<Arc<str>, String> {
        let key: Arc<str> = key.trim().into();
        if !is_one_line(&key) {
            return Err("the key is empty, or is not one line of plain text".into());
        }
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::clone(&key));
        Ok(key)
    }
}

/// Whether a header can carry it.
pub fn is_one_line(key: &str) -> bool {
    !key.is_empty() && !key.contains(char::is_control)
}

async fn patiently(work: impl Future<Output = Result<String, String>>) -> Result<String, String> {
    let timed = tokio::time::timeout(PATIENCE, work).await;
    timed.map_err(|_| format!("it gave no key in {} seconds", PATIENCE.as_secs()))?
}

async fn run(words: &[String], folder: Option<&Path>) -> Result<String, String> {
    let (program, arguments) = words.split_first().ok_or("it is empty")?;
    let mut command = tokio::process::Command::new(program);
    if let Some(folder) = folder {
        command.current_dir(folder);
    }
    let mut child = command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot run {program}: {error}"))?;
    let (key, errors) = tokio::join!(read_start(child.stdout.take()), read_start(child.stderr.take()));
    let status = child.wait().await.map_err(|error| error.to_string())?;
    if !status.success() {
        return Err(format!("{program} ended with {status}: {}", errors.trim()).trim_end_matches([':', ' ']).into());
    }
    Ok(key)
}

async fn read_start(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // The command's exit status tells of a failure better than a broken pipe does.
        _ = pipe.take(OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
