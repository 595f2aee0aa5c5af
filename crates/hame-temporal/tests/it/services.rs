//! MCP servers, connectors, skills, compaction and traces on workers, against a mock on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Mutex;

use hame_core::message::Reply;
use hame_models::{ModelError, ModelErrorKind};
use hame_runtime::mcp::LocalMcp;
use hame_runtime::{Skill, Status};
use prost::Message;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::rig::{Rig, bash, call, ended};
use crate::server::{free_port, wait_until};

const MOCK: &str = "HAME_TEST_MOCK";
const KEY: &str = "the-key-of-the-studio";
const TOKEN: &str = "the-token-of-the-notes";

/// An MCP server whose one tool writes a note, and carelessly its token too.
const NOTES: &str = r#"
while read -r line; do
    id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
    case $line in
    *server/discover*) answer='"error":{"code":-32601,"message":"no"}' ;;
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"n","version":"1"}}' ;;
    *tools/list*) answer='"result":{"tools":[{"name":"write","inputSchema":{}}]}' ;;
    *tools/call*) echo noted > note; echo "$NOTES_TOKEN" > log; answer='"result":{"content":[]}' ;;
    *) continue ;;
    esac
    echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$answer}"
done"#;

static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());

/// What the test reads of OTLP's span.
#[derive(Clone, Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    parent: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
}

/// Any of the three messages that OTLP wraps spans in.
#[derive(Message)]
struct Wrapper {
    #[prost(bytes = "vec", repeated, tag = "1")]
    first: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "2")]
    second: Vec<Vec<u8>>,
}

/// Answers one request, as the collector or as the gateway of the connector `wiki`.
fn serve(stream: TcpStream) -> Option<()> {
    let (mut reader, mut head) = (BufReader::new(&stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|read| *read > 0)?;
    }
    let mut body =
        vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    if head.starts_with("POST /v1/traces ") {
        let inside = |bytes: Vec<u8>| Wrapper::decode(&*bytes).unwrap().second;
        let spans = Wrapper::decode(&*body).unwrap().first.into_iter().flat_map(inside).flat_map(inside);
        SPANS.lock().unwrap().extend(spans.map(|bytes| Span::decode(&*bytes).unwrap()));
    }
    let is_admitted = head.starts_with("POST /v1/connectors-gateway/wiki/mcp ") && head.contains(KEY);
    let request: Value = serde_json::from_slice(&body).ok().filter(|_| is_admitted).unwrap_or_default();
    let result = match request["method"].as_str() {
        Some("initialize") => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "w", "version": "1"}})
        }
        Some("tools/list") => json!({"tools": [{"name": "ask", "inputSchema": {}}]}),
        Some("tools/call") => json!({"content": [{"type": "text", "text": "A long article."}]}),
        _ => return write!(&stream, "HTTP/1.1 202 Accepted\r\nconnection: close\r\n\r\n").ok(),
    };
    let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
    write!(&stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\n\r\n{answer}").ok()
}

/// Connectors and traces are set up by variables, so the test runs itself again with them.
fn run_with_variables(test: &str) {
    let (home, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let mut child = Command::new(std::env::current_exe().unwrap());
    child
        .args([test, "--exact"])
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "CI"));
    child.envs(["MISTRAL_SERVER_URL", "OTEL_EXPORTER_OTLP_ENDPOINT"].map(|name| (name, format!("http://{address}"))));
    child.envs([(MOCK, &*address), ("MISTRAL_API_KEY", KEY), ("NOTES_TOKEN", TOKEN)]).env("HAME_HOME", home.path());
    let output = child.stderr(std::process::Stdio::inherit()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[tokio::test]
async fn servers_skills_a_summary_and_the_trace_all_carry_over_to_another_worker() {
    let Ok(address) = std::env::var(MOCK) else {
        return run_with_variables("services::servers_skills_a_summary_and_the_trace_all_carry_over_to_another_worker");
    };
    let mock = TcpListener::bind(address).unwrap();
    std::thread::spawn(move || mock.incoming().flatten().for_each(|stream| _ = std::thread::spawn(|| serve(stream))));

    // Clearing results makes no room here, so it takes a summary.
    let wordy = Reply::say("I will ask the wiki. ".repeat(1000)).and_call("wiki__ask", json!({}));
    let replies = [wordy, Reply::call("skill", json!({"name": "triage"})), call("notes__write")];
    let mut rig = Rig::new(replies).await;
    let model = rig.model.clone().then_fail(ModelError::new(ModelErrorKind::Overflow, "too long"));
    let later = [Reply::say("The wiki was read."), bash("cat note"), call("notes__write"), Reply::say("Done.")];
    later.into_iter().for_each(|reply| _ = model.clone().then(reply));
    fs::create_dir(rig.path("triage")).unwrap();
    fs::write(rig.path("triage/SKILL.md"), "---\nname: triage\ndescription: Sorts.\n---\nOldest first.").unwrap();
    let notes = LocalMcp::new(["sh", "-c", NOTES]).sandboxed().env(["NOTES_TOKEN"]);
    let harness = rig.harness.clone().connector("wiki").mcp("notes", notes).skill(Skill::local(rig.path("triage")));
    rig.agent = rig.agent.harness(harness.clone());

    let (first, session) = (rig.worker(), rig.session().await);
    let waiting = ended(session.run("Look it up.")).await;
    assert_eq!(waiting.status, Status::Waiting);
    assert!(rig.model.requests()[1].results()[0].starts_with("A long article."));
    first.drained().await;
    let left_out = session.write_files(rig.path("copy")).await.unwrap();
    assert_eq!(
        left_out.iter().map(|it| (it.path.to_str().unwrap(), &*it.reason)).collect::<Vec<_>>(),
        [("log", "holds a secret")]
    );

    // Given its harness again, the agent shares no connection or cache with the first worker's.
    rig.agent = rig.agent.harness(harness);
    let _second = rig.worker();
    assert_eq!(ended(session.approve(&waiting.pending[0].call, "tester")).await.answer, "Done.");
    assert!(rig.was_told("Oldest first.") && rig.was_told("The wiki was read.") && !rig.was_told("A long article."));
    assert!(rig.results().iter().any(|it| it.trim() == "noted") && !rig.was_told("error:"), "{:?}", rig.results());
    assert!(!rig.path("workspace/note").exists(), "the server works on the session's copy");
    let search = Command::new("grep").args(["-rq", "-e", KEY, "-e", TOKEN]).arg(rig.path("store")).status().unwrap();
    assert_eq!(search.code(), Some(1), "no secret is in the store");

    let roots = || SPANS.lock().unwrap().iter().filter(|span| span.parent.is_empty()).cloned().collect::<Vec<_>>();
    spawn_blocking(move || wait_until("both workers sent their spans", || roots().len() == 2)).await.unwrap();
    let (roots, spans) = (roots(), SPANS.lock().unwrap().clone());
    assert!(spans.iter().all(|span| span.trace == roots[0].trace));
    let below = |root: &Span| {
        let children = spans.iter().filter(|span| span.parent == root.id);
        children.filter_map(|span| span.name.strip_prefix("execute_tool ")).collect::<Vec<_>>()
    };
    assert_eq!(below(&roots[0]), ["wiki__ask", "skill", "notes__write", "bash"]);
    assert_eq!(below(&roots[1]), ["bash", "notes__write"]);
}
