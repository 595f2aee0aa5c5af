//! A refusal by the sandbox comes with its cause and a remedy, and no other error does.

use tokio::io::AsyncReadExt;

use crate::site::{Site, hello};
use crate::world::{Kind, World};

on!([namespaces, landlock, older_landlock]:
    each_refusal_is_told_with_a_remedy,
    an_error_that_would_happen_outside_too_gets_no_line,
    file_tools_and_long_lived_programs_are_told_too,
);
on!([namespaces, landlock, container]: a_read_only_session_says_so);

async fn each_refusal_is_told_with_a_remedy(kind: Kind) {
    let mut world = World::new(kind);
    let site = Site::plain(hello);
    let key = world.put("../home/.ssh/key", "private");
    let data = world.put("../my data/set", "rows");
    world.put(".env", "private");
    world.put("push.sh", "kept");
    world.needs.protected.push(world.workspace.join("push.sh"));
    world.keys.read.push(world.top.join("my data"));
    let (key, data) = (key.display(), data.display());
    let local = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut cases = vec![
        (format!("cat {key}"), "`read` or `write`"),
        (format!("ln -sf {key} link && cat link"), "link is outside the sandbox"),
        (format!("python3 -c 'open(\"{key}\")'"), "key is outside the sandbox"),
        (format!("touch '{data}' '{data}2' 2>&1 | tail"), "`write` in [sandbox]"),
        (format!("chmod 600 '{data}'"), "`write` in [sandbox]"),
        (format!("seq 100000; python3 -c 'open(\"{data}\", \"a\")'"), "set is read-only"),
        (format!("curl -sS {}", site.url), "to `network`"),
        (format!("curl -sS -m 1 http://{} || [ $? = 28 ]", local.local_addr().unwrap()), "`network = \"open\"`"),
        ("unshare --user true".to_owned(), "no privileges"),
    ];
    if kind.is_supervised() {
        let name = format!("/tmp/hame-test-{}", fastrand::u64(..));
        cases.push((format!("echo > {name} && rm {name}"), "$TMPDIR"));
        cases.push((format!("mkdir {name} && rmdir {name}"), "$TMPDIR"));
    } else {
        world.keys.hide.push(".env");
        cases.push(("cat .env".to_owned(), "hides .env"));
        cases.push(("echo >> push.sh".to_owned(), "Ask the user to change it"));
        cases.push(("mv push.sh other && mv other push.sh".to_owned(), "Copy instead"));
    }
    for (line, _) in &cases {
        world.unconfined(line);
    }
    let inside = world.start().await;
    for (line, remedy) in cases {
        let ran = inside.run(&line).await;
        assert!(ran.facts.contains(remedy) && ran.facts.lines().count() <= 2, "{line}: {}", ran.facts);
    }
}

async fn an_error_that_would_happen_outside_too_gets_no_line(kind: Kind) {
    let world = World::new(kind);
    world.put("script", "true");
    world.put("log", "open /srv/app/config: no such file or directory\n");
    let inside = world.start().await;
    for line in [
        "./script",
        "cat absent src/absent /usr/absent ${TMPDIR:-/tmp}/absent",
        "/usr/bin/python3 absent.py",
        "touch locked && chmod 0 locked && /bin/cat locked",
        "cat log",
        "echo 'git@example.com: Permission denied (publickey).'; exit 1",
    ] {
        assert_eq!(inside.run(line).await.facts, "", "{line}");
    }
}

async fn file_tools_and_long_lived_programs_are_told_too(kind: Kind) {
    let mut world = World::new(kind);
    let key = world.put("../home/key", "private");
    let data = world.put("../data/set", "rows");
    world.keys.read.push(world.top.join("data"));
    let inside = world.start().await;
    assert!(inside.read(&key).await.unwrap_err().to_string().contains("outside the sandbox"));
    assert!(inside.write(&data, "x").await.unwrap_err().to_string().contains("`write` in [sandbox]"));

    let mut process = inside.0.spawn(vec!["cat".into(), key.display().to_string()]).await.unwrap();
    let mut printed = String::new();
    let (ending, _) = tokio::join!(process.ending, process.stderr.read_to_string(&mut printed));
    assert!(
        printed.starts_with("cat: ") && ending.unwrap().facts.concat().contains("outside the sandbox"),
        "{printed}"
    );
}

async fn a_read_only_session_says_so(kind: Kind) {
    let mut world = World::new(kind);
    world.put("notes", "kept");
    world.needs.read_only = true;
    let inside = world.start().await;
    for line in ["rm notes", "echo > new", "mkdir new"] {
        let ran = inside.run(line).await;
        assert!(ran.facts.contains("session read-only"), "{ran:?}");
    }
}
