//! Runs the one suite on every kind of store, and checks what is particular to each.

mod files;
mod server;
mod shared_database;
mod suite;

use std::sync::Arc;

use hame_store::objects::Objects;
use hame_store::{Memory, Postgres, Sqlite};
use tempfile::TempDir;

/// A module with a test for each case of the suite. `$open` gives an empty store, and may use the folder.
macro_rules! kind {
    ($kind:ident, |$folder:ident| $open:expr, $($case:ident),+) => {
        mod $kind {
            use super::*;
            $(
                #[tokio::test]
                async fn $case() {
                    let $folder = TempDir::new().unwrap();
                    suite::$case(Arc::new($open)).await;
                }
            )+
        }
    };
}

macro_rules! store {
    ($kind:ident, |$folder:ident| $open:expr $(, $more:ident)*) => {
        kind!(
            $kind,
            |$folder| $open,
            an_id_is_taken_once_and_is_free_again_after_a_deletion,
            a_commit_stores_its_records_with_the_head,
            an_overwritten_record_has_only_its_new_bytes,
            of_two_commits_on_one_head_only_the_first_counts,
            lists_filter_and_page_from_the_latest,
            a_fork_keeps_what_it_shares_and_no_more,
            a_deletion_with_a_wrong_id_erases_nothing
            $(, $more)*
        );
    };
}

macro_rules! store_with_claims {
    ($kind:ident, |$folder:ident| $open:expr) => {
        store!(
            $kind,
            |$folder| $open,
            a_claim_excludes_others_and_fences_off_the_one_before,
            a_running_turn_that_nobody_claims_is_interrupted,
            a_command_stays_until_it_is_taken_or_withdrawn
        );
    };
}

store_with_claims!(memory, |_folder| Memory::default());
store_with_claims!(sqlite, |folder| Sqlite::open(folder.path()).unwrap());
store_with_claims!(postgres, |_folder| Postgres::open(&server::new_schema().await).unwrap());
store!(objects, |folder| Objects::open(folder.path(), "default").await.unwrap());
