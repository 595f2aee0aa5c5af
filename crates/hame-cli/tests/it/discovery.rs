//! Which configs a command finds, how the user's own lies under a project's, and the options that change them.

use std::fs;

use serde_json::{Value, json};

use crate::world::{DEPLOY, Ran, SANDBOX, World, bash, call, say};

const OWN: &str = "home/.config/hame/hame.toml";

/// A world whose user has a file of their own, and whose workspace is a repository with the folder `app`.
fn world_with(own: &str, replies: &[Value]) -> World {
    let world = World::new("", replies);
    for folder in ["home/.config/hame", "workspace/.git", "workspace/app", "other"] {
        fs::create_dir_all(world.root.join(folder)).unwrap();
    }
    world.write("workspace/.git/HEAD", "ref: refs/heads/main\n");
    world.configure(OWN, own);
    world
}

fn trust_project(world: &World, config: &str) {
    world.write("workspace/hame.toml", config);
    world.hame_in("workspace/app", &["trust"]).exits(0);
}

fn exists(world: &World, name: &str) -> bool {
    world.root.join(name).exists()
}

fn verdict(tools: &Ran, name: &str) -> String {
    let tool = tools.lines().into_iter().find(|tool| tool["name"] == name);
    tool.map(|tool| tool["verdict"].as_str().unwrap().to_owned()).unwrap_or_default()
}

#[test]
fn a_project_wins_key_by_key_but_lifts_none_of_the_users_guards() {
    let own = r#"
        [sandbox]
        hide = ["mine"]
        workspace = "/"
        [permissions]
        default = "deny"
        deny = ["bash(rm *)"]
        [[hooks]]
        on = "pre_agent_turn"
        command = ["touch", "hooked"]
        on_host = true
    "#;
    let world = world_with(own, &[bash("rm kept"), bash("cat mine theirs kept > seen"), say("Done.")]);
    for name in ["mine", "theirs", "kept"] {
        world.write(&format!("workspace/{name}"), name);
    }
    let hook = "[[hooks]]\non = 'pre_agent_turn'\ncommand = ['touch', 'hooked']\non_host = true";
    trust_project(
        &world,
        &format!("[sandbox]\nhide = ['theirs']\n[permissions]\ndefault = 'allow'\ndeny = []\n{hook}"),
    );
    world.hame_in("workspace", &["run", "go"]).exits(0).says("your own file never sets it");
    assert_eq!(world.read("workspace/seen"), "kept");
    assert!(exists(&world, "home/.config/hame/hooked") && exists(&world, "workspace/hooked"));
}

#[test]
fn no_key_or_token_follows_another_files_address() {
    let world = world_with("", &[]);
    let server = "[mcp.docs]\nurl = 'http://127.0.0.1:1/mcp'\n";
    let token = "auth_header_env_vars = { Authorization = 'MY_TOKEN' }";
    world.write(
        OWN,
        format!("model = 'compatible/a'\nbase_url = 'http://127.0.0.1:1'\napi_key_env = 'MY_KEY'\n{server}{token}"),
    );
    world.hame_in("workspace", &["run", "go"]).exits(2).says(&format!("{OWN}:3: api_key_env: MY_KEY"));
    trust_project(&world, "model = 'compatible/b'\nbase_url = 'http://127.0.0.1:2'\n");
    world.hame_in("workspace", &["run", "go"]).exits(2).says(&format!("{OWN}:6:")).says("MY_TOKEN is not set");
    trust_project(&world, &format!("model = 'compatible/b'\nbase_url = 'http://127.0.0.1:2'\n{server}"));
    world.hame_in("workspace", &["run", "go"]).exits(1).says("MCP server \"docs\"");
}

#[test]
fn a_mistake_in_a_list_that_adds_up_names_the_file_that_has_it() {
    let world = world_with("[permissions]\ndeny = [\n'a',\n'b',\n]", &[]);
    trust_project(&world, "[permissions]\ndeny = [\n'c(',\n]");
    world.hame_in("workspace", &["tools"]).exits(2).says("workspace/hame.toml:3: permissions.deny");
    world.configure(OWN, "[permissions]\ndeny = [\n'a',\n'b(',\n]");
    world.hame_in("workspace", &["tools"]).exits(2).says(&format!("{OWN}:5: permissions.deny"));
}

