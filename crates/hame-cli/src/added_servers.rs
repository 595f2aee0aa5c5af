//! MCP servers that a front end adds to those of the config.

use hame::config::Setup;
use hame::{Agent, Mcp};

#[derive(Clone, Default)]
pub struct AddedServers {
    /// Each with the name that the person knows it by.
    pub servers: Vec<(String, Mcp)>,
    /// The values among their settings that must be redacted.
    pub secrets: Vec<String>,
    /// Why others could not be had.
    pub notices: Vec<String>,
}

impl AddedServers {
    /// `agent` with each server that it can take, and a notice for each that it cannot.
    pub fn add_to(&self, mut agent: Agent, setup: &Setup, notices: &mut Vec<String>) -> hame::Result<Agent> {
        notices.extend_from_slice(&self.notices);
        if self.servers.is_empty() {
            return Ok(agent);
        }
        let mut harness = setup.config().harness()?;
        for (name, server) in &self.servers {
            let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| !word.is_empty());
            let with_server = harness.clone().mcp(words.collect::<Vec<_>>().join("_"), server.clone());
            let candidate = agent.clone().harness(with_server.clone());
            match candidate.check() {
                Ok(()) => {
                    agent = candidate;
                    harness = with_server;
                }
                Err(error) => notices.push(format!("the editor's MCP server {name:?} is left out: {error}")),
            }
        }
        for secret in &self.secrets {
            agent.add_secret(secret)?;
        }
        Ok(agent)
    }
}
