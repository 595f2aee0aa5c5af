//! Patches, as the real git applies them.

use std::fs;

use fastrand::Rng;
use hame_snapshot::{Options, Reason, Span, changed, patch, take, write_out};

use crate::random::change;
use crate::world::{World, names};

/// Applies the span's patch forwards and in reverse, and compares what git makes of the files each time.
fn check(world: &World, work: impl FnOnce()) -> Span {
    let tree = || world.output("git add -A; git write-tree").trim().to_owned();
    let (start, before) = (tree(), world.take());
    work();
    let (end, span) = (tree(), (before, world.take()));
    let patch = patch(&world.store, &[span], |_| false).unwrap();
    fs::write(world.top.path().join("patch"), &patch.text).unwrap();
    let apply = "git apply --allow-empty --cached";
    let forwards = world.output(&format!("git read-tree {start}; {apply} ../patch; git write-tree"));
    assert_eq!(forwards.trim(), end, "{}", patch.text);
    // Some versions of git forget a deleted file's mode when they reverse a patch, even one of their own.
    let objects = "git ls-files --stage | cut -c 8-";
    let backwards = world.output(&format!("{apply} -R ../patch; {objects}"));
    assert_eq!(backwards, world.output(&format!("git read-tree {start}; {objects}")), "{}", patch.text);
    span
}

#[test]
fn every_kind_of_change_is_in_a_patch_and_nothing_ignored() {
    let world = World::new(
        r#"git init -q; printf '*.log\n' > .gitignore; seq 50 > long; printf 'a\rb\r\nc' > ends; touch empty mode kept.log
           head -c 300 /dev/urandom > binary; printf 'caf\351\n' > latin; ln -s long link; git add -f kept.log"#,
    );
    let script = r#"seq 50 | sed '/^7$/d; s/^30$/x/' > long; printf 'a\rb\r\nd' > ends; rm empty link; chmod +x mode
                    echo 1 | tee link 'a b' 'é"' new.log kept.log >> latin; head -c 99 /dev/urandom > binary; touch blank"#;
    let span = check(&world, || world.sh(script));
    let expected = ["a b", "binary", "blank", "empty", "ends", "kept.log", "latin", "link", "long", "mode", "é\""];
    assert_eq!(names(&changed(&world.store, &[span]).unwrap()), expected);
}

#[test]
fn random_changes_apply_both_ways() {
    let world = World::new("git init -q");
    for seed in 0..12 {
        let mut random = Rng::with_seed(seed);
        check(&world, || {
            change(&world.work, &mut random, 10);
            let text: String = (0..60).filter(|_| random.u8(..9) > 0).map(|line| format!("{}\n", line % 7)).collect();
            fs::write(world.work.join("text"), text).unwrap();
        });
    }
}

#[test]
fn a_file_is_left_out_if_its_patch_would_show_a_secret() {
    let world = World::new("(echo hunter2; seq 20) | tee near far > /dev/null; printf 'hunter2\\0' > binary");
    let span = world.span("echo more >> far; echo hunter2 > near; rm binary");
    let patch = patch(&world.store, &[span], |shown| shown.contains("hunter2")).unwrap();
    assert_eq!(names(patch.left_out.iter().map(|each| &each.path)), ["binary", "near"]);
    assert!(patch.left_out.iter().all(|each| each.reason == Reason::Secret) && patch.text.contains("+more"));
}

#[test]
fn what_someone_else_wrote_between_two_spans_is_not_in_the_patch() {
    let world = World::new("git init -q; seq 30 > file");
    let edit = |script: &str| format!("sed '{script}' file > new; mv new file");
    let first = world.span(&edit("s/^2$/two/; s/^20$/twenty/"));
    world.sh(&edit("s/^10$/mine/; s/^twenty$/also mine/"));
    let patch = patch(&world.store, &[first, world.span(&edit("/^28$/d"))], |_| false).unwrap();
    fs::write(world.top.path().join("patch"), &patch.text).unwrap();
    let expected = world.output("seq 30 | sed 's/^10$/mine/; s/^20$/also mine/'");
    assert_eq!(world.output("git apply -R ../patch; cat file"), expected);
}

#[test]
fn what_a_shared_snapshot_left_out_has_not_changed_in_its_copy() {
    let world = World::new("echo a-long-secret > config; touch other");
    let options = Options::new().secrets(["a-long-secret".to_owned()]);
    let (before, copy) = (take(&world.store, &world.work, &options).unwrap(), world.top.path().join("copy"));
    write_out(&world.store, before, &copy).unwrap();
    world.sh("echo 1 > ../copy/other");
    let span = (before, take(&world.store, &copy, &options).unwrap());
    assert_eq!(names(&changed(&world.store, &[span]).unwrap()), ["other"]);
}
