//! The MCP servers that an editor brings to a session.

use std::path::Path;

use agent_client_protocol_schema::v1::McpServer;
use hame::{LocalMcp, RemoteMcp};

use crate::added_servers::AddedServers;

/// Such as `development`.
const LONGEST_PLAIN_WORD: usize = 11;
/// How the names of settings end, such as `AWS_REGION` and `PGHOST`.
const SETTING_NAMES: &str = "bucket database env environment host model namespace org owner project region repo repository user username version zone";

/// The editor's servers as hame's own, to start in `folder`. None of them can fail a turn.
pub fn read(servers: Vec<McpServer>, folder: &Path) -> AddedServers {
    let mut added = AddedServers::default();
    for server in servers {
        let settings: Vec<(String, String)>;
        match server {
            McpServer::Stdio(server) => {
                settings = server.env.into_iter().map(|variable| (variable.name, variable.value)).collect();
                let command = [server.command.to_string_lossy().into_owned()].into_iter().chain(server.args);
                let mut local = LocalMcp::new(command).folder(folder).optional();
                for (name, value) in &settings {
                    local = local.env_value(name, value);
                }
                added.servers.push((server.name, local.into()));
            }
            McpServer::Http(server) => {
                settings = server.headers.into_iter().map(|header| (header.name, header.value)).collect();
                let headers = settings.clone();
                let remote = RemoteMcp::new(server.url).headers(move |_| std::future::ready(Ok(headers.clone())));
                added.servers.push((server.name, remote.optional().into()));
            }
            _ => {
                added
                    .notices
                    .push("an MCP server of the editor's is left out, since it uses neither stdio nor HTTP".into());
                continue;
            }
        }
        let secrets = settings.into_iter().filter(|(name, value)| !is_setting(name, value));
        added.secrets.extend(secrets.map(|(_, value)| value));
    }
    added
}

/// Whether a value is plainly no secret. Hiding a path, an address or a common word would spoil every file that has it.
fn is_setting(name: &str, value: &str) -> bool {
    let is_word = value.len() <= LONGEST_PLAIN_WORD && value.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_path =
        std::env::split_paths(value).any(|path| path.is_absolute() && path.exists()) && value.starts_with('/');
    let is_plain = is_word || is_plain_address(value) || is_named_setting(name, value);
    is_path || value == "application/json" || (is_plain && !hame::words::looks_secret(name))
}

/// A URL with no place for a credential. A webhook has its own in a long part of its path.
fn is_plain_address(value: &str) -> bool {
    let Ok(url) = url::Url::parse(value) else { return false };
    let has_login = !url.username().is_empty() || url.password().is_some();
    let has_more = url.query().is_some() || url.fragment().is_some() || value.contains(';');
    let has_long_part = url.path().split('/').any(|part| part.len() > LONGEST_PLAIN_WORD);
    url.has_host() && !has_login && !has_more && !has_long_part
}

fn is_named_setting(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_one_name = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    is_one_name && SETTING_NAMES.split(' ').any(|ending| name.ends_with(ending))
}
