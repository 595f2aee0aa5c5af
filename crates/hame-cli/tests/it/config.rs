//! Reading `hame.toml`, and the schema and examples that describe it.

use std::fs;
use std::path::{Path, PathBuf};

use hame::config::{Config, Document, json_schema};
use hame::{Agent, ErrorKind, Harness};

use crate::world::{SANDBOX, World, bash, say};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The mistakes that only a file can have. Each entry is a file, then a line `= WORDS` with how its error starts, after the file's name.
const MISTAKES: &str = include_str!("../fixtures/mistakes.txt");

fn load(folder: &Path, text: impl AsRef<[u8]>) -> hame::Result<Agent> {
    Config::parse(Document::new(folder.join("hame.toml"), text.as_ref())?)?.agent()
}

#[test]
fn a_mistake_is_named_with_its_line_key_and_remedy() {
    let world = World::new("", &[]);
    world.write("broken.json", "{\n\"type\": }");
    world.write("invalid.json", r#"{"type": 5}"#);
    let mut wrong = Vec::new();
    for case in MISTAKES.split("\n\n") {
        let (text, expected) = case.trim_end().rsplit_once("\n= ").unwrap();
        let error = load(&world.root, text).expect_err(text);
        let message = error.to_string().replace(&format!("{}/", world.root.display()), "");
        if error.kind() != ErrorKind::Config || !message.starts_with(&format!("hame.toml:{expected}")) {
            wrong.push(format!("{text}\n= {message}\n"));
        }
        assert!(!message.contains("sk-pasted"), "{message}");
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let text = "name = \"\"\"café\nau lait\"\"\"\n[limits]\nsteps = 3\n";
    let windows = text.replace('\n', "\r\n");
    let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for bytes in [
        format!("\u{feff}{windows}").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        text.chars().map(|c| c as u8).collect(),
        wide(&format!("\u{feff}{windows}"), u16::to_le_bytes),
        wide(&format!("\u{feff}{text}"), u16::to_be_bytes),
        wide(text, u16::to_le_bytes),
    ] {
        let agent = load(Path::new("/"), &bytes).unwrap();
        assert!(format!("{agent:?}").contains(r#"name: "café\nau lait""#), "{bytes:?}");
        assert_eq!(*agent.spec().limits(), hame::Limits::new().steps(3));
    }
}

#[test]
fn a_file_that_is_too_large_or_no_file_is_refused() {
    let world = World::new("", &[]);
    world.write("large.toml", "#".repeat(hame::size::CONFIG + 1));
    for (name, why) in
        [("large.toml", "over the limit of 1 MB"), ("missing.toml", "No such file"), ("home", "directory")]
    {
        let message = Harness::from_file(world.root.join(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(why), "{message}");
    }
}

#[test]
fn no_damage_to_a_file_panics_and_every_error_has_a_line() {
    let (world, mut random) = (World::new("", &[]), fastrand::Rng::with_seed(11));
    let lines: Vec<&str> = MISTAKES.lines().filter(|line| !line.starts_with("= ")).collect();
    let deep = ["a = ".to_owned() + &"[".repeat(100_000), "a.".repeat(100_000) + "a = 1"].map(String::into_bytes);
    let damaged = (0..400).map(|_| {
        let start = random.usize(..lines.len() - 4);
        let mut bytes = lines[start..start + random.usize(1..5)].join("\n").into_bytes();
        for _ in 0..random.usize(..3).min(bytes.len()) {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        bytes
    });
    for bytes in damaged.chain(deep) {
        if let Err(error) = load(&world.root, &bytes) {
            assert!(error.to_string().contains("hame.toml:"), "{error}");
        }
    }
}

#[test]
fn paths_start_at_the_files_folder_or_at_home() {
    let world = World::new("", &[bash("cat ../data/a ../home/b one two > seen"), say("Done.")]);
    fs::create_dir(world.root.join("data")).unwrap();
    for (name, text) in [("data/a", "A"), ("home/b", "B"), ("workspace/one", "hidden"), ("workspace/two", "hidden")] {
        world.write(name, text);
    }
    let grants = "read = [\"data\", \"~/b\"]\nhide = [\"one\", \"workspace/two\"]";
    world.write("agent.toml", format!("model = \"script/script.json\"\n{SANDBOX}{grants}"));
    world.hame_in("home", &["run", "--config", "../agent.toml", "go"]).exits(0);
    assert_eq!(world.read("workspace/seen"), "AB");
}

#[test]
fn the_committed_schema_is_current() {
    let committed = fs::read_to_string(format!("{REPOSITORY}/docs/hame.schema.json")).unwrap();
    assert!(committed.trim_end() == format!("{:#}", json_schema()), "run: cargo run -- schema > docs/hame.schema.json");
}

#[test]
fn the_reference_names_every_key() {
    fn keys(schema: &serde_json::Value) -> Vec<&str> {
        let Some(schema) = schema.as_object() else { return Vec::new() };
        let own = schema.get("properties").and_then(|it| it.as_object()).into_iter().flatten();
        let inner = ["items", "additionalProperties"].into_iter().filter_map(|name| schema.get(name)).flat_map(keys);
        own.flat_map(|(key, schema)| keys(schema).into_iter().chain([key.as_str()])).chain(inner).collect()
    }
    let (reference, schema) = (fs::read_to_string(format!("{REPOSITORY}/docs/config.md")).unwrap(), json_schema());
    let is_named = |key: &&str| reference.contains(&format!("`{key}`")) || reference.contains(&format!("[{key}"));
    assert_eq!(keys(&schema).into_iter().filter(|key| !is_named(key)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_config_in_the_manual_is_valid() {
    let docs = fs::read_dir(format!("{REPOSITORY}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .chain([PathBuf::from(REPOSITORY).join("README.md")])
        .filter(|page| page.extension().is_some_and(|it| it == "md"));
    let (world, mut checked, mut wrong) = (World::new("", &[]), 0, Vec::new());
    for page in pages {
        let text = fs::read_to_string(&page).unwrap_or_default();
        for block in text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()) {
            if ["[dependencies]", "[package]", "[[tasks]]"].iter().any(|other_kind| block.contains(other_kind)) {
                continue;
            }
            // An excerpt may leave the sandbox out, and may name files that only its reader has.
            let whole = if block.contains("[sandbox]") { block.to_owned() } else { format!("{block}\n[sandbox]") };
            let error = load(&world.root, whole).err().filter(|error| !error.to_string().contains("No such file"));
            wrong.extend(error.map(|error| format!("{}: {error}\n{block}", page.display())));
            checked += 1;
        }
    }
    assert!(checked >= 7 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_missing_folder_of_skills_is_named_with_its_line() {
    let world = World::new("", &[]);
    let config = Config::parse(Document::new(world.root.join("hame.toml"), b"\nskills = ['gone']").unwrap()).unwrap();
    let message = config.agent().and_then(|agent| config.check(&agent)).unwrap_err().to_string();
    assert!(message.contains("hame.toml:2") && message.contains("gone"), "{message}");
}
