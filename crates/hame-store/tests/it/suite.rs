//! The behaviour that every kind of store has. Each case is given an empty one.

use std::sync::Arc;

use hame_core::machine::{Input, Plan};
use hame_core::state::State;
use hame_core::{Ref, Status};
use hame_store::{Body, Claims, Commit, Error, Filter, Head, Header, Record, Result, Store};

pub async fn create(store: &dyn Store, id: &str, owner: Option<&str>) -> Head {
    let header = Header { owner: owner.map(Into::into), ..Header::default() };
    store.create(id, header, State::default(), None).await.unwrap().unwrap()
}

/// Commits `head` with one more record, and gives that record's name.
pub async fn append(store: &dyn Store, head: &mut Head, text: &str) -> Result<Ref> {
    commit(store, head, text, None).await
}

async fn commit(store: &dyn Store, head: &mut Head, text: &str, taken: Option<u64>) -> Result<Ref> {
    let name = head.next;
    head.next.number += store.alignment();
    let records = vec![(name, Body::Bytes(text.as_bytes().into()))];
    store.commit(Commit { head, records, summary_changed: true, taken, flush: false }).await?;
    head.version += 1;
    Ok(name)
}

pub async fn read(store: Arc<dyn Store>, name: Ref) -> Result<String> {
    Ok(String::from_utf8_lossy(&store.reader().read(name).await?.verified(name)?).into())
}

async fn head(store: &dyn Store, id: &str) -> Head {
    store.head(id).await.unwrap().unwrap()
}

async fn listed(store: &dyn Store, filter: Filter) -> Vec<String> {
    store.list(&filter).await.unwrap().into_iter().map(|session| session.id).collect()
}

fn begin_turn(head: &mut Head) {
    head.state.step(1, Input::Prompt { prompt: head.next, plan: Plan::default() }, None).unwrap();
}

pub async fn an_id_is_taken_once_and_is_free_again_after_a_deletion(store: Arc<impl Store>) {
    let id = "Mine / ünï 'code' %_";
    let first = create(&*store, id, None).await;
    assert_eq!(store.create(id, Header::default(), State::default(), None).await, Ok(None));
    assert_eq!(store.head(&id.to_lowercase()).await, Ok(None));
    store.delete(&[id.into()]).await.unwrap();
    assert_eq!(store.head(id).await, Ok(None));

    let second = create(&*store, id, None).await;
    assert_ne!(first.key, second.key);
    assert_eq!(append(&*store, &mut first.clone(), "late").await, Err(Error::Conflict(id.into())));
}

pub async fn a_commit_stores_its_records_with_the_head(store: Arc<impl Store>) {
    let mut new = create(&*store, "s", None).await;
    begin_turn(&mut new);
    new.header.title = "A title with \0 in it".into();
    let names = [append(&*store, &mut new, "one").await.unwrap(), append(&*store, &mut new, "").await.unwrap()];

    let stored = head(&*store, "s").await;
    assert_eq!((&stored.state, &stored.header, stored.version), (&new.state, &new.header, new.version));
    assert_eq!(read(store.clone(), names[0]).await.unwrap(), "one");
    assert_eq!(read(store.clone(), names[1]).await.unwrap(), "");
    assert!(matches!(read(store, new.next).await, Err(Error::Damaged(_))));
}

pub async fn an_overwritten_record_has_only_its_new_bytes(store: Arc<impl Store>) {
    let name = append(&*store, &mut create(&*store, "s", None).await, "old").await.unwrap();
    let reader = store.clone().reader();
    reader.read(name).await.unwrap();
    let new = Record::new("new".as_bytes().into());
    reader.overwrite(name, new.clone()).await.unwrap();
    assert_eq!(reader.read(name).await.unwrap().checksum(), new.checksum());
    assert_eq!(read(store, name).await.unwrap(), "new");
}

pub async fn of_two_commits_on_one_head_only_the_first_counts(store: Arc<impl Store>) {
    create(&*store, "s", None).await;
    let (mut first, mut second) = (head(&*store, "s").await, head(&*store, "s").await);
    first.header.title = "first".into();
    second.header.title = "second".into();
    let (one, other) = tokio::join!(append(&*store, &mut first, "first"), append(&*store, &mut second, "second"));
    let (won, lost) = if one.is_ok() { (one, other) } else { (other, one) };
    assert_eq!(lost, Err(Error::Conflict("s".into())));
    assert_eq!(read(store.clone(), won.unwrap()).await.unwrap(), head(&*store, "s").await.header.title);
}

