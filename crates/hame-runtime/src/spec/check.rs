//! The one validator: all that can be found wrong with a definition without looking at the disk or the network.

use std::collections::HashSet;
use std::fmt::Display;

use hame_core::rules::{check_rule, name_glob, rule_lists};
use hame_sandbox::{Grants, SandboxKind, SandboxSpec, check_network_entry, check_secret_host, check_variable};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    AgentSpec, CommandHook, CommandTool, HarnessSpec, HookEvent, KeyPath, McpSpec, Mistake, ModelSpec, Spec, schema,
    shape,
};
use crate::schema::Schema;

pub(crate) const NOT_A_NAME: &str = "what looks like its value; give the name of an environment variable that holds it";
const UNENFORCEABLE: &str = "an unconfined sandbox cannot enforce this; remove it, or use a local one";

type Checked = Result<(), Mistake>;

/// What a harness has that its spec cannot show: functions, a sandbox of the user's own, and names given twice.
pub(crate) struct FromCode<'a> {
    pub has_sandbox: bool,
    pub built_in_tools: Vec<&'a str>,
    /// Functions and commands.
    pub tools: Vec<OwnTool<'a>>,
    pub subagents: Vec<&'a str>,
    pub servers: Vec<&'a str>,
}

pub(crate) struct OwnTool<'a> {
    pub name: &'a str,
    pub takes_an_object: bool,
    /// Why its parameters are no JSON Schema.
    pub schema_error: Option<&'a str>,
}

/// Finds the first mistake.
pub(crate) fn check(spec: &Spec, code: &FromCode<'_>) -> Checked {
    check_ranges(spec)?;
    check_agent(&spec.agent)?;
    check_models(spec)?;

    let harness = &spec.harness;
    let is_unconfined = harness.sandbox.as_ref().is_some_and(|sandbox| sandbox.kind == SandboxKind::Unconfined);
    let checker = Checker { has_sandbox: code.has_sandbox, is_unconfined };
    if let Some(sandbox) = &harness.sandbox {
        checker.sandbox(&KeyPath::of(&["sandbox"]), sandbox)?;
    }
    for (key, rules) in rule_lists(&harness.permissions) {
        check_each(&KeyPath::of(&["permissions", key]), rules, check_rule)?;
    }
    check_tool_names_and_parameters(code)?;
    for (name, tool) in &harness.tools {
        checker.tool(&KeyPath::of(&["tools", name]), tool)?;
    }
    for (name, subagent) in &harness.subagents {
        check_tool_globs(&KeyPath::of(&["subagents", name]), subagent.tools.as_deref())?;
    }
    for (index, hook) in harness.hooks.iter().enumerate() {
        checker.hook(&KeyPath::of(&["hooks"]).index(index), hook)?;
    }
    for (name, server) in &harness.mcp {
        checker.server(&KeyPath::of(&["mcp", name]), server)?;
    }
    check_server_names_and_connectors(spec, code)
}

/// Checks each part against its own schema, where there is any doubt. Making them all would take longer than a short turn.
fn check_ranges(spec: &Spec) -> Checked {
    let AgentSpec { name, model, limits, fallback, instructions: _, briefing: _, agents_md: _, output_schema: _ } =
        &spec.agent;
    let HarnessSpec { connectors, skills, sandbox, permissions: _, tools, mcp, hooks, subagents } = &spec.harness;
    if name.trim().is_empty() {
        return Err(KeyPath::of(&["name"]).mistake(shape::EMPTY));
    }
    check_part(&[], model)?;
    check_part(&["limits"], limits)?;
    check_part(&["fallback"], fallback)?;
    check_part(&["connectors"], connectors)?;
    check_part(&["skills"], skills)?;
    if let Some(sandbox) = sandbox {
        check_part(&["sandbox"], sandbox)?;
    }
    check_part(&["tools"], tools)?;
    check_part(&["mcp"], mcp)?;
    check_part(&["hooks"], hooks)?;
    check_part(&["subagents"], subagents)
}

fn check_part<T: Default + Serialize + JsonSchema + 'static>(keys: &[&str], part: &T) -> Checked {
    let at = KeyPath::of(keys);
    let json = |part: &T| serde_json::to_value(part).map_err(|error| at.mistake(error));
    let mut value = json(part)?;
    if shape::is_surely_in_range(&value, &json(&T::default())?) {
        return Ok(());
    }
    let schema = schema::<T>();
    shape::drop_unset(&mut value, &schema);
    shape::check_at(&at, &value, &schema)
}

