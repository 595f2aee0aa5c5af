//! The server's settings, and its life from binding to draining.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use hame_runtime::{Agent, Error, ErrorKind, Result, SessionBuilder, SessionInfo};
use tokio::net::{TcpListener, TcpSocket};

use crate::access::{self, Access};
use crate::failure::Failure;
use crate::sessions::{Choices, Sessions};
use crate::{ag_ui, api, app, request};

const TOKEN_VARIABLE: &str = "HAME_SERVE_TOKEN";
const BACKLOG: u32 = 4096;
/// How long connections have to end, once no turn is running.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);

/// Puts one agent on HTTP. Its sessions are those of the agent's store, local or durable.
///
/// ```no_run
/// # use {hame_runtime::Agent, hame_serve::Server};
/// # async fn example(agent: Agent) -> hame_runtime::Result<()> {
/// Server::new(agent).port(8000).run_until(async { drop(tokio::signal::ctrl_c().await) }).await
/// # }
/// ```
#[must_use = "a server does nothing until it is run"]
pub struct Server {
    agent: Agent,
    address: SocketAddr,
    token: Option<String>,
    hosts: Vec<String>,
    drain_time: Duration,
    choices: Choices,
}

/// A server that has its port, and answers once it is run.
#[must_use = "a server does nothing until it is run"]
pub struct Listening {
    listener: TcpListener,
    address: SocketAddr,
    token: String,
    router: Router,
    sessions: Arc<Sessions>,
    drain_time: Duration,
}

impl Server {
    /// A server on `127.0.0.1:8642`.
    pub fn new(agent: Agent) -> Self {
        Self {
            agent,
            address: (Ipv4Addr::LOCALHOST, 8642).into(),
            token: std::env::var(TOKEN_VARIABLE).ok().filter(|token| !token.is_empty()),
            hosts: Vec::new(),
            drain_time: Duration::from_secs(300),
            choices: Choices::default(),
        }
    }

    /// Sets the port. With 0 the system picks a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.address.set_port(port);
        self
    }

    /// Listens on this address in place of the loopback. The server speaks no TLS, so put a proxy in front of it.
    pub fn listen_on(mut self, address: IpAddr) -> Self {
        self.address.set_ip(address);
        self
    }

    /// Answers requests whose `Host` has this name too, as those through a proxy do.
    pub fn public_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Sets the token that clients must send, in place of `HAME_SERVE_TOKEN`. With neither, one is made.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.token = Some(token.into());
        self
    }

    /// Whether it has been given a token, by [`token`](Self::token) or by `HAME_SERVE_TOKEN`.
    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// Sets how many turns may run at once. The default is 1,024.
    pub fn max_turns(mut self, count: u32) -> Self {
        self.choices.max_turns = count;
        self
    }

    /// Sets how long local turns may take once it has been told to stop. The default is five minutes.
    pub fn drain_time(mut self, time: Duration) -> Self {
        self.drain_time = time;
        self
    }

    /// Serves only the stored sessions that `serves` accepts. Any other is refused as if it did not exist.
    pub fn only(mut self, serves: impl Fn(&SessionInfo) -> bool + Send + Sync + 'static) -> Self {
        self.choices.serves = Box::new(serves);
        self
    }

    /// Has `prepare` add to each session that a client begins, such as a workspace or a context. It gets the id too.
    pub fn new_sessions(
        mut self,
        prepare: impl Fn(&str, SessionBuilder) -> Result<SessionBuilder> + Send + Sync + 'static,
    ) -> Self {
        self.choices.prepare = Box::new(prepare);
        self
    }

    /// A new, random token.
    pub fn generate_token() -> Result<String> {
        let mut bytes = [0; 32];
        let unavailable = |error| Error::new(ErrorKind::Failed, format!("cannot make a token: {error}"));
        getrandom::fill(&mut bytes).map_err(unavailable)?;
        Ok(blake3::Hash::from_bytes(bytes).to_hex().to_string())
    }

    /// Checks the agent and the settings, and takes the port.
    pub async fn bind(self) -> Result<Listening> {
        if !self.agent.session_store().is_durable() {
            self.agent.check()?;
        }
        if self.choices.max_turns == 0 {
            return Err(Error::new(ErrorKind::Config, "a server's limit on turns must be at least 1"));
        }
        let token = self.token.map_or_else(Self::generate_token, Ok)?;
        let access = Arc::new(Access::new(&token, self.hosts)?);
        self.agent.add_secret(&token)?;

        let taken = |error| {
            Error::new(ErrorKind::Config, format!("cannot listen on {}: {error}; choose another port", self.address))
        };
        let listener = listen(self.address).map_err(taken)?;
        let address = listener.local_addr().map_err(taken)?;
        let sessions = Arc::new(Sessions::new(self.agent, self.choices));
        let router = Router::new()
            .merge(api::routes())
            .merge(ag_ui::routes())
            .merge(app::routes())
            .fallback(async || Failure::no_route())
            .method_not_allowed_fallback(async || Failure::wrong_method())
            .layer(DefaultBodyLimit::max(request::LONGEST_BODY))
            .layer(middleware::from_fn_with_state(access, access::guard))
            .with_state(Arc::clone(&sessions));
        Ok(Listening { listener, address, token, router, sessions, drain_time: self.drain_time })
    }

    /// Serves until `stop` ends, and then drains. If it had to make a token, it writes the link that holds it to
    /// standard error, since nobody could get in otherwise.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let makes_token = !self.has_token();
        let listening = self.bind().await?;
        if makes_token {
            let _ = writeln!(std::io::stderr(), "Serving at {}", listening.link());
        }
        listening.run_until(stop).await
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listening {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The address that signs a browser in. The token is in its fragment, which is sent to no server, and which the page
    /// takes out of the address bar.
    pub fn link(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}/#token={}", self.token)
    }

    /// Serves until `stop` ends, and then drains: new turns are refused, and local ones may finish within the drain time.
    /// Those that have not are then cancelled, and can be resumed.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { listener, router, sessions, drain_time, .. } = self;
        // Dropping this future ends the turns and the streams too.
        let _closing = sessions.closed.clone().drop_guard();
        let mut serving = answer(listener, router, &sessions);
        let draining = async {
            tokio::select! {
                () = stop => {}
                never = sessions.close_idle() => match never {},
            }
            sessions.drain(drain_time).await;
        };
        tokio::select! {
            () = draining => {}
            ended = &mut serving => {
                return ended.map_err(|error| Error::new(ErrorKind::Failed, format!("the server stopped: {error}")));
            }
        }
        // The last events of the last turns are still on their way.
        sessions.stopping.cancel();
        let _ = tokio::time::timeout(TIME_TO_CLOSE, serving).await;
        sessions.close().await;
        Ok(())
    }
}

/// Not generic, so that the server is compiled here rather than in the caller's crate.
fn answer(
    listener: TcpListener,
    router: Router,
    sessions: &Sessions,
) -> futures_util::future::BoxFuture<'static, std::io::Result<()>> {
    // An event is a small write, which should not wait for the next.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let stopping = sessions.stopping.clone().cancelled_owned();
    Box::pin(axum::serve(listener, router).with_graceful_shutdown(stopping).into_future())
}
