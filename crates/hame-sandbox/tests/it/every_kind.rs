//! What every kind of sandbox does alike, a user's own included.

use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hame_sandbox::{Command, EntryKind, Stream};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::world::{Kind, World, eventually, nap, napping};

on!([namespaces, landlock, older_landlock, container, unconfined, hosted]:
    a_command_gets_its_input_and_gives_both_streams_and_its_code,
    background_work_outlives_its_command_and_a_cancelled_one_but_not_the_sandbox,
    files_are_read_written_resolved_and_listed,
);
on!([namespaces, landlock, older_landlock, container, unconfined]: a_long_lived_program_converses_and_ends_when_dropped);

async fn a_command_gets_its_input_and_gives_both_streams_and_its_code(kind: Kind) {
    let mut world = World::new(kind);
    world.set("CLOUD_TOKEN", "of the host");
    world.set("RUST_LOG", "debug");
    world.keys.env.push("RUST_LOG");
    let inside = world.start().await;

    let (input, mut streams) = (b"\xff\0 line\n".repeat(100_000), [Vec::<u8>::new(), Vec::new()]);
    let command = Command::new(["sh", "-c", "cat; pwd >&2; exit 7"]).stdin(input.clone());
    let mut collect = |stream, bytes: &[u8]| streams[usize::from(stream == Stream::Stderr)].extend(bytes);
    assert_eq!(inside.0.exec(command, &mut collect).await.unwrap().code, 7);
    assert!(streams == [input, format!("{}\n", world.workspace.display()).into_bytes()]);

    assert_eq!(inside.run("kill -TERM 0").await.code, 143);
    assert_eq!(inside.ok("cat; yes | head -1; read -r line < /dev/tty || true").await.lines().next(), Some("y"));
    assert_eq!(inside.ok("echo $RUST_LOG$CLOUD_TOKEN $PAGER").await, "debug cat\n");
    for (argv, remedy) in
        [(vec!["no-such-program"], "not found"), (vec!["true", &"x".repeat(200_000)], "too long"), (vec![], "empty")]
    {
        let error = inside.0.exec(Command::new(argv), &mut |_, _| {}).await.unwrap_err();
        assert!(error.to_string().contains(remedy), "{error}");
    }
}

async fn background_work_outlives_its_command_and_a_cancelled_one_but_not_the_sandbox(kind: Kind) {
    let (world, kept, cancelled) = (World::new(kind), nap(), nap());
    let inside = world.start().await;
    // It logs to the pipes of a command that has ended, as a server would.
    inside.ok(&format!("(until [ -e go ]; do sleep 0.02; done; seq 100000 && exec sleep {kept}) &")).await;
    world.put("go", "");
    eventually(|| napping(&kept) == 1).await;

    let stubborn = format!("trap '' TERM; setsid sleep {cancelled} & (sleep {cancelled} &); sleep {cancelled}; :");
    tokio::select! {
        ran = inside.run(&stubborn) => panic!("{ran:?}"),
        () = eventually(|| napping(&cancelled) == 3) => {}
    }
    inside.0.settle().await;
    assert!(napping(&cancelled) == 0 || matches!(kind, Kind::Unconfined | Kind::Hosted));
    eventually(|| napping(&cancelled) == 0).await;
    assert_eq!((inside.ok("echo alive").await.as_str(), napping(&kept)), ("alive\n", 1));
    drop(inside);
    eventually(|| napping(&kept) == 0).await;
}

async fn files_are_read_written_resolved_and_listed(kind: Kind) {
    let world = World::new(kind);
    world.unconfined(
        "echo old > run.sh; chmod 750 run.sh; ln -s run.sh link; ln -s new/er ahead; ln -s loop loop; mkfifo pipe",
    );
    let inside = world.start().await;

    inside.write("link", "changed").await.unwrap();
    inside.write("new dir/-ü $(x).txt", "made").await.unwrap();
    assert_eq!(
        (world.get("run.sh").unwrap(), inside.read("new dir/-ü $(x).txt").await.unwrap()),
        ("changed".into(), "made".into())
    );
    assert_eq!(world.workspace.join("run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert_eq!(inside.0.read(&world.workspace.join("link"), 4).await.unwrap(), b"chan");

    if kind != Kind::Hosted {
        std::fs::hard_link(world.workspace.join("run.sh"), world.top.join("twin")).unwrap();
        inside.write("run.sh", "both").await.unwrap();
        assert_eq!(world.get("../twin").unwrap(), "both");
    }

    for (path, why) in
        [("absent", ErrorKind::NotFound), ("new dir", ErrorKind::IsADirectory), ("pipe", ErrorKind::InvalidInput)]
    {
        assert_eq!(inside.read(path).await.unwrap_err().kind(), why, "{path}");
    }
    for path in ["new dir", "pipe", "loop", "run.sh/under"] {
        assert!(inside.write(path, "x").await.is_err(), "{path}");
    }
    for (path, end) in [("link", "run.sh"), ("ahead/../x", "new/x"), ("./a/../link", "run.sh")] {
        assert_eq!(inside.0.resolve(Path::new(path)).await.unwrap(), world.workspace.join(end));
    }

    let mut entries: Vec<_> = inside.0.list(Path::new(".")).await.unwrap();
    entries.sort_by(|one, other| one.name.cmp(&other.name));
    let kinds: Vec<_> = entries.iter().map(|entry| entry.kind).collect();
    use EntryKind::{File, Folder, Link, Other};
    assert_eq!(kinds, [Link, Link, Link, Folder, Other, File], "{entries:?}");
    assert_eq!(inside.0.list(Path::new("run.sh")).await.unwrap_err().kind(), ErrorKind::NotADirectory);
}

async fn a_long_lived_program_converses_and_ends_when_dropped(kind: Kind) {
    let (world, nap) = (World::new(kind), nap());
    let inside = world.start().await;
    let script = format!("read -r word; echo got $word; sleep {nap}");
    let mut process = inside.0.spawn(vec!["sh".into(), "-c".into(), script]).await.unwrap();
    process.stdin.write_all(b"this\n").await.unwrap();
    assert_eq!(BufReader::new(process.stdout).lines().next_line().await.unwrap().unwrap(), "got this");
    eventually(|| napping(&nap) == 1).await;
    drop(process.ending);
    eventually(|| napping(&nap) == 0).await;
}

on!([namespaces, landlock, older_landlock, container, unconfined]: nothing_outlives_a_host_that_is_killed);

/// The test starts a copy of itself to be the host.
async fn nothing_outlives_a_host_that_is_killed(kind: Kind) {
    if let Ok(nap) = std::env::var("HOST_OF_NAP") {
        let world = World::new(kind);
        world.start().await.run(&format!("sleep {nap} & sleep {nap}; :")).await;
        return;
    }
    let (nap, folder) = (nap(), tempfile::tempdir().unwrap());
    let mut host = std::process::Command::new("/proc/self/exe");
    host.args(["--exact", std::thread::current().name().unwrap()])
        .env("HOST_OF_NAP", &nap)
        .env("TMPDIR", folder.path());
    let mut host = host.stdout(std::process::Stdio::null()).spawn().unwrap();
    eventually(|| napping(&nap) == 2).await;
    host.kill().and_then(|()| host.wait()).unwrap();
    eventually(|| napping(&nap) == 0).await;
}
