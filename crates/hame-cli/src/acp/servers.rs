//! The MCP servers that an editor brings to a session.

use agent_client_protocol_schema::v1::McpServer;
use hame::config::Setup;
use hame::{Agent, LocalMcp, Mcp, RemoteMcp};

use crate::exit::Failure;
use crate::setup::AgentArgs;

/// Such as `development`.
const LONGEST_PLAIN_WORD: usize = 11;
/// How the names of settings end, such as `AWS_REGION` and `PGHOST`.
const SETTING_NAMES: &str = "bucket database env environment host model namespace org owner project region repo repository user username version zone";

/// `agent` with each of `servers` that it can take, and a notice for each that it cannot. None of them can fail a turn.
pub fn add(mut agent: Agent, setup: &Setup, args: &AgentArgs, notices: &mut Vec<String>) -> Result<Agent, Failure> {
    let Some(folder) = &args.file.folder else { return Ok(agent) };
    let (mut harness, mut secrets) = (setup.config().harness()?, Vec::new());
    for server in &args.editors_servers {
        let (name, mcp): (_, Mcp) = match server {
            McpServer::Stdio(server) => {
                let command = [server.command.to_string_lossy().into_owned()].into_iter().chain(server.args.clone());
                let local = LocalMcp::new(command).folder(folder).optional();
                secrets.extend(server.env.iter().filter(|it| !is_setting(&it.name, &it.value)).map(|it| &it.value));
                (&server.name, server.env.iter().fold(local, |local, it| local.env_value(&it.name, &it.value)).into())
            }
            McpServer::Http(server) => {
                let headers: Vec<_> = server.headers.iter().map(|it| (it.name.clone(), it.value.clone())).collect();
                secrets.extend(server.headers.iter().filter(|it| !is_setting(&it.name, &it.value)).map(|it| &it.value));
                let headers = move |_| std::future::ready(Ok(headers.clone()));
                (&server.name, RemoteMcp::new(&server.url).headers(headers).optional().into())
            }
            _ => {
                notices.push("an MCP server of the editor's is left out, since it uses neither stdio nor HTTP".into());
                continue;
            }
        };
        let words: Vec<_> =
            name.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|it| !it.is_empty()).collect();
        let with_it = harness.clone().mcp(words.join("_"), mcp);
        let candidate = agent.clone().harness(with_it.clone());
        match candidate.check() {
            Ok(()) => (agent, harness) = (candidate, with_it),
            Err(error) => notices.push(format!("the editor's MCP server {name:?} is left out: {error}")),
        }
    }
    secrets.into_iter().try_for_each(|value| agent.add_secret(value))?;
    Ok(agent)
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
