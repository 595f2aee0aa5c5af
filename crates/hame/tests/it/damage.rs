//! A store that is damaged, or from a newer hame.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hame::*;
use tempfile::TempDir;

use crate::scripts::agent;

async fn used_store() -> TempDir {
    let folder = TempDir::new().unwrap();
    let agent = agent(Harness::new(), [Reply::say("a memorable answer")]).0.store(Store::open(folder.path()).unwrap());
    agent.session().id("s").open().await.unwrap().run("go").await.unwrap();
    folder
}

/// The store's files, but for SQLite's shared memory, which every reader rebuilds.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let kept = paths.filter(|path| path.is_file() && !path.ends_with("sessions.db-shm"));
    kept.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn assert_refused_untouched(folder: &Path, complaint: &str) {
    let before = files(folder);
    let error = Store::open(folder).unwrap_err();
    assert!(error.kind() == ErrorKind::Store && error.to_string().contains(complaint), "{error}");
    assert!(files(folder) == before, "changed, with: {error}");
}

#[tokio::test]
async fn a_damaged_file_is_refused_untouched() {
    let folder = used_store().await;
    let path = folder.path().join("sessions.db");
    let whole = fs::read(&path).unwrap();
    let overwritten = |start: usize, length| [&whole[..start], &vec![0xa5; length], &whole[start + length..]].concat();
    let pages = (0..whole.len()).step_by(4096).map(|start| overwritten(start, 4096));
    for bytes in pages.chain([overwritten(100, 3996), whole[..whole.len() / 2].to_vec(), whole[..50].to_vec()]) {
        fs::write(&path, bytes).unwrap();
        assert_refused_untouched(folder.path(), "damaged");
    }
}

#[tokio::test]
async fn a_newer_store_is_refused_untouched_also_with_the_log_of_a_crash() {
    let (folder, crashed) = (used_store().await, TempDir::new().unwrap());
    let newer = rusqlite::Connection::open(folder.path().join("sessions.db")).unwrap();
    newer.pragma_update(None, "user_version", 3).unwrap();
    for name in ["sessions.db", "sessions.db-wal"] {
        fs::copy(folder.path().join(name), crashed.path().join(name)).unwrap();
    }
    drop(newer);
    assert_refused_untouched(folder.path(), "upgrade hame");
    assert_refused_untouched(crashed.path(), "upgrade hame");
    fs::write(crashed.path().join("sessions.db"), "").unwrap();
    assert_refused_untouched(crashed.path(), "damaged");
}

#[tokio::test]
async fn a_flipped_bit_in_a_message_never_reaches_the_model() {
    let folder = used_store().await;
    let path = folder.path().join("sessions.db");
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(9).position(|window| window == b"memorable").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    let (agent, model) = agent(Harness::new(), []);
    let session = agent.store(Store::open(folder.path()).unwrap()).session().existing("s").open().await.unwrap();
    assert!(session.run("again").await.unwrap_err().to_string().contains("damaged"));
    assert!(model.requests().is_empty());
}
