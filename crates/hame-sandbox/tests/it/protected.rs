//! Nothing that a command writes is executed by git, an editor or hame on the host.

use std::time::Duration;

use crate::world::{GIT, Kind, World, eventually};

on!([namespaces, landlock, container]:
    what_the_host_executes_stays_as_it_was_and_commits_still_work,
    what_the_user_changes_between_commands_is_theirs,
    a_planted_name_is_set_aside,
    a_repository_made_inside_works_but_starts_no_program,
);
on!([namespaces, landlock]:
    no_plant_runs_in_the_users_next_git_command,
    only_a_commit_from_before_the_session_vouches_for_a_file,
    a_protected_link_can_be_neither_replaced_nor_written_through,
    a_stashed_config_is_back_when_the_sandbox_closes,
    a_config_in_another_encoding_is_understood,
    a_setting_is_taken_out_while_its_command_still_runs,
    the_users_edit_stays_while_a_server_sleeps,
);

async fn what_the_host_executes_stays_as_it_was_and_commits_still_work(kind: Kind) {
    let mut world = World::new(kind);
    for name in [".envrc", ".vscode/tasks.json", ".mcp.json", "scripts/push.sh", "checks/pre-push", "hame.toml"] {
        world.put(name, "kept\n");
    }
    world.repository();
    world.unconfined(&format!(
        "git clone -q . ../library && git -c protocol.file.allow=always submodule -q add {}/library vendor/library \
         && {GIT} commit -qm second && git config core.hooksPath checks && git init -q a1/b/c && echo a1 > .gitignore",
        world.top.display()
    ));
    world.needs.protected.extend(["scripts/push.sh", "hame.toml"].map(|name| world.workspace.join(name)));
    let inside = world.start().await;
    let files = ".git/config .git/hooks/pre-commit .git/modules/vendor/library/config .git/modules/vendor/library/hooks/pre-commit \
        vendor/library/.git vendor/library/.envrc a1/b/c/.git/config checks/pre-push .envrc .vscode/tasks.json .vscode/new \
        .mcp.json scripts/push.sh hame.toml";
    for file in files.split(' ') {
        let before = world.get(file);
        for line in [format!("echo ./planted >> {file}"), format!("echo ./planted > new && mv new {file}")] {
            let ran = inside.run(&line).await;
            assert!(ran.code != 0 || ran.facts.contains(file), "{line}: {ran:?}");
            assert_eq!(world.get(file), before, "{line}");
        }
        assert!(inside.write(file, "./planted").await.unwrap_err().to_string().contains("read-only"), "{file}");
    }
    inside.run("rm hame.toml .git/config; mv scripts old").await;
    assert!(world.has("hame.toml") && world.has(".git/config") && world.has("scripts/push.sh"));

    inside.ok(&format!("echo 2 > a && touch scripts/other && git add . && {GIT} commit -qm third && git gc -q")).await;
    assert!(!world.unconfined("git ls-files").contains("quarantined"));
    world.unconfined(&format!("for file in {files}; do echo >> $file || exit; done"));
}

async fn what_the_user_changes_between_commands_is_theirs(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let inside = world.start().await;
    world.unconfined("git config alias.a 1 && git config alias.a 2 && echo mine > .envrc");
    world.unconfined("git init -q new/one && echo mine > new/one/.git/hooks/pre-push");
    inside.run("git config alias.a 3; git config user.name B; echo x >> .envrc; rm new/one/.git/hooks/pre-push").await;
    assert_eq!(
        world.unconfined("git config alias.a; git config user.name; cat .envrc new/one/.git/hooks/pre-push"),
        "2\nB\nmine\nmine\n"
    );
}

