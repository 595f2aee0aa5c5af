//! The local store: sharing, collecting and refusing.

use std::fs;

use hame_snapshot::{Error, Id, Live, LocalStore, Options, skipped, write_out};

use crate::world::{World, picture};

/// Collects as if, of the owners 0 to 5, `gone` no longer existed.
fn collect(store: &LocalStore, gone: &str, snapshots: &[Id]) {
    let owners = (0..6).map(|number| number.to_string()).filter(|owner| owner != gone).collect();
    store.collect(|| Ok::<_, Error>(Live { owners, snapshots: snapshots.to_vec() })).unwrap();
}

#[test]
fn collecting_frees_only_what_nobody_needs_and_the_files_shrink() {
    let world = World::new("echo shared > shared");
    let size = || picture(&world.top.path().join("store")).values().map(|(_, bytes)| bytes.len()).sum::<usize>();
    let take = |owner| world.store.take(owner, &world.work, &Options::new()).unwrap();
    let (owned, first) = (take("0"), picture(&world.work));
    world.sh("echo fork > fork");
    let (live, second) = (take("1"), picture(&world.work));
    world.sh("head -c 2000000 /dev/urandom > big; sleep 0.1");
    let dead = take("1");
    assert!(size() > 2_000_000);

    collect(&world.store, "1", &[live]);
    assert!(size() < 200_000, "{}", size());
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
                    write_out(&store, store.take(&owner, &work, &Options::new()).unwrap(), &copy).unwrap();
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
        ("format", "hame snapshots 2\n", "newer version"),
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
