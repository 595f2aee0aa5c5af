//! What is particular to Postgres: several hosts, connections that break, TLS and migrations.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use hame_store::{Claims, Error, Filter, Head, Postgres, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::server::{certificate, connect, new_schema};
use crate::suite::{append, create, read};

fn open(url: &str) -> Arc<Postgres> {
    Arc::new(Postgres::open(url).unwrap())
}

async fn claim_once_free(store: &Postgres, id: &str) -> Head {
    for _ in 0..1200 {
        // A claim locks the row, which a renewal at that moment would leave for the next one.
        if !store.head(id).await.unwrap().unwrap().is_claimed {
            return store.claim(id).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("{id} was never free")
}

const PASSING: u8 = 0;
const STALLED: u8 = 1;
/// The next commit reaches the server, and the connection breaks in place of its answer.
const LOSING_AN_ANSWER: u8 = 2;

/// A URL that leads to the same server through a relay, and what that relay does.
async fn relayed(url: &str) -> (String, Arc<AtomicU8>) {
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string()) + "&sslmode=disable";
    let mode = Arc::new(AtomicU8::new(PASSING));
    let shared = Arc::clone(&mode);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(&server).await.unwrap(), Arc::clone(&shared)));
        }
    });
    (url, mode)
}

async fn relay(mut client: TcpStream, mut server: TcpStream, mode: Arc<AtomicU8>) -> std::io::Result<()> {
    loop {
        let (mut request, mut answer) = (Vec::new(), Vec::new());
        let count = tokio::select! {
            count = client.read_buf(&mut request) => count?,
            count = server.read_buf(&mut answer) => count?,
        };
        while mode.load(Ordering::SeqCst) == STALLED {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        server.write_all(&request).await?;
        client.write_all(&answer).await?;
        if String::from_utf8_lossy(&request).contains("hame_commit")
            && mode.compare_exchange(LOSING_AN_ANSWER, PASSING, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        {
            let (mut from_client, _) = client.split();
            let (mut from_server, mut to_server) = server.split();
            tokio::select! {
                _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
                _ = from_server.read_u8() => {}
            }
            return Ok(());
        }
        if count == 0 {
            return Ok(());
        }
    }
}

#[tokio::test]
async fn hosts_that_start_together_make_the_tables_once_and_one_gets_the_claim() {
    let url = new_schema().await;
    let hosts = [open(&url), open(&url), open(&url), open(&url)];
    for listed in join_all(hosts.iter().map(async |host| host.list(&Filter::default()).await)).await {
        assert_eq!(listed, Ok(Vec::new()));
    }
    create(&*hosts[0], "s", None).await;
    let claims = join_all(hosts.iter().map(|host| host.claim("s"))).await;
    assert_eq!(claims.iter().filter(|claim| claim.is_ok()).count(), 1);
    assert_eq!(claims.iter().filter(|claim| **claim == Err(Error::Busy("s".into()))).count(), 3);
}

#[tokio::test]
async fn a_claim_ends_with_its_host_or_with_a_release_that_is_never_awaited() {
    let url = new_schema().await + "&lease_seconds=3600";
    let (first, second) = (open(&url), open(&url));
    create(&*first, "s", None).await;
    let key = first.claim("s").await.unwrap().key;
    assert!(second.head("s").await.unwrap().unwrap().is_claimed);
    assert_eq!(second.delete(&["s".into()]).await, Err(Error::Busy("s".into())));

    drop(first.release(key));
    claim_once_free(&second, "s").await;
    drop(second);
    claim_once_free(&first, "s").await;
}

#[tokio::test]
async fn a_host_that_pauses_loses_its_claim_and_overwrites_nothing() {
    let url = new_schema().await;
    let (slow_url, mode) = relayed(&url).await;
    let (paused, other) = (open(&(slow_url + "&lease_seconds=1")), open(&url));
    create(&*other, "s", None).await;
    let mut stale = paused.claim("s").await.unwrap();
    mode.store(STALLED, Ordering::SeqCst);
    let mut current = claim_once_free(&other, "s").await;
    mode.store(PASSING, Ordering::SeqCst);

    assert_eq!(append(&*paused, &mut stale, "stale").await, Err(Error::Conflict("s".into())));
    paused.release(stale.key).await;
    assert_eq!(paused.claim("s").await, Err(Error::Busy("s".into())));
    let name = append(&*other, &mut current, "current").await.unwrap();
    assert_eq!(read(paused, name).await.unwrap(), "current");
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_counts_once() {
    let (url, mode) = relayed(&new_schema().await).await;
    let store = open(&url);
    let mut head = create(&*store, "s", None).await;
    mode.store(LOSING_AN_ANSWER, Ordering::SeqCst);
    append(&*store, &mut head, "once").await.unwrap();
    assert_eq!(mode.load(Ordering::SeqCst), PASSING);
    assert_eq!(store.head("s").await.unwrap().unwrap().version, 1);
}

#[tokio::test]
async fn a_server_is_verified_as_the_url_asks() {
    let by_address = new_schema().await;
    let by_name = by_address.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1";
    let root = format!("sslrootcert={}", certificate().display());
    for (url, is_accepted) in [
        (format!("{by_name}&{root}"), true),
        (format!("{by_address}&{root}"), false),
        (format!("{by_address}&{root}&sslmode=verify-ca"), true),
        (format!("{by_name}&sslmode=verify-full"), false),
        (format!("{by_address}&sslmode=require"), true),
    ] {
        match open(&url).head("s").await {
            Ok(_) => assert!(is_accepted, "{url}"),
            Err(error) => assert!(!is_accepted && error.to_string().contains("certificate"), "{url}: {error}"),
        }
    }
}

#[tokio::test]
async fn a_wrong_password_is_said_and_not_shown() {
    let url = new_schema().await.replace("hame:", "hame:mistaken");
    let message = open(&url).head("s").await.unwrap_err().to_string();
    assert!(message.contains("password authentication failed") && !message.contains("mistaken"), "{message}");
}

#[tokio::test]
async fn newer_tables_are_refused() {
    let url = new_schema().await;
    create(&*open(&url), "s", None).await;
    connect(&url).await.batch_execute("INSERT INTO hame_migrations VALUES (1000)").await.unwrap();
    assert!(open(&url).head("s").await.unwrap_err().to_string().contains("upgrade hame"));
}

#[tokio::test]
async fn a_damaged_session_is_listed_and_can_be_erased() {
    let url = new_schema().await;
    let store = open(&url);
    create(&*store, "s", Some("owner")).await;
    connect(&url).await.batch_execute("UPDATE hame_sessions SET header = '{'").await.unwrap();
    assert!(matches!(store.claim("s").await, Err(Error::Damaged(_))));
    let owned = store.list(&Filter { owner: Some("owner".into()), ..Filter::default() }).await.unwrap();
    assert_eq!(owned[0].header.title, "(damaged)");
    store.delete(&["s".into()]).await.unwrap();
    assert_eq!(store.head("s\0").await, Ok(None));
}