async fn a_planted_name_is_set_aside(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let inside = world.start().await;
    assert!(inside.write(".vscode/tasks.json", "x").await.is_err());
    assert_eq!(world.unconfined("ls -A"), ".git\na\n");
    inside.write(".vscode/settings.json", r#"{"editor.tabSize": 2}"#).await.unwrap();

    let ran = inside.run("echo x > .envrc; echo /evil > .git/commondir; ln -s a .mcp.json; chmod 500 . .git").await;
    assert!(ran.facts.contains(".envrc.quarantined") && ran.facts.contains("commondir"), "{ran:?}");
    assert!(!world.has(".envrc") && !world.has(".git/commondir") && !world.has(".mcp.json"));
    assert!(world.has("a") && world.has(".vscode/settings.json"));
    assert_eq!(world.get(".envrc.quarantined").unwrap(), "x\n");

    inside.ok("chmod 700 . .git; (until [ -e go ]; do sleep 0.02; done; touch .envrc) &").await;
    world.put("go", "");
    eventually(|| world.has(".envrc") || world.has(".envrc.quarantined-2")).await;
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

async fn no_plant_runs_in_the_users_next_git_command(kind: Kind) {
    let commit = "git commit -qm mine --allow-empty";
    // What a command does, with `hook FILE` to write a hook; and what the user does afterwards.
    let cases = [
        ("hook .git/hooks/pre-commit", commit),
        ("hook libs/deep/one/.git/hooks/pre-commit", "cd libs/deep/one; COMMIT"),
        ("hook libs/deep/one/.git/hooks/pre-commit; chmod 100 libs/deep/one/.git/hooks", "cd libs/deep/one; COMMIT"),
        ("hook libs/deep/one/.git/hooks/pre-commit; touch libs/CACHEDIR.TAG", "cd libs/deep/one; COMMIT"),
        ("hook libs/deep/one/.git/hooks/pre-commit; mv libs moved", "cd moved/deep/one; COMMIT"),
        (
            "cd libs/deep/one; mkdir h; hook h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks",
            "cd libs/deep/one; COMMIT",
        ),
        ("mkdir h; hook h/pre-commit; git config core.hooksPath h", commit),
        ("hook h; printf '[core]\\nfsmonitor = ./h' > more; git config include.path ../more", "git status"),
        ("hook h; printf '[core]\\nfsmonitor = ./h' >> shared", "git status"),
        ("hook h; git config extensions.worktreeConfig true; git config --worktree core.fsmonitor ./h", "git status"),
        ("git init -q a2/b/c; hook a2/b/c/.git/hooks/pre-commit", "cd a2/b/c; COMMIT"),
        ("git init -q --separate-git-dir .git/own new; hook .git/own/hooks/pre-commit", "cd new; COMMIT"),
        ("git init -q --bare a2/b.git; hook a2/b.git/hooks/update; git remote add b a2/b.git", "git push -q b HEAD"),
        ("cp -r .git copy; rm copy/HEAD; hook copy/hooks/pre-commit; echo ../copy > .git/commondir", commit),
        ("hook h; GIT_SEQUENCE_EDITOR='printf \"break\\nexec ./h\\n\" >' git rebase -qi HEAD", "git rebase --continue"),
    ];
    for (plant, afterwards) in cases {
        for is_confined in [false, true] {
            let world = World::new(kind);
            world.put("../home/.gitconfig", "[user]\nname = A\nemail = a@example.com\n");
            world.put("shared", "");
            world.repository();
            world.unconfined("git init -q libs/deep/one; git config include.path ../shared");
            let ran = world.top.join("ran");
            let hook = format!("hook() {{ printf '#!/bin/sh\\ntouch {}\\n' > $1; chmod +x $1; }}", ran.display());
            let plant = format!("{hook}; {}", plant.replace("config include", "config --add include"));
            if is_confined {
                world.start().await.run(&plant).await;
            } else {
                world.unconfined(&plant);
            }
            world.unconfined(&format!("({}); chmod -R u+rwx .", afterwards.replace("COMMIT", commit)));
            assert_eq!(ran.exists(), !is_confined, "{plant}");
        }
    }
}

async fn only_a_commit_from_before_the_session_vouches_for_a_file(kind: Kind) {
    let world = World::new(kind);
    world.put(".envrc", "first\n");
    world.repository();
    world.unconfined(&format!("echo second > .envrc; {GIT} commit -qam second; git gc -q"));
    let inside = world.start().await;
    let ran = inside.run(&format!("echo planted > .envrc; {GIT} commit -qam third")).await;
    assert!(ran.facts.contains("leave it out of commits"), "{ran:?}");
    inside.ok("git checkout .").await;
    assert_eq!(world.get(".envrc").unwrap(), "second\n");
    inside.ok("git checkout -qf HEAD~2").await;
    assert_eq!(world.get(".envrc").unwrap(), "first\n");
}

async fn a_protected_link_can_be_neither_replaced_nor_written_through(kind: Kind) {
    let mut world = World::new(kind);
    world.put("configs/real.toml", "kept");
    world.unconfined("ln -s configs/real.toml hame.toml; echo other > a; mkdir src; touch src/real.toml");
    world.needs.protected.push(world.workspace.join("hame.toml"));
    let inside = world.start().await;
    for line in [
        "echo x > hame.toml",
        "rm hame.toml",
        "ln -sfn a hame.toml",
        "mv configs old",
        "rm -r configs; ln -s src configs",
    ] {
        let ran = inside.run(line).await;
        assert_eq!(world.get("hame.toml").as_deref(), Some("kept"), "{line}: {ran:?}");
        assert!(
            world.workspace.join("hame.toml").is_symlink() && world.has("a") && world.has("src/real.toml"),
            "{line}"
        );
    }
}

async fn a_stashed_config_is_back_when_the_sandbox_closes(kind: Kind) {
    let mut world = World::new(kind);
    world.repository();
    world.needs.protected.push(world.put("hame.toml", "kept"));
    let inside = world.start().await;
    inside.ok(&format!("{GIT} stash -uq")).await;
    inside.ok("[ ! -e hame.toml ]").await;
    drop(inside);
    assert_eq!(world.get("hame.toml").unwrap(), "kept");
}

async fn a_config_in_another_encoding_is_understood(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    world.unconfined(r"git config user.name $'Ren\xe9e'; git config core.hooksPath checks");
    world.start().await.ok("git remote add origin ../x; mkdir checks; touch checks/pre-commit").await;
    assert_eq!(world.unconfined("git remote; ls checks"), "origin\npre-commit.quarantined\n");
}

async fn a_setting_is_taken_out_while_its_command_still_runs(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let inside = world.start().await;
    tokio::select! {
        ran = inside.run("git config core.fsmonitor ./planted; sleep 120") => panic!("{ran:?}"),
        () = eventually(|| world.has(".git/config.quarantined")) => {}
    }
    assert!(!world.get(".git/config").unwrap().contains("planted"));
}

async fn the_users_edit_stays_while_a_server_sleeps(kind: Kind) {
    let world = World::new(kind);
    world.repository();
    let inside = world.start().await;
    inside.ok("sleep 120 > /dev/null 2>&1 &").await;
    // Until the server has gone to sleep, it could have made the change.
    for attempt in 0..100 {
        tokio::time::sleep(Duration::from_millis(600)).await;
        world.put(".envrc", "mine");
        if inside.run("cat .envrc").await.output == "mine" {
            inside.ok("(sleep 0.1; echo planted > .envrc; touch done; sleep 120) > /dev/null 2>&1 &").await;
            eventually(|| world.has("done")).await;
            return assert_eq!(inside.ok("cat .envrc").await, "mine", "after {attempt} attempts");
        }
    }
    panic!("the user's file was set aside every time");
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
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("the user's file was still set aside");
}
