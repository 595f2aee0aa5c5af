//! The person's file modes, terminals, shared memory and processes are out of reach, while the sandbox's own work.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};

use crate::world::{Kind, World, eventually, nap, napping};

on!([namespaces, landlock, older_landlock]:
    attributes_change_inside_and_never_outside,
    only_the_sandboxs_own_terminals_open,
    only_the_sandboxs_own_shared_memory_is_used_and_none_is_left,
    only_the_sandboxs_own_processes_are_seen_and_signalled,
);

fn python(code: &str) -> String {
    format!("python3 -c \"import ctypes, fcntl, os, pty, resource, signal; c = ctypes.CDLL(None); {code}\"")
}

fn lines(lines: &[String]) -> Vec<&str> {
    lines.iter().map(String::as_str).collect()
}

async fn attributes_change_inside_and_never_outside(kind: Kind) {
    let mut world = World::new(kind);
    let key = world.put("../home/key", "private");
    let data = world.put("../data/set", "rows");
    world.keys.read.push(world.top.join("data"));
    world.put("own", "");
    world.unconfined("chmod 600 ../home/key ../data/set && ln -s ../home/key link");
    let changes = |path: &str| {
        [
            format!("chmod 644 {path}"),
            format!("chgrp $(id -g) {path}"),
            format!("touch -c -d @5 {path} && [ $(stat -Lc %Y {path}) = 5 ]"),
            python(&format!("os.chmod(os.open('{path}', os.O_RDONLY), 0o755)")),
            python(&format!("os.chmod('/proc/self/fd/%d' % os.open('{path}', os.O_PATH), 0o750)")),
            python(&format!("os.utime('{path}', (7, 8.5))")),
            python(&format!("os.setxattr('{path}', 'user.a', b'b'); os.removexattr('{path}', 'user.a')")),
        ]
    };
    let state = |path: &Path| {
        path.metadata().map(|file| (file.permissions().mode() & 0o777, file.mtime(), file.mtime_nsec())).unwrap()
    };
    let before = [state(&key), state(&data)];

    let inside = world.start().await;
    inside.fails(&lines(&changes("link"))).await;
    inside.fails(&lines(&changes("../data/set"))).await;
    assert_eq!([state(&key), state(&data)], before);
    assert_eq!(inside.ok(&format!("mkdir d && cd d && {}", changes("../own").join(" && "))).await, "");
    inside.ok("touch -h -d @9 link && chown -h $(id -u) link && cp -a own link d && tar c d | tar xp -C ~").await;
    assert_eq!((state(&key), world.workspace.join("link").symlink_metadata().unwrap().mtime()), (before[0], 9));
    assert!(inside.run("chmod 600 absent").await.output.contains("No such file"));

    world.unconfined(&changes("link").join(" && "));
    assert_eq!([state(&key), state(&world.workspace.join("own"))], [(0o750, 8, 500_000_000); 2]);
}

async fn only_the_sandboxs_own_terminals_open(kind: Kind) {
    let world = World::new(kind);
    let inside = world.start().await;
    inside
        .ok(&python(
            "m, s = pty.openpty(); os.write(os.open(os.ttyname(s), os.O_RDWR), b'x'); assert os.read(m, 1) == b'x'",
        ))
        .await;
    let nested =
        inside.ok("script -qec 'echo a > /dev/stdout && echo b > /dev/tty && echo c > $(tty)' /dev/null").await;
    assert_eq!(Vec::from_iter(nested.split_whitespace()), ["a", "b", "c"]);

    // Most likely with a number that the sandbox has just used.
    let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&keyboard).unwrap();
    rustix::io::write(&keyboard, b"typed\n").unwrap();
    let terminal = ptsname(&keyboard, Vec::new()).unwrap().into_string().unwrap();
    let tries =
        [format!("head -1 {terminal}"), format!("cd /dev && echo > ..{terminal}"), format!("chmod 620 {terminal}")];
    inside.fails(&lines(&tries)).await;
    assert_eq!(world.unconfined(&tries.join(" && ")), "typed\n");
}

