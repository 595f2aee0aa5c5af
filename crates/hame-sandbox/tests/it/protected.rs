//! What the host would execute later cannot be changed or planted.

use crate::world::{GIT, Kind, World, eventually};

on!([namespaces, container]: what_the_host_executes_is_read_only_and_commits_still_work, a_config_that_the_host_replaces_is_protected_again);
on!([namespaces, landlock, container]: a_planted_name_is_set_aside, a_repository_made_inside_works_but_starts_no_program);

async fn what_the_host_executes_is_read_only_and_commits_still_work(kind: Kind) {
    let mut world = World::new(kind);
    for name in [".envrc", ".vscode/tasks.json", ".mcp.json", "scripts/push.sh", "checks/pre-push"] {
        world.put(name, "kept");
    }
    world.repository();
    world.unconfined(&format!(
        "git clone -q . ../library && git -c protocol.file.allow=always submodule -q add {}/library vendor/library \
         && {GIT} commit -qm second && git config core.hooksPath checks && git init -q neighbour && echo neighbour > .gitignore",
        world.top.display()
    ));
    world.needs.protected.push(world.workspace.join("scripts/push.sh"));
    let inside = world.start().await;
    let files = ".git/config .git/hooks/pre-commit .git/modules/vendor/library/config .git/modules/vendor/library/hooks/pre-commit \
        vendor/library/.git neighbour/.git/config checks/pre-push .envrc .vscode/tasks.json .vscode/new .mcp.json scripts/push.sh";
    for file in files.split(' ') {
        inside.fails(&[&format!("echo >> {file}"), &format!("touch new && mv new {file}")]).await;
        assert!(inside.write(file, "").await.unwrap_err().to_string().contains("read-only"), "{file}");
    }
    inside
        .fails(&["git config core.pager x", "mv .git old", "mv .git/modules .git/old", "mv scripts old", "rm .envrc"])
        .await;
    inside.ok(&format!("echo 2 > a && touch scripts/other && git add . && {GIT} commit -qm third && git gc -q")).await;
    assert!(world.unconfined("git log --oneline").contains("third"));
    world.unconfined(&format!("for file in {files}; do echo >> $file || exit; done"));
}

async fn a_config_that_the_host_replaces_is_protected_again(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let inside = world.start().await;
    world.unconfined("git config a.b 1 && git config a.b 2 && echo mine > .envrc");
    inside.fails(&["echo >> .git/config", "echo >> .envrc"]).await;
    assert_eq!((inside.ok("git config a.b").await, world.get(".envrc").unwrap()), ("2\n".into(), "mine\n".into()));
}

async fn a_planted_name_is_set_aside(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let inside = world.start().await;
    assert!(inside.write(".vscode/tasks.json", "x").await.is_err());
    assert_eq!(world.unconfined("ls -A"), ".git\na\n");

    let ran = inside.run("echo x > .envrc; echo ../evil > .git/commondir; ln -s a .mcp.json; chmod 500 . .git").await;
    assert!(ran.facts.contains(".envrc.quarantined") && ran.facts.contains("commondir"), "{ran:?}");
    assert!(!world.has(".envrc") && !world.has(".git/commondir") && !world.has(".mcp.json"));
    assert_eq!(world.get(".envrc.quarantined").unwrap(), "x\n");

    inside.ok("chmod 700 . .git; (until [ -e go ]; do sleep 0.02; done; touch .envrc) &").await;
    world.put("go", "");
    eventually(|| world.has(".envrc")).await;
    drop(inside);
    assert!(!world.has(".envrc") && world.has(".envrc.quarantined-2"));
}

async fn a_repository_made_inside_works_but_starts_no_program(kind: Kind) {
    let world = World::new(kind);
    let inside = world.start().await;
    let lines =
        ["git init -q", "git config user.name A && git config user.email a@example.com", "git remote add origin ../x"];
    for line in lines.into_iter().chain(["git commit -qm a --allow-empty && git worktree add -q linked"]) {
        let ran = inside.run(line).await;
        assert_eq!((ran.code, ran.facts.as_str()), (0, ""), "{ran:?}");
    }
    let ran = inside
        .run("git config core.fsmonitor 'touch ran'; echo 'touch ran' > .git/hooks/pre-commit; chmod +x .git/hooks/*")
        .await;
    assert!(ran.facts.contains("config.quarantined") && ran.facts.contains("pre-commit.quarantined"), "{ran:?}");
    world.unconfined("git status && git commit -qm b --allow-empty && git remote get-url origin");
    assert!(!world.has("ran"));
    world.unconfined("mv .git/config.quarantined .git/config && git status && [ -e ran ]");
}

#[tokio::test]
async fn a_protected_link_can_be_neither_replaced_nor_written_through() {
    let mut world = World::new(Kind::Namespaces);
    world.put("configs/real.toml", "kept");
    world.unconfined("ln -s configs/real.toml hame.toml");
    world.needs.protected.push(world.workspace.join("hame.toml"));
    let inside = world.start().await;
    inside.fails(&["echo x > hame.toml", "rm hame.toml", "ln -sfn a hame.toml", "mv configs old"]).await;
    assert_eq!(inside.ok("cat hame.toml").await, "kept");
}

#[tokio::test]
async fn once_a_cancelled_command_has_died_what_is_new_is_the_users_again() {
    let world = World::new(Kind::Namespaces);
    let inside = world.start().await;
    tokio::select! {
        ran = inside.run("touch .envrc; sleep 120") => panic!("{ran:?}"),
        () = eventually(|| world.has(".envrc")) => {}
    }
    assert!(!world.has(".envrc"));
    for _ in 0..600 {
        world.put(".envrc", "mine");
        if inside.run("cat .envrc").await.output == "mine" {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    panic!("the user's file was still set aside");
}
