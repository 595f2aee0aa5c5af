//! The tools of MCP servers and Studio Connectors.

mod connector;
mod find_tools;
mod login;
mod offer;
mod server;
mod servers;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};

pub use login::SignIn;
pub(crate) use login::sign_in;
pub use offer::ToolChange;
use server::Server;
use servers::Kind;
pub use servers::{LocalMcp, Mcp, RemoteMcp};

pub use crate::spec::Connector;
use crate::spec::McpSpec;
use crate::tools::source::{Offer, ToolSource};
use crate::workspace::program::Demands;
use crate::{Context, Result};

pub use hame_mcp::looks_secret;

/// With more tools than this, they are offered only once `find_tools` has found them.
const MOST_OFFERED: usize = 30;

/// A harness's servers, as they were described.
#[derive(Clone, Default)]
pub(crate) struct Mcps {
    servers: Vec<(String, Kind)>,
    /// If it is set, changed tools are accepted and listed here instead of being withheld.
    pub accepted: Option<Arc<Mutex<Vec<ToolChange>>>>,
}

impl Mcps {
    pub fn add_server(&mut self, name: String, server: Mcp) {
        self.servers.push((name, server.0));
    }

    pub fn add_connector(&mut self, connector: Connector) {
        self.servers.push((connector.name.clone(), Kind::Connector(connector)));
    }

    pub fn names(&self) -> Vec<&str> {
        self.servers.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The servers that are no connectors, with their names.
    pub fn specs(&self) -> impl Iterator<Item = (&str, &McpSpec)> {
        self.servers.iter().filter_map(|(name, kind)| match kind {
            Kind::Remote(RemoteMcp { spec, .. }) | Kind::Local(LocalMcp { spec }) => Some((name.as_str(), spec)),
            Kind::Connector(_) => None,
        })
    }

    pub fn connectors(&self) -> impl Iterator<Item = &Connector> {
        self.servers.iter().filter_map(|(_, kind)| match kind {
            Kind::Connector(connector) => Some(connector),
            Kind::Remote(_) | Kind::Local(_) => None,
        })
    }
}

/// All servers are one source, since `find_tools` counts and ranks across them.
pub(crate) fn source(mcps: &Mcps) -> Arc<dyn ToolSource> {
    let servers = mcps.servers.iter().map(|(name, kind)| Arc::new(Server::new(name, kind))).collect();
    Arc::new(Source { servers, accepted: mcps.accepted.clone() })
}

struct Source {
    servers: Vec<Arc<Server>>,
    accepted: Option<Arc<Mutex<Vec<ToolChange>>>>,
}

#[async_trait]
impl ToolSource for Source {
    fn check(&self) -> Result<Vec<Demands>> {
        Ok(self.servers.iter().map(|server| server.demands()).collect())
    }

    async fn offer(&self, context: &Context) -> Result<Offer> {
        let opening = self.servers.iter().map(async |server| {
            match offer::Session::open(server, context, self.accepted.as_deref()).await {
                Ok((session, offer)) => Ok((Some(session), offer)),
                Err(error) if server.kind.settings().optional => Ok((
                    None,
                    Offer { notices: vec![format!("going on without the optional {error}")], ..Offer::default() },
                )),
                Err(error) => Err(error),
            }
        });
        let (mut all, mut sessions, mut counts) = (Offer::default(), Vec::new(), Vec::new());
        for (server, (session, offer)) in self.servers.iter().zip(try_join_all(opening).await?) {
            let usable = offer.tools.iter().filter(|tool| tool.traits.withheld.is_none()).count();
            counts.extend((usable > 0).then_some((server.name.as_str(), usable)));
            sessions.extend(session);
            all.tools.extend(offer.tools);
            all.notices.extend(offer.notices);
        }
        if counts.iter().map(|(_, usable)| usable).sum::<usize>() > MOST_OFFERED {
            all.tools.iter_mut().for_each(|tool| tool.traits.deferred = true);
            all.tools.insert(0, find_tools::tool(&all.tools, &counts));
        }
        Ok(Offer { stale: Some(Box::new(move || sessions.iter().any(|session| session.has_news()))), ..all })
    }

    async fn close(&self) {
        join_all(self.servers.iter().map(|server| server.close())).await;
    }
}
