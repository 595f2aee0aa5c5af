//! Cuts what a scan found down to what a snapshot may hold.

use std::cmp::Reverse;
use std::path::Path;

use crate::Options;
use crate::scan::{Entry, Folder, Found};
use crate::tree::{ENTRIES, Reason, Skipped};

/// Files up to this size are dropped last, ignored or not: it would take thousands to make room for one large file.
const SMALL: u64 = 1 << 20;

/// The order in which files are dropped, the greatest first.
type Rank = (bool, bool, u64);

fn rank(entry: &Entry) -> Rank {
    (entry.status.size > SMALL, entry.ignored, entry.status.size)
}

pub(crate) fn fit(top: &mut Folder, options: &Options) {
    let mut budget = options.budget;
    if !options.local {
        let mut left = options.ignored_bytes;
        skip_where(top, &mut |entry| {
            if !entry.ignored {
                return Step::Enter;
            }
            match left.checked_sub(entry.bytes()) {
                Some(rest) => left = rest,
                None => return Step::Skip(Reason::Ignored),
            }
            Step::Keep
        });
        budget = budget.saturating_add(options.ignored_bytes - left);
    }
    while top.count > ENTRIES {
        let Some(most) = top.entries.iter().map(Entry::count).max().filter(|most| *most > 1) else { break };
        skip_where(top, &mut |entry| if entry.count() == most { Step::Skip(Reason::Crowded) } else { Step::Keep });
    }
    if top.bytes > budget {
        drop_largest(top, top.bytes - budget);
    }
}

fn drop_largest(top: &mut Folder, mut excess: u64) {
    let mut ranks = Vec::new();
    skip_where(top, &mut |entry| {
        if matches!(entry.found, Found::File) && entry.status.size > 0 {
            ranks.push(rank(entry));
        }
        Step::Enter
    });
    ranks.sort_unstable_by_key(|rank| Reverse(*rank));
    let mut dropped = 0;
    while dropped < ranks.len() && excess > 0 {
        excess = excess.saturating_sub(ranks[dropped].2);
        dropped += 1;
    }
    let Some(&lowest) = ranks[..dropped].last() else { return };
    let mut ties = ranks[..dropped].iter().filter(|rank| **rank == lowest).count();
    skip_where(top, &mut |entry| {
        if !matches!(entry.found, Found::File) || entry.status.size == 0 || rank(entry) < lowest {
            return Step::Enter;
        }
        if rank(entry) == lowest {
            if ties == 0 {
                return Step::Keep;
            }
            ties -= 1;
        }
        Step::Skip(Reason::Oversized)
    });
}

enum Step {
    Keep,
    /// Keep it, and decide about what it holds.
    Enter,
    Skip(Reason),
}

/// Asks `decide` about entries in the order of their paths, and says whether any was skipped.
fn skip_where(folder: &mut Folder, decide: &mut impl FnMut(&Entry) -> Step) -> bool {
    let mut has_changed = false;
    for entry in &mut folder.entries {
        match (decide(entry), &mut entry.found) {
            (Step::Skip(reason), found) => {
                *found = Found::Skipped(reason);
                has_changed = true;
            }
            (Step::Enter, Found::Folder(inner)) => has_changed |= skip_where(inner, decide),
            _ => {}
        }
    }
    if has_changed {
        *folder = Folder::new(std::mem::take(&mut folder.entries));
    }
    has_changed
}

/// Adds to `dropped` what a person would expect to be in the snapshot of `folder`, and is not.
pub(crate) fn list_dropped(folder: &Folder, path: &Path, dropped: &mut Vec<Skipped>) {
    for entry in &folder.entries {
        match entry.found {
            Found::Folder(ref inner) => list_dropped(inner, &path.join(&entry.name), dropped),
            Found::Skipped(reason @ (Reason::Oversized | Reason::Crowded | Reason::TooDeep | Reason::Unreadable)) => {
                dropped.push(Skipped { path: path.join(&entry.name), reason });
            }
            _ => {}
        }
    }
}
