//! One live connection to a server, in whichever revision of the protocol it speaks.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientRequest, ProtocolVersion, SubscriptionFilter};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, PeerRequestOptions, RequestHandle, RunningService};
use serde_json::{Map, Value, json};
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout, timeout_at};

use crate::flood::FloodGuard;
use crate::handler::Handler;
use crate::stdio::Watch;
use crate::{Definition, Error, Listing, Options, Output, Progress, Transport, limits};

/// How long a server has for something that takes it no work.
const AT_ONCE: Duration = Duration::from_secs(1);
/// How long a server has to answer the probe for 2026-07-28, which older ones may ignore. It is `rmcp`'s figure too.
pub(crate) const PROBE: Duration = Duration::from_secs(10);
/// How often a call goes on after `input_required`.
const ROUNDS: usize = 10;

pub(crate) type OnProgress<'a> = &'a (dyn Fn(Progress) + Sync);

pub(crate) struct Connection {
    service: RunningService<RoleClient, Handler>,
    process: Option<Watch>,
    lost: AtomicBool,
    /// Set when a request was given up on, which may have left the server stuck.
    doubted: AtomicBool,
    flooded: Arc<AtomicBool>,
}

impl Connection {
    /// Connects. `legacy` skips the probe for 2026-07-28.
    pub async fn open(
        transport: &Transport,
        options: &Options,
        legacy: bool,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let handler = Handler {
            progress: broadcast::Sender::new(64),
            list_changed: Arc::default(),
            accept_defaults: options.accept_defaults,
        };
        let modern = ProtocolVersion::KNOWN_VERSIONS.iter().rev().filter(|version| !version.has_initialize());
        let preferred_versions = modern.cloned().collect();
        let (lifecycle, deadline) = match transport {
            _ if legacy => (ClientLifecycleMode::Initialize, deadline),
            Transport::Stdio(_) => (ClientLifecycleMode::Auto { preferred_versions, legacy_version: None }, deadline),
            // `rmcp` would queue `initialize` behind a slow probe, and lose the probe's answer. The caller falls back.
            Transport::Http(_) => {
                (ClientLifecycleMode::Discover { preferred_versions }, deadline.min(Instant::now() + PROBE))
            }
        };
        let flooded = Arc::default();
        let (opened, process) = match transport {
            Transport::Stdio(launch) => {
                let (pipes, process) = launch().await.map_err(Error::Failed)?.supervise();
                let pipes = FloodGuard::new(pipes, &flooded);
                (timeout_at(deadline, Box::pin(handler.serve_with_lifecycle(pipes, lifecycle))).await, Some(process))
            }
            Transport::Http(endpoint) => {
                let opening = handler.serve_with_lifecycle(FloodGuard::new(endpoint.transport(), &flooded), lifecycle);
                (timeout_at(deadline, Box::pin(opening)).await, None)
            }
        };
        let service = match (opened.map_err(|_| options.silence()).and_then(|opened| Ok(opened?)), &process) {
            (Err(error), Some(process)) => return Err(process.explain(error).await),
            (opened, _) => opened?,
        };
        let connection =
            Self { service, process, lost: AtomicBool::new(false), doubted: AtomicBool::new(false), flooded };
        connection.subscribe().await;
        Ok(connection)
    }

    /// From 2026-07-28, a server tells of changes only when asked to.
    async fn subscribe(&self) {
        let changes = |info: Arc<rmcp::model::ServerPeerInfo>| info.capabilities.tools.as_ref()?.list_changed;
        if self.revision().has_initialize() || self.service.peer_info().and_then(changes) != Some(true) {
            return;
        }
        let mut filter = SubscriptionFilter::default();
        filter.tools_list_changed = Some(true);
        let (peer, changed) = (self.service.peer().clone(), self.service.service().list_changed.clone());
        let (ready, listening) = tokio::sync::oneshot::channel::<()>();
        tokio::spawn(async move {
            let Ok(mut subscription) = peer.listen(filter).await else { return };
            drop(ready);
            while let Ok(Some(_)) = subscription.next().await {
                changed.store(true, Ordering::Release);
            }
        });
        // Listing after this leaves no gap in which a change is missed.
        timeout(AT_ONCE, listening).await.ok();
    }

    pub fn revision(&self) -> ProtocolVersion {
        self.service.peer_info().map(|info| info.protocol_version.clone()).unwrap_or_default()
    }

    /// Whether the server has said that its tools changed, since they were last listed.
    pub fn list_changed(&self) -> bool {
        self.service.service().list_changed.load(Ordering::Acquire)
    }

    /// Whether the next request should go here, or to a new connection.
    pub async fn is_usable(&self) -> bool {
        let ended = self.process.as_ref().is_some_and(Watch::has_ended);
        if ended || self.lost.load(Ordering::Acquire) || self.service.is_transport_closed() {
            return false;
        }
        if self.process.is_none() || !self.doubted.swap(false, Ordering::AcqRel) {
            return true;
        }
        // Any answer will do, an error too.
        let answer = timeout(AT_ONCE, self.request("tools/list", json!({}), &|_| {})).await;
        matches!(answer, Ok(Ok(_) | Err(Error::Failed(_))))
    }