fn check_agent(agent: &AgentSpec) -> Checked {
    let limits = &agent.limits;
    check_finite(&KeyPath::of(&["limits"]), &[("cost_usd", limits.cost_usd), ("retry_seconds", limits.retry_seconds)])?;
    if let Some(Err(why)) = agent.output_schema.as_ref().map(Schema::compile) {
        return Err(KeyPath::of(&["output_schema"]).mistake(format_args!("not a valid JSON Schema: {why}")));
    }
    Ok(())
}

/// JSON has no NaN or infinity, so the check of ranges has not seen them.
fn check_finite(table: &KeyPath, numbers: &[(&str, Option<f64>)]) -> Checked {
    match numbers.iter().find(|(_, number)| number.is_some_and(|number| !number.is_finite())) {
        Some((key, _)) => Err(table.key(key).mistake(shape::NOT_FINITE)),
        None => Ok(()),
    }
}

/// The agent's own model, its fallbacks, and those of its subagents.
fn check_models(spec: &Spec) -> Checked {
    let mut others = Vec::new();
    for (index, fallback) in spec.agent.fallback.iter().enumerate() {
        others.push((KeyPath::of(&["fallback"]).index(index), fallback));
    }
    for (name, subagent) in &spec.harness.subagents {
        if subagent.model.is_set() || subagent.model.has_keys() {
            others.push((KeyPath::of(&["subagents", name]), &subagent.model));
        }
    }
    if let Some((at, _)) = others.iter().find(|(_, model)| !model.is_set()) {
        return Err(at.mistake("add `model`, to say which model these keys are for"));
    }
    for (at, model) in std::iter::once((KeyPath::default(), &spec.agent.model)).chain(others) {
        check_model(&at, model)?;
        if spec.agent.limits.cost_usd.is_some() && model.rates().is_none() {
            let remedy = "it needs a price with `input` and `output`, in dollars per million tokens";
            let whose = if at.keys.is_empty() { String::new() } else { format!(", for {} too", model.name()) };
            return Err(KeyPath::of(&["limits", "cost_usd"]).mistake(format_args!("{remedy}{whose}")));
        }
    }
    Ok(())
}

fn check_model(at: &KeyPath, model: &ModelSpec) -> Checked {
    let price = model.price.unwrap_or_default();
    check_finite(at, &[("temperature", model.temperature)])?;
    check_finite(&at.key("price"), &[("input", price.input), ("output", price.output)])?;
    check_finite(&at.key("price"), &[("cached_input", price.cached_input), ("cache_write", price.cache_write)])?;
    if let Some(variable) = &model.api_key_env {
        check_secret_variable(&at.key("api_key_env"), variable)?;
    }
    for (header, variable) in &model.header_env_vars {
        check_secret_variable(&at.key("header_env_vars").key(header), variable)?;
    }
    if model.unwritten.api_key.is_some() && model.api_key_command.is_some() {
        return Err(at.key("api_key_command").mistake("give this or api_key, and not both"));
    }
    model.endpoint().check().map_err(|fault| at.key(fault.setting).mistake(fault.message))
}

fn check_tool_names_and_parameters(code: &FromCode<'_>) -> Checked {
    let tools = code.tools.iter().map(|tool| ("tools", tool.name));
    let subagents = code.subagents.iter().map(|name| ("subagents", *name));
    let mut seen = HashSet::new();
    for (table, name) in tools.chain(subagents) {
        let problem = if !is_legal_name(name) {
            "providers take only names of 1 to 64 letters, digits, _ or -; rename it"
        } else if code.built_in_tools.contains(&name) {
            "a built-in tool has this name; rename it"
        } else if !seen.insert(name) {
            "two tools or subagents have this name; rename one"
        } else {
            continue;
        };
        return Err(KeyPath::of(&[table, name]).mistake(problem));
    }
    for tool in &code.tools {
        let problem = match tool.schema_error {
            _ if !tool.takes_an_object => "arguments are always an object; make its type \"object\"".to_owned(),
            Some(why) => format!("not a valid JSON Schema: {why}"),
            None => continue,
        };
        return Err(KeyPath::of(&["tools", tool.name, "parameters"]).mistake(problem));
    }
    Ok(())
}

