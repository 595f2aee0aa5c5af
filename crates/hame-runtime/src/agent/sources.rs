//! The methods for MCP servers, connectors and skills.

#[cfg(feature = "mcp")]
use crate::tools::mcp::{self, Connector, Mcp, SignIn};
#[cfg(feature = "skills")]
use crate::tools::skills::{self, Skill, SkillInfo};
use crate::{Agent, Harness, Result};

impl Harness {
    /// Adds an MCP server, whose tools are named `NAME__TOOL`.
    #[cfg(feature = "mcp")]
    pub fn mcp(mut self, name: impl Into<String>, server: impl Into<Mcp>) -> Self {
        self.mcps.add_server(name.into(), server.into());
        self.linked.mcp = Some(|harness| mcp::source(&harness.mcps));
        self
    }

    /// Adds a Mistral Studio Connector, whose tools are named `NAME__TOOL`.
    #[cfg(feature = "mcp")]
    pub fn connector(mut self, connector: impl Into<Connector>) -> Self {
        self.mcps.add_connector(connector.into());
        self.linked.mcp = Some(|harness| mcp::source(&harness.mcps));
        self
    }

    /// Adds a skill, or a folder of skills. Of two with one name, the first is kept.
    #[cfg(feature = "skills")]
    pub fn skill(mut self, skill: Skill) -> Self {
        self.skills.push(skill);
        self.linked.skills = Some(|harness| skills::source(&harness.skills));
        self
    }
}

impl Agent {
    /// Signs in to its MCP server or connector of this name. `show` is given the page that the user must open, and may
    /// answer with the address that their browser ended on, for when that browser is on another machine.
    #[cfg(feature = "mcp")]
    pub async fn sign_in(&self, name: &str, show: impl AsyncFnOnce(&str) -> Option<String>) -> Result<SignIn> {
        mcp::sign_in(&self.definition.harness.mcps, name, show).await
    }

    /// Reads its skills, those too that the model is not offered.
    #[cfg(feature = "skills")]
    pub async fn skills(&self) -> Result<Vec<SkillInfo>> {
        skills::describe(&self.definition.harness.skills).await
    }
}
