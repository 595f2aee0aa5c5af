//! Which config a command uses, and when it must be trusted first.

use serde_json::json;

use crate::world::{DEPLOY, SANDBOX, World, bash, call, say};

fn waiting_world() -> World {
    World::new("", &[call("deploy", json!({})), say("Shipped.")])
}

#[test]
fn a_found_file_is_refused_until_trusted_and_again_once_changed_or_copied() {
    let world = World::new("", &[say("Done.")]);
    world.configure("hame.toml", "");
    for command in [&["run", "go"][..], &["chat"], &["tools"]] {
        world.hame(command).exits(2).says("is not trusted yet").says("hame trust");
    }
    world.hame(&["trust"]).exits(0);
    world.hame(&["run", "go"]).exits(0);
    world.configure("workspace/hame.toml", "");
    world.hame_in("workspace", &["run", "go"]).exits(2);
    world.configure("hame.toml", "# changed");
    world.hame(&["run", "go"]).exits(2).says("has changed");
    world.hame(&["run", "--config", "hame.toml", "go"]).exits(0);
}

#[test]
fn a_sessions_changed_config_needs_trust_if_it_was_found_or_within_the_sandboxs_reach() {
    for (file, sandbox, needs_trust) in [
        ("agent.toml", SANDBOX, false),
        ("hame.toml", SANDBOX, true),
        ("workspace/agent.toml", "[sandbox]", true),
        ("agent.toml", "[sandbox]\nworkspace = \"workspace\"\nwrite = [\".\"]", true),
        ("agent.toml", "[sandbox]\nworkspace = \"workspace\"\nkind = \"unconfined\"", true),
    ] {
        let world = waiting_world();
        world.configure(file, &format!("{sandbox}{DEPLOY}"));
        let named = if file == "hame.toml" { vec![] } else { vec!["--config", file] };
        world.hame(&["trust", file]).exits(0);
        world.hame(&[&["run", "--session", "s", "go"][..], &named].concat()).exits(3);
        world.hame_in("home", &["resume", "s"]).exits(3);

        // The new text no longer shows that the old sandbox could write it.
        world.configure(file, DEPLOY);
        if needs_trust {
            world
                .hame_in("home", &["approve", "s"])
                .exits(2)
                .says(&format!("hame trust {}", world.root.join(file).display()));
            world.hame(&["trust", file]).exits(0);
        }
        world.hame_in("home", &["approve", "s"]).exits(0);
    }
}

#[test]
fn a_session_with_no_file_keeps_its_folder_and_model() {
    let world = World::new("", &[say("One."), bash("touch again"), say("Two.")]);
    world.hame_in("workspace", &["run", "--model", "script/../script.json", "--session", "s", "go"]).exits(0);
    world.hame_in("home", &["run", "--session", "s", "more"]).exits(0).prints("Two.");
    assert!(world.root.join("workspace/again").exists());
}

#[test]
fn a_session_stays_in_its_workspace_and_names_a_config_that_is_gone() {
    let world = World::new(SANDBOX, &[say("One."), bash("touch here"), say("Two.")]);
    world.run(&["go"]).exits(0);
    std::fs::create_dir(world.root.join("other")).unwrap();
    world.configure("agent.toml", "[sandbox]\nworkspace = \"other\"");
    world.run(&["more"]).exits(0).says("this session stays in");
    assert!(world.root.join("workspace/here").exists());
    std::fs::remove_file(world.root.join("agent.toml")).unwrap();
    world.hame(&["resume", "s"]).exits(2).says("agent.toml").says("--config");
}

#[test]
fn init_writes_a_trusted_file_that_works_and_never_overwrites_one() {
    let world = World::new("", &[say("Done.")]);
    world.hame_in("workspace", &["trust"]).exits(2).says("hame init");
    world.hame_in("workspace", &["init", "--model", "script/../script.json"]).exits(0);
    world.hame_in("workspace", &["run", "go"]).exits(0);
    world.write("workspace/hame.toml", "# mine");
    world.hame_in("workspace", &["init"]).exits(2);
    assert_eq!(world.read("workspace/hame.toml"), "# mine");
}

#[test]
fn a_trust_entry_of_version_1_is_read_and_a_newer_one_is_refused_untouched() {
    let world = World::new("", &[]);
    world.write("hame.toml", "name = \"fixture\"\n");
    world.hame(&["trust"]).exits(0);
    let entry = std::fs::read_dir(world.root.join("state/trust")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(&entry, include_str!("../fixtures/trust-1.json")).unwrap();
    world.hame(&["tools"]).exits(0);
    std::fs::write(&entry, r#"{"version":2}"#).unwrap();
    world.hame(&["trust"]).exits(1).says("newer hame");
    assert_eq!(std::fs::read_to_string(&entry).unwrap(), r#"{"version":2}"#);
}

#[tokio::test]
async fn an_origin_of_version_1_is_read_and_a_newer_one_is_refused() {
    let world = World::new("", &[say("Done.")]);
    let origin = include_str!("../fixtures/origin-1.json").replace("/ROOT", world.root.to_str().unwrap());
    let store = hame::Store::open(world.root.join("state")).unwrap();
    let agent = hame::Agent::new("unused").store(store);
    for (id, origin) in [("old", serde_json::from_str(&origin).unwrap()), ("new", json!({"version": 2}))] {
        agent.session().id(id).origin(origin).open().await.unwrap();
    }
    world.hame(&["run", "--session", "old", "go"]).exits(2).says("agent.toml has changed");
    world.hame(&["trust", "agent.toml"]).exits(0);
    world.hame(&["run", "--session", "old", "go"]).exits(0).prints("Done.");
    world.hame(&["run", "--session", "new", "go"]).exits(1).says("newer hame");
}
