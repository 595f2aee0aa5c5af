//! The server's page: an empty shell with its script, and the pieces of markup that the script asks for.

use std::sync::{Arc, LazyLock};
use std::time::UNIX_EPOCH;

use axum::extract::State;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use hame_core::count;
use hame_core::display::moment;
use hame_runtime::{HistoryItem, PendingCall, SessionInfo, Status};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::Served;
use crate::failure::Answer;
use crate::pages::{self, Text, badge, session, timeline};
use crate::request::{Id, Query};
use crate::sessions::Sessions;

const SCRIPT: &str = include_str!("script.js");
const STYLE: &str = include_str!("style.css");
const LISTED: usize = 50;

/// Only the shell's own script and styles may run, and they reach only this server.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash =
        |text: &str| format!("'sha256-{}'", base64::engine::general_purpose::STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; script-src {}; style-src {} {}; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
        hash(SCRIPT),
        hash(pages::STYLE),
        hash(STYLE)
    )
});

pub fn routes() -> Router<Arc<Sessions>> {
    Router::new()
        .route("/", get(async || shell()))
        .route("/page/sessions", get(overview))
        .route("/page/sessions/{id}", get(view))
        .route("/page/sessions/{id}/status", get(status))
        .route("/page/sessions/{id}/changes", get(changes))
}

/// It holds nothing of any session.
pub fn shell() -> impl IntoResponse {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { "hame" }
                style { (PreEscaped(pages::STYLE)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                nav { a href="#" { "All sessions" } span #connection role="status" {} }
                main {
                    p #problem role="alert" hidden {}
                    (sign_in())
                    (overview_section())
                    (session_section())
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    ([(CONTENT_SECURITY_POLICY, POLICY.as_str())], Html(page.0))
}

fn sign_in() -> Markup {
    html! {
        form #sign-in hidden {
            h1 { "Sign in" }
            p { "Open the link that the server printed, or paste its token." }
            div.row { input name="token" type="password" aria-label="Token" required; button.main { "Sign in" } }
        }
    }
}

fn overview_section() -> Markup {
    html! {
        section #overview hidden {
            div #waiting-anywhere {}
            form #begin {
                h2 { "New session" }
                textarea name="text" rows="2" aria-label="Prompt" placeholder="What is the agent to do?" required {}
                div.row { button.main { "Start" } }
            }
            div #listed {}
        }
    }
}

fn session_section() -> Markup {
    html! {
        section #session hidden {
            div #heading {}
            div #waiting {}
            div #plan {}
            ol #rows .timeline {}
            p #live .said {}
            pre #progress .output hidden {}
            div #notices role="log" {}
            div #reason {}
            details #changes { summary { "Changes to files" } div {} }
            form #say {
                textarea name="text" rows="2" aria-label="Message" required {}
                div.row {
                    button #send .main { "Send" }
                    button #stop type="button" { "Stop" }
                    button #resume type="button" { "Resume" }
                    button #undo type="button" { "Undo turn" }
                    button #redo type="button" hidden { "Redo" }
                }
            }
        }
    }
}

async fn overview(State(sessions): Served) -> Answer<Json<Value>> {
    let mut waiting = Vec::new();
    for info in sessions.list(Some(Status::Waiting), None, LISTED).await? {
        // One that has been deleted or damaged since hides no other.
        let Ok(session) = sessions.get(&info.id).await else { continue };
        for call in session.pending().await.unwrap_or_default() {
            waiting.push(question(&info.id, &call, Some(&info.title)).0);
        }
    }
    let latest = sessions.list(None, None, LISTED).await?;
    let listed = html! {
        h2 { "Sessions of " (Text(sessions.agent_name())) }
        @if latest.is_empty() { p.meta { "There are none yet." } }
        ul.sessions { @for info in &latest { (row(info)) } }
    };
    Ok(Json(json!({ "waiting": waiting, "listed": listed.0 })))
}

fn row(info: &SessionInfo) -> Markup {
    html! {
        li {
            a data-session=(info.id) { (Text(if info.title.is_empty() { &info.id } else { &info.title })) }
            (badge(info.status.name(), info.status.name()))
            span.meta { (count(info.turns, "turn")) " · " (moment(info.updated)) }
        }
    }
}

fn question(id: &str, call: &PendingCall, title: Option<&str>) -> Markup {
    html! {
        aside.question {
            @if let Some(title) = title { p { a data-session=(id) { (Text(title)) } } }
            (session::waiting(call))
            form.row data-id=(id) data-call=(call.call) {
                // Enter in the field presses the first button, which must not be the one that approves.
                input name="reason" aria-label="Why not, for the model" placeholder="Why not (optional)";
                button value="deny" { "Deny" }
                button.main value="approve" { "Approve" }
            }
        }
    }
}

#[derive(Deserialize)]
struct From {
    /// How many rows the page has that will not change.
    #[serde(default)]
    from: usize,
}

async fn view(State(sessions): Served, Id(id): Id, Query(From { from }): Query<From>) -> Answer<Json<Value>> {
    let history = sessions.get(&id).await?.history().await?;
    let (items, turn) = (&history.items, &history.last_turn);
    let from = if from <= items.len() { from } else { 0 };
    let is_open = |item: &HistoryItem| matches!(item, HistoryItem::Call(call) if call.status.is_none());
    Ok(Json(json!({
        "status": turn.status,
        "heading": session::heading(&history).0,
        "waiting": turn.pending.iter().map(|call| question(&id, call, None).0).collect::<Vec<_>>(),
        "plan": session::plan(items).0,
        "reason": session::reason(turn).0,
        "from": from,
        "rows": timeline::rows(&items[from..], timeline::start_of(items)).0,
        "settled": items.iter().position(is_open).unwrap_or(items.len()),
    })))
}

/// What the page asks for again and again, since it is cheap, to learn that the session has changed.
async fn status(State(sessions): Served, Id(id): Id) -> Answer<Json<Value>> {
    let info = sessions.info(&id).await?;
    let updated = info.updated.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    Ok(Json(json!({ "status": info.status, "turns": info.turns, "updated": updated })))
}

async fn changes(State(sessions): Served, Id(id): Id) -> Answer<Json<Value>> {
    let diff = sessions.get(&id).await?.diff(None).await?;
    let changes = html! {
        @if diff.patch.is_empty() { p.meta { "No file has changed." } } @else { (timeline::patch(&diff.patch)) }
        @for file in &diff.left_out { p.meta { "Not shown: " (Text(&file.path.to_string_lossy())) " (" (file.reason) ")" } }
    };
    Ok(Json(json!({ "changes": changes.0 })))
}
