//! The example in `examples/release-agent`, run as its README says.

use std::process::{Command, Stdio};

use serde_json::Value;

#[test]
fn the_release_agent_must_pass_the_tests_and_stops_for_a_person_before_it_deploys() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("agent");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/release-agent");
    assert!(Command::new("cp").arg("-r").arg(example).arg(&copy).status().unwrap().success());
    let hame = |arguments: &[&str], code| {
        let mut hame = Command::new(env!("CARGO_BIN_EXE_hame"));
        hame.args(arguments).current_dir(&copy).env("HAME_HOME", folder.path().join("state")).stdin(Stdio::null());
        let output = hame.output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    let printed = hame(&["run", "--config", "hame.toml", "--session", "release", "--json", "Release the project."], 3);
    let events: Vec<Value> = printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
    let statuses: Vec<_> = of("tool_result").map(|result| result["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, ["ok", "ok", "blocked", "ok", "ok"]);
    assert_eq!(of("approval_needed").map(|event| &event["tool"]).collect::<Vec<_>>(), ["deploy"]);
    assert!(hame(&["show", "release"], 0).contains("a post_agent_turn hook refused"));
    assert!(!copy.join("releases").exists());

    hame(&["approve", "release"], 0);
    assert!(copy.join("releases/slug-1.4.0.tar.gz").exists());
}
