//! What undoing spans touches and what it leaves.

use hame_snapshot::{Options, Reason, undo};

use crate::world::{World, names, picture};

#[test]
fn what_the_user_changed_since_is_kept_and_named() {
    let world = World::new("echo 1 | tee edited removed deleted plain > /dev/null");
    let span = world.span("echo 2 | tee edited removed plain made > /dev/null; rm deleted; mkdir new; touch new/a");
    world.sh("echo user | tee edited deleted made new/mine > /dev/null; rm removed");
    let report = world.undo(&[span]);
    assert_eq!(names(&report.kept), ["deleted", "edited", "made", "removed"]);
    assert_eq!(names(&report.restored), ["new/a", "plain"]);
    assert_eq!(["edited", "deleted", "made", "new/mine"].map(|path| world.read(path)), ["user\n"; 4]);
    assert_eq!(world.read("plain"), "1\n");
}

#[test]
fn what_the_user_changed_between_spans_survives() {
    let world = World::new("echo 0 | tee first both theirs ours > /dev/null");
    let first = world.span("echo 1 | tee first both ours > /dev/null");
    world.sh("echo user | tee first both theirs > /dev/null");
    let second = world.span("echo 2 | tee both ours > /dev/null");
    assert_eq!(names(&world.undo(&[first, second]).kept), ["both", "first"]);
    assert_eq!(["first", "both", "theirs", "ours"].map(|path| world.read(path)), ["user\n", "user\n", "user\n", "0\n"]);
}

#[test]
fn what_changed_after_a_crash_is_the_users() {
    let world = World::new("echo 0 | tee ours theirs > /dev/null");
    let before = world.take();
    world.sh("echo 1 | tee ours theirs made > /dev/null");
    let death = std::time::SystemTime::now();
    world.sh("sleep 0.05; echo user | tee theirs new > /dev/null");
    let report = world.undo(&[(before, world.take_with(&Options::new().until(death)))]);
    assert_eq!((names(&report.kept), names(&report.restored)), (vec!["new", "theirs"], vec!["made", "ours"]));
    assert_eq!(["ours", "theirs", "new"].map(|path| world.read(path)), ["0\n", "user\n", "user\n"]);
}

#[test]
fn a_file_that_a_turn_unignored_is_not_one_that_it_made() {
    let world = World::new(r"printf 'data\nnotes\n' > .gitignore; mkdir data; echo 1 > data/a; echo 1 > notes");
    let expected = picture(&world.work);
    world.undo(&[world.span("rm .gitignore")]);
    assert_eq!(picture(&world.work), expected);
}

#[test]
fn changes_to_what_is_skipped_are_named_and_left() {
    let world =
        World::new(r"printf '*.log\nbuild\n' > .gitignore; mkdir -p build/deep; touch gone.log old.log same.log");
    let report = world.undo(&[world.span("rm gone.log; echo 2 > old.log; mkdir d; touch d/new.log d/a build/deep/x")]);
    assert_eq!(names(report.unrestored.iter().map(|each| &each.path)), ["d/new.log", "gone.log", "old.log"]);
    assert!(report.unrestored.iter().all(|each| each.reason == Reason::Ignored));
    assert_eq!((names(&report.restored), names(&report.unwatched)), (vec!["d/a"], vec!["build"]));
    assert_eq!((world.read("old.log"), world.read("d/new.log")), ("2\n".into(), String::new()));
}

#[test]
fn a_commit_is_named_and_a_mere_look_at_the_repository_is_not() {
    let world = World::new("mkdir -p .git/logs; echo first > .git/logs/HEAD");
    assert_eq!(world.undo(&[world.span("touch .git/index")]).unrestored, []);
    assert_eq!(world.undo(&[world.span("echo second >> .git/logs/HEAD")]).unrestored[0].reason, Reason::Git);
}

#[test]
fn a_file_that_grew_past_the_limit_is_put_back() {
    let (world, options) = (World::new("echo small > file"), Options::new().file_bytes(100));
    let before = world.take_with(&options);
    world.sh("head -c 500 /dev/zero >> file");
    world.undo(&[(before, world.take_with(&options))]);
    assert_eq!(world.read("file"), "small\n");
}

#[test]
fn nothing_is_written_through_a_link() {
    let world = World::new("mkdir d ../outside; echo 1 | tee d/changed d/deleted hard > /dev/null");
    let span = world.span("echo 2 | tee d/changed d/made hard > /dev/null; rm d/deleted");
    world.sh("mv d/* ../outside; rmdir d; ln -s ../outside d; ln hard ../outside/hard");
    let outside = picture(&world.top.path().join("outside"));
    assert_eq!(names(&world.undo(&[span]).kept), ["d/changed", "d/deleted"]);
    assert_eq!(picture(&world.top.path().join("outside")), outside);
}

#[test]
fn read_only_folders_are_no_obstacle() {
    let world = World::new("mkdir old; touch old/a; chmod 555 old");
    let expected = picture(&world.work);
    world.undo(&[world.span("chmod 755 old; rm -r old; mkdir new; touch new/b; chmod 555 new")]);
    assert_eq!(picture(&world.work), expected);
}

#[test]
fn a_damaged_object_never_replaces_a_file() {
    let world = World::new("echo precious-content > file");
    let span = world.span("echo 2 > file");
    let World { top, work, store } = world;
    drop(store);
    let path = top.path().join("store/objects.db");
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(8).position(|window| window == b"precious").unwrap();
    bytes[at] = b'P';
    std::fs::write(&path, bytes).unwrap();
    let (store, expected) = (hame_snapshot::LocalStore::open(top.path().join("store")).unwrap(), picture(&work));
    assert!(undo(&store, &work, &[span]).unwrap_err().to_string().contains("damaged"));
    assert_eq!(picture(&work), expected);
}
