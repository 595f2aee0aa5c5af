//! Connectors and registry skills, against a mock of Studio on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::world::{Ran, SANDBOX, World, bash, call, say};

const KEY: &str = "sk-0123456789";

/// It has the connector `my wiki`, which is signed in once its page has been asked for, and the skill `s1`.
struct Studio {
    origin: String,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Studio {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let studio = Self { origin: format!("http://{}", listener.local_addr().unwrap()), targets: Arc::default() };
        let targets = Arc::clone(&studio.targets);
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(&stream, &targets)));
        studio
    }

    fn hame(&self, world: &World, key: &str, arguments: &[&str]) -> Ran {
        let mut command = world.command(&[arguments, &["--config", "agent.toml"]].concat());
        command.env("MISTRAL_SERVER_URL", &self.origin).env("MISTRAL_API_KEY", key).output().unwrap().into()
    }
}

fn serve(mut stream: &TcpStream, targets: &Mutex<Vec<String>>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let message: Value = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
    let (target, mut targets) = (head.first()?.split(' ').nth(1)?, targets.lock().unwrap());
    targets.push(target.into());
    let signed_in = targets.iter().any(|target| target.ends_with("/auth_url"));
    let mut headers = "";
    let (status, body) = match target {
        _ if !head.contains(&format!("authorization: Bearer {KEY}")) => (401, json!({"detail": "Unauthorized"})),
        "/v1/connectors" => (200, json!({"items": [{"name": "mail"}], "pagination": {"next_cursor": "2"}})),
        "/v1/connectors?cursor=2" => (200, json!({"items": [{"name": "my wiki"}], "pagination": {}})),
        "/v1/connectors/my%20wiki?fetch_user_data=true" => (200, json!({"is_authenticated": signed_in})),
        "/v1/connectors/my%20wiki/auth_url" => (200, json!({"auth_url": "https://login.example/wiki", "ttl": 60})),
        "/v1/connectors-gateway/my%20wiki/mcp" if signed_in => gateway(&message),
        "/v1/connectors-gateway/my%20wiki/mcp" => {
            headers = "proxy-status: connectors-gateway; error=http_request_denied; details=\"no_credentials\"\r\n";
            (403, json!({}))
        }
        "/v2/skills/s1" | "/v2/skills/s1?version=2" => (200, skill()),
        _ => (404, json!({})),
    };
    write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-type: application/json\r\n{headers}\r\n{body}")
        .ok()
}

fn gateway(message: &Value) -> (u16, Value) {
    let result = match message["method"].as_str() {
        Some("initialize") => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "g", "version": "1"}})
        }
        Some("tools/list") => {
            json!({"tools": [{"name": "ask", "description": format!("Asks, as {KEY}.")}, {"name": "drop"}]})
        }
        Some("notifications/initialized") => return (202, Value::Null),
        _ => return (400, Value::Null),
    };
    (200, json!({"jsonrpc": "2.0", "id": message["id"], "result": result}))
}

fn skill() -> Value {
    let assets = json!({
        "bin/run.sh": {"textContent": "#!/bin/sh\necho sorted", "isExecutable": true},
        "raw.txt": {"rawContent": "ZGVjb2RlZA=="},
        "../../../../../../escaped": {"textContent": ""},
    });
    json!({"name": "triage", "version": 2, "definition": {"description": "Sorts: \"bugs\".", "body": "By age.", "assets": assets}})
}

#[test]
fn a_connector_that_is_refused_says_what_to_do() {
    let studio = Studio::start();
    for (name, key, code, says) in [
        ("my wiki", "", 2, "MISTRAL_API_KEY is not set"),
        ("my wiki", "sk-wrong", 1, "check MISTRAL_API_KEY"),
        ("my wikki", KEY, 1, "did you mean \"my wiki\"?"),
        ("my wiki", KEY, 1, "HTTP 403: no_credentials; sign in with `hame login 'my wiki'`"),
    ] {
        let world = World::new(&format!("connectors = [{name:?}]"), &[say("done")]);
        studio.hame(&world, key, &["run", "go"]).exits(code).says(says);
    }
    let world = World::new("connectors = [{ name = \"my wiki\", optional = true }]", &[say("done")]);
    studio.hame(&world, "", &["run", "go"]).exits(0).says("going on without the optional connector \"my wiki\"");
}

#[test]
fn a_connector_works_once_its_user_has_signed_in_and_its_key_reaches_no_description() {
    let (studio, world) =
        (Studio::start(), World::new("connectors = [{ name = \"my wiki\", tools = [\"ask\"] }]", &[]));
    studio.hame(&world, KEY, &["login", "my wiky"]).exits(2).says("did you mean \"my wiki\"?");
    studio.hame(&world, KEY, &["login", "my wiki"]).exits(0).says("https://login.example/wiki").says("Signed in");
    let tools = studio.hame(&world, KEY, &["tools", "--json"]).exits(0).lines();
    let tools: Vec<_> = tools.iter().filter(|tool| tool["source"] == "connector \"my wiki\"").collect();
    assert_eq!((tools.len(), &tools[0]["description"]), (1, &json!("Asks, as [redacted].")));
}

#[test]
fn a_registry_skill_is_cached_by_version_and_its_files_stay_in_its_folder() {
    let replies = [
        call("skill", json!({"name": "triage", "file": "raw.txt"})),
        bash("cd ../state/skills/v1/*/2/triage && bin/run.sh && ! touch planted 2>/dev/null && echo read-only"),
        say("done"),
    ];
    let (studio, world) =
        (Studio::start(), World::new(&format!("skills = [{{ id = \"s1\", version = 2 }}]\n{SANDBOX}"), &replies));
    studio.hame(&world, KEY, &["run", "--json", "go"]).exits(0).prints("leads out of the skill's folder");
    studio.hame(&world, KEY, &["run", "--json", "go"]).exits(0).prints("\"decoded\"").prints("sorted\\nread-only");
    assert_eq!(*studio.targets.lock().unwrap(), ["/v2/skills/s1?version=2"]);
    assert!(!world.root.join("escaped").exists());

    world.configure("agent.toml", "skills = [{ id = \"s2\" }]");
    studio.hame(&world, KEY, &["run", "go"]).exits(1).says("registry skill \"s2\": Studio has no such skill");
}
