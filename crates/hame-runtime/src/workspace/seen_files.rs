//! Remembers which files a conversation has seen, for the file tools.

use std::collections::HashMap;
use std::sync::Mutex;

use hame_core::Ref;

use crate::records::Seen;

/// For the agent and each subagent, what its conversation has seen up to some link. It saves reading that again.
#[derive(Default)]
pub(crate) struct SeenFiles(pub Mutex<HashMap<Option<String>, Index>>);

#[derive(Default)]
pub(crate) struct Index {
    pub head: Option<Ref>,
    pub files: HashMap<String, Seen>,
}
