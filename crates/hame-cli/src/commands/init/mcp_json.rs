//! Turns the servers of an `.mcp.json`, which other agents read, into tables of `hame.toml`.
//!
//! The values of its variables and headers may be secrets, and are never copied.

use std::collections::BTreeMap;
use std::path::Path;

use hame::config::Document;
use serde::Deserialize;
use serde_json::{Map, Value};

pub const FILE_NAME: &str = ".mcp.json";

pub struct Server {
    pub name: String,
    /// Its `[mcp.NAME]` table.
    pub table: String,
    /// What a person must do before it works, a line each.
    pub remarks: Vec<String>,
    /// Whether the table can work as it stands.
    pub is_usable: bool,
}

#[derive(Deserialize)]
struct File {
    #[serde(default, rename = "mcpServers", alias = "servers")]
    servers: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, Value>,
    url: Option<String>,
    headers: BTreeMap<String, Value>,
}

/// The servers of the file in the current folder, if there is one.
pub fn read() -> Result<Vec<Server>, String> {
    if !Path::new(FILE_NAME).is_file() {
        return Ok(Vec::new());
    }
    let document = Document::read(FILE_NAME).map_err(|error| error.to_string())?;
    // Serde's own words would repeat a value.
    let file: File = serde_json::from_str(document.text())
        .map_err(|error| format!("line {} is not JSON of the usual form", error.line()))?;
    let read_one = |(name, entry): (String, Value)| {
        let entry = Entry::deserialize(entry).ok().filter(|entry| entry.url.is_some() != entry.command.is_some());
        let entry = entry.ok_or_else(|| format!("{name:?} needs either a `url`, or a `command` with `args`"))?;
        Ok(convert(name, entry))
    };
    file.servers.into_iter().map(read_one).collect()
}

fn convert(name: String, entry: Entry) -> Server {
    let mut table = format!("[mcp.{}]\n", key(&name));
    let mut remarks = Vec::new();
    if let Some(url) = &entry.url {
        table += &format!("url = {}\n", quoted(url));
        let mut headers = Vec::new();
        for (header, value) in &entry.headers {
            let variable =
                variable_in(value).map_or_else(|| variable_named(&format!("{name}_{header}")), str::to_owned);
            remarks.push(format!("Export {variable} with the whole value of the header {}.", key(header)));
            headers.push(format!("{} = {}", key(header), quoted(&variable)));
        }
        if !headers.is_empty() {
            table += &format!("auth_header_env_vars = {{ {} }}\n", headers.join(", "));
        }
    } else {
        table += &format!("command = {}\n", list(entry.command.iter().chain(&entry.args)));
        if !entry.env.is_empty() {
            table += &format!("env = {}\n", list(entry.env.keys()));
            remarks.push("Export the variables in `env`: hame.toml holds only their names.".into());
        }
    }
    let mut is_usable = true;
    if entry.url.iter().chain(&entry.command).chain(&entry.args).any(|word| word.contains("${")) {
        remarks.push("Write out each ${…}: hame expands none.".into());
        is_usable = false;
    }
    if entry.r#type == "sse" {
        remarks.push("hame speaks Streamable HTTP, not SSE: give that address, which often ends in /mcp.".into());
        is_usable = false;
    }
    Server { name, table, remarks, is_usable }
}

/// `NAME`, if the whole value is `${NAME}`.
fn variable_in(value: &Value) -> Option<&str> {
    let name = value.as_str()?.strip_prefix("${")?.strip_suffix('}')?;
    (variable_named(name) == name).then_some(name)
}

fn variable_named(words: &str) -> String {
    let letter = |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_uppercase() } else { '_' };
    let name: String = words.chars().map(letter).collect();
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) { name } else { format!("MCP_{name}") }
}

fn key(name: &str) -> String {
    let is_bare =
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
    if is_bare { name.to_owned() } else { quoted(name) }
}

fn list<'a>(words: impl Iterator<Item = &'a String>) -> String {
    format!("[{}]", words.map(|word| quoted(word)).collect::<Vec<_>>().join(", "))
}

/// A TOML string on one line. JSON's escapes are TOML's too, and TOML also needs one for DEL.
pub fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}
