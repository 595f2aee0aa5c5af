//! Random trees and random changes, from fixed seeds.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use fastrand::Rng;
use hame_snapshot::Report;

use crate::world::{World, picture};

/// Few names, so that changes often meet. Only Linux takes a name that is not UTF-8.
const NAMES: [&[u8]; 5] =
    [b"a", b"a.b", b".dot", b"new\nline *", if cfg!(target_os = "linux") { b"\xff\xfe" } else { b"e" }];

pub fn change(root: &Path, random: &mut Rng, times: usize) {
    for _ in 0..times {
        let name = |random: &mut Rng| OsStr::from_bytes(NAMES[random.usize(..NAMES.len())]);
        let mut path = root.join(name(random));
        while path.symlink_metadata().is_ok_and(|about| about.is_dir()) && random.u8(..5) > 0 {
            path.push(name(random));
        }
        let action = random.u8(..9);
        match path.symlink_metadata() {
            Ok(about) if action == 0 && !about.is_symlink() => {
                fs::set_permissions(&path, fs::Permissions::from_mode(0o700 | random.u32(..0o100))).unwrap();
                continue;
            }
            Ok(_) if action == 1 => {
                // A move onto something of another kind fails, which is as good a case as any.
                let _ = fs::rename(&path, root.join(name(random)));
                continue;
            }
            Ok(about) if about.is_dir() => fs::remove_dir_all(&path).unwrap(),
            Ok(about) if about.is_file() && action == 2 => {}
            Ok(_) => fs::remove_file(&path).unwrap(),
            Err(_) => {}
        }
        match action {
            0..4 => fs::write(&path, vec![random.u8(..3); random.usize(..3)]).unwrap(),
            4..7 => fs::create_dir(&path).unwrap(),
            7 => symlink(name(random), &path).unwrap(),
            _ => {}
        }
    }
}

#[test]
fn undoing_turn_after_turn_restores_each_state_exactly() {
    let world = World::new("");
    for seed in 0..25 {
        let mut random = Rng::with_seed(seed);
        change(&world.work, &mut random, 40);
        let mut turns = Vec::new();
        for _ in 0..3 {
            let (start, mut spans) = (picture(&world.work), Vec::new());
            for _ in 0..random.usize(1..4) {
                let before = world.take();
                change(&world.work, &mut random, 8);
                spans.push((before, world.take()));
            }
            turns.push((start, spans));
        }
        for (start, spans) in turns.into_iter().rev() {
            let report = world.undo(&spans);
            assert_eq!(picture(&world.work), start, "seed {seed}");
            assert!(report.kept.is_empty() && report.unrestored.is_empty(), "seed {seed}: {report:?}");
            assert_eq!(world.undo(&spans), Report::default(), "seed {seed}");
        }
    }
}

#[test]
fn no_file_that_the_user_wrote_afterwards_is_lost() {
    let world = World::new("");
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        change(&world.work, &mut random, 30);
        let before = world.take();
        change(&world.work, &mut random, 10);
        let (after, left) = (world.take(), picture(&world.work));
        change(&world.work, &mut random, 6);
        let mut theirs = picture(&world.work);
        theirs.retain(|path, now| left.get(path) != Some(now) && now.0 & 0o170000 != 0o040000);
        world.undo(&[(before, after)]);
        let end = picture(&world.work);
        assert!(theirs.iter().all(|(path, state)| end.get(path) == Some(state)), "seed {seed}");
    }
}

#[test]
fn any_folder_is_written_out_as_it_was() {
    let world = World::new("");
    for seed in 0..25 {
        change(&world.work, &mut Rng::with_seed(seed), 15);
        assert_eq!(world.contents(world.take()), picture(&world.work), "seed {seed}");
    }
}
