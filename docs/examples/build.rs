//! Turns each Rust block of the README and the manual into a function, so that the pages need no hidden lines.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=..\ncargo::rerun-if-changed=../../README.md");
    let mut pages: Vec<PathBuf> = fs::read_dir("..")?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    pages.push("../../README.md".into());
    let (mut modules, mut list) = (String::new(), String::new());
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let stem = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        for (place, rest) in fs::read_to_string(page)?.split("\n```rust").skip(1).enumerate() {
            let (options, code) = rest.split("\n```").next().and_then(|it| it.split_once('\n')).unwrap_or_default();
            let name = format!("{stem}_{}", place + 1);
            let program = match code.contains("fn main(") {
                true => code.to_owned(),
                false => format!(
                    "use crate::stand_ins::*; #[tokio::main] async fn main() -> anyhow::Result<()> {{ {code}\nOk(()) }}"
                ),
            };
            modules += &format!("mod {name} {{ {program}\npub fn run() -> anyhow::Result<()> {{ main() }} }}\n");
            // A block that would not end, such as a worker, is only compiled.
            if options != ",no_run" {
                list += &format!("({name:?}, {name}::run),");
            }
        }
    }
    let all = format!("{modules}pub const ALL: &[(&str, fn() -> anyhow::Result<()>)] = &[{list}];");
    fs::write(PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default()).join("blocks.rs"), all)
}
