//! An agent on HTTP, for Python.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hame::serve::Server;
use pyo3::prelude::*;

use crate::agent::Agent;
use crate::callback::ANY_SESSION;
use crate::convert::config_error;
use crate::mailbox::Job;

/// A server's settings, as a dict.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    port: i64,
    listen: String,
    token: Option<String>,
    public_hosts: Vec<String>,
    max_turns: i64,
    drain_seconds: f64,
}

pub fn serve(py: Python<'_>, job: &Job, agent: &Agent, store: Option<hame::Store>, settings: Settings) -> PyResult<()> {
    let Settings { port, listen, token, public_hosts, max_turns, drain_seconds } = settings;
    let wrong = |message: &str| config_error(py, message);
    let address: IpAddr = listen.parse().map_err(|_| wrong("listen must be an IP address, such as \"127.0.0.1\""))?;
    let drain_time = Duration::try_from_secs_f64(drain_seconds);
    let mut server = Server::new(store.into_iter().fold(agent.get(py)?, hame::Agent::store))
        .listen_on(address)
        .port(port.try_into().map_err(|_| wrong("port must be from 0 to 65535"))?)
        .max_turns(max_turns.try_into().map_err(|_| wrong("max_turns must be at least 1"))?)
        .drain_time(drain_time.map_err(|_| wrong("drain_seconds must be a finite number, zero or more"))?);
    server = token.into_iter().fold(server, Server::token);
    server = public_hosts.into_iter().fold(server, Server::public_host);
    let (route, stopping) = (agent.routes.add(ANY_SESSION, None, job), Arc::clone(&job.stopping));
    job.spawn(py, async move {
        let _route = route;
        server.run_until(stopping.notified()).await
    })
}
