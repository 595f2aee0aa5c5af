//! Undoing what git did, with the real git.

use hame_snapshot::Options;

use crate::world::{World, names};

const HISTORY: &str = "git init -qb main; echo 1 > a; git add -A; git commit -qm first; git branch old; git tag v1
                       echo 2 > a; git commit -qam second";
const STATE: &str = "git branch -v; git tag; git stash list; git status --short --branch; git fsck --no-dangling";

#[test]
fn references_and_the_index_go_back_and_come_again() {
    let mistakes = [
        "rm -rf .git",
        "git reset -q --hard HEAD~1",
        "git checkout -qf old",
        "git branch -qD old; git tag -d v1; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git checkout -qb topic/new; echo 3 > b; git add b; git commit -qm third",
        "git stash -q",
        "git add -A",
        "git commit -qa --amend -m other",
        "git stash -q; git checkout -q old; echo 3 > a; git commit -qam third; git merge -q main || true",
    ];
    for (number, mistake) in mistakes.into_iter().enumerate() {
        let packing = if number % 2 == 0 { "git pack-refs --all" } else { "" };
        let world = World::new(&format!("{HISTORY}; echo unsaved > a; {packing}"));
        let before = world.output(STATE);
        let span = world.span(mistake);
        // This looks too, as an editor does all the time, and so rewrites the index.
        let state = format!("if test -d .git; then touch a; {STATE}; fi");
        let after = world.output(&state);
        let (report, span) = world.undo_with(&[span], None, &Options::new());
        assert_eq!(world.output(STATE), before, "{mistake}: {report:?}");
        assert!(report.kept.is_empty(), "{mistake}: {report:?}");
        world.undo(&[span]);
        assert_eq!(world.output(&state), after, "{mistake}");
    }
}

#[test]
fn what_the_user_has_moved_since_stays() {
    let commit = "echo $$ > b; git add b; git commit -qm";
    let cases = [
        (format!("{commit} turn"), format!("{commit} mine"), "* main mine\nold first"),
        (format!("{commit} turn"), format!("{commit} mine; git gc -q"), "* main mine\nold first"),
        (format!("{commit} turn"), "git gc -q".into(), "* main second\nold first"),
        (format!("{commit} turn"), "git branch mine".into(), "* main second\nmine turn\nold first"),
        (format!("{commit} turn; git gc -q"), format!("{commit} mine; git gc -q"), "* main mine\nold first"),
        ("git branch -qD old".into(), format!("{commit} mine; git gc -q"), "* main mine\nold first"),
        ("git checkout -q old".into(), format!("{commit} mine"), "main second\n* old mine"),
        ("git branch new".into(), "git checkout -q new".into(), "main second\n* new second\nold first"),
    ];
    for (turn, user, expected) in cases {
        let world = World::new(HISTORY);
        let span = world.span(&turn);
        world.sh(&user);
        let report = world.undo(&[span]);
        let branches = world.output("git branch --format='%(HEAD) %(refname:short) %(subject)'");
        let branches: Vec<&str> = branches.lines().map(str::trim).collect();
        assert_eq!(branches.join("\n"), expected, "{turn}, then {user}: {report:?}");
        world.sh("git fsck --no-dangling; git diff --cached --quiet");
    }
}

#[test]
fn what_the_user_has_staged_stays_and_is_named() {
    let world = World::new(HISTORY);
    let span = world.span("echo 3 > b; git add b");
    world.sh("echo mine > a; git add a; echo 2 > a");
    assert_eq!(names(&world.undo(&[span]).kept), [".git/index"]);
    assert_eq!(world.output("git show :a"), "mine\n");
}

#[test]
fn a_repository_that_the_turn_made_goes_whole_or_stays_whole() {
    for (user, stays) in [("touch a; git status", false), ("git commit -q --allow-empty -m mine", true)] {
        let world = World::new("");
        let span = world.span(HISTORY);
        world.sh(user);
        world.undo(&[span]);
        assert_eq!(world.work.join(".git").exists(), stays);
        if stays {
            assert_eq!(world.output("git fsck --no-dangling; git log --format=%s"), "mine\nsecond\nfirst\n");
        }
    }
}

#[test]
fn the_lock_of_a_git_that_was_running_does_not_come_back() {
    let world = World::new(&format!("{HISTORY}; touch .git/index.lock"));
    let report = world.undo(&[world.span("rm .git/index.lock; git commit -q --allow-empty -m turn")]);
    assert_eq!(names(&report.restored), [".git/refs/heads/main"]);
    world.sh("git add a");
}
