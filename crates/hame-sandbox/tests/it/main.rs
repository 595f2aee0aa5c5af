//! Real sandboxes of every kind, each test with a home, files and servers of its own.

#![cfg(helper)]

/// Makes a module of tests out of each `async fn(Kind)` named, with one test for each kind.
macro_rules! on {
    ($kinds:tt: $($behaviour:ident),+ $(,)?) => { $(on!(@module $behaviour $kinds);)+ };
    (@module $behaviour:ident [$($name:ident),+]) => {
        mod $behaviour {
            $(
                #[tokio::test]
                async fn $name() {
                    if let Some(kind) = crate::world::Kind::named(stringify!($name)) {
                        super::$behaviour(kind).await;
                    }
                }
            )+
        }
    };
}

mod every_kind;
mod files;
mod git;
mod limits;
mod loopback;
mod neighbours;
mod network;
mod protected;
mod refusals;
mod site;
mod workloads;
mod world;

use std::os::unix::process::CommandExt;
use std::process::Command;

/// Root and an ordinary user meet different rules in the kernel.
#[test]
fn everything_holds_for_an_ordinary_user_too() {
    const NOBODY: u32 = 65_534;
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let mut tests = Command::new("/proc/self/exe");
    // Containers for a user who is not root need a range of ids, which `nobody` lacks.
    tests
        .args(["--skip", "::container", "--skip", "inside_a_container", "--skip", "::hosted", "--skip", "::unconfined"])
        .uid(NOBODY)
        .gid(NOBODY);
    let output = tests.env_clear().envs(std::env::var("CI").map(|ci| ("CI", ci))).current_dir("/").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("::landlock ... ok"), "{printed}");
}

/// The default profile of a container engine forbids namespaces, and some calls that a supervisor might want.
#[test]
fn the_supervisor_works_inside_a_container() {
    let Some(kind) = world::Kind::named("container") else { return };
    let world = world::World::new(kind);
    let tests = std::env::current_exe().unwrap();
    let printed = world.unconfined(&format!(
        "podman run --rm --network=none -v /usr:/usr:ro -v '{}':/tests:ro {} /tests loopback:: neighbours:: --skip ::namespaces",
        tests.display(),
        world::IMAGE
    ));
    assert!(printed.contains("::older_landlock ... ok"), "{printed}");
}
