//! The call ids that a session has used, as digests, so that none is used twice.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct CallIds {
    known: HashSet<u64>,
    /// By thread, those that compaction has archived. They are searched as stored, so that resuming decodes none.
    archives: HashMap<u64, Vec<Arc<[u8]>>>,
}

impl CallIds {
    /// Notes `id`, and says whether it is new.
    pub fn insert(&mut self, id: u64) -> bool {
        let holds = |archive: &Arc<[u8]>| archive.as_chunks().0.binary_search(&id.to_be_bytes()).is_ok();
        !self.archives.values().flatten().any(holds) && self.known.insert(id)
    }

    pub fn extend(&mut self, ids: impl Iterator<Item = u64>) {
        self.known.extend(ids);
    }

    pub fn set_archives(&mut self, thread: u64, archives: Vec<Arc<[u8]>>) {
        if !archives.is_empty() {
            self.archives.insert(thread, archives);
        }
    }
}

/// The stored form of sorted ids: eight big-endian bytes each, which sort as the numbers do.
pub(super) fn archive(sorted: &[u64]) -> Arc<[u8]> {
    sorted.iter().flat_map(|id| id.to_be_bytes()).collect()
}

pub(super) fn archived(archive: &[u8]) -> impl Iterator<Item = u64> {
    archive.as_chunks().0.iter().copied().map(u64::from_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archived_id_is_not_new_and_any_other_is_new_once() {
        let (mut ids, sorted) = (CallIds::default(), [1, 255, 256, u64::MAX]);
        ids.set_archives(0, vec![archive(&sorted)]);
        assert!(archived(&archive(&sorted)).eq(sorted) && !sorted.iter().any(|&id| ids.insert(id)));
        assert!(ids.insert(2) && !ids.insert(2));
    }
}
