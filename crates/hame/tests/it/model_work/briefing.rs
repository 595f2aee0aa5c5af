//! The briefing, `AGENTS.md`, and the news that follows them.

use std::time::Duration;

use hame::{Event, Harness, Limits, LocalSandbox, Permissions, Reply, Store, json};

use super::{Workspace, assert_has, bash, events, last, scripted, text_of};

#[tokio::test]
async fn the_briefing_has_the_facts_and_the_first_request_stays_small() {
    let workspace =
        Workspace::new(&[(".git/HEAD", "ref: refs/heads/fix-7\n"), ("src/a", ""), ("a\nb", ""), ("pay", "")]);
    (0..500).for_each(|number| workspace.write(&format!("z{number}"), ""));
    let sandbox = LocalSandbox::new(workspace.path("")).network(["pypi.org"]);
    let harness = Harness::new().sandbox(sandbox).permissions(Permissions::new().deny(["list_files(pay)"]));
    let (agent, model) = scripted(harness, []);
    agent.instructions("Be brief.").run("go").await.unwrap();

    let request = last(&model);
    let root = workspace.path("").canonicalize().unwrap();
    let facts = [root.to_str().unwrap(), "\"a\\nb\" src/ z0", " more", "fix-7", "only pypi.org", "120 seconds", "1800"];
    assert_has(&request.instructions, &facts);
    assert!(request.instructions.starts_with("Be brief.") && !request.instructions.contains(" pay"));
    let bytes = request.instructions.len() + serde_json::to_string(&request.tools).unwrap().len();
    assert!(request.tools.len() == 9 && bytes / 4 < 1_200, "{} tools, {bytes} bytes", request.tools.len());
}

#[tokio::test]
async fn each_part_can_be_left_out_and_without_a_sandbox_nothing_is_added() {
    let workspace = Workspace::new(&[("AGENTS.md", "Use tabs."), ("app/AGENTS.md", "Use spaces.")]);
    let (agent, model) = scripted(workspace.harness(), []);
    agent.briefing(false).run("go").await.unwrap();
    assert_eq!(last(&model).instructions, "The workspace's AGENTS.md:\n\nUse tabs.");

    let (agent, model) = scripted(workspace.harness(), [bash("ls app")]);
    agent.agents_md(false).limits(Limits::new().tool_time(Duration::from_secs(137))).run("go").await.unwrap();
    let said = text_of(&last(&model));
    assert!(said.contains("137 seconds") && !said.contains("1800") && !said.contains("Use "), "{said}");

    let (agent, model) = scripted(Harness::new(), []);
    agent.run("go").await.unwrap();
    assert!(last(&model).instructions.is_empty() && last(&model).tools.is_empty());
}

#[tokio::test]
async fn a_nested_agents_md_comes_once_when_its_folder_is_first_worked_in() {
    let folders = ["read", "read/deep", "shell", "untouched", "node_modules/x", "private"];
    let workspace = Workspace::new(&[("read/deep/a", "a"), ("node_modules/x/a", "a")]);
    for folder in folders {
        workspace.write(&format!("{folder}/AGENTS.md"), &format!("Rule of {folder}."));
    }
    let read = |path| Reply::call("read_file", json!({ "path": path }));
    let replies =
        [read("read/deep/a"), read("read/deep/a"), bash("cd ./shell/; ls ../private"), read("node_modules/x/a")];
    let harness = workspace.harness().permissions(Permissions::new().deny(["read_file(private/**)"]));
    let (agent, model) = scripted(harness, replies.into_iter().chain([bash("ls private")]));
    agent.run("go").await.unwrap();

    let (first, said) = (text_of(&model.requests()[0]), text_of(&last(&model)));
    assert!(!first.contains("Rule of"));
    assert_eq!(folders.map(|folder| said.matches(&format!("Rule of {folder}.")).count()), [1, 1, 1, 0, 0, 0]);
}

#[tokio::test]
async fn later_turns_keep_the_prefix_and_hear_once_of_a_new_agents_md_and_of_each_restart() {
    let (workspace, store) = (Workspace::new(&[]), Store::memory());
    let turn = async |replies: Vec<Reply>| {
        let (agent, model) = scripted(workspace.harness(), replies);
        agent.store(store.clone()).session().id("s").open().await.unwrap().run("Go on.").await.unwrap();
        // The next sandbox must be younger than this turn's last result.
        tokio::time::sleep(Duration::from_millis(2)).await;
        last(&model)
    };
    let mut before = turn(vec![bash("true")]).await;
    workspace.write("AGENTS.md", "Use tabs.");
    for (replies, restarts) in [(vec![], 1), (vec![bash("true")], 1), (vec![], 2)] {
        let request = turn(replies).await;
        assert!(request.instructions == before.instructions && request.messages.starts_with(&before.messages));
        let said = text_of(&request);
        assert_eq!((said.matches("Use tabs.").count(), said.matches("has restarted").count()), (1, restarts));
        before = request;
    }
    assert_eq!(before.messages.last().unwrap().text(), "Go on.");
}

#[tokio::test]
async fn an_agents_md_above_a_named_workspace_is_not_read_and_the_person_is_told() {
    let repository = Workspace::new(&[(".git/HEAD", ""), ("AGENTS.md", "Use tabs."), ("app/a", "")]);
    let (agent, model) = scripted(Harness::new().sandbox(LocalSandbox::new(repository.path("app"))), []);
    let events = events(&agent).await;
    assert!(events.iter().any(|event| matches!(event, Event::Notice { message, .. } if message.contains("AGENTS.md"))));
    assert!(!last(&model).instructions.contains("Use tabs."));
}

#[tokio::test]
async fn an_agents_md_above_a_workspace_that_hame_chose_comes_before_its_own() {
    let files =
        [(".git/HEAD", ""), ("AGENTS.md", "Outer."), ("app/AGENTS.md", "Inner."), ("app/hame.toml", "[sandbox]")];
    let repository = Workspace::new(&files);
    let (agent, model) = scripted(Harness::from_file(repository.path("app/hame.toml")).unwrap(), []);
    agent.run("go").await.unwrap();
    assert_has(&last(&model).instructions, &["Outer.\n\nThe workspace's AGENTS.md:\n\nInner."]);
}

#[tokio::test]
async fn each_change_of_the_network_is_told_once() {
    let (workspace, store) = (Workspace::new(&[]), Store::memory());
    for (host, changes) in [("a.test", 0), ("b.test", 1), ("b.test", 1), ("a.test", 2)] {
        let (agent, model) =
            scripted(Harness::new().sandbox(LocalSandbox::new(workspace.path("")).network([host])), []);
        agent.store(store.clone()).session().id("s").open().await.unwrap().run("go").await.unwrap();
        let said = text_of(&last(&model));
        assert_eq!(said.matches("has changed").count(), changes);
        assert_has(said.rsplit("Network:").next().unwrap(), &[host]);
    }
}
