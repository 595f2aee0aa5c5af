//! Sends spans by OTLP over HTTP, from a thread of its own, so that no turn ever waits for a collector.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use percent_encoding::percent_decode_str;
use prost::Message as _;

use crate::lock;

/// Spans beyond these are dropped while the collector is slow.
const QUEUED: usize = 8_192;
const BATCH: usize = 512;
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// The most that a process waits, as it exits, for its last spans to leave.
const EXIT_TIME: Duration = Duration::from_millis(500);

static EXPORTER: OnceLock<Option<Exporter>> = OnceLock::new();
/// How many spans are queued or on their way, and whether the last request failed.
static BACKLOG: (Mutex<(usize, bool)>, Condvar) = (Mutex::new((0, false)), Condvar::new());

pub(super) struct Exporter(SyncSender<Span>);

impl Exporter {
    /// The process's exporter, if OpenTelemetry's standard variables name a collector.
    pub fn get() -> Option<&'static Self> {
        EXPORTER.get_or_init(Self::start).as_ref()
    }

    fn start() -> Option<Self> {
        let general = || Some(format!("{}/v1/traces", variable("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        let url = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(general)?;
        let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
        if is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return None;
        }
        let (spans, queue) = mpsc::sync_channel(QUEUED);
        std::thread::Builder::new().name("hame-traces".into()).spawn(move || export(&url, &queue)).ok()?;
        unsafe extern "C" {
            // Sound to call with any function: the C library only keeps the pointer, and calls it at exit.
            safe fn atexit(function: extern "C" fn()) -> std::ffi::c_int;
        }
        atexit(await_backlog);
        Some(Self(spans))
    }

    pub fn send(&self, span: Span) {
        let mut backlog = lock(&BACKLOG.0);
        backlog.0 += usize::from(self.0.try_send(span).is_ok());
    }
}

extern "C" fn await_backlog() {
    drop(BACKLOG.1.wait_timeout_while(lock(&BACKLOG.0), EXIT_TIME, |(spans, failing)| *spans > 0 && !*failing));
}

fn export(url: &str, queue: &Receiver<Span>) -> Option<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
    let client = hame_models::http::builder().timeout(REQUEST_TIME).build().ok()?;
    let headers =
        pairs(variable("OTEL_EXPORTER_OTLP_TRACES_HEADERS").or_else(|| variable("OTEL_EXPORTER_OTLP_HEADERS")));
    let resource = resource();
    loop {
        let spans: Vec<Span> = [queue.recv().ok()?].into_iter().chain(queue.try_iter()).take(BATCH).collect();
        let count = spans.len();
        let scope = InstrumentationScope {
            name: "hame".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..Default::default()
        };
        let scope_spans = vec![ScopeSpans { scope: Some(scope), spans, ..Default::default() }];
        let resource_spans =
            vec![ResourceSpans { resource: Some(resource.clone()), scope_spans, ..Default::default() }];
        let request = client.post(url).header("content-type", "application/x-protobuf");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.body(ExportTraceServiceRequest { resource_spans }.encode_to_vec());
        let failed = runtime.block_on(async { request.send().await }).is_err();
        let mut backlog = lock(&BACKLOG.0);
        *backlog = (backlog.0 - count, failed);
        BACKLOG.1.notify_all();
    }
}

fn resource() -> Resource {
    const SERVICE: &str = "service.name";
    let mut attributes = pairs(variable("OTEL_RESOURCE_ATTRIBUTES"));
    let listed = attributes.extract_if(.., |(key, _)| key == SERVICE).last().map(|(_, name)| name);
    attributes.push((SERVICE.into(), variable("OTEL_SERVICE_NAME").or(listed).unwrap_or_else(|| "hame".into())));
    let attributes = attributes.into_iter().map(|(key, value)| attribute(&key, any_value::Value::StringValue(value)));
    Resource { attributes: attributes.collect(), ..Default::default() }
}

#[allow(clippy::needless_update, reason = "the protocol adds fields")]
pub(super) fn attribute(key: &str, value: any_value::Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Reads `key=value,key=value`, with values percent-encoded.
fn pairs(list: Option<String>) -> Vec<(String, String)> {
    let pair =
        |(key, value): (&str, &str)| (key.trim().into(), percent_decode_str(value.trim()).decode_utf8_lossy().into());
    list.unwrap_or_default().split(',').filter_map(|entry| entry.split_once('=')).map(pair).collect()
}
