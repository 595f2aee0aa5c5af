//! Mock servers whose behaviour is a closure.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hame_mcp::{Client, Endpoint, Error, Options, Output, Process, Transport};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, duplex};
use tokio::net::{TcpListener, TcpStream};

pub fn result(request: &Value, result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
}

pub fn text(request: &Value, text: &str) -> Value {
    result(request, json!({"content": [{"type": "text", "text": text}]}))
}

/// What a plain server of revision 2025-06-18 with one tool answers.
pub fn usual(request: &Value) -> Option<Value> {
    request.get("id")?;
    Some(match request["method"].as_str()? {
        "initialize" => result(
            request,
            json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}}),
        ),
        "tools/list" => result(request, json!({"tools": [{"name": "good", "inputSchema": {}}]})),
        "tools/call" => text(request, "done"),
        _ => json!({"jsonrpc": "2.0", "id": request["id"], "error": {"code": -32601, "message": "no such method"}}),
    })
}

pub async fn call(client: &Client, tool: &str) -> Result<Output, Error> {
    client.call(tool, &json!({}), &|_| {}).await
}

pub enum Act {
    Usual,
    Say(Vec<Value>),
    /// Writes this line as it is.
    Write(String),
    /// Sends `ping` without end, and never reads again.
    Flood,
    Crash,
    /// Never reads again.
    Stick,
}

/// The messages that a mock got, over all its lives.
#[derive(Clone, Default)]
pub struct Heard(Arc<Mutex<Vec<Value>>>);

impl Heard {
    pub fn all(&self, method: &str) -> Vec<Value> {
        self.0.lock().unwrap().iter().filter(|message| message["method"] == method).cloned().collect()
    }
}

pub fn piped(options: Options, act: impl Fn(&Value) -> Act + Send + Sync + 'static) -> (Client, Heard) {
    let (act, heard) = (Arc::new(act), Heard::default());
    let log = heard.clone();
    let launch = move || {
        let (act, log) = (act.clone(), log.clone());
        let ((stdin, input), (mut output, stdout), (mut errors, stderr)) = (duplex(4096), duplex(4096), duplex(4096));
        let serve = async move {
            output.write_all(b"Starting up\n").await.ok()?;
            errors.write_all("noise\n".repeat(5000).as_bytes()).await.ok()?;
            let mut lines = BufReader::new(input).lines();
            while let Some(line) = lines.next_line().await.ok()? {
                let message: Value = serde_json::from_str(&line).unwrap();
                log.0.lock().unwrap().push(message.clone());
                let answers = match act(&message) {
                    Act::Usual => usual(&message).into_iter().collect(),
                    Act::Say(answers) => answers,
                    Act::Write(line) => output.write_all(format!("{line}\n").as_bytes()).await.ok().map(|()| vec![])?,
                    Act::Flood => loop {
                        let ping = json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": "ping"});
                        output.write_all(format!("{ping}\n").as_bytes()).await.ok()?;
                    },
                    Act::Crash => return errors.write_all(b"out of cheese\n").await.ok().map(|()| 3),
                    Act::Stick => std::future::pending().await,
                };
                for answer in answers {
                    output.write_all(format!("{answer}\n").as_bytes()).await.ok()?;
                }
            }
            Some(0)
        };
        let process = Process {
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            exit: Box::pin(serve),
        };
        Box::pin(std::future::ready(Ok(process))) as _
    };
    (Client::new(Transport::Stdio(Arc::new(launch)), options), heard)
}

pub struct Visit {
    pub origin: String,
    pub method: String,
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    pub message: Value,
}

pub fn reply(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{headers}\r\n{body}")
}

pub fn json_reply(status: u16, body: &Value) -> String {
    reply(status, "content-type: application/json\r\n", &body.to_string())
}

pub fn usual_reply(visit: &Visit) -> String {
    match usual(&visit.message) {
        Some(answer) => {
            reply(200, "content-type: text/event-stream\r\nmcp-session-id: s1\r\n", &format!("data: {answer}\n\n"))
        }
        None if visit.method == "GET" => reply(405, "", ""),
        None => reply(202, "", ""),
    }
}

/// Serves on loopback until the test ends, and gives the MCP endpoint's URL.
pub async fn site(answer: impl Fn(&Visit) -> String + Send + Sync + 'static) -> (String, Heard) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, heard) = (format!("http://{}/mcp", listener.local_addr().unwrap()), Heard::default());
    let (answer, log) = (Arc::new(answer), heard.clone());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (answer, log) = (answer.clone(), log.clone());
            tokio::spawn(async move {
                let visit = read_visit(&mut stream).await?;
                log.0.lock().unwrap().push(visit.message.clone());
                stream.write_all(answer(&visit).as_bytes()).await.ok()
            });
        }
    });
    (url, heard)
}

async fn read_visit(stream: &mut TcpStream) -> Option<Visit> {
    let origin = format!("http://{}", stream.local_addr().ok()?);
    let mut lines = BufReader::new(stream).lines();
    let first = lines.next_line().await.ok()??;
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_lowercase(), value.to_owned());
    }
    let mut body = String::new();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    lines.into_inner().take(length).read_to_string(&mut body).await.ok()?;
    let (mut words, message) = (first.split(' ').map(str::to_owned), serde_json::from_str(&body).unwrap_or_default());
    Some(Visit { origin, method: words.next()?, target: words.next()?, headers, body, message })
}

pub fn web() -> reqwest::Client {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
    rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap()
}

pub fn endpoint(url: &str, headers: &[(&str, &str)]) -> Endpoint {
    let headers: Vec<_> = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Endpoint::new(web(), url, &headers).unwrap()
}

pub fn remote(endpoint: Endpoint) -> Client {
    Client::new(Transport::Http(endpoint), Options::default())
}
