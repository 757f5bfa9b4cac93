//! Global indexes that lag behind their tables.
//!
//! Index rows are written at once, as always, so that no crash can lose one. Triggers note what each
//! write replaced, and a read of the index sees those notes in place of the rows until they fall due.
//! Triggers, notes and views are all temporary: the file holds none of them.

use std::time::Duration;

use dynoxide::Result;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::database::Database;
use super::request::Request;
use super::table::Table;
use crate::Clock;

const COLUMNS: &str = "gsi_pk, gsi_sk, table_pk, table_sk, item_json";

/// A note without `item_json` says that the item had no entry.
const NOTES: &str = "
    CREATE TEMP TABLE IF NOT EXISTS _dynaport_lag (
        number INTEGER PRIMARY KEY, written REAL NOT NULL, entries TEXT NOT NULL,
        gsi_pk TEXT, gsi_sk TEXT, table_pk TEXT NOT NULL, table_sk TEXT NOT NULL, item_json TEXT
    );
    CREATE INDEX IF NOT EXISTS temp._dynaport_lag_by_time ON _dynaport_lag (written);
    CREATE INDEX IF NOT EXISTS temp._dynaport_lag_by_item ON _dynaport_lag (entries, table_pk, table_sk);";

const GLOBAL_INDEXES: &str =
    "SELECT name FROM main.sqlite_schema WHERE type = 'table' AND name GLOB '*::gsi::*'";

pub(super) struct Lag {
    length: Duration,
    clock: Clock,
    /// The version of the schema whose indexes all have their triggers.
    watched: Option<i64>,
}

impl Lag {
    pub fn start(sql: &Connection, length: Duration, clock: &Clock) -> Result<Lag> {
        let time = std::panic::AssertUnwindSafe(clock.clone());
        sql.create_scalar_function("lag_now", 0, FunctionFlags::SQLITE_UTF8, move |_| {
            Ok(time.now().as_secs_f64())
        })?;
        sql.execute_batch(NOTES)?;
        Ok(Lag { length, clock: clock.clone(), watched: None })
    }

    /// Every index catches up at once.
    pub fn stop(self, sql: &Connection) -> Result<()> {
        for trigger in names(sql, "SELECT name FROM temp.sqlite_schema WHERE type = 'trigger'")? {
            sql.execute_batch(&format!(r#"DROP TRIGGER IF EXISTS temp."{trigger}""#))?;
        }
        Ok(sql.execute_batch("DELETE FROM _dynaport_lag")?)
    }

    /// Forgets the notes that are due, and watches any new index. A new index's backfill does not lag.
    pub fn catch_up(&mut self, sql: &Connection) -> Result<()> {
        if let Some(due) = self.clock.now().checked_sub(self.length) {
            sql.prepare_cached("DELETE FROM _dynaport_lag WHERE written <= ?")?
                .execute([due.as_secs_f64()])?;
        }
        let schema = Some(sql.pragma_query_value(None, "schema_version", |row| row.get(0))?);
        if schema != self.watched {
            sql.execute_batch(&format!("DELETE FROM _dynaport_lag WHERE entries NOT IN ({GLOBAL_INDEXES})"))?;
            names(sql, GLOBAL_INDEXES)?.iter().try_for_each(|entries| watch(sql, entries))?;
            self.watched = schema;
        }
        Ok(())
    }
}

/// Runs a Query or a Scan. If it names a global index, that index is as it was one lag ago.
pub(super) fn behind(
    database: &Database,
    request: Request,
    read: fn(&Database, Request) -> Result<String>,
) -> Result<String> {
    let Some(entries) = lagging_entries(database, &request)? else { return read(database, request) };
    // A temporary view hides the table of the same name. An item's first note is its oldest state.
    database.sql().execute_batch(&format!(
        r#"CREATE TEMP VIEW "{entries}" AS
           SELECT {COLUMNS} FROM main."{entries}" AS entry WHERE NOT EXISTS (
               SELECT 1 FROM _dynaport_lag
               WHERE entries = '{entries}' AND table_pk = entry.table_pk AND table_sk = entry.table_sk)
           UNION ALL
           SELECT {COLUMNS} FROM _dynaport_lag WHERE item_json NOT NULL AND number IN (
               SELECT min(number) FROM _dynaport_lag WHERE entries = '{entries}' GROUP BY table_pk, table_sk)"#
    ))?;
    let _view = View { sql: database.sql(), name: &entries };
    read(database, request)
}

/// Drops a view however its read ends: left in place, it would make the index unwritable.
struct View<'a> {
    sql: &'a Connection,
    name: &'a str,
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.sql.execute_batch(&format!(r#"DROP VIEW temp."{}""#, self.name)) {
            tracing::warn!("a lagging index was not released: {error}");
        }
    }
}

/// The SQLite table of the index that a request reads, if some write to it is not yet due.
fn lagging_entries(database: &Database, request: &Request) -> Result<Option<String>> {
    let names = (&database.lag, request.get("TableName").as_str(), request.get("IndexName").as_str());
    let (Some(_), Some(table), Some(index)) = names else { return Ok(None) };
    let entries = Table::load(database, table)?.and_then(|table| Some(table.index(index)?.rows(&table)));
    let mut notes = database.sql().prepare_cached("SELECT 1 FROM _dynaport_lag WHERE entries = ?")?;
    Ok(if notes.exists([&entries])? { entries } else { None })
}

fn watch(sql: &Connection, entries: &str) -> rusqlite::Result<()> {
    sql.execute_batch(&format!(
        r#"CREATE TEMP TRIGGER IF NOT EXISTS "{entries}::listed" AFTER INSERT ON main."{entries}" BEGIN
               INSERT INTO _dynaport_lag (written, entries, table_pk, table_sk)
               VALUES (lag_now(), '{entries}', NEW.table_pk, NEW.table_sk);
           END;
           CREATE TEMP TRIGGER IF NOT EXISTS "{entries}::unlisted" AFTER DELETE ON main."{entries}" BEGIN
               INSERT INTO _dynaport_lag (written, entries, {COLUMNS})
               VALUES (lag_now(), '{entries}', OLD.gsi_pk, OLD.gsi_sk, OLD.table_pk, OLD.table_sk, OLD.item_json);
           END"#
    ))
}

fn names(sql: &Connection, query: &str) -> rusqlite::Result<Vec<String>> {
    sql.prepare(query)?.query_map([], |row| row.get(0))?.collect()
}
