//! Ordinary git gives the same result inside as outside.

use crate::world::{Kind, World};

on!([namespaces, landlock]: everyday_commands_give_the_same_result_as_outside);
on!([namespaces, landlock]: the_users_global_settings_apply_inside, a_filter_that_cannot_run_inside_fails_the_commit);

/// With fixed dates, equal work makes equal commits.
const DATES: &str = "export GIT_AUTHOR_DATE='2020-01-01 12:00 +0000' GIT_COMMITTER_DATE='2020-01-01 12:00 +0000' \
    GIT_EDITOR=true GIT_ALLOW_PROTOCOL=file; exec 2>&1;";

/// A repository with everything that the sandbox protects: tracked on two branches, untracked, and in repositories below.
const REPOSITORY: &str = r#"set -e
git config --global user.name A; git config --global user.email a@example.com; git config --global init.defaultBranch main
git init -q; echo vendor/ > .gitignore; echo 1 > a; git add .; git commit -qm bare; git branch before
mkdir .vscode .githooks vendor
printf '{"tasks": [\n{"command": "one"},\n1,\n2,\n3,\n4\n]}\n' > .vscode/tasks.json; echo '{}' > .vscode/settings.json
echo 'export A=1' > .envrc; printf '#!/bin/sh\necho checked\n' > .githooks/pre-commit; chmod +x .githooks/*
if [ -z "$UNTRACKED" ]; then echo '# one' > hame.toml; fi
git init -q vendor/deep/library; git -C vendor/deep/library commit -qm library --allow-empty
git -C vendor/deep/library config core.pager less; cp .githooks/pre-commit vendor/deep/library/.git/hooks
git submodule -q add ./vendor/deep/library libs/module; git config core.hooksPath .githooks
git add .; git commit -qm first; git init -q --bare vendor/origin.git; git remote add origin vendor/origin.git
git switch -qc theirs; sed -i s/one/two/ .vscode/tasks.json .envrc; echo 'export B=2' >> .envrc; echo 2 > a
if [ -z "$UNTRACKED" ]; then echo '# two' > hame.toml; fi
echo 'echo twice' >> .githooks/pre-commit; echo '{"a": "b"}' > .mcp.json; git add .; git commit -qm theirs
git push -q origin theirs:feature
git switch -qc clash main; sed -i s/one/three/ .vscode/tasks.json; git commit -qam clash
git switch -qc mine main; sed -i s/4/5/ .vscode/tasks.json; echo mine > mine; git add .; git commit -qm mine
git switch -q main; git config branch.main.mergeOptions --log
if [ -n "$UNTRACKED" ]; then echo '# new' > hame.toml; echo 'export C=3' >> .envrc; echo '{"c": "d"}' > .vscode/launch.json; fi
"#;

/// Everything that git knows, and every file.
const STATE: &str = r#"git status -sb; git log --all --format='%h %d %s'; git stash list
find . -name config -path '*.git/*' | sort | xargs cat
find . -type f ! -path '*.git/*' ! -name .git -o -type f -path '*.git/hooks/*' ! -name '*.sample' | sort | xargs cksum"#;

/// Each row starts from the same repository. Each of its commands is a call of its own.
const ROWS: [&[&str]; 25] = [
    &["echo 3 > a", "git commit -am third", "git commit --amend -m amended", "git reset --hard HEAD~1"],
    &["git checkout theirs", "echo 3 > a; git commit -am fix", "git checkout main"],
    &["git switch before", "git status -s", "git switch theirs"],
    &["git switch mine", "git rebase theirs"],
    &["git switch mine", "git merge theirs -m merged", "git revert --no-edit -m 1 HEAD"],
    &["git switch clash", "git merge theirs", "git checkout --theirs .vscode", "git commit -am merged"],
    &["git switch clash", "git rebase theirs", "git rebase --abort"],
    &["git switch mine", "git rebase -x false theirs", "git rebase --continue"],
    &["git cherry-pick theirs", "git restore -s HEAD~1 .", "git stash", "git stash pop"],
    &["git bisect start theirs before", "git bisect good", "git bisect reset"],
    &["git switch feature", "git branch -m feature renamed", "git branch --unset-upstream"],
    &["git push -u origin main", "git branch -m main trunk", "git pull --rebase origin feature"],
    &["git remote add other https://example.com/a.git", "git remote rename origin old", "git remote remove other"],
    &["git config user.name B", "git config pull.rebase true", "git config --unset user.name", "git tag -am v1 v1"],
    &[
        "git worktree add vendor/tree theirs",
        "cd vendor/tree; git commit -m x --allow-empty",
        "git worktree remove vendor/tree",
    ],
    &[
        "git submodule deinit -f --all",
        "git submodule update --init",
        "git mv libs/module libs/moved",
        "git rm -f libs/moved",
    ],
    &["git submodule add ./vendor/origin.git second || true", "git submodule add $PWD/vendor/deep/library third"],
    &["git clone -q . vendor/copy", "git -C vendor/copy switch theirs", "rm -rf vendor/copy"],
    &["mv vendor/deep vendor/moved", "git -C vendor/moved/library commit -m x --allow-empty", "git clean -ffdx"],
    &["git sparse-checkout set libs", "git sparse-checkout disable", "git gc -q"],
    &["git rm -r .vscode .envrc", "git commit -m removed", "git revert --no-edit HEAD"],
    &[
        "echo '{\"editor.tabSize\": 2}' > .vscode/settings.json",
        "git commit -am tabs",
        "git switch mine",
        "git switch main",
    ],
    &["UNTRACKED", "git stash -u && git stash pop"],
    &["UNTRACKED", "git stash -u", "git status -s", "git stash pop"],
    &["UNTRACKED", "git add -A; git commit -m all", "git reset --soft HEAD~1", "git stash -q; git stash pop -q"],
];

async fn everyday_commands_give_the_same_result_as_outside(kind: Kind) {
    let mut world = World::new(kind);
    world.needs.protected.push(world.workspace.join("hame.toml"));
    let fresh = "find . -mindepth 1 -delete";
    for (name, untracked) in [("tracked", ""), ("untracked", "1")] {
        world.unconfined(&format!("{DATES} {fresh}; UNTRACKED={untracked}; {REPOSITORY} cp -a . ../{name}"));
    }
    for row in ROWS {
        let (start, commands) = if row[0] == "UNTRACKED" { ("untracked", &row[1..]) } else { ("tracked", row) };
        let lines: Vec<_> = commands.iter().map(|command| format!("{DATES} {command}; echo exit $?")).collect();
        let reset = format!("{fresh}; cp -a ../{start}/. .; git status");

        world.unconfined(&reset);
        let outside: Vec<_> = lines.iter().map(|line| world.unconfined(line)).collect();
        let state_outside = world.unconfined(STATE);
        assert!(outside.last().unwrap().ends_with("exit 0\n"), "{row:?}: {outside:?}");

        world.unconfined(&reset);
        let inside = world.start().await;
        for (line, outside) in lines.iter().zip(outside) {
            let ran = inside.run(line).await;
            assert_eq!((ran.output, ran.facts), (outside, String::new()), "{row:?}");
        }
        drop(inside);
        assert_eq!(world.unconfined(STATE), state_outside, "{row:?}");
    }
}

async fn the_users_global_settings_apply_inside(kind: Kind) {
    let world = World::new(kind);
    let settings = "[user]\nname = Home\nemail = a@example.com\n[core]\nexcludesFile = ~/ignored\nhooksPath = ~/hooks\n\
        [filter \"seal\"]\nclean = \"tr a-z \\\n n-za-m\"\n[alias]\nst = status -s\n[commit]\ngpgSign = false\n\
        [includeIf \"gitdir:**/work*/\"]\npath = work\n[includeIf \"gitdir:~/elsewhere/\"]\npath = elsewhere\n\
        [http]\nextraHeader = Authorization: Bearer TOKEN\n[url \"https://TOKEN@example.com/\"]\ninsteadOf = a:\n";
    world.put("../home/.gitconfig", settings);
    world.put("../home/work", "[user]\nname = Work\n");
    world.put("../home/elsewhere", "[user]\nname = Elsewhere\n");
    world.put("../home/ignored", "*.local");
    world.put("../home/.config/git/attributes", "*.dat filter=seal\n");
    world.put("../home/hooks/commit-msg", "#!/bin/sh\necho hooked > $1\n");
    world.unconfined("chmod +x ~/hooks/*; git init -q; echo plain > a.dat; touch a.local");
    let line = "git add -A && git commit -qm a && git show -s --format='%an %s' && git show HEAD:a.dat && git ls-files && git st";
    let inside = world.start().await;
    assert_eq!(inside.ok(line).await, "Work hooked\ncynva\na.dat\n");
    assert!(!inside.ok("git config -l").await.contains("TOKEN"));
    assert_eq!(
        world.unconfined(&format!("git update-ref -d HEAD; rm .git/index; {line}")),
        "Work hooked\ncynva\na.dat\n"
    );
}

async fn a_filter_that_cannot_run_inside_fails_the_commit(kind: Kind) {
    let world = World::new(kind);
    let key = world.put("../home/key", "sealed");
    world.put("../home/.gitconfig", &format!("[filter \"seal\"]\nclean = cat {}\n", key.display()));
    world.unconfined("git init -q; echo '*.dat filter=seal' > .gitattributes; echo plain > a.dat; git add .");
    assert_eq!(world.unconfined("git show :a.dat"), "sealed");
    world.start().await.fails(&["echo more >> a.dat; git add ."]).await;
    assert_eq!(world.unconfined("git show :a.dat"), "sealed");
}
