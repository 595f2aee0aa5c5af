//! What undoing spans touches and what it leaves.

use std::time::SystemTime;

use hame_snapshot::{Options, Reason};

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
    assert_eq!(names(&world.undo(&[first, second]).kept), ["both", "first", "theirs"]);
    assert_eq!(["first", "both", "theirs", "ours"].map(|path| world.read(path)), ["user\n", "user\n", "user\n", "0\n"]);
}

#[test]
fn what_changed_after_a_crash_is_the_users() {
    let world = World::new("echo 0 | tee ours theirs > /dev/null");
    let before = world.take();
    world.sh("echo 1 | tee ours theirs made > /dev/null; mkdir ../photos; touch ../photos/a");
    let death = SystemTime::now();
    world.sh("sleep 0.05; mv ../photos .; echo user | tee theirs new > /dev/null");
    let report = world.undo(&[(before, world.take_with(&Options::new().until(death)))]);
    assert_eq!((names(&report.kept), names(&report.restored)), (vec!["new", "photos", "theirs"], vec!["made", "ours"]));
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
    let world = World::new("echo node_modules > .gitignore; mkdir -p a/node_modules b/node_modules/deep");
    let report =
        world.undo(&[world.span("rmdir a/node_modules; mkdir -p c/node_modules; touch b/node_modules/deep/x")]);
    assert_eq!(names(report.unrestored.iter().map(|each| &each.path)), ["a/node_modules", "c/node_modules"]);
    assert!(report.unrestored.iter().all(|each| each.reason == Reason::Rebuilt));
    assert_eq!(names(&report.unwatched), ["b/node_modules"]);
    world.sh("test -d c/node_modules; test -f b/node_modules/deep/x");
}

#[test]
fn what_an_undo_removes_is_told_from_what_it_puts_back() {
    let world = World::new("echo 1 | tee edited deleted > /dev/null");
    let report = world.undo(&[world.span("echo 2 | tee edited made > /dev/null; rm deleted")]);
    assert_eq!(names(&report.restored), ["deleted", "edited", "made"]);
    assert_eq!(names(&report.removed), ["made"]);
}

#[test]
fn a_skipped_folder_is_moved_back_from_a_name_that_is_not_ignored() {
    let world = World::new(
        "echo node_modules > .gitignore; mkdir -p node_modules/x; echo 1 > node_modules/x/a; ln -s x/a node_modules/b",
    );
    let expected = picture(&world.work);
    let span = world.span("mv node_modules old");
    let (report, back) = world.undo_with(&[span], Some(SystemTime::now()), &Options::new());
    assert_eq!(picture(&world.work), expected, "{report:?}");
    assert_eq!(names(&report.restored), ["node_modules"]);
    assert!(report.kept.is_empty() && report.unrestored.is_empty(), "{report:?}");
    world.undo(&[back]);
    assert_eq!(world.read("old/b"), "1\n");
}

#[test]
fn files_come_back_to_a_folder_that_a_span_took_out_of_view() {
    let world = World::new("echo lab > .gitignore; mkdir -p lab/deep; echo 1 | tee lab/edited lab/deep/gone");
    let first = world.span("touch lab/pyvenv.cfg");
    let second = world.span("rm -r lab/deep; echo 2 > lab/edited");
    let report = world.undo(&[first, second]);
    assert_eq!([world.read("lab/deep/gone"), world.read("lab/edited")], ["1\n", "2\n"]);
    assert_eq!(names(&report.restored), ["lab/deep", "lab/deep/gone"]);
    assert_eq!(names(report.unrestored.iter().map(|each| &each.path)), ["lab"]);
}

#[test]
fn what_no_snapshot_holds_is_moved_back() {
    let world = World::new(
        "echo node_modules > .gitignore; mkdir -p app/node_modules/x; head -c 500 /dev/urandom > app/large; echo 1 > a",
    );
    let options = Options::new().budget(100);
    for script in ["mv app web", "mv app/large a", "mv app/large b; echo new > app/large"] {
        let (start, before) = (picture(&world.work), world.take_with(&options));
        world.sh(script);
        let end = picture(&world.work);
        let (report, span) = world.undo_with(&[(before, world.take_with(&options))], None, &options);
        assert_eq!(picture(&world.work), start, "{script}: {report:?}");
        let (report, span) = world.undo_with(&[span], None, &options);
        assert_eq!(picture(&world.work), end, "{script}: {report:?}");
        world.undo_with(&[span], None, &options);
    }
}

#[test]
fn a_file_that_was_moved_in_from_elsewhere_stays() {
    let world = World::new("echo 1 | tee old moved > /dev/null; echo only > ../a; echo copy > ../b; sleep 0.05");
    let since = Some(SystemTime::now());
    let span = world.span("mv ../a new; mv ../b old; mv moved edited; echo 2 >> edited; echo made > made");
    let (report, _) = world.undo_with(&[span], since, &Options::new());
    assert_eq!((names(&report.kept), names(&report.set_aside)), (vec!["new"], vec!["old.rewound"]));
    assert_eq!(world.output("grep . *"), "moved:1\nnew:only\nold:1\nold.rewound:copy\n");
}

#[test]
fn a_file_that_grew_past_the_budget_is_set_aside() {
    let (world, options) = (World::new("echo small > file"), Options::new().budget(100));
    let before = world.take_with(&options);
    world.sh("head -c 500 /dev/zero >> file");
    let grown = picture(&world.work);
    let (report, span) = world.undo_with(&[(before, world.take_with(&options))], None, &options);
    assert_eq!((world.read("file"), names(&report.set_aside)), ("small\n".into(), vec!["file.rewound"]));
    world.undo_with(&[span], None, &options);
    assert_eq!(picture(&world.work), grown);
}

#[test]
fn taking_back_an_undo_leaves_what_the_user_has_done_since() {
    let world = World::new("echo 0 | tee a b c > /dev/null");
    let span = world.span("echo 1 | tee a b c made > /dev/null");
    world.sh("echo 0 > c");
    let (_, span) = world.undo_with(&[span], None, &Options::new());
    world.sh("echo user > b");
    assert_eq!(names(&world.undo(&[span]).kept), ["b"]);
    assert_eq!(world.output("cat a b c made"), "1\nuser\n0\n1\n");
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
fn damage_costs_only_what_has_no_other_copy() {
    let world = World::new("echo precious > a; echo precious too > b; echo 1 > c; mkdir d; touch d/precious-name");
    let span = world.span("echo 2 | tee a c d/new > /dev/null; mv b moved; sleep 0.1");
    let world = world.damage(b"precious");
    let report = world.undo(&[span]);
    assert_eq!(names(report.unrestored.iter().map(|each| &each.path)), ["a", "d"]);
    assert_eq!(world.output("cat a b c; ls"), "2\nprecious too\n1\na\nb\nc\nd\n");
}