pub async fn lists_filter_and_page_from_the_latest(store: Arc<impl Store>) {
    for (number, id) in ["a1", "b1", "a2", "c%", "a3"].into_iter().enumerate() {
        let mut new = create(&*store, id, Some(&id[..1])).await;
        if id == "a2" {
            begin_turn(&mut new);
            new.state.step(2, Input::Cancel, None).unwrap();
        }
        new.updated = number as u64 + 1;
        append(&*store, &mut new, "").await.unwrap();
    }
    let all = Filter::default;
    let of_a = || Filter { owner: Some("a".into()), ..all() };
    assert_eq!(listed(&*store, all()).await, ["a3", "c%", "a2", "b1", "a1"]);
    assert_eq!(listed(&*store, Filter { limit: Some(2), ..of_a() }).await, ["a3", "a2"]);
    assert_eq!(listed(&*store, Filter { limit: Some(2), after: Some("a2".into()), ..of_a() }).await, ["a1"]);
    assert_eq!(listed(&*store, Filter { status: Some(Status::Cancelled), ..all() }).await, ["a2"]);
    assert_eq!(listed(&*store, Filter { prefix: Some("b".into()), ..all() }).await, ["b1"]);
    assert!(listed(&*store, Filter { prefix: Some("%".into()), ..all() }).await.is_empty());
    assert!(listed(&*store, Filter { limit: Some(0), ..all() }).await.is_empty());
    let after_anothers = store.list(&Filter { after: Some("b1".into()), ..of_a() }).await;
    assert_eq!(after_anothers, Err(Error::NotFound("b1".into())));
}

pub async fn a_fork_keeps_what_it_shares_and_no_more(store: Arc<impl Store>) {
    let shared = append(&*store, &mut create(&*store, "origin", None).await, "shared").await.unwrap();
    for (origin, id) in [("origin", "fork"), ("fork", "fork of the fork")] {
        let origin = head(&*store, origin).await;
        store.create(id, Header::default(), State::default(), Some(&origin)).await.unwrap().unwrap();
    }
    let later = append(&*store, &mut head(&*store, "origin").await, "later").await.unwrap();

    store.delete(&["origin".into(), "fork".into()]).await.unwrap();
    assert_eq!(read(store.clone(), shared).await.unwrap(), "shared");
    assert!(read(store.clone(), later).await.is_err());
    store.delete(&["fork of the fork".into()]).await.unwrap();
    assert!(read(store, shared).await.is_err());
}

pub async fn a_deletion_with_a_wrong_id_erases_nothing(store: Arc<impl Store>) {
    create(&*store, "s", None).await;
    assert_eq!(store.delete(&["s".into(), "typo".into()]).await, Err(Error::NotFound("typo".into())));
    assert_eq!(listed(&*store, Filter::default()).await, ["s"]);
}

pub async fn a_claim_excludes_others_and_fences_off_the_one_before(store: Arc<impl Claims>) {
    assert_eq!(store.claim("s").await, Err(Error::NotFound("s".into())));
    create(&*store, "s", None).await;
    let mut first = store.claim("s").await.unwrap();
    assert_eq!(store.claim("s").await, Err(Error::Busy("s".into())));
    assert_eq!(store.delete(&["s".into()]).await, Err(Error::Busy("s".into())));
    append(&*store, &mut first, "one").await.unwrap();

    drop(store.release(first.key));
    let mut second = store.claim("s").await.unwrap();
    assert_eq!(append(&*store, &mut first, "late").await, Err(Error::Conflict("s".into())));
    append(&*store, &mut second, "two").await.unwrap();
}

pub async fn a_running_turn_that_nobody_claims_is_interrupted(store: Arc<impl Claims>) {
    create(&*store, "s", None).await;
    let mut claimed = store.claim("s").await.unwrap();
    begin_turn(&mut claimed);
    append(&*store, &mut claimed, "").await.unwrap();
    let with = |status| Filter { status: Some(status), ..Filter::default() };
    assert_eq!(listed(&*store, with(Status::Running)).await, ["s"]);
    assert!(listed(&*store, with(Status::Interrupted)).await.is_empty());

    store.release(claimed.key).await;
    assert_eq!(head(&*store, "s").await.status(), Status::Interrupted);
    assert_eq!(listed(&*store, with(Status::Interrupted)).await, ["s"]);
    assert!(listed(&*store, with(Status::Running)).await.is_empty());
}

pub async fn a_command_stays_until_it_is_taken_or_withdrawn(store: Arc<impl Claims>) {
    let key = create(&*store, "s", None).await.key;
    let stale = store.send(key, "stale".into()).await.unwrap();
    assert!(store.commands().await.unwrap().is_empty());
    let mut claimed = store.claim("s").await.unwrap();
    assert!(!store.is_pending(stale).await.unwrap());

    let taken = store.send(key, "taken".into()).await.unwrap();
    let withdrawn = store.send(key, "withdrawn".into()).await.unwrap();
    let bodies: Vec<_> = store.commands().await.unwrap().into_iter().map(|it| (it.number, it.key, it.body)).collect();
    assert_eq!(bodies, [(taken, key, "taken".into()), (withdrawn, key, "withdrawn".into())]);
    commit(&*store, &mut claimed, "", Some(taken)).await.unwrap();
    assert_eq!((store.withdraw(taken).await, store.withdraw(withdrawn).await), (Ok(false), Ok(true)));
    assert!(store.commands().await.unwrap().is_empty());
}
