//! Which of the host's files a sandbox sees.

use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::world::{GIT, Kind, World};

on!([namespaces, landlock, older_landlock, container]:
    outside_the_workspace_only_what_is_granted_can_be_read_or_written,
    the_home_is_private_with_an_identity_and_caches_but_no_tokens,
    a_read_only_session_changes_nothing_but_its_private_folders,
    a_linked_worktree_can_commit_but_a_forged_one_gets_nothing,
);
on!([namespaces, container]: a_hidden_file_stays_hidden_even_when_the_host_replaces_it, hames_state_is_hidden_but_for_a_skill_in_it);
on!([namespaces, landlock, older_landlock]: toolchains_are_read_only_and_system_secrets_unreadable, a_home_as_the_workspace_must_be_forced);

async fn outside_the_workspace_only_what_is_granted_can_be_read_or_written(kind: Kind) {
    let mut world = World::new(kind);
    let key = world.put("../home/.ssh/key", "private");
    let (data, out) = (world.put("../home/data/set", "rows"), world.put("../home/out,put/old", ""));
    world.keys.read.push("~/data".into());
    world.keys.write.push("~/out,put".into());
    let _agent = UnixListener::bind(world.top.join("agent")).unwrap();
    let connect =
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{}/agent\")'", world.top.display());
    assert_eq!(world.unconfined(&format!("ln -s {} link && {connect} && cat link", key.display())), "private");

    let inside = world.start().await;
    let (key_name, data_name) = (key.display(), data.display());
    inside.fails(&["cat link", &format!("cat {key_name}"), &format!("ln {key_name} hard"), &connect]).await;
    inside.fails(&[&format!("echo x > {data_name}"), &format!("rm {data_name}"), "touch /usr/planted"]).await;
    inside.run("echo x > link; echo x > ../planted").await;
    for path in [Path::new("link"), Path::new("../home/.ssh/key"), &key] {
        assert!(inside.read(path).await.is_err(), "{path:?}");
        let _ = inside.write(path, "x").await;
        let _ = inside.run(&format!("rm -f {key_name}")).await;
    }
    assert!(inside.write(&data, "x").await.is_err());
    inside.write(&out, &inside.read(&data).await.unwrap()).await.unwrap();
    assert_eq!([world.get("link").unwrap(), world.get("../home/out,put/old").unwrap()], ["private", "rows"]);
    assert!(!world.has("../planted"));

    world.keys.read.push("~/absent".into());
    assert!(world.refusal().await.contains("`read` names"));
}

async fn the_home_is_private_with_an_identity_and_caches_but_no_tokens(kind: Kind) {
    let mut world = World::new(kind);
    world.put("../home/.gitconfig", "[user]\nname = Test\n[include]\npath = ~/more\n[http]\nextraHeader = TOKEN\n");
    world.put("../home/more", "[user]\r\nemail = test@example.com\r\n");
    world.put("../home/.npmrc", "registry=https://mirror/\n//mirror/:_authToken=TOKEN\n");
    world.put("../home/.cargo/credentials.toml", "TOKEN");
    world.set("PIP_INDEX_URL", "https://user:TOKEN@mirror/simple");
    world.needs.caches = Some(world.top.join("state/caches"));
    world.needs.hidden.push(world.top.join("state"));

    let first = world.start().await;
    let seen =
        first.ok("git config user.name; git config user.email; env; grep -Rh '' ~/.[a-z]*; touch ~/.cache/a ~/b").await;
    assert!(seen.starts_with("Test\ntest@example.com\n") && !seen.contains("TOKEN"), "{seen}");
    assert!(
        seen.contains("registry=https://mirror/") && seen.contains("PIP_INDEX_URL=https://mirror/simple"),
        "{seen}"
    );
    assert!(!world.has("../home/b") && !world.has("../home/.cache"));
    world.start().await.ok("[ -e ~/.cache/a ] && ! [ -e ~/b ]").await;
}

async fn a_read_only_session_changes_nothing_but_its_private_folders(kind: Kind) {
    let mut world = World::new(kind);
    world.repository();
    let granted = world.put("../out/old", "kept");
    world.keys.write.push(world.top.join("out"));
    world.needs.read_only = true;
    let inside = world.start().await;
    let changes = ["echo 2 > a", "touch new", "echo x > ../out/old", "rm a"];
    inside.fails(&changes).await;
    assert!(inside.write("a", "x").await.is_err() && inside.write(&granted, "x").await.is_err());
    assert_eq!(inside.ok("touch ~/x $(mktemp -d)/y && git status --short && cat a ../out/old").await, "1\nkept");
    world.unconfined(&changes.join(" && "));
}

async fn a_linked_worktree_can_commit_but_a_forged_one_gets_nothing(kind: Kind) {
    let mut world = World::new(kind);
    world.repository();
    world.unconfined("git worktree add -q ../linked && mkdir ../forged && cp ../linked/.git ../forged");
    world.workspace = world.top.join("linked");
    let inside = world.start().await;
    inside.ok(&format!("echo 2 > a && {GIT} commit -qam second")).await;
    inside.run("echo x > ../workspace/a").await;
    for file in [".git", "../workspace/.git/hooks/pre-commit", "../workspace/.git/worktrees/linked/commondir"] {
        let before = world.get(file);
        inside.run(&format!("echo . > {file}")).await;
        assert_eq!(world.get(file), before);
    }
    assert!(world.unconfined("git log --oneline").contains("second") && world.get("../workspace/a").unwrap() == "1\n");

    world.workspace = world.top.join("forged");
    world.unconfined("git log");
    world.start().await.fails(&["git log"]).await;
}