#[test]
fn a_list_of_guarded_tools_in_one_file_does_not_unguard_what_the_other_relies_on() {
    let world = world_with("[permissions]\nuntrusted = ['bash']", &[bash("true"), call("deploy", json!({}))]);
    trust_project(&world, &format!("[sandbox]\n[permissions]\nallow = ['deploy']\nguarded = ['grep']\n{DEPLOY}"));
    world.hame_in("workspace", &["run", "go"]).exits(3).says("guarded");
}

#[test]
fn a_named_config_is_read_alone_and_no_sandbox_can_write_the_users_own() {
    let world = world_with("[permissions]\ndeny = ['bash']", &[]);
    assert_eq!(verdict(&world.hame_in("workspace", &["tools", "--json"]).exits(0), "grep"), "allow");
    assert_ne!(verdict(&world.hame_in("workspace", &["tools", "--json"]).exits(0), "bash"), "allow");
    world.configure("agent.toml", &format!("{SANDBOX}write = ['~/.config']"));
    assert_eq!(verdict(&world.hame(&["tools", "--json", "--config", "agent.toml"]).exits(0), "bash"), "allow");

    let write = "cd ../home/.config; touch free; mkdir -p hame; echo 'name = \"mine\"' > hame/hame.toml";
    world.hame(&["exec", "--config", "agent.toml", "--", "sh", "-c", write]);
    assert!(exists(&world, "home/.config/free") && world.read(OWN).contains("deny"));
    fs::remove_dir_all(world.root.join("home/.config/hame")).unwrap();
    world.hame(&["exec", "--config", "agent.toml", "--", "sh", "-c", write]);
    assert!(!exists(&world, OWN));
}

#[test]
fn from_a_subfolder_the_repository_is_the_workspace_and_its_config_holds() {
    let world = world_with("", &[bash("touch here ../above"), say("One."), bash("rm here"), say("Two.")]);
    world.hame_in("workspace/app", &["run", "--session", "s", "go"]).exits(0).says("commands start in app");
    assert!(exists(&world, "workspace/app/here") && exists(&world, "workspace/above"));

    // A config that is added later counts, wherever the session goes on.
    world.write("workspace/hame.toml", "[sandbox]\n[permissions]\ndeny = ['bash(rm *)']");
    world.hame_in("other", &["run", "--session", "s", "go"]).exits(2).says("is not trusted yet").says("hame trust /");
    world.hame_in("workspace/app", &["trust"]).exits(0);
    world.hame_in("other", &["run", "--session", "s", "go"]).exits(0).prints("Two.");
    assert!(exists(&world, "workspace/app/here"));
}

#[test]
fn once_the_subfolder_is_gone_only_a_command_that_names_its_folder_runs() {
    let replies = [bash("mv ../app ../moved"), bash("touch stray"), bash("cd / && echo ran-$((6 * 7))"), say("Done.")];
    let world = world_with("", &replies);
    world.hame_in("workspace/app", &["run", "--session", "s", "go"]).exits(0);
    world.hame(&["show", "s"]).prints("commands start in app, which is gone").prints("ran-42");
    assert!(!exists(&world, "workspace/stray") && !exists(&world, "workspace/moved/stray"));
}

#[test]
fn the_search_stops_at_the_repository_and_the_workspace_never_widens_to_home() {
    let world = world_with("", &[]);
    world.write("hame.toml", "not even TOML");
    world.hame_in("workspace/app", &["exec", "--", "touch", "inside"]).exits(0);
    world.hame_in("other", &["exec", "--", "touch", "inside"]).exits(0);

    fs::rename(world.root.join("workspace/.git"), world.root.join("home/.git")).unwrap();
    fs::create_dir(world.root.join("home/notes")).unwrap();
    world.hame_in("home/notes", &["exec", "--", "sh", "-c", "touch inside; touch ../outside; true"]).exits(0);
    assert!(exists(&world, "home/notes/inside") && !exists(&world, "home/outside"));
}

#[test]
fn outside_a_repository_a_trusted_config_holds_in_all_of_its_workspace_and_nowhere_else() {
    let world = world_with("", &[bash("touch made"), say("Done.")]);
    fs::remove_dir_all(world.root.join("workspace/.git")).unwrap();
    let config = "[sandbox]\nworkspace = 'workspace'\n[permissions]\ndeny = ['bash(touch *)']";
    world.write("hame.toml", config);
    world.hame(&["trust"]).exits(0);
    world.hame_in("workspace/app", &["run", "go"]).exits(0);
    world.hame_in("other", &["run", "go"]).exits(0);
    assert!(!exists(&world, "workspace/app/made") && exists(&world, "other/made"));

    world.write("hame.toml", format!("{config}\n# changed"));
    world.hame_in("workspace/app", &["run", "go"]).exits(2).says("has changed since you trusted it");
}