fn check_server_names_and_connectors(spec: &Spec, code: &FromCode<'_>) -> Checked {
    let taken = |name: &str| format!("another connector or server is named {name:?} too; remove or rename one");
    let mut seen = HashSet::new();
    for name in &code.servers {
        if name.trim().is_empty() {
            return Err(KeyPath::of(&["mcp", name]).mistake("a server needs a name"));
        }
        if !seen.insert(name.to_string()) {
            return Err(KeyPath::of(&["mcp", name]).mistake(taken(name)));
        }
    }
    for (index, entry) in spec.harness.connectors.iter().enumerate() {
        let at = KeyPath::of(&["connectors"]).index(index);
        let connector = entry.connector();
        check_tool_globs(&at, connector.settings.tools.as_deref())?;
        if !seen.insert(connector.name.clone()) {
            return Err(at.mistake(taken(&connector.name)));
        }
    }
    Ok(())
}

/// The checks that depend on the harness's sandbox.
struct Checker {
    has_sandbox: bool,
    is_unconfined: bool,
}

impl Checker {
    fn sandbox(&self, at: &KeyPath, sandbox: &SandboxSpec) -> Checked {
        self.grants(at, &sandbox.grants)?;
        let hidden: Vec<String> = sandbox.hide.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        check_each(&at.key("hide"), &hidden, |entry| globset::Glob::new(entry).map(drop))?;
        let is_container = sandbox.kind == SandboxKind::Container;
        if is_container && sandbox.image.is_none() {
            return Err(at.key("kind").mistake("a container needs an image; add one, such as \"python:3\""));
        }
        if !is_container && sandbox.image.is_some() {
            return Err(at
                .key("image")
                .mistake("only a container has an image; add kind = \"container\", or remove it"));
        }
        if self.is_unconfined {
            let limits = [
                ("memory_mb", sandbox.memory_mb.is_some()),
                ("processes", sandbox.processes.is_some()),
                ("hide", !hidden.is_empty()),
            ];
            refuse_any(at, &limits, UNENFORCEABLE)?;
        }
        Ok(())
    }

    fn tool(&self, at: &KeyPath, tool: &CommandTool) -> Checked {
        self.grants(at, &tool.grants)?;
        if tool.on_host && tool.grants != Grants::default() {
            return Err(at.key("on_host").mistake(
                "on the host a tool has the whole network and environment, so its `network`, `secrets` and `env` would \
                 limit nothing; remove them, or remove on_host",
            ));
        }
        self.command(at, &tool.command, tool.on_host)
    }

    fn hook(&self, at: &KeyPath, hook: &CommandHook) -> Checked {
        check_tool_globs(at, hook.tools.as_deref())?;
        if hook.tools.is_some() && !matches!(hook.on, HookEvent::PreToolCall | HookEvent::PostToolCall) {
            return Err(at.key("tools").mistake("only pre_tool_call and post_tool_call hooks see a tool; remove it"));
        }
        self.command(at, &hook.command, hook.on_host)
    }

    fn server(&self, at: &KeyPath, server: &McpSpec) -> Checked {
        check_tool_globs(at, server.settings.tools.as_deref())?;
        match (&server.url, &server.command) {
            (Some(url), None) => check_remote_server(at, url, server),
            (None, Some(command)) => self.local_server(at, command, server),
            _ => Err(at.mistake("give either `url` or `command`")),
        }
    }

    fn local_server(&self, at: &KeyPath, command: &[String], server: &McpSpec) -> Checked {
        let of_remote = [
            ("auth_header_env_vars", !server.auth_header_env_vars.is_empty()),
            ("oauth_client_id", server.oauth_client_id.is_some()),
            ("oauth_client_secret_env", server.oauth_client_secret_env.is_some()),
            ("oauth_port", server.oauth_port.is_some()),
        ];
        refuse_any(at, &of_remote, "it is for a server with a `url`; a command gets its tokens through `env`")?;
        if server.sandboxed && !self.has_sandbox {
            return Err(at
                .key("sandboxed")
                .mistake("there is no sandbox; add one ([sandbox] in a file), or remove this"));
        }
        if !server.sandboxed {
            let grants = &server.grants;
            let of_sandboxed = [("network", !grants.network.is_empty()), ("secrets", !grants.secrets.is_empty())];
            refuse_any(at, &of_sandboxed, "it binds only a sandboxed server; set sandboxed, or remove it")?;
        }
        self.grants(at, &server.grants)?;
        self.command(at, command, !server.sandboxed)
    }

