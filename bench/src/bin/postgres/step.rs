//! A step, which is a reply with one call and that call's result, against one bare transaction that writes as many bytes.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hame::{Agent, Context, Harness, Limits, Reply, Risk, ScriptedModel, Store, Tool, Value, json};
use tokio_postgres::{Client, NoTls};

const STEPS: u32 = 200;
const ROUNDS: usize = 9;
const TARGET: f64 = 2.0;

/// What one step wrote, on average.
struct Size {
    record_bytes: usize,
    state_bytes: usize,
    commits: f64,
}

pub async fn run(url: &str) -> Result<()> {
    let store = Store::postgres(url)?;
    let (mut client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    let tables = "CREATE TABLE bare_records (number bigserial PRIMARY KEY, body bytea);
        CREATE TABLE bare_heads (key integer PRIMARY KEY, state bytea);
        INSERT INTO bare_heads VALUES (1, '')";
    client.batch_execute(tables).await?;

    let mut rounds = Vec::new();
    for round in 0..ROUNDS {
        let id = format!("steps-{round}");
        let step = time_a_step(&store, &id).await?;
        let size = size_of_a_step(&client, &id).await?;
        let bare = time_a_transaction(&mut client, &size).await?;
        rounds.push((step.div_duration_f64(bare), step, bare, size));
    }
    rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, step, bare, size) = &rounds[ROUNDS / 2];
    let bytes = size.record_bytes + size.state_bytes;
    println!("a step of {bytes} bytes in {:.1} commits: {step:.2?}; a bare transaction: {bare:.2?}", size.commits);
    println!("{ratio:.2} times, from {:.2} to {:.2} over {ROUNDS} rounds", rounds[0].0, rounds[ROUNDS - 1].0);
    ensure!(*ratio <= TARGET, "a step costs more than {TARGET} times a bare transaction");
    Ok(())
}

async fn time_a_step(store: &Store, id: &str) -> Result<Duration> {
    let echo = Tool::with_schema("echo", "Echoes.", json!({}), async |_: Context, given: Value| Ok(given.to_string()));
    let replies = (0..STEPS).map(|step| Reply::call("echo", json!({ "step": step }))).chain([Reply::say("Done.")]);
    let agent = Agent::with_model(ScriptedModel::new(replies))
        .harness(Harness::new().tool(echo.risk(Risk::Read)))
        .limits(Limits::new().steps(u64::from(STEPS) + 1))
        .store(store.clone());
    let session = agent.session().id(id).open().await?;
    let began = Instant::now();
    ensure!(session.run("go").await?.answer == "Done.");
    Ok(began.elapsed() / STEPS)
}

async fn size_of_a_step(client: &Client, id: &str) -> Result<Size> {
    let select = "SELECT (SELECT sum(length(body)) FROM hame_records WHERE writer = key), length(state), version
        FROM hame_sessions WHERE id = $1";
    let row = client.query_one(select, &[&id]).await?;
    Ok(Size {
        record_bytes: row.get::<_, i64>(0) as usize / STEPS as usize,
        state_bytes: row.get::<_, i32>(1) as usize,
        commits: row.get::<_, i64>(2) as f64 / f64::from(STEPS),
    })
}

/// As a program would write it: begin, one insert, one update and commit, with prepared statements.
async fn time_a_transaction(client: &mut Client, size: &Size) -> Result<Duration> {
    let insert = client.prepare("INSERT INTO bare_records (body) VALUES ($1)").await?;
    let update = client.prepare("UPDATE bare_heads SET state = $1 WHERE key = 1").await?;
    let text = |length| (0..length).map(|_| fastrand::alphanumeric() as u8).collect::<Vec<u8>>();
    let (record, state) = (text(size.record_bytes), text(size.state_bytes));
    let began = Instant::now();
    for _ in 0..STEPS {
        let transaction = client.transaction().await?;
        transaction.execute(&insert, &[&record]).await?;
        transaction.execute(&update, &[&state]).await?;
        transaction.commit().await?;
    }
    Ok(began.elapsed() / STEPS)
}