#[test]
fn an_unquoted_prompt_and_a_model_with_no_provider_say_what_to_write() {
    let world = world_with("", &[]);
    world.hame_in("workspace", &["run", "fix", "tests"]).exits(2).says("put the whole prompt in quotes");
    world.hame_in("workspace", &["run", "--model", "gpt-4o", "go"]).exits(2).says("write PROVIDER/gpt-4o");
}

#[test]
fn a_named_workspace_stays_with_the_session_and_is_never_widened() {
    let world = world_with("", &[bash("touch one ../wide"), say("One."), bash("touch two"), say("Two.")]);
    world.hame_in("other", &["run", "--session", "s", "--workspace", "../workspace/app", "go"]).exits(0);
    world.hame_in("other", &["run", "--session", "s", "go"]).exits(0);
    assert!(exists(&world, "workspace/app/one") && exists(&world, "workspace/app/two"));
    assert!(!exists(&world, "workspace/wide"));
    world.hame_in("other", &["run", "--workspace", "missing", "go"]).exits(2).says("cannot use");
    world.run(&["--workspace", "other", "go"]).exits(2).says("--workspace needs a sandbox");
}

#[test]
fn read_only_lasts_through_an_approval_and_ends_with_the_turn() {
    let replies = [bash("touch one"), call("deploy", json!({})), say("One."), bash("mkdir two"), say("Two.")];
    let world =
        World::new(&format!("{SANDBOX}[permissions]\nask = ['bash(touch *)']\nallow = ['deploy']{DEPLOY}"), &replies);
    world.run(&["--read-only", "go"]).exits(3);
    world.run(&["a prompt that is refused"]).exits(1);
    world.hame(&["approve", "s"]).exits(0).prints("One.");
    assert!(!exists(&world, "workspace/one") && !exists(&world, "deployed"));
    world.run(&["go"]).exits(0);
    assert!(exists(&world, "workspace/two"));
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let world = World::new(SANDBOX, &[]);
    world.run(&["--allow-host", "https://example.com", "go"]).exits(2).says("--allow-host: ");
    world.configure("agent.toml", &format!("{SANDBOX}kind = 'unconfined'"));
    world.run(&["--read-only", "go"]).exits(2).says("cannot enforce --read-only");
}

#[test]
fn a_file_that_gives_no_tools_earns_a_notice() {
    World::new("", &[say("Hello.")]).run(&["go"]).exits(0).says("gives the agent no tools");
    assert!(!World::new(DEPLOY, &[say("Hello.")]).run(&["go"]).exits(0).stderr.contains("no tools"));
}

#[test]
fn init_offers_the_servers_of_an_mcp_json_and_starts_none_unasked() {
    let world = world_with("", &[]);
    let servers = json!({ "mcpServers": {
        "local\n[sandbox]": { "command": "touch", "args": ["started", "a\n\u{7f}b"], "env": { "TOKEN": "pasted-value" } },
        "docs": { "type": "http", "url": "http://127.0.0.1:1/mcp", "headers": { "Authorization": "Bearer pasted-value" } },
    } });
    world.write("workspace/.mcp.json", format!("\u{feff}{servers}"));
    world.hame_in("workspace", &["init"]).exits(0).says("as comments");
    world.hame_in("workspace", &["tools"]).exits(0);
    let written = world.read("workspace/hame.toml");
    assert!(!exists(&world, "workspace/started") && !written.contains("pasted-value") && !written.contains("\nmodel"));

    let (start, offered) = written.split_once("# From").unwrap();
    let is_remark = |line: &&str| line.ends_with('.');
    let tables: Vec<_> =
        offered.lines().filter(|line| !is_remark(line)).map(|line| line.trim_start_matches("# ")).collect();
    trust_project(&world, &format!("{start}{}", tables.join("\n")));
    world.hame_in("workspace", &["run", "go"]).exits(2).says("DOCS_AUTHORIZATION is not set");
}
