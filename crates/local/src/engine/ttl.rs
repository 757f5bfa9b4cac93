//! Deletes expired items. dynoxide's own sweep holds the database for a whole table, and deletes items
//! with times so old that AWS ignores them.

use std::ops::Range;

use dynoxide::Result;

use super::database::Database;
use super::rows::Writer;
use super::table::{RowKey, Table};
use crate::Conditions;

const ROWS_PER_STRETCH: usize = 1000;
const FIVE_YEARS: f64 = 5.0 * 365.25 * 86_400.0;
const DELETED_BY_SERVICE: &str = r#"{"type":"Service","principalId":"dynamodb.amazonaws.com"}"#;

/// A pass through every table with a time to live, in order of name and then of key.
#[derive(Default)]
pub(crate) struct Sweep {
    /// The times, in seconds since 1970, of the items to delete.
    due: Range<f64>,
    /// The last table that has been swept to its end.
    swept: String,
    /// The last row looked at in the table after it.
    after: RowKey,
    deleted: u64,
    finished: bool,
}

impl Sweep {
    pub fn new(Conditions { ttl_delay, clock, .. }: &Conditions) -> Sweep {
        let now = clock.unix_time().as_secs_f64();
        let due = now - FIVE_YEARS..now - ttl_delay.as_secs_f64();
        Sweep { due, finished: clock.now() < *ttl_delay, ..Sweep::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    pub fn deleted(&self) -> u64 {
        self.deleted
    }

    /// Reads and deletes in one transaction, so that an item whose time was just extended is safe.
    pub(super) fn advance(mut self, database: &Database) -> Result<Sweep> {
        database.write(|| {
            let tables = database.storage.list_ttl_enabled_tables()?;
            let next = tables.into_iter().find(|table| table.table_name > self.swept);
            match next.map(Table::new).transpose()? {
                Some(table) => self.sweep_stretch(database, &table)?,
                None => self.finished = true,
            }
            Ok(self)
        })
    }

    fn sweep_stretch(&mut self, database: &Database, table: &Table) -> Result<()> {
        let (sql, name) = (database.sql(), table.name());
        let mut stretch = sql.prepare_cached(&format!(
            r#"SELECT pk, sk, (SELECT CAST(value ->> 'N' AS REAL) FROM json_each(item_json) WHERE key = ?)
               FROM "{name}" WHERE (pk, sk) > (?, ?) ORDER BY pk, sk LIMIT {ROWS_PER_STRETCH}"#
        ))?;
        let rows: Vec<(String, String, Option<f64>)> = stretch
            .query_map((&table.metadata.ttl_attribute, &self.after.partition, &self.after.sort), |row| {
                row.try_into()
            })?
            .collect::<rusqlite::Result<_>>()?;
        if rows.is_empty() {
            (self.swept, self.after) = (name.to_owned(), RowKey::default());
        }

        let mut writer = Writer::new(database, table)?;
        for (partition, sort, expires) in rows {
            self.after = RowKey { partition, sort };
            if !expires.is_some_and(|time| self.due.contains(&time)) {
                continue;
            }
            writer.write(&self.after, None)?;
            if table.metadata.stream_enabled {
                let sign = "UPDATE _stream_records SET user_identity = ? WHERE id = last_insert_rowid()";
                sql.execute(sign, [DELETED_BY_SERVICE])?;
            }
            for index in &table.vector_indexes {
                database.storage.delete_vector_item(name, index, &self.after.partition, &self.after.sort)?;
            }
            self.deleted += 1;
        }
        Ok(())
    }
}