    fn command(&self, table: &KeyPath, words: &[String], on_host: bool) -> Checked {
        let at = table.key("command");
        if !on_host && !self.has_sandbox {
            let remedy = "add one ([sandbox] in a file), or set on_host";
            return Err(at.mistake(format_args!("it would run in the sandbox, and there is none; {remedy}")));
        }
        let has_program = words.first().is_some_and(|program| !program.trim().is_empty());
        if !has_program || words.iter().any(|word| word.contains('\0')) {
            return Err(at.mistake("it needs a program's name first, and can hold no NUL character"));
        }
        Ok(())
    }

    /// The `network`, `secrets` and `env` of a table.
    fn grants(&self, table: &KeyPath, grants: &Grants) -> Checked {
        check_each(&table.key("network"), &grants.network, check_network_entry)?;
        check_each(&table.key("env"), &grants.env, check_variable)?;
        for (variable, hosts) in &grants.secrets {
            // The message must not repeat this key, which may be a pasted value.
            check_secret_variable(&table.key("secrets"), variable)?;
            let at = table.key("secrets").key(variable);
            check_each(&at, hosts, check_secret_host)?;
            if hosts.is_empty() {
                return Err(at.mistake("list the hosts that may get its value"));
            }
            if grants.env.contains(variable) {
                return Err(at.mistake("it is in `env` too, which would pass its value in; remove it there"));
            }
        }
        if self.is_unconfined {
            let lists_hosts = !grants.network.is_empty() && !grants.network.iter().any(|entry| entry == "open");
            refuse_any(table, &[("secrets", !grants.secrets.is_empty()), ("network", lists_hosts)], UNENFORCEABLE)?;
        }
        Ok(())
    }
}

fn check_remote_server(at: &KeyPath, url: &str, server: &McpSpec) -> Checked {
    let of_local = [
        ("sandboxed", server.sandboxed),
        ("env", !server.grants.env.is_empty()),
        ("network", !server.grants.network.is_empty()),
        ("secrets", !server.grants.secrets.is_empty()),
    ];
    refuse_any(at, &of_local, "it is for a server with a `command`, and this one has a `url`; remove it")?;
    if !reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
        return Err(at.key("url").mistake("it must be a URL that starts with https:// or http://"));
    }
    for (header, variable) in &server.auth_header_env_vars {
        let at = at.key("auth_header_env_vars").key(header);
        reqwest::header::HeaderName::try_from(header).map_err(|_| at.mistake("no header has such a name"))?;
        check_secret_variable(&at, variable)?;
    }
    if let Some(variable) = &server.oauth_client_secret_env {
        check_secret_variable(&at.key("oauth_client_secret_env"), variable)?;
    }
    Ok(())
}

/// The `tools` of a table.
fn check_tool_globs(table: &KeyPath, globs: Option<&[String]>) -> Checked {
    check_each(&table.key("tools"), globs.unwrap_or_default(), |glob| match name_glob(glob) {
        Ok(_) if glob.contains('(') => Err(format!("{glob:?} is a rule; here only a tool's name or a glob fits")),
        Ok(_) => Ok(()),
        Err(why) => Err(format!("bad glob: {why}")),
    })
}

fn check_secret_variable(at: &KeyPath, name: &str) -> Checked {
    check_variable(name).map_err(|why| at.mistake(why))?;
    if hame_models::may_be_a_key(name) {
        return Err(at.mistake(format_args!("it is {NOT_A_NAME}")));
    }
    Ok(())
}

/// Checks each entry of a list, so that a mistake has the entry's own line.
fn check_each<E: Display>(at: &KeyPath, entries: &[String], check: impl Fn(&str) -> Result<(), E>) -> Checked {
    for (index, entry) in entries.iter().enumerate() {
        check(entry).map_err(|why| at.index(index).mistake(why))?;
    }
    Ok(())
}

/// Fails at the first of a table's keys that is set.
fn refuse_any(table: &KeyPath, keys: &[(&str, bool)], why: &str) -> Checked {
    match keys.iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => Err(table.key(key).mistake(why)),
        None => Ok(()),
    }
}

/// Whether every provider takes this name: 1 to 64 letters, digits, `_` or `-`.
fn is_legal_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
