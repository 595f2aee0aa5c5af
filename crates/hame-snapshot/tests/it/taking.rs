//! What a snapshot holds, and what taking one costs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hame_snapshot::{Error, Options, take, write_out};

use crate::world::{Watched, World, names, picture};

#[test]
fn dotfiles_modes_links_empty_folders_and_long_files_come_back() {
    let world = World::new(
        "mkdir -p empty a/b; echo x > .rc; : > a/none; chmod 750 .rc; chmod 700 a/b; ln -s /etc a/out; ln -s gone dangling
         head -c 4194304 /dev/urandom > even; cat even .rc > odd",
    );
    assert!(world.contents(world.take()) == picture(&world.work));
}

#[test]
fn what_is_skipped_is_named_and_never_stored() {
    let world = World::new(
        r"printf '\357\273\277*.log\r\nbuild/\r\n' > .gitignore; mkdir -p build sub keys .git/info
          echo '!keep.log' > sub/.gitignore; echo mine > .git/info/exclude; mkfifo pipe; ln -s sub/real .env
          touch a.log sub/b.log sub/keep.log build/x mine keys/a.pem keys/a.pub keys/b.key sub/real; head -c 101 /dev/zero > big",
    );
    let snapshot = world.take_with(&Options::new().file_bytes(100).hide([
        ".env".into(),
        "*.key".into(),
        world.work.join("**/*.pem"),
    ]));
    let expected = [
        ".env: hidden",
        ".git: git's own data",
        "a.log: ignored",
        "big: too large",
        "build: ignored",
        "keys/a.pem: hidden",
        "keys/b.key: hidden",
        "mine: ignored",
        "pipe: not a regular file",
        "sub/b.log: ignored",
        "sub/real: hidden",
    ];
    assert_eq!(world.skipped(snapshot), expected);
    let stored = [".gitignore", "keys", "keys/a.pub", "sub", "sub/.gitignore", "sub/keep.log"];
    assert_eq!(names(world.contents(snapshot).keys()), stored);
}

#[test]
fn the_repository_around_a_workspace_binds_it_unless_it_ignores_the_workspace() {
    let world = World::new("mkdir ../.git; echo '/work/*.o' > ../.gitignore; touch a.o a.c");
    assert_eq!(world.skipped(world.take()), ["a.o: ignored"]);
    world.sh("echo '*' > ../.gitignore");
    assert!(world.skipped(world.take()).is_empty());
}

#[test]
fn a_store_inside_the_workspace_is_left_out() {
    let world = World::new("touch file");
    let take = || world.store.take("test", world.top.path(), &Options::new()).unwrap();
    assert_eq!(world.skipped(take()), ["store: hidden"]);
    assert_eq!(take(), take());
}

#[test]
fn a_durable_snapshot_has_git_and_the_ignored_folders_that_fit_whole() {
    let world = World::new(
        r"printf 'a\nb\nc\npack\n' > .gitignore; mkdir a b c .git; head -c 200 /dev/zero > .git/pack
          for file in a/1 b/1 b/2 c/1; do head -c 40 /dev/zero > $file; done",
    );
    let snapshot = world.take_with(&Options::new().file_bytes(100).with_git().with_ignored(100));
    assert_eq!(world.skipped(snapshot), ["b: ignored"]);
    assert_eq!(names(world.contents(snapshot).keys()), [".git", ".git/pack", ".gitignore", "a", "a/1", "c", "c/1"]);
}

#[test]
fn a_workspace_over_the_limit_is_refused_before_anything_is_stored() {
    let world = World::new("head -c 600 /dev/zero > a; head -c 600 /dev/zero > b");
    let store = Watched::new(&world.store, 0);
    assert!(matches!(take(&store, &world.work, &Options::new().total_bytes(1000)), Err(Error::TooBig(_))));
}

#[test]
fn folders_nested_without_end_are_cut_off() {
    let world = World::new(&format!("mkdir -p {}", "d/".repeat(150)));
    assert_eq!(world.skipped(world.take()), [format!("{}d: nested too deeply", "d/".repeat(100))]);
}

#[test]
fn only_what_changed_is_hashed_again_and_files_travel_in_batches() {
    let world = World::new("for d in a b c; do mkdir $d; for n in $(seq 100); do echo $d$n > $d/$n; done; done");
    std::thread::sleep(Duration::from_millis(2100));
    let options = Options::new().cache(world.top.path().join("cache"));
    let cost = || {
        let store = Watched::new(&world.store, usize::MAX);
        take(&store, &world.work, &options).unwrap();
        (store.calls.into_inner(), store.offered.into_inner())
    };
    assert_eq!(cost(), (2, 304));
    assert_eq!(cost(), (1, 1), "only the cache's own snapshot is looked for");
    world.sh("echo new > a/1");
    assert_eq!(cost(), (3, 4), "that, the file and its two folders");

    let (snapshot, store) = (world.take(), Watched::new(&world.store, usize::MAX));
    write_out(&store, snapshot, &world.top.path().join("copy")).unwrap();
    assert_eq!(store.calls.into_inner(), 3);
}

#[test]
fn an_edit_that_keeps_size_and_modification_time_is_seen() {
    let world = World::new("echo 0 > file; touch -t 200101010000 file; sleep 0.1");
    for round in 1..10 {
        let (before, after) = world.span(&format!("echo {round} > file; touch -t 200101010000 file"));
        assert_ne!(before, after);
    }
}

#[test]
fn a_damaged_cache_is_not_believed() {
    let world = World::new("echo a > a; echo b > b; sleep 0.1");
    world.take();
    let cache = std::fs::read_dir(world.top.path().join("store/cache")).unwrap().next().unwrap().unwrap().path();
    let whole = std::fs::read(&cache).unwrap();
    world.sh("echo c > b");
    let right = take(&world.store, &world.work, &Options::new()).unwrap();
    for at in (0..whole.len()).step_by(7) {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        std::fs::write(&cache, bytes).unwrap();
        assert_eq!(world.take(), right);
    }
}

#[test]
fn a_folder_swapped_for_a_link_meanwhile_gives_nothing_away() {
    let world = World::new("mkdir d ../outside; echo inside > d/f; echo secret > ../outside/f; ln -s ../outside l");
    let done = AtomicBool::new(false);
    let snapshots = std::thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(Relaxed) {
                for (from, to) in [("d", "spare"), ("l", "d"), ("d", "l"), ("spare", "d")] {
                    std::fs::rename(world.work.join(from), world.work.join(to)).unwrap();
                }
            }
        });
        let snapshots: Vec<_> = (0..200).map(|_| take(&world.store, &world.work, &Options::new())).collect();
        done.store(true, Relaxed);
        snapshots
    });
    for snapshot in snapshots {
        assert!(world.contents(snapshot.unwrap()).values().all(|(_, content)| content != b"secret\n"));
    }
}

#[test]
fn writing_out_refuses_a_folder_in_use() {
    let world = World::new("echo 1 > a");
    assert!(write_out(&world.store, world.take(), &world.work).unwrap_err().to_string().contains("not empty"));
}
