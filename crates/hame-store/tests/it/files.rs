//! What the kinds that live in a folder leave there, and what they make of damage to it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hame_store::objects::Objects;
use hame_store::{Claims, Error, Filter, Sqlite, Store};
use tempfile::TempDir;

use crate::suite::{append, create, read};

async fn both_kinds() -> [(TempDir, Arc<dyn Store>); 2] {
    let (first, second) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let sqlite = Sqlite::open(first.path()).unwrap();
    let objects = Objects::open(second.path(), "default").await.unwrap();
    [(first, Arc::new(sqlite)), (second, Arc::new(objects))]
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn holding(folder: &Path, text: &str) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text);
    files(folder).into_iter().filter(holds).collect()
}

#[tokio::test]
async fn files_are_private_and_a_deletion_leaves_no_text_in_them() {
    for (folder, store) in both_kinds().await {
        for id in ["before", "private-id", "after"] {
            let mut head = create(&*store, id, Some(id)).await;
            for length in [1, 10, 3_000] {
                head.header.title = id.repeat(length);
                append(&*store, &mut head, &id.repeat(length)).await.unwrap();
            }
        }
        assert!(!holding(folder.path(), "private-id").is_empty());
        for file in files(folder.path()) {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
        }
        store.delete(&["private-id".into()]).await.unwrap();
        assert_eq!(holding(folder.path(), "private-id"), Vec::<PathBuf>::new());
    }
}

#[tokio::test]
async fn a_changed_record_in_object_storage_is_noticed() {
    let [_, (folder, store)] = both_kinds().await;
    let name = append(&*store, &mut create(&*store, "s", None).await, "refund 100").await.unwrap();
    let pack = holding(folder.path(), "refund 100").pop().unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    *bytes.last_mut().unwrap() = b'9';
    fs::write(pack, bytes).unwrap();
    assert!(matches!(read(store, name).await, Err(Error::Damaged(_))));
}

#[tokio::test]
async fn a_damaged_session_hides_no_other_and_can_be_erased() {
    for (folder, store) in both_kinds().await {
        create(&*store, "sound", None).await;
        let mut hurt = create(&*store, "hurt", Some("someone")).await;
        hurt.header.title = "its title".into();
        append(&*store, &mut hurt, "its text").await.unwrap();
        let database = folder.path().join("sessions.db");
        if database.exists() {
            let cut_short = "UPDATE sessions SET header = substr(header, 1, 9), state = x'ff' WHERE id = 'hurt'";
            rusqlite::Connection::open(database).unwrap().execute(cut_short, []).unwrap();
        } else {
            fs::write(holding(folder.path(), "its title").pop().unwrap(), "{").unwrap();
        }

        assert!(matches!(store.head("hurt").await, Err(Error::Damaged(_))));
        assert_eq!(store.list(&Filter::default()).await.unwrap().len(), 2);
        let owned = store.list(&Filter { owner: Some("someone".into()), ..Filter::default() }).await.unwrap();
        assert_eq!((&*owned[0].id, &*owned[0].header.title), ("hurt", "(damaged)"));
        store.delete(&["hurt".into()]).await.unwrap();
        assert!(holding(folder.path(), "its text").is_empty());
    }
}

#[tokio::test]
async fn a_folder_that_vanishes_is_waited_for_and_not_made_again() {
    for (folder, store) in both_kinds().await {
        let mut head = create(&*store, "s", None).await;
        let away = folder.path().with_extension("away");
        fs::rename(folder.path(), &away).unwrap();
        let coming_back = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            assert!(!folder.path().exists());
            fs::rename(&away, folder.path()).unwrap();
        };
        let writing = async {
            let name = append(&*store, &mut head, "kept").await.unwrap();
            assert!(folder.path().exists());
            name
        };
        let (name, ()) = tokio::join!(writing, coming_back);
        assert_eq!(read(store, name).await.unwrap(), "kept");
    }
}

#[tokio::test]
async fn two_openings_of_one_folder_respect_each_others_claims_until_one_is_dropped() {
    let folder = TempDir::new().unwrap();
    let (first, second) = (Sqlite::open(folder.path()).unwrap(), Sqlite::open(folder.path()).unwrap());
    let key = create(&first, "s", None).await.key;
    first.claim("s").await.unwrap();
    assert_eq!(second.claim("s").await, Err(Error::Busy("s".into())));
    second.send(key, "stop".into()).await.unwrap();
    assert_eq!((first.commands().await.unwrap().len(), second.commands().await.unwrap().len()), (1, 0));
    drop(first);
    second.claim("s").await.unwrap();
}
