//! Bounds what a server's own requests can cost. `rmcp` answers each in a task, however slowly the server reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;

/// While this many answers wait to be sent, further requests are dropped.
const MOST_UNSENT: usize = 64;
/// After this many were dropped, the connection is closed.
const MOST_DROPPED: usize = 10_000;
/// An answer repeats its request's id.
const LONGEST_ID: usize = 1024;

pub(crate) struct FloodGuard<T> {
    inner: T,
    /// Each answer on its way holds a clone.
    unsent: Arc<()>,
    dropped: usize,
    flooded: Arc<AtomicBool>,
}

impl<T> FloodGuard<T> {
    /// `flooded` is set if it closes the connection.
    pub fn new(inner: T, flooded: &Arc<AtomicBool>) -> Self {
        Self { inner, unsent: Arc::new(()), dropped: 0, flooded: Arc::clone(flooded) }
    }
}

impl<T: Transport<RoleClient>> Transport<RoleClient> for FloodGuard<T> {
    type Error = T::Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        let is_answer = matches!(message, ClientJsonRpcMessage::Response(_) | ClientJsonRpcMessage::Error(_));
        let counted = is_answer.then(|| Arc::clone(&self.unsent));
        let sending = self.inner.send(message);
        async move {
            let sent = sending.await;
            drop(counted);
            sent
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        while self.dropped < MOST_DROPPED {
            // Lets the tasks of earlier messages run, so that they cannot pile up either.
            tokio::task::yield_now().await;
            let message = self.inner.receive().await?;
            let ServerJsonRpcMessage::Request(request) = &message else { return Some(message) };
            let has_long_id = matches!(&request.id, RequestId::String(id) if id.len() > LONGEST_ID);
            if Arc::strong_count(&self.unsent) <= MOST_UNSENT && !has_long_id {
                return Some(message);
            }
            self.dropped += 1;
        }
        self.flooded.store(true, Ordering::Release);
        None
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.inner.close()
    }
}
