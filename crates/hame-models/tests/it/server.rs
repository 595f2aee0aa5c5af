//! An HTTP server that plays prepared answers and keeps the requests.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

#[derive(Clone)]
pub struct Seen {
    pub head: String,
    pub text: String,
    pub body: Value,
}

#[derive(Default)]
struct State {
    answers: VecDeque<String>,
    seen: Vec<Seen>,
    connections: usize,
    /// What Ollama's list of running models says.
    running: Value,
}

#[derive(Clone)]
pub struct Server {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub async fn start(tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let shared = server.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                shared.state.lock().unwrap().connections += 1;
                let (shared, tls) = (shared.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => shared.serve(tls.accept(socket).await.ok()?).await,
                        None => shared.serve(socket).await,
                    }
                });
            }
        });
        server
    }

    async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                socket.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
            }
            if head.starts_with("GET /api/ps ") {
                let running = answer(200, "", &self.state.lock().unwrap().running);
                socket.write_all(running.as_bytes()).await.ok()?;
                continue;
            }
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).expect("an exact length");
            let mut bytes = vec![0; length.parse().unwrap()];
            socket.read_exact(&mut bytes).await.ok()?;
            let text = String::from_utf8(bytes).unwrap();
            let body: Value = serde_json::from_str(&text).expect("the request is JSON");
            let answer = {
                let mut state = self.state.lock().unwrap();
                let answer = state.answers.pop_front().unwrap_or_else(|| done(&head));
                state.seen.push(Seen { head, text, body });
                answer
            };
            socket.write_all(answer.as_bytes()).await.ok()?;
            socket.flush().await.ok()?;
            if answer.is_empty() || answer.contains("connection: close") {
                return Some(());
            }
        }
    }

    /// An empty answer closes the connection. Once these are used up, the model says "done".
    pub fn plays(&self, answers: impl IntoIterator<Item = String>) {
        self.state.lock().unwrap().answers.extend(answers);
    }

    pub fn runs(&self, models: Value) {
        self.state.lock().unwrap().running = models;
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().seen.clone()
    }

    pub fn last(&self) -> Seen {
        self.state.lock().unwrap().seen.last().expect("a request").clone()
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().connections
    }
}

/// `headers` are whole lines.
pub fn answer(status: u16, headers: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} Status\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

pub fn refusal(status: u16, message: &str) -> String {
    answer(status, "", json!({"error": {"message": message}}))
}

pub fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

pub fn stream(all: &[Value]) -> String {
    answer(200, "content-type: text/event-stream\r\n", events(all))
}

pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

fn done(head: &str) -> String {
    if head.contains("/messages") {
        crate::anthropic::message(&[(json!({"type": "text", "text": "done"}), vec![])], "end_turn")
    } else if head.contains("/responses") {
        crate::responses::response(&[json!({"type": "message", "content": [{"type": "output_text", "text": "done"}]})])
    } else {
        stream(&[delta(json!({"content": "done"})), finish("stop")])
    }
}
