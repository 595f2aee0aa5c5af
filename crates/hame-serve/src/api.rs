//! The routes of the API. `openapi.rs` describes them.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use hame_core::{Part, Prompt};
use hame_runtime::{Decision, Rewind, SessionInfo, Status};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Answer, Failure};
use crate::request::{Body, Id, Query, from_base64};
use crate::sessions::Sessions;
use crate::{openapi, sse};

pub const USUAL_PAGE: usize = 100;
pub const LONGEST_PAGE: usize = 1000;
pub const LONGEST_KEY: usize = 256;

pub type Served = State<Arc<Sessions>>;

pub fn routes() -> Router<Arc<Sessions>> {
    Router::new()
        .route("/health", get(health))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .route("/sessions", get(list).post(create))
        .route("/sessions/{id}", get(show).delete(delete))
        .route("/sessions/{id}/events", get(events))
        .route("/sessions/{id}/prompt", post(prompt))
        .route("/sessions/{id}/steer", post(steer))
        .route("/sessions/{id}/cancel", post(cancel))
        .route("/sessions/{id}/resume", post(resume))
        .route("/sessions/{id}/approve", post(approve))
        .route("/sessions/{id}/deny", post(deny))
        .route("/sessions/{id}/diff", get(diff))
        .route("/sessions/{id}/rewind", post(rewind))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Create {
    /// The default is a new, random id.
    #[schemars(length(min = 1, max = 200))]
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Message {
    #[schemars(length(min = 1))]
    text: String,
    /// Images, PDFs and text files.
    #[serde(default)]
    attachments: Vec<Attachment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct Attachment {
    name: String,
    /// The file's bytes, in standard base64.
    #[schemars(pattern("^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$"))]
    base64: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approve {
    /// The waiting call's id.
    call: String,
    /// Who decides, for the record.
    #[serde(default)]
    by: String,
    /// Whether it also covers the same tool with the same arguments later in the session.
    #[serde(default)]
    for_session: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deny {
    /// The waiting call's id.
    call: String,
    /// Who decides, for the record.
    #[serde(default)]
    by: String,
    /// What the model is told.
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GoBack {
    /// Takes the last rewind back instead.
    #[serde(default)]
    undo: bool,
}

#[derive(Deserialize)]
struct Page {
    status: Option<Status>,
    limit: Option<usize>,
    after: Option<String>,
}

#[derive(Deserialize)]
struct Position {
    after: Option<u64>,
}

#[derive(Deserialize)]
struct Turn {
    turn: Option<u64>,
}

async fn health(State(sessions): Served) -> Answer<Json<Value>> {
    if sessions.draining.is_cancelled() { Err(Failure::draining()) } else { Ok(Json(json!({ "status": "ok" }))) }
}

async fn list(State(sessions): Served, Query(page): Query<Page>) -> Answer<Json<Value>> {
    let limit = page.limit.unwrap_or(USUAL_PAGE);
    if !(1..=LONGEST_PAGE).contains(&limit) {
        return Err(Failure::invalid(format!("limit must be from 1 to {LONGEST_PAGE}")));
    }
    let listed = sessions.list(page.status, page.after, limit).await?;
    Ok(Json(json!({ "sessions": listed.iter().map(describe).collect::<Vec<_>>() })))
}

async fn create(State(sessions): Served, Body(new): Body<Create>) -> Answer<Response> {
    let info = sessions.create(new.id.as_deref()).await?.info().await?;
    Ok((StatusCode::CREATED, Json(describe(&info))).into_response())
}

async fn show(State(sessions): Served, Id(id): Id) -> Answer<Json<Value>> {
    let session = sessions.get(&id).await?;
    let mut whole = describe(&session.info().await?);
    let history = session.history().await?;
    whole["items"] = json!(history.items);
    whole["last_turn"] = json!(history.last_turn);
    Ok(Json(whole))
}

async fn delete(State(sessions): Served, Id(id): Id) -> Answer<StatusCode> {
    sessions.delete(&id).await.map(|()| StatusCode::NO_CONTENT)
}

async fn events(
    State(sessions): Served,
    Id(id): Id,
    Query(query): Query<Position>,
    headers: HeaderMap,
) -> Answer<Response> {
    let no_position = |_| Failure::invalid("Last-Event-ID must be the id of an event");
    let rejoining = header(&headers, "last-event-id")?.map(|id| id.parse::<u64>().map_err(no_position)).transpose()?;
    let place = sessions.stream_place()?;
    let events = sessions.get(&id).await?.events(rejoining.or(query.after)).map(|event| match event {
        Ok(event) => match event.seq() {
            Some(seq) => sse::event(&event).id(seq.to_string()),
            None => sse::event(&event),
        },
        Err(error) => sse::event(&json!({ "type": "error", "message": error.to_string() })),
    });
    Ok(sse::answer(&sessions, place, events))
}

async fn prompt(
    State(sessions): Served,
    Id(id): Id,
    headers: HeaderMap,
    Body(message): Body<Message>,
) -> Answer<Response> {
    let key = header(&headers, "idempotency-key")?;
    let prompt = message.into_prompt()?;
    sessions.prompt(&sessions.get(&id).await?, prompt, key).await.map(accepted)
}

async fn steer(State(sessions): Served, Id(id): Id, Body(message): Body<Message>) -> Answer<StatusCode> {
    sessions.get(&id).await?.steer(message.into_prompt()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn cancel(State(sessions): Served, Id(id): Id) -> Answer<Json<Value>> {
    Ok(Json(json!({ "cancelled": sessions.cancel(&sessions.get(&id).await?).await? })))
}

async fn resume(State(sessions): Served, Id(id): Id) -> Answer<Response> {
    let session = sessions.get(&id).await?;
    sessions.start(&session, || session.resume()).await.map(accepted)
}

async fn approve(State(sessions): Served, Id(id): Id, Body(approval): Body<Approve>) -> Answer<Response> {
    let decision = if approval.for_session { Decision::approve_for_session() } else { Decision::approve() };
    decide(&sessions, &id, &approval.call, decision.by(approval.by)).await
}

async fn deny(State(sessions): Served, Id(id): Id, Body(denial): Body<Deny>) -> Answer<Response> {
    decide(&sessions, &id, &denial.call, Decision::deny(denial.reason).by(denial.by)).await
}

async fn decide(sessions: &Sessions, id: &str, call: &str, decision: Decision) -> Answer<Response> {
    let session = sessions.get(id).await?;
    sessions.start(&session, || session.decide(Some(call), decision)).await.map(accepted)
}

async fn diff(State(sessions): Served, Id(id): Id, Query(query): Query<Turn>) -> Answer<Json<Value>> {
    let diff = sessions.get(&id).await?.diff(query.turn).await?;
    Ok(Json(json!({ "patch": diff.patch, "left_out": skipped(&diff.left_out) })))
}

async fn rewind(State(sessions): Served, Id(id): Id, Body(wanted): Body<GoBack>) -> Answer<Json<Value>> {
    let session = sessions.get(&id).await?;
    let Rewind { turns, restored, kept, unrestored, .. } =
        if wanted.undo { session.undo_rewind().await? } else { session.rewind().await? };
    let paths = |paths: &[std::path::PathBuf]| json!(paths.iter().map(|it| it.to_string_lossy()).collect::<Vec<_>>());
    Ok(Json(
        json!({ "turns": turns, "restored": paths(&restored), "kept": paths(&kept), "unrestored": skipped(&unrestored) }),
    ))
}

impl Message {
    fn into_prompt(self) -> Answer<Prompt> {
        let mut parts = vec![Part::Text(self.text)];
        for Attachment { name, base64 } in self.attachments {
            parts.push(Part::from_file(name, &from_base64(&base64)?).map_err(|why| Failure::invalid(why.to_string()))?);
        }
        Ok(parts.into())
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Answer<Option<&'a str>> {
    let Some(value) = headers.get(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let text = value.to_str().ok().filter(|text| text.len() <= LONGEST_KEY);
    text.map(Some).ok_or_else(|| Failure::invalid(format!("{name} must be at most {LONGEST_KEY} characters of ASCII")))
}

fn accepted(after: Option<u64>) -> Response {
    (StatusCode::ACCEPTED, Json(json!({ "after": after }))).into_response()
}

fn describe(info: &SessionInfo) -> Value {
    info.to_json("id").into()
}

fn skipped(files: &[hame_runtime::SkippedFile]) -> Value {
    files.iter().map(|file| json!({ "path": file.path.to_string_lossy(), "reason": file.reason })).collect()
}
