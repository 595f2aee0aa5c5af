//! `hame exec` and `hame doctor`.

use std::fs::File;

use crate::world::{SANDBOX, World};

#[test]
fn exec_passes_the_streams_and_the_exit_code_and_explains_a_refusal() {
    let world = World::new(SANDBOX, &[]);
    world.write("input", "given\n");
    let line = "cat; sleep 120 & curl -s -o /dev/null http://127.0.0.2:1/; echo complaint >&2; exit 5";
    let mut exec = world.command(&["exec", "--config", "agent.toml", "--", "sh", "-c", line]);
    let output = exec.stdin(File::open(world.root.join("input")).unwrap()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(5), &b"given\n"[..]), "{said}");
    assert!(said.contains("complaint") && said.contains("\"127.0.0.2:1\" to `network`"), "{said}");

    world.hame(&["exec", "--config", "agent.toml", "--", "no-such-program"]).exits(127).says("not found");
    world.configure("bare.toml", "");
    world.hame(&["exec", "--config", "bare.toml", "--", "true"]).exits(2).says("[sandbox]");
}

#[test]
fn doctor_names_what_a_rung_lacks_and_the_remedy() {
    let world = World::new(SANDBOX, &[]);
    world.hame(&["doctor"]).exits(0).prints("Local sandbox: namespaces");
    let output = world.command(&["doctor", "--json"]).env("HAME_SANDBOX_RUNG", "landlock").output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(report["not_enforced"].to_string().contains("`hide`"), "{report}");
    assert!(report["remedy"].to_string().contains("sysctl"), "{report}");
}
