//! The work that a turn is waiting for.

use std::task::Poll;

use futures_util::future::BoxFuture;
use hame_core::machine::Input;

use crate::Result;

/// Work that runs side by side, on the turn's own task.
///
/// `FuturesUnordered` wakes its task again after every poll of its only future, and so rouses a second thread each time
/// that a turn waits. This polls all of its work instead, of which there is seldom more than one piece.
#[derive(Default)]
pub(super) struct InFlight(Vec<BoxFuture<'static, Result<Input>>>);

impl InFlight {
    pub fn push(&mut self, work: BoxFuture<'static, Result<Input>>) {
        self.0.push(work);
    }

    /// Ends all the work.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// What the next work to end gives, or `None` if there is no work.
    pub async fn next(&mut self) -> Option<Result<Input>> {
        std::future::poll_fn(|context| {
            for place in 0..self.0.len() {
                if let Poll::Ready(input) = self.0[place].as_mut().poll(context) {
                    drop(self.0.remove(place));
                    return Poll::Ready(Some(input));
                }
            }
            if self.0.is_empty() { Poll::Ready(None) } else { Poll::Pending }
        })
        .await
    }
}
