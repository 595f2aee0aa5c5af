//! What a snapshot holds, and what taking one costs.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hame_snapshot::{Id, Options, take, write_out};

use crate::world::{Watched, World, names, picture};

/// A snapshot as a store that others share gets it.
fn shared(world: &World, options: &Options) -> Id {
    take(&world.store, &world.work, options).unwrap()
}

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
    let snapshot =
        shared(&world, &Options::new().budget(100).hide([".env".into(), "*.key".into(), world.work.join("**/*.pem")]));
    let expected = [
        ".env: hidden",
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
    let stored = [
        ".git",
        ".git/info",
        ".git/info/exclude",
        ".gitignore",
        "keys",
        "keys/a.pub",
        "sub",
        "sub/.gitignore",
        "sub/keep.log",
    ];
    assert_eq!(names(world.contents(snapshot).keys()), stored);
}

#[test]
fn the_repository_around_a_workspace_binds_it_unless_it_ignores_the_workspace() {
    let world = World::new("mkdir ../.git; echo '/work/*.o' > ../.gitignore; touch a.o a.c");
    assert_eq!(world.skipped(shared(&world, &Options::new())), ["a.o: ignored"]);
    world.sh("echo '*' > ../.gitignore");
    assert!(world.skipped(shared(&world, &Options::new())).is_empty());
}

#[test]
fn a_store_inside_the_workspace_is_left_out() {
    let world = World::new("touch file");
    let take = || world.store.take("test", world.top.path(), &Options::new()).unwrap().id;
    assert_eq!(world.skipped(take()), ["store: hidden"]);
    assert_eq!(take(), take());
}

#[test]
fn a_durable_snapshot_has_git_and_the_ignored_folders_that_fit_whole() {
    let world = World::new(
        r"printf 'a\nb\nc\npack\n' > .gitignore; mkdir a b c .git; head -c 200 /dev/zero > .git/pack
          for file in a/1 b/1 b/2 c/1; do head -c 40 /dev/zero > $file; done",
    );
    let snapshot = shared(&world, &Options::new().with_ignored(100));
    assert_eq!(world.skipped(snapshot), ["b: ignored"]);
    assert_eq!(names(world.contents(snapshot).keys()), [".git", ".git/pack", ".gitignore", "a", "a/1", "c", "c/1"]);
}

#[test]
fn a_local_snapshot_leaves_out_only_ignored_folders_that_are_rebuilt() {
    let world = World::new(
        r"git init -q; printf 'node_modules\ntarget\ndata\n' > .gitignore
          mkdir -p node_modules/x target venv data/node_modules tagged vendor/node_modules
          touch node_modules/x/a target/CACHEDIR.TAG venv/pyvenv.cfg data/rows tagged/CACHEDIR.TAG vendor/node_modules/a
          echo '*' > venv/.gitignore; git add -f vendor",
    );
    let rebuilt = ["data/node_modules", "node_modules", "target", "venv"].map(|name| format!("{name}: can be rebuilt"));
    assert_eq!(world.skipped(world.take()), rebuilt);
    let held = world.contents(shared(&world, &Options::new()));
    assert!(held.contains_key(Path::new("vendor/node_modules/a")) && !held.contains_key(Path::new("data")));
}

#[test]
fn past_the_budget_the_largest_files_go_and_ignored_ones_first() {
    let world = World::new(
        r"printf '*.bin\n.env\n' > .gitignore; echo key > .env; echo source > app.py
          truncate -s 2M a.bin; truncate -s 3M b.bin; truncate -s 4M c; truncate -s 4M d",
    );
    let cases: [(u64, &[&str]); 4] =
        [(14, &[]), (11, &["b.bin"]), (5, &["a.bin", "b.bin", "c"]), (1, &["a.bin", "b.bin", "c", "d"])];
    for (megabytes, expected) in cases {
        let taken = world.store.take("test", &world.work, &Options::new().budget(megabytes << 20)).unwrap();
        assert_eq!(names(taken.dropped.iter().map(|each| &each.path)), expected);
        assert_eq!(world.contents(taken.id).len(), 7 - expected.len());
    }
}

#[test]
fn a_secret_is_in_a_local_snapshot_and_no_part_of_it_in_a_shared_one() {
    let world = World::new("head -c 2097140 /dev/zero > file; echo first-half-of-it-second-half >> file");
    let options = Options::new().secrets(["first-half-of-it-second-half".to_owned()]);
    assert_eq!(world.skipped(shared(&world, &options)), ["file: holds a secret"]);
    assert!(world.store_size() < 1 << 20);
    assert!(world.contents(world.take_with(&options)) == picture(&world.work));
}

#[test]
fn an_insertion_into_a_large_file_stores_little_and_holes_stay_holes() {
    let world = World::new("truncate -s 64M sparse; echo end >> sparse");
    let mut bytes = vec![0; 16 << 20];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    std::fs::write(world.work.join("large"), &bytes).unwrap();
    world.take();
    let before = world.store_size();
    bytes.insert(100, 7);
    std::fs::write(world.work.join("large"), &bytes).unwrap();
    write_out(&world.store, world.take(), &world.top.path().join("copy")).unwrap();
    assert!(before < 20 << 20 && world.store_size() - before < 3 << 20);
    world.sh("cmp large ../copy/large; cmp sparse ../copy/sparse; test $(du -k ../copy/sparse | cut -f1) -lt 4000");
}

#[test]
fn a_crowded_folder_of_loose_objects_is_listed_again_once_it_changes() {
    let world = World::new("mkdir -p .git/objects/ab; cd .git/objects/ab; seq 40 | xargs touch; sleep 0.1");
    for script in ["touch other", "rm .git/objects/ab/7; sleep 0.1", "touch another"] {
        assert_eq!(world.contents(world.span(script).1), picture(&world.work));
    }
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
        let store = Watched::new(&world.store);
        take(&store, &world.work, &options).unwrap();
        (store.calls.into_inner(), store.offered.into_inner())
    };
    assert_eq!(cost(), (2, 304));
    assert_eq!(cost(), (1, 1), "only the cache's own snapshot is looked for");
    world.sh("echo new > a/1");
    assert_eq!(cost(), (3, 4), "that, the file and its two folders");

    let (snapshot, store) = (world.take(), Watched::new(&world.store));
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
    std::fs::remove_file(&cache).unwrap();
    let right = world.take();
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
