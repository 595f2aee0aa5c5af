//! 1,000 sessions that stream at once through the HTTP server, against the same work through the library with the same
//! store. Then the server is killed among them, and no event may be lost or repeated.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use hame::serve::Server;
use hame::{Agent, Event, Store, Value, json};
use hame_bench::cost::Cost;
use hame_bench::{lookup, model_server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SESSIONS: usize = 1000;
const STEPS: usize = 5;
const ROUNDS: usize = 3;
const KILLS: usize = 3;
const TARGET: f64 = 2.0;
const TOKEN: &str = "token-of-the-benchmark";

static RESULTS_SEEN: AtomicUsize = AtomicUsize::new(0);

fn main() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let runtime = tokio::runtime::Runtime::new;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => runtime()?.block_on(compare()),
        ["model"] => model_server::serve(Duration::from_millis(500)),
        ["library", url, store] => runtime()?.block_on(library(agent(url, store)?)),
        ["server", url, store, port] => runtime()?.block_on(server(agent(url, store)?, port.parse()?)),
        _ => bail!("it takes no arguments"),
    }
}

fn agent(url: &str, store: &str) -> Result<Agent> {
    Ok(lookup::agent(url, STEPS as u64).store(Store::open(store)?))
}

async fn library(agent: Agent) -> Result<()> {
    let converse = async |agent: Agent| {
        let mut run = agent.session().open().await?.run(format!("steps={STEPS}"));
        while let Some(event) = run.next().await {
            if let Event::Finished(result) = event {
                ensure!(result.answer == format!("finished {STEPS}"), "{result:?}");
            }
        }
        Ok(())
    };
    try_join_all((0..SESSIONS).map(|_| tokio::spawn(converse(agent.clone())))).await?.into_iter().collect()
}

/// Prints its port, and serves until its standard input closes.
async fn server(agent: Agent, port: u16) -> Result<()> {
    let listening = Server::new(agent).port(port).token(TOKEN).bind().await?;
    println!("{}", listening.address().port());
    let closed = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin()));
    Ok(listening.run_until(async { drop(closed.await) }).await?)
}

/// This program in another role, with the first line that it prints.
fn start(arguments: &[&str]) -> Result<(Child, String)> {
    let mut child =
        Command::new(std::env::current_exe()?).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let line = BufReader::new(child.stdout.take().context("no pipe")?).lines().next().context("it did not start")??;
    Ok((child, line))
}

async fn compare() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (mut of_library, mut of_server) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let (mut model, url) = start(&["model"])?;
        let store = folder.path().join(format!("library-{round}"));
        of_library.push(Cost::of(Command::new(std::env::current_exe()?).args(["library", &url]).arg(store))?.0);
        model.wait()?;
        of_server.push(through_server(&folder.path().join(format!("server-{round}")), 0).await?);
    }
    let (library, server) = (Cost::median(&of_library), Cost::median(&of_server));
    println!("library  {library}\nserver   {server}  {}", server.relative_to(&library));
    through_server(&folder.path().join("killed"), KILLS).await?;
    println!(
        "{KILLS} kills among {SESSIONS} sessions: each had one turn, and each stored event came once and in order"
    );
    ensure!(server.is_within(TARGET, &library), "the server costs more than {TARGET} times the library");
    Ok(())
}

async fn through_server(store: &Path, kills: usize) -> Result<Cost> {
    let (mut model, url) = start(&["model"])?;
    let (began, store) = (Instant::now(), store.to_str().context("the path is no text")?);
    let (mut server, port) = start(&["server", &url, store, "0"])?;
    let client = hame_models::http::builder().no_proxy().build()?;
    RESULTS_SEEN.store(0, Ordering::Relaxed);
    let address = format!("http://127.0.0.1:{port}/sessions");
    let clients = (0..SESSIONS).map(|id| tokio::spawn(converse(client.clone(), address.clone(), id, kills > 0)));
    let clients = try_join_all(clients);
    for kill in 1..=kills {
        while RESULTS_SEEN.load(Ordering::Relaxed) < kill * SESSIONS * STEPS / (kills + 1) {
            ensure!(began.elapsed() < Duration::from_secs(600), "the sessions have stalled");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        server.kill()?;
        server.wait()?;
        server = start(&["server", &url, store, &port])?.0;
    }
    clients.await?.into_iter().collect::<Result<()>>()?;
    drop(client);
    drop(server.stdin.take());
    let cost = Cost::at_end(server, began);
    model.wait()?;
    cost
}

/// One client. If it is patient it sends its prompt again, and rejoins, whenever the connection breaks.
async fn converse(client: reqwest::Client, sessions: String, id: usize, is_patient: bool) -> Result<()> {
    let mut stored = Vec::new();
    loop {
        match attempt(&client, &sessions, id, &mut stored).await {
            Ok(true) => break,
            Err(error) if !is_patient || !error.is::<reqwest::Error>() => return Err(error),
            _ => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    }
    let count = |kind: &str| stored.iter().filter(|event| event["type"] == kind).count();
    ensure!(stored.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "session {id} lost or repeated an event");
    ensure!((count("reply"), count("tool_result")) == (STEPS + 1, STEPS), "session {id} lost or repeated a step");
    Ok(())
}

/// Says whether the turn has completed. One that was killed at its very end says so in an event with no position.
async fn attempt(client: &reqwest::Client, sessions: &str, id: usize, stored: &mut Vec<Value>) -> Result<bool> {
    let post = |url: String, body: Value| {
        client.post(url).bearer_auth(TOKEN).header("idempotency-key", "only").json(&body).send()
    };
    post(sessions.into(), json!({ "id": id.to_string() })).await?.bytes().await?;
    let prompted = post(format!("{sessions}/{id}/prompt"), json!({ "text": format!("steps={STEPS}") })).await?;
    ensure!(prompted.status() == 202, "session {id}: {}", prompted.text().await?);
    prompted.bytes().await?;
    let request =
        client.get(format!("{sessions}/{id}/events")).bearer_auth(TOKEN).header("last-event-id", stored.len());
    let (mut stream, mut unread) = (request.send().await?, Vec::new());
    let mut has_completed = false;
    while let Some(bytes) = stream.chunk().await? {
        unread.extend(bytes);
        let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        for data in unread[..whole].split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data:")) {
            let event: Value = serde_json::from_slice(data)?;
            ensure!(event["type"] != "finished" || event["status"] != "failed", "session {id}: {event}");
            has_completed |= event["type"] == "finished" && event["status"] == "completed";
            RESULTS_SEEN.fetch_add(usize::from(event["type"] == "tool_result"), Ordering::Relaxed);
            stored.extend(event["seq"].is_u64().then_some(event));
        }
        unread.drain(..whole);
    }
    Ok(has_completed)
}
