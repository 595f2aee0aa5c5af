//! Skills: how they are found, disclosed and kept read-only.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use hame::{Agent, Event, Harness, LocalSandbox, Reply, ScriptedModel, Skill, Value, json};
use tempfile::TempDir;

fn skill(root: &Path, path: &str, front_matter: &str) -> PathBuf {
    let folder = root.join(path);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("SKILL.md"), format!("---\n{front_matter}\n---\nBody of {path}.\n")).unwrap();
    folder.canonicalize().unwrap()
}

/// The instructions, results and notices of a turn that makes these calls.
async fn turn(harness: Harness, calls: &[(&str, Value)]) -> (String, Vec<String>, Vec<String>) {
    let replies = calls.iter().map(|(name, arguments)| Reply::call(*name, arguments.clone()));
    let model = ScriptedModel::new(replies.chain([Reply::say("done")]));
    let (mut run, mut notices) = (Agent::with_model(model.clone()).harness(harness).run("go"), Vec::new());
    while let Some(event) = run.next().await {
        if let Event::Notice { message, .. } = event {
            notices.push(message);
        }
    }
    run.await.unwrap();
    let last = model.requests().pop().unwrap();
    (last.instructions.clone(), last.results().into_iter().map(str::to_owned).collect(), notices)
}

#[tokio::test]
async fn a_skill_is_disclosed_in_stages_and_nothing_outside_its_folder_is() {
    let root = TempDir::new().unwrap();
    let folder = skill(root.path(), "triage", "description: Sorts bugs.");
    fs::create_dir(folder.join("notes")).unwrap();
    fs::write(folder.join("notes/labels.md"), "The labels.").unwrap();
    fs::write(folder.join("logo.png"), b"\x89PNG\0\0\0").unwrap();
    fs::write(root.path().join("private"), "Private.").unwrap();
    symlink("../private", folder.join("link")).unwrap();
    let files = ["", "notes/labels.md", "logo.png", "../private", "link", "notes/lables.md"];
    let calls = files.map(|file| ("skill", json!({"name": "triage", "file": file})));
    let (instructions, results, _) = turn(Harness::new().skill(Skill::local(&folder)), &calls).await;

    assert!(instructions.contains("- triage: Sorts bugs.") && !instructions.contains("Body"));
    assert!(results[0].starts_with("Body of triage.") && results[0].contains(folder.to_str().unwrap()));
    assert!(results[0].ends_with("\nlink\nlogo.png\nnotes/labels.md"), "{}", results[0]);
    assert!(results[1] == "The labels." && results[2].contains("is a binary file"));
    assert!(results[3..].iter().all(|result| result.starts_with("error: the skill's folder has no file")));
    assert!(results[5].ends_with("did you mean \"notes/labels.md\"?"));
}

#[tokio::test]
async fn every_skill_below_a_folder_loads_or_is_named() {
    let (root, elsewhere) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    skill(root.path(), "a/deep/one", "name: one\ndescription: First.");
    skill(root.path(), "b/one", "name: one\ndescription: Second.");
    skill(root.path(), "broken", "name: broken");
    skill(root.path(), "renamed", "name: other\ndescription: Renamed.");
    skill(root.path(), "node_modules/stray", "description: Stray.");
    symlink(skill(elsewhere.path(), "far", "description: Linked."), root.path().join("far")).unwrap();
    symlink(root.path(), root.path().join("a/loop")).unwrap();
    let (instructions, _, notices) = turn(Harness::new().skill(Skill::local(root.path())), &[]).await;

    assert!(instructions.ends_with("\n- far: Linked.\n- one: First.\n- other: Renamed."), "{instructions}");
    let parts = ["b/one/SKILL.md is skipped: its name", "broken/SKILL.md is skipped", "\"other\" is not its folder's"];
    assert!(notices.len() == 3 && notices.iter().zip(parts).all(|(notice, part)| notice.contains(part)), "{notices:?}");
}

#[tokio::test]
async fn scripts_run_from_a_read_only_folder_inside_or_outside_the_workspace() {
    for (others, place) in [(0, "skills"), (0, "work/skills"), (70, "skills"), (70, "work")] {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        let folder = skill(root.path(), &format!("{place}/sort"), "description: Sorts.");
        (0..others).for_each(|n| drop(skill(root.path(), &format!("{place}/s{n}"), "description: Another.")));
        fs::write(folder.join("run.sh"), "echo sorted > result").unwrap();
        let harness = Harness::new().sandbox(LocalSandbox::new(root.path().join("work")));
        let command = format!("sh {0}/run.sh; cat result; touch {0}/planted", folder.display());
        let (_, results, _) =
            turn(harness.skill(Skill::local(root.path().join(place))), &[("bash", json!({ "command": command }))])
                .await;
        assert!(results[0].starts_with("sorted") && !folder.join("planted").exists(), "{place}: {results:?}");
    }
}
