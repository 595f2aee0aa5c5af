//! Internal to hame: the MCP client.
