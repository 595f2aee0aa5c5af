//! What outlasts `kill -9` and a full disk.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

const HAME: &str = env!("CARGO_BIN_EXE_hame");

#[test]
fn kills_at_seeded_moments_lose_no_step_and_repeat_no_effect() {
    let tally = hame_bench::kills::campaign(Path::new(HAME), 15, 7).unwrap();
    assert!(tally.kills == 15 && tally.reported > 0, "{tally:?}");
}

/// Runs a turn with `$1` KB free, then frees the disk and finishes it. The tmpfs is private to this shell.
const ON_A_SMALL_DISK: &str = r#"
    mount -t tmpfs -o size=16m tmpfs disk || exit 99
    export HAME_HOME=$PWD/disk/state
    head -c $(( (16384 - $1) * 1024 )) /dev/zero > disk/filler
    "$0" run --config hame.toml --session s go 2> stopped; echo $? > code
    touch work/log; cp work/log log-when-stopped
    rm disk/filler
    "$0" resume s || "$0" run --config hame.toml --session s go || exit
    "$0" show s > record
"#;

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_stops_the_turn_before_its_next_effect_and_it_can_be_resumed() {
    const STEPS: usize = 30;
    let mut stopped_after = Vec::new();
    for free_kb in [0, 24, 120, 200, 330, 460, 700] {
        let top = tempfile::tempdir().unwrap();
        let read = |name| fs::read_to_string(top.path().join(name)).unwrap();
        let append =
            |step| json!({ "tool": "bash", "arguments": { "command": format!("echo {step} >> log; seq 3000") } });
        let replies = (0..STEPS).map(|step| json!({ "calls": [append(step)] })).chain([json!({ "text": "done" })]);
        let script = json!({ "version": 1, "replies": replies.collect::<Vec<_>>() });
        let config = "model = 'script/script.json'\npermissions.default = 'allow'\n\
                      sandbox = { kind = 'unconfined', workspace = 'work' }";
        fs::write(top.path().join("script.json"), script.to_string()).unwrap();
        fs::write(top.path().join("hame.toml"), config).unwrap();
        ["disk", "work"].iter().for_each(|folder| fs::create_dir(top.path().join(folder)).unwrap());

        let shell = ["-Urm", "sh", "-c", ON_A_SMALL_DISK, HAME, &free_kb.to_string()];
        let output = Command::new("unshare").args(shell).current_dir(top.path()).output().expect("unshare is needed");
        assert!(output.status.success(), "with {free_kb} KB (this test needs user namespaces): {output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), "done");
        assert_eq!(read("code"), "1\n");
        assert!(read("stopped").contains("is full") && read("stopped").contains("free some"), "{}", read("stopped"));

        // An effect that ran without its start on record would have run again.
        assert_eq!(read("work/log"), (0..STEPS).map(|step| format!("{step}\n")).collect::<String>(), "{free_kb} KB");
        assert!(read("record").matches("interrupted").count() <= 1);
        stopped_after.push(read("log-when-stopped").lines().count());
    }
    assert!(stopped_after[0] == 0 && (1..STEPS).contains(&stopped_after[6]), "{stopped_after:?}");
}
