//! Hands spans to OpenTelemetry's exporter, which sends them from a thread of its own, so that no turn waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use opentelemetry::trace::{SpanKind, TraceId};
use opentelemetry::{Context, Key};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::WithHttpConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanExporter,
    SpanProcessor,
};

use crate::lock;

/// Spans beyond these are dropped while the collector is slow.
const QUEUED: usize = 8_192;
/// Shorter than the usual five seconds, so that a process has less left to send when it exits.
const BATCH_DELAY: Duration = Duration::from_secs(1);
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// The most that a process waits, as it exits, for its last spans to leave.
const EXIT_TIME: Duration = Duration::from_secs(3);

/// With the id of the process that made it, since the child of a fork has none of its parent's threads.
static EXPORTER: Mutex<Option<(u32, Option<&'static Exporter>)>> = Mutex::new(None);

pub(super) struct Exporter {
    processor: BatchSpanProcessor,
    sampler: Box<dyn ShouldSample>,
    is_failing: Arc<AtomicBool>,
}

impl Exporter {
    /// The process's exporter, if OpenTelemetry's standard variables name a collector.
    pub fn get() -> Option<&'static Self> {
        static IS_WANTED: OnceLock<bool> = OnceLock::new();
        if !*IS_WANTED.get_or_init(is_wanted) {
            return None;
        }
        let process = std::process::id();
        let mut made = lock(&EXPORTER);
        if made.is_none_or(|(maker, _)| maker != process) {
            let exporter = Self::start().inspect_err(|why| tracing::warn!("no spans are sent: {why}")).ok();
            *made = Some((process, exporter.map(|exporter| &*Box::leak(Box::new(exporter)))));
        }
        made.and_then(|(_, exporter)| exporter)
    }

    fn start() -> Result<Self, HttpError> {
        let otlp = opentelemetry_otlp::SpanExporter::builder().with_http().with_http_client(Client::new()?).build()?;
        let is_failing = Arc::<AtomicBool>::default();
        let exporter = Reporting { otlp, is_failing: Arc::clone(&is_failing), has_warned: AtomicBool::new(false) };
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            batches = batches.with_max_queue_size(QUEUED);
        }
        if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(BATCH_DELAY);
        }
        let mut processor = BatchSpanProcessor::new(exporter, batches.build());
        processor.set_resource(&resource());
        unsafe extern "C" {
            // Sound to call with any function: the C library only keeps the pointer, and calls it at exit.
            safe fn atexit(function: extern "C" fn()) -> std::ffi::c_int;
        }
        atexit(send_last_spans);
        Ok(Self { processor, sampler: Config::default().sampler, is_failing })
    }

    /// Whether the trace is wanted, by the caller's own choice and `OTEL_TRACES_SAMPLER`.
    pub fn samples(&self, caller: &Context, trace: TraceId) -> bool {
        let sampled = self.sampler.should_sample(Some(caller), trace, "invoke_agent", &SpanKind::Internal, &[], &[]);
        sampled.decision == SamplingDecision::RecordAndSample
    }

    pub fn send(&self, span: SpanData) {
        self.processor.on_end(span);
    }
}

extern "C" fn send_last_spans() {
    // The main thread's own variables are gone by now, and the processor's channels would use them.
    let sending = std::thread::Builder::new().spawn(|| {
        let Some((maker, Some(exporter))) = *lock(&EXPORTER) else { return };
        if maker != std::process::id() || exporter.is_failing.load(Ordering::Relaxed) {
            return;
        }
        if let Err(opentelemetry_sdk::error::OTelSdkError::Timeout(_)) =
            exporter.processor.shutdown_with_timeout(EXIT_TIME)
        {
            tracing::warn!("the last spans are lost: the collector did not take them in {} s", EXIT_TIME.as_secs());
        }
    });
    if let Ok(sending) = sending {
        let _ = sending.join();
    }
}

fn is_wanted() -> bool {
    let is = |name, value| variable(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    endpoint.is_some() && !is("OTEL_SDK_DISABLED", "true") && !is("OTEL_TRACES_EXPORTER", "none")
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// What the standard variables say of this process, as the service `hame` unless they name another.
fn resource() -> Resource {
    let detected = Resource::builder().build();
    let name = detected.get(&Key::from_static_str("service.name"));
    if name.is_some_and(|name| !name.as_str().starts_with("unknown_service")) {
        return detected;
    }
    Resource::builder().with_service_name("hame").build()
}

/// Says once that the collector does not take the spans. The library itself would say nothing, or say it each time.
#[derive(Debug)]
struct Reporting {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: Arc<AtomicBool>,
    has_warned: AtomicBool,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.otlp.export(batch).await;
        self.is_failing.store(exported.is_err(), Ordering::Relaxed);
        if let Err(why) = &exported
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!(
                "the collector does not take hame's spans ({why}); check OTEL_EXPORTER_OTLP_ENDPOINT, which must speak \
                 OTLP over HTTP, and OTEL_EXPORTER_OTLP_HEADERS"
            );
        }
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// hame's own HTTP client, with its CA store and proxies. The exporter's thread has no runtime, so this brings one.
#[derive(Debug)]
struct Client {
    http: reqwest::Client,
    runtime: OnceLock<std::io::Result<tokio::runtime::Runtime>>,
}

impl Client {
    fn new() -> reqwest::Result<Self> {
        let millis = variable("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT").or_else(|| variable("OTEL_EXPORTER_OTLP_TIMEOUT"));
        let time = millis.and_then(|millis| millis.parse().ok()).map_or(REQUEST_TIME, Duration::from_millis);
        Ok(Self { http: hame_models::http::builder().timeout(time).build()?, runtime: OnceLock::new() })
    }
}

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let runtime = self.runtime.get_or_init(|| tokio::runtime::Builder::new_current_thread().enable_all().build());
        let runtime = runtime.as_ref().map_err(ToString::to_string)?;
        let request = request.try_into()?;
        let answer = runtime.block_on(async { self.http.execute(request).await })?;
        // The body can only say that some spans were refused, and a collector must not be able to fill the memory.
        let mut response = Response::new(Bytes::new());
        *response.status_mut() = answer.status();
        *response.headers_mut() = answer.headers().clone();
        Ok(response)
    }
}
