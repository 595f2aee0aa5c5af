//! Logs, and spans as a collector on loopback receives them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::json;

use crate::world::{DEPLOY, PATIENCE, Ran, SANDBOX, World, bash, call, say};

const TRACE: [u8; 16] = [0xab; 16];
const CALLER: [u8; 8] = [0xcd; 8];

struct Collector {
    address: String,
    /// Each request's head and body.
    requests: mpsc::Receiver<(String, Vec<u8>)>,
}

impl Collector {
    fn answering(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}/", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                answer(BufReader::new(connection), status, &sender);
            }
        });
        Self { address, requests }
    }

    fn watch(&self, command: &mut Command) -> Ran {
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.address).env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b");
        command.output().unwrap().into()
    }

    fn spans(&self, count: usize) -> Vec<Span> {
        let mut spans = Vec::new();
        while spans.len() < count {
            let (head, body) = self.requests.recv_timeout(PATIENCE).unwrap();
            assert!(head.starts_with("POST /v1/traces ") && head.contains("x-team: a b"), "{head}");
            assert!(!String::from_utf8_lossy(&body).contains("private-text"));
            let batch = ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans;
            spans.extend(batch.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
        }
        spans
    }
}

/// Answers one connection's requests, and passes each on.
fn answer(mut connection: BufReader<TcpStream>, status: u16, requests: &mpsc::Sender<(String, Vec<u8>)>) -> Option<()> {
    loop {
        let lines: Vec<_> =
            (&mut connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut body = vec![0; lines.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
        connection.read_exact(&mut body).ok()?;
        requests.send((lines.join("\n"), body)).ok()?;
        write!(connection.get_mut(), "HTTP/1.1 {status} Status\r\ncontent-length: 0\r\n\r\n").ok()?;
    }
}

fn traceparent(is_sampled: bool) -> String {
    format!("00-{}-{}-0{}", "ab".repeat(TRACE.len()), "cd".repeat(CALLER.len()), u8::from(is_sampled))
}

#[test]
fn a_turn_is_one_trace_of_its_model_calls_and_tool_calls_with_no_content() {
    let world = World::new(SANDBOX, &[bash("echo private-text"), call("private-text", json!({})), say("private-text")]);
    let collector = Collector::answering(200);
    collector.watch(&mut world.turn(&["private-text"])).exits(0);

    let mut spans = collector.spans(6);
    let turn = spans.pop().unwrap();
    let names: Vec<_> =
        spans.iter().map(|span| if span.name.starts_with("chat ") { "chat" } else { &span.name }).collect();
    assert_eq!(names, ["chat", "execute_tool bash", "chat", "execute_tool unknown", "chat"]);
    assert_eq!(turn.name, "invoke_agent hame");
    assert!(spans.iter().all(|span| span.trace_id == turn.trace_id && span.parent_span_id == turn.span_id));
    assert!(spans[0].attributes.iter().any(|attribute| attribute.key == "gen_ai.usage.input_tokens"));
}

#[test]
fn a_turn_stays_in_its_callers_trace_through_an_approval() {
    let world = World::new(DEPLOY, &[call("deploy", json!({})), say("Done.")]);
    let collector = Collector::answering(200);
    collector.watch(world.turn(&["go"]).env("TRACEPARENT", traceparent(true))).exits(3);
    collector.watch(&mut world.command(&["approve", "s"])).exits(0);
    let spans = collector.spans(6);
    assert!(spans.iter().all(|span| span.trace_id == TRACE));
    let under_caller = spans.iter().filter(|span| span.parent_span_id == CALLER);
    assert_eq!(under_caller.map(|span| &span.name).collect::<Vec<_>>(), ["invoke_agent hame"; 2]);
}

#[test]
fn a_trace_that_is_not_sampled_is_not_sent() {
    for (variable, value) in [("TRACEPARENT", traceparent(false)), ("OTEL_TRACES_SAMPLER", "always_off".into())] {
        let collector = Collector::answering(200);
        collector.watch(World::new("", &[say("Fine.")]).turn(&["go"]).env(variable, value)).exits(0);
        assert!(collector.requests.try_recv().is_err(), "{variable}");
    }
}

#[test]
fn a_collector_that_refuses_is_mentioned_once() {
    let world = World::new(SANDBOX, &[bash("true"), bash("true"), say("Fine.")]);
    let collector = Collector::answering(401);
    let ran = collector.watch(world.turn(&["go"]).env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")).exits(0).says("401");
    assert!(collector.requests.try_iter().count() > 1);
    assert_eq!(ran.stderr.matches("does not take").count(), 1, "{ran:#?}");
}

#[test]
fn a_collector_that_never_answers_does_not_fail_a_run() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let world = World::new("", &[say("Fine.")]);
    let mut turn = world.turn(&["go"]);
    turn.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", silent.local_addr().unwrap()));
    Ran::from(turn.output().unwrap()).exits(0).prints("Fine.").says("spans are lost");
}

#[test]
fn logs_are_written_only_when_asked_for_and_hold_no_content() {
    let run = |levels: &str| -> Ran {
        let world = World::new(SANDBOX, &[bash("echo private-text"), say("private-text")]);
        world.turn(&["--json", "private-text"]).env("HAME_LOG", levels).output().unwrap().into()
    };
    assert!(!run("").exits(0).stderr.contains("INFO"));
    let logged = run("trace").exits(0).says("turn stopped").says("execute_tool bash");
    assert!(!logged.stderr.contains("private-text"), "{logged:#?}");
    assert!(!logged.stderr.contains('\x1b'), "a pipe gets no colours: {logged:#?}");
    run("verbose").exits(2).says("HAME_LOG takes");
}
