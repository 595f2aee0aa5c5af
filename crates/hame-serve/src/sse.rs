//! Server-sent events.

use std::convert::Infallible;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use crate::sessions::Sessions;

/// An event whose data is `value` as one line of JSON.
pub fn event(value: &impl Serialize) -> Event {
    Event::default().data(serde_json::to_string(value).expect("events have only string keys"))
}

/// The answer that streams `events`, until they end or the server does.
pub fn answer(
    sessions: &Sessions,
    place: OwnedSemaphorePermit,
    events: impl Stream<Item = Event> + Send + 'static,
) -> Response {
    let events = events.take_until(sessions.closed.clone().cancelled_owned()).map(move |event| {
        let _held = &place;
        Ok::<_, Infallible>(event)
    });
    // The header tells nginx not to collect them.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}
