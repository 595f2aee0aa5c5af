//! A server as its callers see it: connected when needed, connected again after a crash, its tools kept current.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use crate::connection::{Connection, PROBE};
use crate::{Definition, Endpoint, Error, Launcher, Output, Progress};

/// How a server is reached.
#[derive(Clone)]
pub enum Transport {
    /// A process that speaks on its standard input and output.
    Stdio(Launcher),
    /// Streamable HTTP.
    Http(Endpoint),
}

/// A client's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long the server has to start and list its tools.
    pub start_time: Duration,
    /// Whether a server's form is answered with its own defaults, rather than declined.
    pub accept_defaults: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { start_time: Duration::from_secs(120), accept_defaults: false }
    }
}

impl Options {
    pub(crate) fn silence(&self) -> Error {
        Error::Failed(format!("it timed out, with no answer in {} seconds", self.start_time.as_secs_f32()))
    }
}

/// The tools of a server at one moment.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    /// The tools, in the server's order.
    pub tools: Vec<Definition>,
    /// Why each unusable entry was left out.
    pub left_out: Vec<String>,
    /// The revision of the protocol that is in use.
    pub revision: String,
}

/// One server, under one set of credentials. Calls run side by side.
pub struct Client {
    link: Arc<Link>,
    /// Dropped with the client, which stops a start that is under way.
    alive: watch::Sender<()>,
}

struct Link {
    transport: Transport,
    options: Options,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Calls hold it too, so replacing it cuts none of them short.
    connection: Option<Arc<Connection>>,
    listing: Arc<Listing>,
    /// When the listing was asked for on this connection.
    listed: Option<Instant>,
    /// The last failure to connect, for those who were waiting on that attempt.
    failure: Option<(Instant, Error)>,
    legacy: bool,
}

impl Client {
    /// A client that has not connected yet.
    pub fn new(transport: Transport, options: Options) -> Self {
        Self { link: Arc::new(Link { transport, options, state: Mutex::default() }), alive: watch::Sender::new(()) }
    }

    /// The server's tools, listed again if it has restarted or has said that they changed.
    /// While they stay the same, so does the `Arc`.
    pub fn tools(&self) -> BoxFuture<'_, Result<Arc<Listing>, Error>> {
        Box::pin(async { Ok(self.ready(false).await?.1) })
    }

    /// The same, but asks the server in any case. Callers that come together share one request.
    pub fn tools_afresh(&self) -> BoxFuture<'_, Result<Arc<Listing>, Error>> {
        Box::pin(async { Ok(self.ready(true).await?.1) })
    }

    /// Whether the tools may no longer be `listing`. It neither waits nor sends anything.
    pub fn has_news_since(&self, listing: &Arc<Listing>) -> bool {
        self.link.state.try_lock().is_ok_and(|state| {
            !Arc::ptr_eq(&state.listing, listing) || state.connection.as_ref().is_some_and(|open| open.list_changed())
        })
    }

    /// Calls a tool, once: whatever goes wrong, a call that the server may have begun is not sent again.
    /// Dropping the future cancels the call at the server.
    pub fn call<'a>(
        &'a self,
        tool: &'a str,
        arguments: &'a Value,
        progress: &'a (dyn Fn(Progress) + Sync),
    ) -> BoxFuture<'a, Result<Output, Error>> {
        Box::pin(async move {
            let (connection, _) = self.ready(false).await?;
            let report =
                |report: Progress| progress(Progress { message: report.message.map(|m| self.redact(m)), ..report });
            match connection.call(tool, arguments, &report).await {
                Ok(output) => Ok(Output { text: self.redact(output.text), ..output }),
                Err(error) => Err(error.map_text(|text| self.redact(text))),
            }
        })
    }

    /// Ends the connection politely, unless a call is using it. A later call connects again.
    pub fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let connection = self.link.state.try_lock().ok().and_then(|mut state| state.connection.take());
            if let Some(connection) = connection.and_then(Arc::into_inner) {
                connection.close().await;
            }
        })
    }

    /// Removes the credentials that this client sends, which a server may echo.
    pub fn redact(&self, text: String) -> String {
        match &self.link.transport {
            Transport::Http(endpoint) => endpoint.redact(text),
            Transport::Stdio(_) => text,
        }
    }

    /// A start goes on when its caller gives up. Otherwise a server that takes longer to start than a call may take
    /// would never come back from a crash.
    async fn ready(&self, afresh: bool) -> Result<(Arc<Connection>, Arc<Listing>), Error> {
        let (link, mut alive, asked) = (self.link.clone(), self.alive.subscribe(), Instant::now());
        let starting = tokio::spawn(async move {
            tokio::select! {
                outcome = link.ready(asked, afresh) => Some(outcome),
                _ = alive.changed() => None,
            }
        });
        let outcome =
            starting.await.ok().flatten().ok_or_else(|| Error::Lost("it was stopped while it started".into()))?;
        outcome.map_err(|error| error.map_text(|text| self.redact(text)))
    }
}

impl Link {
    async fn ready(&self, asked: Instant, afresh: bool) -> Result<(Arc<Connection>, Arc<Listing>), Error> {
        let mut state = self.state.lock().await;
        if let Some((_, error)) = state.failure.as_ref().filter(|(when, _)| *when > asked) {
            return Err(error.clone());
        }
        let was_open = state.connection.is_some();
        let mut outcome = self.prepare(&mut state, afresh.then_some(asked)).await;
        if was_open && matches!(outcome, Err(Error::Lost(_))) {
            // An idle connection had died unnoticed. Only a listing was sent, so trying again is safe.
            outcome = self.prepare(&mut state, None).await;
        }
        match outcome {
            Ok(connection) => Ok((connection, state.listing.clone())),
            Err(error) => {
                state.failure = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    async fn prepare(&self, state: &mut State, listed_since: Option<Instant>) -> Result<Arc<Connection>, Error> {
        // The cap keeps the sum from overflowing.
        let deadline = Instant::now() + self.options.start_time.min(Duration::from_secs(86_400));
        let connection = match state.connection.clone() {
            Some(connection) if connection.is_usable().await => connection,
            _ => {
                (state.connection, state.listed) = (None, None);
                let connection = self.connect(state.legacy, deadline).await?;
                state.legacy = connection.revision().has_initialize();
                state.connection.insert(Arc::new(connection)).clone()
            }
        };
        if state.listed.is_none() || state.listed < listed_since || connection.list_changed() {
            state.listed = None;
            let started = Instant::now();
            let listing = timeout_at(deadline, connection.list()).await.map_err(|_| self.options.silence())??;
            if *state.listing != listing {
                state.listing = Arc::new(listing);
            }
            state.listed = Some(started);
        }
        Ok(connection)
    }

    /// Some older servers crash on the probe, and one that was old may have been upgraded, so both ways are tried.
    async fn connect(&self, legacy: bool, deadline: Instant) -> Result<Connection, Error> {
        let open = |legacy| Connection::open(&self.transport, &self.options, legacy, deadline);
        let may_go_otherwise = |outcome: &Result<Connection, Error>| {
            matches!(outcome, Err(Error::Lost(_) | Error::Failed(_))) && Instant::now() < deadline
        };
        let began = Instant::now();
        let mut outcome = open(legacy).await;
        let slept_through_probe = !legacy && began.elapsed() >= PROBE;
        if may_go_otherwise(&outcome) {
            outcome = open(!legacy).await;
        }
        // It may be a new server that was only slow to wake.
        if slept_through_probe && may_go_otherwise(&outcome) {
            outcome = open(false).await;
        }
        outcome
    }
}
