//! `hame doctor`: what this machine can enforce, and how to get the rest.

use hame::Store;
use hame::sandbox::Diagnosis;
use serde_json::json;

use crate::exit::{self, Exit};
use crate::terminal::streams::print;
use crate::terminal::visible::{json_line, visible};

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Exit {
    let diagnosis = hame::sandbox::diagnose().await;
    if args.json {
        let those = |enforced| {
            let findings = diagnosis.findings.iter().filter(|finding| finding.enforced == enforced);
            findings.map(|finding| finding.guarantee).collect::<Vec<_>>()
        };
        print(json_line(&json!({
            "sandbox": diagnosis.mechanism,
            "enforced": those(true),
            "not_enforced": those(false),
            "remedy": diagnosis.remedy,
            "container_engine": diagnosis.container_engine.as_ref().map(|engine| engine.to_string_lossy()),
        })))?;
    } else {
        report(&diagnosis).iter().try_for_each(|line| print(visible(line)))?;
    }
    Ok(if diagnosis.mechanism.is_some() { exit::OK } else { exit::FAILED })
}

fn report(diagnosis: &Diagnosis) -> Vec<String> {
    let mut lines = vec![format!("Local sandbox: {}", diagnosis.mechanism.as_deref().unwrap_or("cannot start"))];
    lines.extend(diagnosis.findings.iter().map(|finding| {
        format!("  {:<12}  {}", if finding.enforced { "enforced" } else { "not enforced" }, finding.guarantee)
    }));
    lines.extend(diagnosis.remedy.clone());
    lines.push(match &diagnosis.container_engine {
        Some(engine) => format!("Container engine: {}", engine.display()),
        None => "Container engine: none; kind = \"container\" needs Docker or Podman on Linux".into(),
    });
    let keys = hame::model::provider_key_variables().map(|name| name.to_string());
    let set: Vec<_> = keys.filter(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty())).collect();
    lines.push(format!("Provider keys: {}", if set.is_empty() { "none is set".into() } else { set.join(", ") }));
    lines.push(match Store::default_folder() {
        Ok(folder) => format!("State: {}", folder.display()),
        Err(error) => format!("State: {error}"),
    });
    lines
}
