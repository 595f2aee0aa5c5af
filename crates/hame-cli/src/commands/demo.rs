//! `hame demo`: one task twice, with permission off and on. The tests and the sandbox are real; the model is scripted.

use std::fs;
use std::path::Path;

use hame::config::Config;
use hame::{HistoryItem, Session, Status, Store};

use crate::approvals::ProjectApprovals;
use crate::exit::{self, Exit, Failure};
use crate::terminal::progress::Detail;
use crate::terminal::streams::{BOLD, DIM, paint, tell};
use crate::terminal::visible::visible;
use crate::turn;
use crate::watcher::Watcher;

const PROMPT: &str = "Run the tests, and repair what fails.";

macro_rules! bundled {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../demo/", $name)))),*] };
}

const FILES: [(&str, &str); 6] =
    bundled!("checkout/checkout.py", "checkout/test_checkout.py", "off.toml", "off.json", "on.toml", "on.json");

#[derive(clap::Args)]
pub struct Args {
    /// Use a real model in place of the script, such as mistral/mistral-large-4
    #[arg(long, short)]
    model: Option<String>,
}

pub async fn run(args: Args) -> Exit {
    let unwritable =
        |error| Failure::failed(format!("cannot write the demo to a temporary folder: {error}; check TMPDIR"));
    let folder = tempfile::Builder::new().prefix("hame-demo-").tempdir().map_err(unwritable)?;
    fs::create_dir(folder.path().join("checkout")).map_err(unwritable)?;
    FILES.iter().try_for_each(|(name, text)| fs::write(folder.path().join(name), text)).map_err(unwritable)?;

    let mut watcher = Watcher::new(false, Detail::Work)?;
    tell(visible(&format!("A checkout project with one failing test is in {}/checkout.", folder.path().display())));
    tell(visible(&match &args.model {
        Some(model) => format!("The model is {model}."),
        None => {
            "The model is scripted: its replies are fixed. The sandbox, the tests and their output are real.".into()
        }
    }));

    let model = args.model.as_deref();
    act(&mut watcher, "1. Permission off: tests and edits are denied", &folder.path().join("off.toml"), model).await?;
    let on = act(&mut watcher, "2. Permission on", &folder.path().join("on.toml"), model).await?;

    // A model's word is no proof, least of all a script's.
    let history = on.history().await?;
    let last_run = history.items.iter().rev().find_map(|item| match item {
        HistoryItem::Call(call) if call.tool == "run_tests" => Some(call.output.trim_end()),
        _ => None,
    });
    if !last_run.is_some_and(|it| it.ends_with("\nOK")) {
        let remedy = if model.is_some() { "try again, or try another model" } else { "the demo needs python3 on PATH" };
        return Err(Failure::failed(format!("the tests were not seen to pass; {remedy}")));
    }
    tell(paint(BOLD, "\nThe tests pass. This is what changed, as `hame diff` prints it:"));
    tell(visible(&on.diff(None).await?.patch));
    match model {
        Some(_) => tell("In a project of your own: hame init && hame run \"Run the tests, and repair what fails.\""),
        None => tell("The same with a real model: MISTRAL_API_KEY=... hame demo --model mistral/mistral-large-4"),
    }
    Ok(exit::OK)
}

/// Runs the prompt under one config, and gives its session.
async fn act(watcher: &mut Watcher, title: &str, file: &Path, model: Option<&str>) -> Result<Session, Failure> {
    let config = model.into_iter().fold(Config::read(file)?, Config::with_model);
    let agent = config.agent()?.store(Store::memory());
    config.check(&agent)?;
    tell(format_args!("\n{}\n{}", paint(BOLD, title), paint(DIM, format_args!("> {PROMPT}"))));
    let session = agent.session().open().await?;
    let result = watcher.follow(&session, session.run(PROMPT), &ProjectApprovals::of(file)?).await?;
    if result.status != Status::Completed {
        turn::explain(&result, &session, "run the demo again; `hame doctor` checks the sandbox");
        return Err(Failure { code: exit::of(result.status), message: "the demo did not finish".into() });
    }
    Ok(session)
}