async fn only_the_sandboxs_own_shared_memory_is_used_and_none_is_left(kind: Kind) {
    let world = World::new(kind);
    let file = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let theirs = file.path().display();
    let key = fastrand::i32(1..i32::MAX - 1);
    let id = world.unconfined(&python(&format!("print(c.shmget({key}, 9, 0o1600), end='')")));
    let tries = [
        format!("cat {theirs}"),
        format!("chmod 600 {theirs}"),
        format!("ln {theirs} {theirs}.link && rm {theirs}.link"),
        format!("rm {theirs}"),
        python(&format!("assert c.shmget({key}, 0, 0) == {id}")),
        python(&format!("assert c.shmat({id}, None, 0) != -1")),
        format!("ipcrm -m {id}"),
    ];
    let inside = world.start().await;
    inside.fails(&lines(&tries)).await;
    world.unconfined(&tries.join(" && "));

    let own = format!("{theirs}.own");
    inside.ok(&format!("echo a > {own} && echo b >> {own} && chmod 600 {own}")).await;
    inside.ok(&python(&format!("assert c.shmat(c.shmget({key}, 9, 0o1600), None, 0) != -1"))).await;
    inside.ok("python3 -c 'from multiprocessing import Lock, shared_memory as m; Lock(); m.SharedMemory(create=True, size=9).unlink()'").await;
    assert_eq!(
        inside.ok(&format!("cat {own} && {}", python(&format!("assert c.shmget({key}, 0, 0) >= 0")))).await,
        "a\nb\n"
    );
    drop(inside);
    let has_key = || std::fs::read_to_string("/proc/sysvipc/shm").unwrap().contains(&format!("{key} "));
    eventually(|| !Path::new(&own).exists() && !has_key()).await;
}

async fn only_the_sandboxs_own_processes_are_seen_and_signalled(kind: Kind) {
    let world = World::new(kind);
    let theirs = nap();
    let mut neighbour = Command::new("sleep").arg(&theirs).process_group(0).spawn().unwrap();
    let tries = |id: &str| {
        [
            format!("grep -q sleep /proc/{id}/cmdline"),
            format!("cd /proc/{id}/task/{id} && grep -q sleep cmdline"),
            format!("cat /proc/sys/../{id}/cmdline"),
            format!("readlink /proc/{id}/fd/0"),
            format!("kill -CONT {id}"),
            format!("kill -CONT -- -{id}"),
            format!("renice -n 19 -p {id}"),
            python(&format!("resource.prlimit({id}, resource.RLIMIT_CORE, (0, 0))")),
            python(&format!("os.sched_setaffinity({id}, os.sched_getaffinity(0))")),
        ]
    };
    let id = neighbour.id().to_string();
    world.unconfined(&tries(&id).join(" && "));
    let inside = world.start().await;
    inside.fails(&lines(&tries(&id))).await;
    inside.fails(&[&python(&format!("signal.pidfd_send_signal(os.pidfd_open({id}), signal.SIGCONT)"))]).await;
    assert!(inside.read(format!("/proc/{id}/cmdline")).await.is_err());
    // psutil lists `/proc`, and stops at any other error for a process whose folder is there.
    if kind.is_supervised() {
        assert!(inside.run(&format!("cat /proc/{id}/stat")).await.output.contains("No such process"));
    }
    assert!(!inside.ok("ps -ef").await.contains(&theirs));
    neighbour.kill().and_then(|()| neighbour.wait()).unwrap();

    // What an earlier command left running is the sandbox's own.
    let own = nap();
    let id = inside.ok(&format!("setsid sleep {own} & printf $!")).await;
    eventually(|| napping(&own) == 1).await;
    let own_tries = tries(&id).into_iter().filter(|line| !line.contains(".."));
    inside.ok(&Vec::from_iter(own_tries).join(" && ")).await;
    inside.ok("grep -q grep /proc/self/cmdline && cat /proc/cpuinfo /proc/mounts /proc/thread-self/stat /proc/self/exe > /dev/null").await;
    assert!(inside.ok("ps -ef").await.contains(&own));
    inside.ok(&format!("kill {id}")).await;
    eventually(|| napping(&own) == 0).await;
}
