//! Lists one page of a store of 20,000 sessions, and fails if that takes more than twice as long as of 200.
//! It also gives the time to delete them all.

#![allow(clippy::print_stdout, reason = "a benchmark's report")]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame::{Agent, ScriptedModel, SessionFilter, Status, Store};

const SIZES: [usize; 2] = [200, 20_000];
const OWNERS: usize = 4;
const PAGE: usize = 20;
const ROUNDS: usize = 201;
const TARGET: f64 = 2.0;

async fn fill(store: &Store, count: usize) -> Result<()> {
    let agent = Agent::with_model(ScriptedModel::new([])).store(store.clone());
    for number in 0..count {
        agent.session().id(number.to_string()).owner((number % OWNERS).to_string()).open().await?;
    }
    Ok(())
}

fn pages(count: usize) -> [(&'static str, SessionFilter); 4] {
    let page = || SessionFilter::new().limit(PAGE);
    [
        ("the first page", page()),
        ("a page from the middle", page().after((count / 2).to_string())),
        ("one owner's", page().owner("1")),
        ("one status", page().status(Status::New)),
    ]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut stores = Vec::new();
    for count in SIZES {
        let store = Store::open(folder.path().join(count.to_string()))?;
        fill(&store, count).await?;
        stores.push((store, pages(count)));
    }

    let mut worst: f64 = 0.0;
    for kind in 0..stores[0].1.len() {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for ((store, pages), times) in stores.iter().zip(&mut times) {
                let began = Instant::now();
                ensure!(store.sessions(pages[kind].1.clone()).await?.len() == PAGE, "a page is not full");
                times.push(began.elapsed());
            }
        }
        let [few, many] = times.map(median);
        let ratio = many.as_secs_f64() / few.as_secs_f64();
        println!("{}: {few:.0?} of {}, {many:.0?} of {}, {ratio:.2} times", stores[0].1[kind].0, SIZES[0], SIZES[1]);
        worst = worst.max(ratio);
    }
    for ((store, _), count) in stores.iter().zip(SIZES) {
        let began = Instant::now();
        store.delete_all((0..count).map(|number| number.to_string())).await?;
        println!("deleting {count}: {:.0?}", began.elapsed());
    }
    ensure!(worst <= TARGET, "a page of many sessions takes more than {TARGET} times as long as of few");
    Ok(())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
