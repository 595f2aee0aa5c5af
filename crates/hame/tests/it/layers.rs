//! The shape of the code: which folders of the runtime may use which, and what the front ends may depend on.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

const CRATES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The folders of `hame-runtime`, from the bottom. Each may use only those before it, so there is no cycle.
const FOLDERS: [&str; 14] = [
    "error",
    "text",
    "schema",
    "spec",
    "event",
    "records",
    "telemetry",
    "workspace",
    "tools",
    "hooks",
    "agent",
    "executor",
    "session",
    "config",
];

#[test]
fn no_folder_of_the_runtime_uses_one_above_it() {
    let source = Path::new(CRATES).join("hame-runtime/src");
    let mut entries: Vec<_> = fs::read_dir(&source).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    entries.retain(|name| name != "lib.rs" && !FOLDERS.iter().any(|folder| name == folder));
    assert!(entries.is_empty(), "put these in a folder, or add them to FOLDERS: {entries:?}");

    let levels = levels_of_names(&code_of(&source.join("lib.rs")));
    let mut upward = Vec::new();
    let mut uses = 0;
    for (level, folder) in FOLDERS.iter().enumerate() {
        for file in rust_files(&source.join(folder)) {
            let code = code_of(&file);
            let is_top = file.file_name().is_some_and(|name| name == "mod.rs");
            let depth = file.strip_prefix(&source).unwrap().components().count() - usize::from(is_top);
            let to_the_root = "super::".repeat(depth);
            // A file's own tests are one module deeper.
            let outside_tests = code.split("#[cfg(test)]").next().unwrap_or_default();
            for name in names_after(&code, "crate::").into_iter().chain(names_after(outside_tests, &to_the_root)) {
                uses += 1;
                if levels.get(name).is_some_and(|used| *used > level) {
                    upward.push(format!("{} uses {name}", file.strip_prefix(&source).unwrap().display()));
                }
            }
        }
    }
    assert!(uses > 100 && levels.contains_key("Session"), "the imports were not understood");
    assert!(upward.is_empty(), "{}", upward.join("\n"));
}

#[test]
fn the_command_line_and_python_use_only_the_public_crate() {
    for (name, allowed) in [("hame-cli", &["hame"][..]), ("hame-py", &["hame", "hame-cli"])] {
        let manifest = fs::read_to_string(format!("{CRATES}/{name}/Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        for dependency in manifest["dependencies"].as_table().unwrap().keys() {
            assert!(!dependency.starts_with("hame") || allowed.contains(&dependency.as_str()), "{name}: {dependency}");
        }
    }
}

/// The level of each folder, and of each name that `lib.rs` exports from one.
fn levels_of_names(lib: &str) -> HashMap<String, usize> {
    let mut levels = HashMap::new();
    for (level, folder) in FOLDERS.iter().enumerate() {
        levels.insert(folder.to_string(), level);
        for export in lib.split(&format!("pub use {folder}::")).skip(1) {
            let names = export.split(';').next().unwrap().rsplit("::").next().unwrap();
            for name in names.split(|letter| !is_in_name(letter)).filter(|name| !name.is_empty()) {
                levels.insert(name.to_owned(), level);
            }
        }
    }
    levels
}

/// The first name of each path that follows `prefix`, also in a list such as `{a::b, C}`.
fn names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split(';').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        names.extend(paths.into_iter().filter_map(|path| path.trim().split(|letter| !is_in_name(letter)).next()));
    }
    names
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Without comments, whose links may point anywhere.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}
