//! The local store: sharing, collecting and refusing.

use std::fs;
use std::path::Path;

use hame_snapshot::{Error, Id, Live, LocalStore, Options, Reason, skipped, write_out};

use crate::world::{World, names, picture};

/// Collects as if, of the owners 0 to 5, `gone` no longer existed.
fn collect(store: &LocalStore, gone: &str, snapshots: &[Id]) {
    let owners = (0..6).map(|number| number.to_string()).filter(|owner| owner != gone).collect();
    store.collect(|| Ok::<_, Error>(Live { owners, snapshots: snapshots.to_vec() })).unwrap();
}

#[test]
fn collecting_frees_only_what_nobody_needs_and_the_files_shrink() {
    let world = World::new("echo shared > shared");
    let take = |owner| world.store.take(owner, &world.work, &Options::new()).unwrap().id;
    let (owned, first) = (take("0"), picture(&world.work));
    world.sh("echo fork > fork");
    let (live, second) = (take("1"), picture(&world.work));
    world.sh("head -c 2000000 /dev/urandom > big; sleep 0.1");
    let dead = take("1");
    assert!(world.store_size() > 2_000_000);

    collect(&world.store, "1", &[live]);
    assert!(world.store_size() < 200_000, "{}", world.store_size());
    assert_eq!((world.contents(owned), world.contents(live)), (first, second));
    assert!(skipped(&world.store, dead).is_err());
    assert!(world.contents(take("2")) == picture(&world.work), "the cache must not vouch for what is gone");
}

#[test]
fn many_can_open_take_and_collect_at_once() {
    let top = tempfile::tempdir().unwrap();
    std::thread::scope(|threads| {
        for number in 0..6 {
            let top = top.path();
            threads.spawn(move || {
                let (store, owner) = (LocalStore::open(top.join("store")).unwrap(), number.to_string());
                let work = top.join(&owner);
                fs::create_dir(&work).unwrap();
                for round in 0..8 {
                    // The same content everywhere, so that one's garbage is what another is about to rely on.
                    fs::write(work.join("file"), round.to_string()).unwrap();
                    let copy = top.join(format!("{owner}-{round}"));
                    write_out(&store, store.take(&owner, &work, &Options::new()).unwrap().id, &copy).unwrap();
                    assert_eq!(picture(&copy), picture(&work));
                    let gone = format!("{owner} for a moment");
                    fs::write(work.join("file"), (round + 1).to_string()).unwrap();
                    store.take(&gone, &work, &Options::new()).unwrap();
                    collect(&store, &gone, &[]);
                }
            });
        }
    });
}

#[test]
fn a_newer_or_damaged_store_is_refused_untouched() {
    let cases = [
        ("format", "hame snapshots 3\n", "newer version"),
        ("format", "", "damaged"),
        ("objects.db", "this is not a database, and it is long enough to be taken for one", "damaged"),
    ];
    for (file, content, complaint) in cases {
        let top = tempfile::tempdir().unwrap();
        drop(LocalStore::open(top.path()).unwrap());
        fs::write(top.path().join(file), content).unwrap();
        let expected = picture(top.path());
        let error = LocalStore::open(top.path()).err().unwrap().to_string();
        assert!(error.contains(complaint), "{error}");
        assert_eq!(picture(top.path()), expected);
    }
}

#[test]
fn what_is_collected_is_erased_and_only_the_owner_can_read_the_rest() {
    let world = World::new("echo kept > kept");
    let take = |owner| world.store.take(owner, &world.work, &Options::new()).unwrap();
    take("0");
    world.sh("echo tell-tale > small; for n in $(seq 20000); do echo tell-tale; done > large");
    take("1");
    let files = || picture(&world.top.path().join("store"));
    assert!(files().values().all(|(mode, _)| mode & 0o077 == 0));
    collect(&world.store, "1", &[]);
    assert!(files().values().all(|(_, bytes)| !bytes.windows(9).any(|window| window == b"tell-tale")));
}

#[test]
fn the_oldest_snapshots_make_room_for_new_ones() {
    let mut world = World::new("echo 1 > source");
    world.store = LocalStore::open(world.top.path().join("store")).unwrap().capacity(4 << 20);
    let spans: Vec<_> = (0..12).map(|_| world.span("head -c 900000 /dev/urandom > data")).collect();
    assert!(picture(&world.top.path().join("store/large")).values().map(|(_, it)| it.len()).sum::<usize>() < 4 << 20);
    assert_eq!(world.undo(&spans[1..2]).unrestored[0].reason, Reason::Lost);
    assert_eq!(names(&world.undo(&spans[11..]).restored), ["data"]);
}

#[test]
fn a_snapshot_that_fails_leaves_nothing_behind() {
    let world = World::new("head -c 3000000 /dev/urandom > large");
    let database = rusqlite::Connection::open(world.top.path().join("store/objects.db")).unwrap();
    database.execute_batch("CREATE TRIGGER fail BEFORE INSERT ON owned BEGIN SELECT RAISE(FAIL, 'no'); END").unwrap();
    assert!(world.store.take("test", &world.work, &Options::new()).is_err());
    assert!(world.store_size() < 200_000, "{}", world.store_size());
    database.execute_batch("DROP TRIGGER fail").unwrap();
    assert!(world.contents(world.take()) == picture(&world.work));
}

#[test]
fn a_damaged_object_is_stored_afresh() {
    for script in ["echo precious-content > file", "head -c 99999 /dev/zero > file; echo precious >> file"] {
        let world = World::new(&format!("{script}; sleep 0.1"));
        world.take();
        let world = world.damage(b"precious");
        assert!(world.contents(world.take_with(&Options::new().spot_check())) == picture(&world.work));
    }
}

#[test]
fn a_temporary_store_goes_with_its_process() {
    let top = tempfile::tempdir().unwrap();
    drop(LocalStore::open(top.path().join("hame-snapshots-of-a-dead-process")).unwrap());
    let stores = || fs::read_dir(top.path()).unwrap().filter(|it| it.as_ref().unwrap().path().is_dir()).count();
    let alive = [(); 2].map(|()| LocalStore::temporary(top.path()).unwrap());
    assert_eq!(stores(), 2);
    drop(alive);
    assert_eq!(stores(), 0);
}

/// Set `HAME_WRITE_FIXTURE` to write it anew, which only a new version of the format may need.
#[test]
fn a_store_of_version_2_opens() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/store-2");
    let world = World::new(
        "umask 022; mkdir -p d node_modules; echo node_modules > .gitignore; seq 13000 > d/large; ln -s d link",
    );
    if std::env::var_os("HAME_WRITE_FIXTURE").is_some() {
        let taken = LocalStore::open(&fixture).unwrap().take("0", &world.work, &Options::new()).unwrap();
        fs::remove_dir_all(fixture.join("cache")).unwrap();
        fs::write(fixture.join("snapshot"), taken.id.to_string()).unwrap();
    }
    world.sh(&format!("rmdir node_modules; cp -r {fixture:?} ../old"));
    let store = LocalStore::open(world.top.path().join("old")).unwrap();
    let snapshot = fs::read_to_string(fixture.join("snapshot")).unwrap().parse().unwrap();
    let copy = world.top.path().join("copy");
    assert_eq!(write_out(&store, snapshot, &copy).unwrap()[0].reason, Reason::Rebuilt);
    assert!(picture(&copy) == picture(&world.work));
}
