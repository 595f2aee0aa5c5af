//! Connections to the server, made when they are needed.
//!
//! Every statement stands alone and none is prepared, so a pooler in transaction mode can be in between.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OnceCell, Semaphore};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::migrations::migrate;
use super::settings::Settings;
use crate::{Error, Result, lock};

/// How long a server that has worked before is waited for, as through a restart or a failover.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub(super) struct Pool {
    pub settings: Arc<Settings>,
    idle: Mutex<Vec<Client>>,
    permits: Semaphore,
    migrated: OnceCell<()>,
}

/// Why a statement failed.
pub(super) struct Failure {
    message: String,
    /// Whether trying again may help.
    is_transient: bool,
}

impl Pool {
    pub fn new(settings: Arc<Settings>, connections: usize) -> Self {
        Self { settings, idle: Mutex::default(), permits: Semaphore::new(connections), migrated: OnceCell::new() }
    }

    /// Runs a statement that does no harm if it runs twice.
    pub async fn query(&self, statement: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.run(statement, parameters, true).await
    }

    /// Runs a statement that is not tried again once it has been sent.
    pub async fn query_once(&self, statement: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.run(statement, parameters, false).await
    }

    async fn run(&self, statement: &str, parameters: &Parameters<'_>, is_repeatable: bool) -> Result<Vec<Row>> {
        let began = Instant::now();
        loop {
            let permit = self.permits.acquire().await;
            let failure = match self.take().await {
                Err(failure) => failure,
                Ok(client) => match client.query_typed(statement, parameters).await {
                    Ok(rows) => {
                        lock(&self.idle).push(client);
                        return Ok(rows);
                    }
                    Err(error) if is_repeatable => error.into(),
                    Err(error) => Failure::lasting(describe(&error)),
                },
            };
            drop(permit);
            if !failure.is_transient || !self.migrated.initialized() || began.elapsed() > PATIENCE {
                return Err(self.failed(failure.message));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    async fn take(&self) -> Result<Client, Failure> {
        while let Some(client) = lock(&self.idle).pop() {
            if !client.is_closed() {
                return Ok(client);
            }
        }
        // Boxed, since every statement's future would otherwise keep room for a handshake.
        Box::pin(self.connect()).await
    }

    async fn connect(&self) -> Result<Client, Failure> {
        let connecting = self.settings.config.connect(self.settings.tls.clone());
        let Ok(connected) = tokio::time::timeout(self.settings.connect_time(), connecting).await else {
            return Err(Failure { message: "the server did not answer in time".into(), is_transient: true });
        };
        let (client, connection) = connected?;
        // If it fails, so do the client's statements.
        tokio::spawn(connection);
        self.migrated.get_or_try_init(|| migrate(&client)).await?;
        Ok(client)
    }

    pub fn failed(&self, why: impl std::fmt::Display) -> Error {
        Error::Failed(format!("the store {} failed: {why}", self.settings.place))
    }
}

impl Failure {
    pub fn lasting(message: String) -> Self {
        Self { message, is_transient: false }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        let is_transient = match error.code() {
            // A lost connection, a deadlock, too many connections, a shutdown, or a server that is now a standby.
            Some(state) => ["08", "40", "53300", "57P0", "25006"].iter().any(|start| state.code().starts_with(start)),
            None => error.is_closed() || std::error::Error::source(&error).is_some_and(|it| it.is::<std::io::Error>()),
        };
        Self { message: describe(&error), is_transient }
    }
}

/// The error with its cause. The server's details are left out, since they can quote a row.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    if let Some(error) = error.as_db_error() {
        return error.message().into();
    }
    let mut message = match std::error::Error::source(error) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    };
    // The library's kinds of error are private.
    if message.contains("TLS") {
        message +=
            "; name the server's authority with sslrootcert=FILE, or on a network that you trust use sslmode=disable";
    }
    message
}
