//! `hame login`: signs in to an MCP server or a connector, in a browser.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use hame::SignIn;

use crate::exit::{self, Exit};
use crate::setup::ConfigArgs;
use crate::terminal::streams::tell;
use crate::terminal::visible::visible;

#[derive(clap::Args)]
pub struct Args {
    /// The name of an MCP server or a connector in the config
    server: String,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(args: Args) -> Exit {
    let (agent, server) = (args.config.load()?.agent()?, visible(&args.server));
    let show = async |page: &str| {
        tell(format!("Sign in on this page:\n\n  {page}\n"));
        open_browser(page);
        pasted().await
    };
    tell(match agent.sign_in(&args.server, show).await? {
        SignIn::Done => format!("Signed in to {server}."),
        SignIn::NotNeeded => format!("{server} needs no sign-in."),
        SignIn::Already => format!("{server} is signed in already; use that page to sign in afresh."),
    });
    Ok(exit::OK)
}

/// The page has been printed, so it is no failure if there is no browser.
fn open_browser(page: &str) {
    let has_screen = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    let usual = if cfg!(target_os = "macos") { Some("open") } else { has_screen.then_some("xdg-open") };
    let browser = std::env::var("BROWSER").ok().or(usual.map(String::from)).unwrap_or_default();
    let mut words = browser.split_whitespace().filter(|word| *word != "%s");
    if let Some(program) = words.next() {
        let mut command = Command::new(program);
        let _ = command.args(words).arg(page).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

/// The address that the user pastes, when their browser is on another machine and so cannot reach this one.
async fn pasted() -> Option<String> {
    if !io::stdin().is_terminal() {
        return None;
    }
    tell("If the browser ends on a page that does not load, paste that page's address here.");
    let read = || io::stdin().lines().map_while(Result::ok).find(|line| !line.trim().is_empty());
    tokio::task::spawn_blocking(read).await.ok()?
}