    /// Every page of tools.
    pub async fn list(&self) -> Result<Listing, Error> {
        self.service.service().list_changed.store(false, Ordering::Release);
        let mut listing = Listing { revision: self.revision().to_string(), ..Listing::default() };
        let (mut names, mut cursors, mut bytes) = (HashSet::new(), HashSet::new(), 0);
        let mut params = json!({});
        loop {
            let mut page = match self.request("tools/list", params, &|_| {}).await {
                Err(Error::Failed(_)) if self.declares_no_tools() => return Ok(listing),
                page => page?,
            };
            let Some(Value::Array(entries)) = page.get_mut("tools").map(Value::take) else {
                return Err(Error::Failed("its answer to tools/list has no list of tools".into()));
            };
            for parsed in entries.into_iter().map(Definition::parse) {
                match parsed {
                    Ok((tool, size)) if names.insert(tool.name.clone()) => {
                        bytes += size;
                        listing.tools.push(tool);
                    }
                    Ok((tool, _)) => listing.left_out.push(format!("{} is listed twice", tool.printable_name())),
                    Err(reason) => listing.left_out.push(reason),
                }
            }
            if (listing.tools.len() + listing.left_out.len()).max(cursors.len()) > limits::TOOLS
                || bytes > limits::LISTING
            {
                let (most, size) = (limits::TOOLS, hame_core::size::describe(limits::LISTING));
                return Err(Error::Failed(format!("it lists more than the limit of {most} tools or pages, or {size}")));
            }
            // An empty cursor is a cursor. One that comes round again would never end.
            match page["nextCursor"].as_str() {
                Some(cursor) if cursors.insert(blake3::hash(cursor.as_bytes())) => params = json!({ "cursor": cursor }),
                _ => return Ok(listing),
            }
        }
    }

    fn declares_no_tools(&self) -> bool {
        self.service.peer_info().is_some_and(|info| info.capabilities.tools.is_none())
    }

    /// Calls a tool. Dropping the future cancels the call at the server.
    pub async fn call(&self, tool: &str, arguments: &Value, progress: OnProgress<'_>) -> Result<Output, Error> {
        let mut params = json!({ "name": tool, "arguments": arguments });
        for _ in 0..ROUNDS {
            let result = self.request("tools/call", params, progress).await?;
            match result["resultType"].as_str() {
                None | Some("complete") => return Ok(Output::read(&result)),
                // The server has paused the call and asks for it to be continued, which is no repeat.
                Some("input_required") => params = self.continuation(tool, arguments, &result)?,
                Some(other) => return Err(Error::Failed(format!("it gave a result of the unknown type {other:?}"))),
            }
        }
        Err(Error::Failed(format!("it still asked for input after {ROUNDS} rounds")))
    }

    fn continuation(&self, tool: &str, arguments: &Value, paused: &Value) -> Result<Value, Error> {
        let unanswerable = |question: &Value| {
            let question = question.as_str().map(|question| format!(": {question}")).unwrap_or_default();
            Error::Failed(format!("the tool asks for input that hame cannot give{question}"))
        };
        let mut answers = Map::new();
        for (key, request) in paused["inputRequests"].as_object().into_iter().flatten() {
            let form = &request["params"];
            let content = self.service.service().fill(form).ok_or_else(|| unanswerable(&form["message"]))?;
            answers.insert(key.clone(), json!({ "action": "accept", "content": content }));
        }
        let mut params = json!({ "name": tool, "arguments": arguments });
        match paused.get("requestState") {
            Some(state) => params["requestState"] = state.clone(),
            None if answers.is_empty() => return Err(unanswerable(&Value::Null)),
            None => {}
        }
        if !answers.is_empty() {
            params["inputResponses"] = answers.into();
        }
        Ok(params)
    }

    /// Results are read as plain JSON, so that one odd tool or block does not spoil the rest.
    async fn request(&self, method: &str, params: Value, progress: OnProgress<'_>) -> Result<Value, Error> {
        let error = match self.exchange(method, params, progress).await {
            Err(error @ Error::Lost(_)) => error,
            other => return other,
        };
        self.lost.store(true, Ordering::Release);
        Err(match &self.process {
            _ if self.flooded.load(Ordering::Acquire) => {
                Error::Lost("it sent requests far faster than it read the answers, so hame hung up".into())
            }
            Some(process) => process.explain(error).await,
            None => error,
        })
    }

    async fn exchange(&self, method: &str, params: Value, progress: OnProgress<'_>) -> Result<Value, Error> {
        let unreadable = |error: serde_json::Error| Error::Failed(error.to_string());
        let request: ClientRequest =
            serde_json::from_value(json!({ "method": method, "params": params })).map_err(unreadable)?;
        let mut reports = self.service.service().progress.subscribe();
        let handle = self.service.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        let mut pending = Pending { handle: None, doubted: &self.doubted };
        let handle = pending.handle.insert(handle);
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut handle.rx => break answer.unwrap_or(Err(rmcp::ServiceError::TransportClosed)),
                report = reports.recv() => {
                    if let Some(report) = report.ok().filter(|report| report.progress_token == handle.progress_token) {
                        progress(Progress { done: report.progress, total: report.total, message: report.message });
                    }
                }
            }
        };
        pending.handle = None;
        serde_json::to_value(answer?).map_err(unreadable)
    }

    /// Ends the session, or the process, politely.
    pub async fn close(mut self) {
        self.service.close_with_timeout(AT_ONCE).await.ok();
        if let Some(process) = &self.process {
            process.finish().await;
        }
    }
}

/// A request that is cancelled at the server if it is dropped before its answer comes.
struct Pending<'a> {
    handle: Option<RequestHandle<RoleClient>>,
    doubted: &'a AtomicBool,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if let (Some(handle), Ok(runtime)) = (self.handle.take(), tokio::runtime::Handle::try_current()) {
            self.doubted.store(true, Ordering::Release);
            runtime.spawn(handle.cancel(Some("the call timed out or was cancelled".into())));
        }
    }
}
