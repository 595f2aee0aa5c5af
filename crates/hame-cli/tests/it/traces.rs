//! Spans, as a collector on loopback receives them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::json;

use crate::world::{PATIENCE, Ran, SANDBOX, World, bash, call, say};

fn run_with(world: &World, collector: &TcpListener) -> Ran {
    let endpoint = format!("http://{}/", collector.local_addr().unwrap());
    let mut turn = world.turn(&["private-text"]);
    turn.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b");
    turn.output().unwrap().into()
}

/// Answers one connection's requests, and passes each on with its head.
fn collect(collector: &TcpListener, requests: &mpsc::Sender<(String, Vec<u8>)>) -> Option<()> {
    let mut connection = BufReader::new(collector.accept().ok()?.0);
    loop {
        let lines: Vec<_> =
            (&mut connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let mut body = vec![0; lines.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?];
        connection.read_exact(&mut body).ok()?;
        requests.send((lines.join("\n"), body)).ok()?;
        connection.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").ok()?;
    }
}

#[test]
fn a_turn_is_one_trace_of_its_model_calls_and_tool_calls_with_no_content() {
    let world = World::new(SANDBOX, &[bash("echo private-text"), call("private-text", json!({})), say("private-text")]);
    let (collector, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let listening = collector.try_clone().unwrap();
    std::thread::spawn(move || collect(&listening, &sender));
    run_with(&world, &collector).exits(0);

    let mut spans: Vec<Span> = Vec::new();
    while spans.len() < 6 {
        let (head, body) = requests.recv_timeout(PATIENCE).unwrap();
        assert!(head.starts_with("POST /v1/traces ") && head.contains("x-team: a b"), "{head}");
        assert!(!String::from_utf8_lossy(&body).contains("private-text"));
        let batch = ExportTraceServiceRequest::decode(&body[..]).unwrap().resource_spans;
        spans.extend(batch.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
    }
    let turn = spans.pop().unwrap();
    let names: Vec<_> =
        spans.iter().map(|span| if span.name.starts_with("chat ") { "chat" } else { &span.name }).collect();
    assert_eq!(names, ["chat", "execute_tool bash", "chat", "execute_tool unknown", "chat"]);
    assert_eq!(turn.name, "invoke_agent hame");
    assert!(spans.iter().all(|span| span.trace_id == turn.trace_id && span.parent_span_id == turn.span_id));
    assert!(spans[0].attributes.iter().any(|attribute| attribute.key == "gen_ai.usage.input_tokens"));
}

#[test]
fn a_collector_that_never_answers_does_not_fail_a_run() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    run_with(&World::new("", &[say("Fine.")]), &silent).exits(0).prints("Fine.");
}
