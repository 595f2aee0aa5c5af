//! Asks a person about a host that `network` does not list, while the connection waits.

#![cfg_attr(not(helper), allow(dead_code, reason = "only the proxy asks"))]

use std::collections::HashMap;
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// Whether a sandbox may connect to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostAnswer {
    /// Yes, until the next command starts. One command often connects many times.
    Once,
    /// Yes, for as long as this [`HostPrompt`] is used.
    Session,
    /// No, until the next command starts.
    No,
}

type Ask = dyn Fn(String) -> Pin<Box<dyn Future<Output = HostAnswer> + Send>> + Send + Sync;

/// A way to ask about unlisted hosts, and the answers so far. Clones share both, so keep one for each session.
#[derive(Clone)]
pub struct HostPrompt(Arc<Shared>);

struct Shared {
    ask: Box<Ask>,
    answers: Mutex<HashMap<String, HostAnswer>>,
    one_at_a_time: tokio::sync::Mutex<()>,
    is_asking: watch::Sender<bool>,
}

impl HostPrompt {
    /// `ask` gets the host as an entry of `network`, such as `pypi.org` or `db.example.com:8080`. It is asked one
    /// question at a time, and its future is dropped if the connection closes first.
    pub fn new<F>(ask: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = HostAnswer> + Send + 'static,
    {
        Self(Arc::new(Shared {
            ask: Box::new(move |host| Box::pin(ask(host))),
            answers: Mutex::default(),
            one_at_a_time: tokio::sync::Mutex::default(),
            is_asking: watch::Sender::new(false),
        }))
    }

    /// Runs `work` for at most `time`, not counting the time in which a question is open. None if it runs out.
    pub async fn timeout<T>(&self, mut time: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let mut is_asking = self.0.is_asking.subscribe();
        loop {
            let paused = *is_asking.borrow_and_update();
            let began = Instant::now();
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                _ = is_asking.changed() => {}
                () = tokio::time::sleep(time), if !paused => return None,
            }
            if !paused {
                time = time.saturating_sub(began.elapsed());
            }
        }
    }

    pub(crate) async fn answer(&self, host: &str) -> HostAnswer {
        if let Some(answer) = self.answers().get(host) {
            return *answer;
        }
        let _turn = self.0.one_at_a_time.lock().await;
        // Another connection to the same host may have asked meanwhile.
        if let Some(answer) = self.answers().get(host) {
            return *answer;
        }
        let _open = OpenQuestion::new(&self.0.is_asking);
        let answer = (self.0.ask)(host.to_owned()).await;
        self.answers().insert(host.to_owned(), answer);
        answer
    }

    /// Forgets the answers that were only for the command before.
    pub(crate) fn begin_command(&self) {
        self.answers().retain(|_, answer| *answer == HostAnswer::Session);
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<String, HostAnswer>> {
        self.0.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for HostPrompt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("HostPrompt").field(&*self.answers()).finish()
    }
}

/// Stops the clocks of [`HostPrompt::timeout`] until it is dropped.
struct OpenQuestion<'a>(&'a watch::Sender<bool>);

impl<'a> OpenQuestion<'a> {
    fn new(is_asking: &'a watch::Sender<bool>) -> Self {
        is_asking.send_replace(true);
        Self(is_asking)
    }
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_clock_stops_while_a_question_is_open_and_runs_again_after_it() {
        let prompt = HostPrompt::new(|_| async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            HostAnswer::Once
        });
        let time = Duration::from_millis(5);
        assert_eq!(prompt.timeout(time, prompt.answer("a.example")).await, Some(HostAnswer::Once));
        let never_ends = async {
            prompt.answer("b.example").await;
            std::future::pending::<()>().await
        };
        assert_eq!(prompt.timeout(time, never_ends).await, None);
    }
}
