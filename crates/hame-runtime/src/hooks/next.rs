//! The rest of a call, as a hook around it sees it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::Output;

/// The rest of a call, for [`Hook::around_tool_call`](crate::Hook::around_tool_call).
#[derive(Clone)]
pub struct Next(pub(crate) Arc<dyn Fn() -> BoxFuture<'static, Output> + Send + Sync>);

impl Next {
    /// Runs the inner hooks and the tool, with the arguments that were judged. Only a `read` tool can be run again.
    pub fn run(&self) -> BoxFuture<'static, Output> {
        self.0()
    }
}