async fn a_hidden_file_stays_hidden_even_when_the_host_replaces_it(kind: Kind) {
    let mut world = World::new(kind);
    for name in [".env", "config/keys/a", "deep/down/b.pem", "real"] {
        world.put(name, "private");
    }
    world.unconfined("ln -s real alias; ln -s .env soft; cat soft");
    world.keys.hide = vec![".env", "config/keys", "*.pem", "alias", "later"];
    let inside = world.start().await;
    inside
        .fails(&["cat .env", "cat soft", "cat real", "cat config/keys/a", "cat deep/down/b.pem", "ln .env hard"])
        .await;
    inside.fails(&["mv .env moved", "rm .env", "chmod 644 .env", "mv config moved", "mv deep/down deep/moved"]).await;
    assert!(inside.write(".env", "x").await.is_err());

    world.unconfined("echo private > new && mv new .env && echo private > later");
    inside.fails(&["cat .env", "cat later"]).await;
    world.unconfined("echo private > new && mv new .env && sleep 0.1");
    for path in [".env", "soft", "later", "config/keys/a"] {
        assert_eq!(inside.read(path).await.unwrap_err().kind(), ErrorKind::PermissionDenied, "{path}");
    }
}

async fn hames_state_is_hidden_but_for_a_skill_in_it(kind: Kind) {
    let mut world = World::new(kind);
    world.put("state/sessions.db", "private");
    world.put("state/skills/triage/SKILL.md", "steps");
    world.needs.hidden.push(world.workspace.join("state"));
    world.start().await.fails(&["cat state/sessions.db", "mv state moved"]).await;

    world.needs.readable.push(world.workspace.join("state/skills/triage"));
    let inside = world.start().await;
    assert_eq!(inside.ok("cat state/skills/triage/SKILL.md").await, "steps");
    inside.fails(&["cat state/sessions.db", "touch state/x", "echo x > state/skills/triage/SKILL.md"]).await;
}

async fn toolchains_are_read_only_and_system_secrets_unreadable(kind: Kind) {
    let mut world = World::new(kind);
    world.put("../elsewhere/bin/tool", "#!/bin/sh\necho built");
    world.unconfined("chmod +x ../elsewhere/bin/tool && ln -s ../elsewhere ~/.local");
    world.set("PATH", format!("{}/.local/bin:/usr/bin:/bin", world.home.display()));
    if rustix::process::geteuid().is_root() {
        world.unconfined("head -c 0 /etc/shadow && [ -w /proc/sys/kernel/core_pattern ]");
    }
    let inside = world.start().await;
    assert_eq!(inside.ok("tool; ~/.local/bin/tool").await, "built\nbuilt\n");
    inside
        .fails(&["echo x > ~/.local/bin/tool", "head -c 0 /etc/shadow", "exec 3>> /proc/sys/kernel/core_pattern"])
        .await;
    assert!(inside.read("/etc/shadow").await.is_err() && inside.read("/etc/passwd").await.is_ok());
}

async fn a_home_as_the_workspace_must_be_forced(kind: Kind) {
    let mut world = World::new(kind);
    for workspace in ["/".into(), world.top.clone(), world.home.clone()] {
        world.workspace = workspace;
        assert!(world.refusal().await.contains("force = true"));
    }
    world.keys.force = true;
    world.start().await.ok("touch made ~/private").await;
    assert!(world.has("made") && !world.has("private"));
}

#[tokio::test]
async fn a_private_copy_gets_the_workspaces_hidden_and_protected_paths() {
    let mut world = World::new(Kind::Namespaces);
    world.put("../copy/.env", "private");
    world.put("../copy/push.sh", "push");
    world.keys.hide.push(".env");
    world.needs.protected.push(world.put("push.sh", "push"));
    world.needs.folder = Some(world.top.join("copy"));
    let inside = world.start().await;
    inside.fails(&["cat .env", "echo x > push.sh", "cat ../workspace/push.sh"]).await;
    assert_eq!(inside.0.root(), world.top.join("copy"));
}

#[tokio::test]
async fn a_guarantee_that_a_kind_lacks_is_an_error_with_a_remedy() {
    for kind in [Kind::Landlock, Kind::Unconfined] {
        let mut world = World::new(kind);
        world.keys.hide.push(".env");
        assert!(world.refusal().await.contains("cannot enforce `hide`"));
    }
    let mut world = World::new(Kind::Unconfined);
    world.keys.network.push("example.com".into());
    let refusal = world.refusal().await;
    assert!(refusal.contains("`network`") && refusal.contains("use kind = "), "{refusal}");
}

#[tokio::test]
async fn without_namespaces_ordinary_commands_leave_hames_state_in_the_workspace_alone() {
    let mut world = World::new(Kind::Landlock);
    world.repository();
    world.put("deep/state/sessions.db", "private");
    world.put("deep/state/skills/triage/SKILL.md", "steps");
    world.needs.hidden.push(world.workspace.join("deep/state"));
    world.needs.readable.push(world.workspace.join("deep/state/skills/triage"));
    let inside = world.start().await;
    assert!(inside.0.notices().concat().contains("HAME_HOME"));
    assert_eq!(inside.ok("ln -s deep/state link && cat link/skills/triage/SKILL.md").await, "steps");
    let tries =
        ["grep -R private .", "cat link/sessions.db", "cd deep/state && : > sessions.db", "ln link/sessions.db hard"];
    inside.fails(&tries).await;
    inside.fails(&["mv deep/state moved", "mv deep moved", "rm -rf deep", "git clean -fdxq && ! [ -e deep ]"]).await;
    assert_eq!(world.get("deep/state/sessions.db").unwrap(), "private");
    world.unconfined("grep -R private . && git clean -fdxq && ! [ -e deep ]");
}
