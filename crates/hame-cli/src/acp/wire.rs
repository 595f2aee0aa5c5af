//! JSON-RPC on standard input and output, one message a line.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{BufRead, Read, Write};
use std::time::Duration;

use agent_client_protocol_schema::v1::{Error, ErrorCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::exit::Failure;

const LONGEST_LINE: u64 = 64 << 20;
/// How long an editor has to read the last messages.
const TIME_TO_READ: Duration = Duration::from_secs(2);

pub type Answer<T> = Result<T, Error>;

/// What the editor sent.
#[derive(Debug, PartialEq)]
pub enum Incoming {
    /// One without an id is a notification.
    Request {
        id: Option<Value>,
        method: String,
        params: Value,
    },
    /// An error is an answer with no result.
    Answer {
        id: Value,
        result: Value,
    },
    Broken {
        id: Value,
        error: Error,
    },
}

/// The editor's end of the connection.
pub struct Editor {
    /// An empty line is the last.
    lines: mpsc::UnboundedSender<String>,
    requests: Cell<u64>,
    /// `None` once no answer can come.
    awaited: RefCell<Option<HashMap<u64, oneshot::Sender<Value>>>>,
}

impl Editor {
    /// The editor, and its messages. Each direction has a thread, so that neither holds up a turn.
    pub fn connect() -> (Self, mpsc::Receiver<Incoming>) {
        let (incoming, messages) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut input = std::io::stdin().lock();
            while read(&mut input, LONGEST_LINE).is_some_and(|message| incoming.blocking_send(message).is_ok()) {}
        });
        let (lines, mut outgoing) = mpsc::unbounded_channel::<String>();
        std::thread::spawn(move || {
            let mut output = std::io::stdout().lock();
            let mut write = |line: String| !line.is_empty() && writeln!(output, "{line}").is_ok();
            while outgoing.blocking_recv().is_some_and(&mut write) {}
        });
        (Self { lines, requests: Cell::new(0), awaited: RefCell::new(Some(HashMap::new())) }, messages)
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.send(json!({ "jsonrpc": "2.0", "method": method, "params": params }));
    }

    pub fn answer(&self, id: Value, answer: Answer<Value>) {
        self.send(match answer {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
        });
    }

    /// The result of a request, or `None` if the editor has gone.
    pub async fn ask(&self, method: &str, params: impl Serialize) -> Option<Value> {
        let (id, (sender, answer)) = (self.requests.replace(self.requests.get() + 1), oneshot::channel());
        self.awaited.borrow_mut().as_mut()?.insert(id, sender);
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        answer.await.ok()
    }

    pub fn take_answer(&self, id: &Value, result: Value) {
        if let Some(sender) = id.as_u64().and_then(|id| self.awaited.borrow_mut().as_mut()?.remove(&id)) {
            let _ = sender.send(result);
        }
    }

    pub fn expect_no_answers(&self) {
        self.awaited.take();
    }

    /// Ends once the editor no longer reads.
    pub async fn gone(&self) {
        self.lines.closed().await;
    }

    pub async fn close(&self) {
        let _ = self.lines.send(String::new());
        let _ = tokio::time::timeout(TIME_TO_READ, self.gone()).await;
    }

    fn send(&self, message: Value) {
        let _ = self.lines.send(message.to_string());
    }
}

/// The next message, until the input ends.
fn read(input: &mut impl BufRead, longest: u64) -> Option<Incoming> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        let length = input.by_ref().take(longest + 1).read_until(b'\n', &mut line).ok().filter(|&length| length > 0)?;
        if length as u64 > longest && !line.ends_with(b"\n") {
            input.skip_until(b'\n').ok()?;
            let message = format!("the message is over the limit of {} MB", longest >> 20);
            return Some(Incoming::Broken { id: leading_id(&line), error: error(ErrorCode::InvalidRequest, message) });
        }
    }
    let mut message = match serde_json::from_slice(&line) {
        Ok(Value::Object(message)) => message,
        Ok(_) => Default::default(),
        Err(why) => {
            return Some(Incoming::Broken {
                id: leading_id(&line),
                error: error(ErrorCode::ParseError, format!("no JSON: {why}")),
            });
        }
    };
    let is_answer = message.contains_key("result") || message.contains_key("error");
    let mut take = |key| message.remove(key);
    Some(match (take("id"), take("method")) {
        (id, Some(Value::String(method))) => {
            Incoming::Request { id, method, params: take("params").unwrap_or(json!({})) }
        }
        (Some(id), None) if is_answer => Incoming::Answer { id, result: take("result").unwrap_or_default() },
        (id, _) => Incoming::Broken {
            id: id.unwrap_or_default(),
            error: error(ErrorCode::InvalidRequest, "a message is one object, with a method or a result"),
        },
    })
}

/// The id of a message that cannot be read whole, so that the editor does not wait for ever.
fn leading_id(start: &[u8]) -> Value {
    let head = String::from_utf8_lossy(&start[..start.len().min(512)]);
    let before_params = head.split_once("\"params\"").map(|(head, _)| format!("{head}\"params\":0}}"));
    before_params.and_then(|json| serde_json::from_str::<Value>(&json).ok()?.get("id").cloned()).unwrap_or_default()
}

pub fn params<T: DeserializeOwned>(params: Value) -> Answer<T> {
    serde_json::from_value(params).map_err(|why| error(ErrorCode::InvalidParams, format!("wrong parameters: {why}")))
}

pub fn error(code: ErrorCode, message: impl Into<String>) -> Error {
    Error::new(code.into(), message)
}

/// Editors show an error's message, which has the remedy.
pub fn failed(failure: impl Into<Failure>) -> Error {
    error(ErrorCode::InternalError, failure.into().message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_line_holds_the_next_one_is_read() {
        let good = r#"{"id":1,"method":"m","params":{"a":[1,"é"]}}"#;
        let expected = Incoming::Request { id: Some(json!(1)), method: "m".into(), params: json!({ "a": [1, "é"] }) };
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..2000 {
            let mut input = good.repeat(random.usize(1..3)).into_bytes();
            for _ in 0..random.usize(..3) {
                let place = random.usize(..input.len());
                input[place] = random.u8(11..);
            }
            input.extend(format!("\r\n\n{good}").bytes());
            let mut input = input.as_slice();
            assert!(read(&mut input, 64).is_some());
            assert_eq!(read(&mut input, 64).as_ref(), Some(&expected));
            assert_eq!(read(&mut input, 64), None);
        }
    }

    #[test]
    fn a_message_that_is_too_long_is_refused_under_its_id() {
        let line = format!(r#"{{"jsonrpc":"2.0","id":"a","method":"m","params":"{}"}}"#, "x".repeat(200));
        assert!(matches!(read(&mut line.as_bytes(), 100), Some(Incoming::Broken { id, .. }) if id == "a"));
    }
}
