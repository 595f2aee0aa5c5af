//! A definition means the same in a file and in code. `python/tests/test_mistakes.py` runs the same table.

use std::time::Duration;

use hame::{
    Access, Agent, CommandHook, CommandTool, ErrorKind, Harness, Limits, LocalMcp, LocalSandbox, Permissions, Price,
    RemoteMcp, Subagent, Unconfined,
};
use toml::Value;

/// Each entry is a file, then a line `= LINE: WORDS` with how its error starts.
const MISTAKES: &str = include_str!("../fixtures/mistakes.txt");

fn from_file(text: &str) -> hame::Result<Agent> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hame.toml");
    std::fs::write(&file, text).unwrap();
    Agent::from_file(file)
}

#[test]
fn a_mistake_is_refused_in_the_same_words_in_a_file_and_in_code() {
    let mut wrong = Vec::new();
    for case in MISTAKES.split("\n\n") {
        let (text, expected) = case.trim_end().rsplit_once("\n= ").unwrap();
        let (_line, words) = expected.split_once(": ").unwrap();
        let in_file = from_file(text).expect_err(text);
        let in_code = from_builders(text).check().expect_err(text);
        let messages = format!("{in_file}\n{in_code}");
        assert!(!messages.contains("pasted"), "{messages}");
        assert_eq!([in_file.kind(), in_code.kind()], [ErrorKind::Config; 2]);
        if !in_file.to_string().contains(&format!("hame.toml:{expected}")) || !in_code.to_string().starts_with(words) {
            wrong.push(format!("{case}\n{messages}\n"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_same_agent_has_the_same_digests_from_any_folder_and_from_code() {
    let text =
        "model = 'ollama/a'\n[sandbox]\nhide = ['.env']\n[permissions]\ndeny = ['bash(rm *)']\n[limits]\nsteps = 3";
    let digests = from_file(text).unwrap().digests();
    assert_eq!(digests, from_builders(text).digests());
    for (from, to, part) in [("(rm", "(mv", "permissions"), (".env", "key", "sandbox"), ("3", "4", "limits")] {
        let other = from_file(&text.replace(from, to)).unwrap().digests();
        assert_eq!(other.keys().filter(|name| other[*name] != digests[*name]).collect::<Vec<_>>(), [part]);
    }
}

#[test]
fn a_sandbox_is_looser_only_if_it_allows_what_the_clients_forbids() {
    let of = |harness| Agent::new("ollama/a").harness(harness).restrictions();
    let local = |folder: &str| LocalSandbox::new(folder).hide([format!("{folder}/key")]).network(["a.example"]);
    let with = |sandbox: LocalSandbox| Harness::new().sandbox(sandbox).protect("/worker/Makefile");
    let client = of(Harness::new().sandbox(local("/client").access(Access::Files)).protect("/client/Makefile"));
    let same = || local("/worker").access(Access::Files);
    for (harness, says) in [
        (with(same()), None),
        (with(same().access(Access::None).hide(["more"])), None),
        (Harness::new(), None),
        (with(local("/worker")), Some("`access`")),
        (with(same().network(["b.example"])), Some("b.example")),
        (with(LocalSandbox::new("/worker").access(Access::Files)), Some("hide \"key\"")),
        (Harness::new().sandbox(same()), Some("protect \"Makefile\"")),
        (Harness::new().sandbox(Unconfined::new("/worker")), Some("unconfined")),
    ] {
        match (of(harness).looser_than(&client), says) {
            (Some(how), Some(says)) => assert!(how.contains(says), "{how}"),
            (how, says) => assert_eq!(how.as_deref(), says),
        }
    }
    assert!(client.looser_than(&of(Harness::new())).is_some());
}

/// The agent that a file describes, made with the builders alone.
fn from_builders(text: &str) -> Agent {
    let file = Value::Table(text.parse().unwrap());
    let mut agent = Agent::new(file.get("model").and_then(Value::as_str).unwrap_or("ollama/a"));
    let mut harness = Harness::new();
    for (key, value) in entries(&file) {
        match key {
            "model" => {}
            "name" => agent = agent.name(word(value)),
            "api_key_env" => agent = agent.api_key_env(word(value)),
            "temperature" => agent = agent.temperature(number(value)),
            "limits" => agent = agent.limits(limits(value)),
            "price" => agent = agent.price(Price::new(number(&value["input"]), number(&value["output"]))),
            "permissions" => harness = harness.permissions(Permissions::new().deny(list(value, "deny"))),
            "sandbox" => harness = with_sandbox(harness, value),
            "connectors" => harness = list(&file, key).into_iter().fold(harness, Harness::connector),
            "hooks" => harness = value.as_array().unwrap().iter().map(hook).fold(harness, Harness::hook),
            "tools" => harness = entries(value).map(tool).fold(harness, Harness::tool),
            "subagents" => harness = entries(value).map(subagent).fold(harness, Harness::subagent),
            "mcp" => harness = entries(value).fold(harness, with_server),
            _ => panic!("add {key} to this function"),
        }
    }
    agent.harness(harness)
}

fn limits(table: &Value) -> Limits {
    entries(table).fold(Limits::new(), |limits, (key, value)| match key {
        "steps" => limits.steps(number(value) as u64),
        "cost_usd" => limits.cost_usd(number(value)),
        "tool_seconds" => limits.tool_time(Duration::from_secs_f64(number(value))),
        _ => panic!("add {key} to this function"),
    })
}

fn with_sandbox(harness: Harness, table: &Value) -> Harness {
    if table.get("kind").is_some() {
        return harness.sandbox(Unconfined::new(".").hide(list(table, "hide")));
    }
    harness.sandbox(entries(table).fold(LocalSandbox::new("."), |sandbox, (key, value)| match key {
        "network" => sandbox.network(list(table, key)),
        "env" => sandbox.env(list(table, key)),
        "hide" => sandbox.hide(list(table, key)),
        "memory_mb" => sandbox.memory_mb(number(value) as u64),
        "secrets" => entries(value).fold(sandbox, |sandbox, (name, _)| sandbox.secret(name, list(value, name))),
        _ => panic!("add {key} to this function"),
    }))
}

fn tool((name, table): (&str, &Value)) -> CommandTool {
    let mut tool = CommandTool::new(name, "", list(table, "command")).network(list(table, "network"));
    if let Some(parameters) = table.get("parameters") {
        tool = tool.parameters(serde_json::to_value(parameters).unwrap());
    }
    if table.get("on_host").is_some() { tool.on_host(".") } else { tool }
}

fn hook(table: &Value) -> CommandHook {
    let mut hook = CommandHook::new(table["on"].clone().try_into().unwrap(), list(table, "command"));
    if table.get("tools").is_some() {
        hook = hook.tools(list(table, "tools"));
    }
    if table.get("on_host").is_some() { hook.on_host(".") } else { hook }
}

fn subagent((name, table): (&str, &Value)) -> Subagent {
    Subagent::new(name, "").tools(list(table, "tools"))
}

fn with_server(harness: Harness, (name, table): (&str, &Value)) -> Harness {
    if let Some(url) = table.get("url") {
        let mut server = RemoteMcp::new(word(url));
        for (header, variable) in table.get("auth_header_env_vars").into_iter().flat_map(entries) {
            server = server.auth_header_env_var(header, word(variable));
        }
        return harness.mcp(name, server);
    }
    let server = LocalMcp::new(list(table, "command")).network(list(table, "network")).tools(list(table, "tools"));
    harness.mcp(name, if table.get("sandboxed").is_some() { server.sandboxed() } else { server })
}

fn entries(table: &Value) -> impl Iterator<Item = (&str, &Value)> {
    table.as_table().unwrap().iter().map(|(key, value)| (key.as_str(), value))
}

fn list<'a>(table: &'a Value, key: &str) -> Vec<&'a str> {
    table.get(key).and_then(Value::as_array).into_iter().flatten().map(word).collect()
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_float().or(value.as_integer().map(|whole| whole as f64)).unwrap()
}
