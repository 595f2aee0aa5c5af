//! Memory, processes, and what a command can do to the kernel and to its neighbours.

use std::process::Command;

use crate::world::{Kind, World, eventually, nap, napping};

on!([namespaces, landlock, older_landlock, container]:
    a_command_that_takes_too_much_memory_is_killed_and_told,
    too_many_processes_are_killed_and_the_next_command_works,
    the_hosts_processes_and_risky_system_calls_are_out_of_reach,
);

async fn a_command_that_takes_too_much_memory_is_killed_and_told(kind: Kind) {
    let mut world = World::new(kind);
    world.keys.memory_mb = Some(60);
    let inside = world.start().await;
    // Reserving addresses, as V8 and the JVM do, is not taking memory.
    let hold = |megabytes, seconds| {
        format!(
            "python3 -c 'import mmap, time; m = mmap.mmap(-1, 1 << 31); x = b\"x\" * ({megabytes} << 20); time.sleep({seconds})'"
        )
    };
    let ran = inside.run(&hold(100, 60.0)).await;
    assert!(ran.code == 137 && ran.facts.contains("for memory") && ran.facts.contains("memory_mb"), "{ran:?}");
    inside.ok(&hold(10, 0.25)).await;
}

async fn too_many_processes_are_killed_and_the_next_command_works(kind: Kind) {
    let (mut world, nap) = (World::new(kind), nap());
    world.keys.processes = Some(20);
    let inside = world.start().await;
    let ran = inside.run(&format!("for i in $(seq 60); do sleep {nap} & done; wait")).await;
    assert!(ran.code != 0 && ran.facts.contains("`processes`"), "{ran:?}");
    // At once, so that it would be caught by a killing that was not over.
    inside.ok("for i in $(seq 10); do sleep 0.25 & done; wait").await;
    eventually(|| napping(&nap) == 0).await;
}

async fn the_hosts_processes_and_risky_system_calls_are_out_of_reach(kind: Kind) {
    let world = World::new(kind);
    let mut neighbour = Command::new("sleep").arg(nap()).env("CLOUD_TOKEN", "x").spawn().unwrap();
    let (signal, spy) =
        (format!("kill -0 {}", neighbour.id()), format!("grep -q CLOUD_TOKEN /proc/{}/environ", neighbour.id()));
    let call = |number: i64, arguments| {
        format!("python3 -c 'import ctypes; exit(ctypes.CDLL(None).syscall({number}, {arguments}) < 0)'")
    };
    let keyring = call(libc::SYS_keyctl, "0, ctypes.c_long(-2), 1");
    let tries = [spy.as_str(), "unshare --user true", &keyring];
    world.unconfined(&format!("{signal} && {}", tries.join(" && ")));

    let inside = world.start().await;
    inside.fails(&tries).await;
    inside
        .fails(&[
            "ls /proc/$PPID/fd/ > /dev/null && readlink /proc/$PPID/fd/0",
            "grep '^Cap[EP].*[1-9a-f]$' /proc/self/status",
        ])
        .await;
    inside.fails(&[&signal]).await;
    neighbour.kill().and_then(|()| neighbour.wait()).unwrap();

    assert!(inside.run("kill -9 $PPID; sleep 0.1").await.facts.contains("was killed"));
    inside.ok("kill $PPID; true").await;
}

#[tokio::test]
async fn the_diagnosis_comes_from_a_sandbox_that_really_ran() {
    let diagnosis = hame_sandbox::diagnose().await;
    assert!(diagnosis.mechanism.as_ref().is_some_and(|mechanism| mechanism.starts_with("namespaces")), "{diagnosis:?}");
    let missing: Vec<_> = diagnosis.findings.iter().filter(|finding| !finding.enforced).collect();
    assert!(matches!(missing[..], [only] if only.guarantee.contains("hard total for memory")), "{missing:?}");
}

/// The engine is a script that plays Docker, and fails with the options that it was given.
#[tokio::test]
async fn under_rootless_docker_the_containers_root_is_the_user() {
    for (reported, rootless) in
        [(r#""name=seccomp,profile=builtin","name=rootless""#, true), (r#""name=apparmor""#, false)]
    {
        let mut world = World::new(Kind::Namespaces);
        // Only now, so that no real engine is prepared.
        world.kind = Kind::Container;
        world.put(
            "script",
            &format!("#!/bin/sh\n[ $1 = info ] && echo '[{reported}]' && exit\necho \"$@\" >&2; exit 1"),
        );
        world.unconfined("install script ../docker");
        world.set("HAME_CONTAINER_ENGINE", world.top.join("docker"));
        let own = format!("--user={}:{} ", rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let refusal = world.refusal().await;
        assert!(refusal.contains(if rootless { "--user=0:0 " } else { &own }), "{refusal}");
    }
}
