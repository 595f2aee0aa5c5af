//! `hame serve`: one agent on HTTP, until it is told to stop.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hame::Store;
use hame::serve::Server;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::exit::{self, Exit, Failure};
use crate::session::StoreArgs;
use crate::setup::AgentArgs;
use crate::signals::Signals;
use crate::terminal::streams::{tell, tell_note};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    store: StoreArgs,
    /// The port; 0 takes any free one
    #[arg(long, short, default_value_t = 8642)]
    port: u16,
    /// The address to listen on. There is no TLS, so put a proxy in front of any but the loopback
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
    listen: IpAddr,
    /// A name by which clients reach it, such as a proxy's; can be repeated
    #[arg(long, value_name = "NAME")]
    public_host: Vec<String>,
    /// How many turns may run at once
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_turns: u32,
    /// How long running turns may take after SIGTERM or Ctrl-C
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    drain_seconds: u32,
}

pub async fn run(args: Args) -> Exit {
    let mut signals = Signals::catch()?;
    // Each stream, model request and sandbox takes some. If this is refused, the old limit holds.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum.map(|most| most.min(1 << 16)), ..files });

    let store = args.store.open().await?;
    args.agent.check_for(&store)?;
    let setup = Arc::new(args.agent.setup(None)?);
    let mut server = Server::new(setup.agent_on(&store)?)
        .listen_on(args.listen)
        .port(args.port)
        .max_turns(args.max_turns)
        .drain_time(Duration::from_secs(args.drain_seconds.into()));
    if !store.is_durable() {
        setup.notices().iter().for_each(|notice| tell_note(notice));
        let own = Arc::clone(&setup);
        server = server.only(move |session| own.fits(session));
    }
    server = args.public_host.into_iter().fold(server, Server::public_host);
    let has_token = server.has_token();
    if !has_token {
        server = server.token(kept_token(&Store::default_folder()?)?);
    }
    let listening = server.new_sessions(move |_, session| setup.bind(session)).bind().await?;
    // A service's output goes to logs, where a token that someone chose has no place.
    let link = listening.link();
    tell(format_args!("Serving at {}", if has_token { link.split('#').next().unwrap_or_default() } else { &link }));

    let draining = "running turns finish, and no new one begins";
    signals.drain(draining, |stop| listening.run_until(stop)).await.map(|()| exit::OK)
}

/// The token that was made at the first start, so that a browser stays signed in. No sandbox can read `home`.
fn kept_token(home: &Path) -> Result<String, Failure> {
    let (path, new) = (home.join("serve-token"), Server::generate_token()?);
    let make = || -> io::Result<String> {
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(home)?;
            let mut file = tempfile::NamedTempFile::new_in(home)?;
            file.write_all(new.as_bytes())?;
            // Of two servers that start at once, both take the first's.
            let _ = file.persist_noclobber(&path);
        }
        Ok(fs::read_to_string(&path)?.trim().to_owned())
    };
    make().map_err(|error| Failure::failed(format!("cannot keep a token in {}: {error}", path.display())))
}
