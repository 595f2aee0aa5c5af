//! Brings a database's tables to the current version, and refuses newer ones untouched.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::pool::Failure;

/// Version `n` is made by the `n`th. One that has been released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];
/// The advisory lock under which hosts migrate: "hame" in ASCII.
const LOCK: i64 = 0x6861_6d65;

/// Tables that are up to date are only read, so a role that may not create any can use them.
pub(super) async fn migrate(client: &Client) -> Result<(), Failure> {
    let stored = stored_version(client).await?;
    if stored > MIGRATIONS.len() {
        let known = MIGRATIONS.len();
        let problem = format!("it has format {stored}, from a newer hame than this, which reads {known}; upgrade hame");
        return Err(Failure::lasting(problem));
    }
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(stored) {
        let version = index + 1;
        // Statements that are sent together are one transaction.
        let statements = format!(
            "SELECT pg_advisory_xact_lock({LOCK});
            CREATE TABLE IF NOT EXISTS hame_migrations (version integer PRIMARY KEY);
            INSERT INTO hame_migrations VALUES ({version});
            {migration}"
        );
        if let Err(error) = client.batch_execute(&statements).await
            // Another host may have been first.
            && stored_version(client).await? < version
        {
            return Err(error.into());
        }
    }
    Ok(())
}

async fn stored_version(client: &Client) -> Result<usize, Failure> {
    match client.query_typed_one("SELECT coalesce(max(version), 0) FROM hame_migrations", &[]).await {
        Ok(row) => Ok(row.try_get::<_, i32>(0)? as usize),
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(0),
        Err(error) => Err(error.into()),
    }
}
