//! Walks a table's rows in the order of dynoxide's Scan: by key or, in a parallel Scan, by hash.

use dynoxide::storage::compute_hash_prefix;
use dynoxide::{Item, Result};
use rusqlite::params_from_iter;

use super::Budget;
use crate::engine::database::Database;
use crate::engine::internal;
use crate::engine::table::{RowKey, Table};

/// dynoxide deals rows out to segments by the first three hex digits of their hash.
const HASH_BUCKETS: u32 = 0x1000;
const MAX_SEGMENTS: u32 = 1_000_000;

#[derive(Clone, Copy)]
pub(in crate::engine) enum Segment {
    Whole,
    Part { number: u32, total: u32 },
}

impl Segment {
    /// `None` if the two do not make a valid pair.
    pub fn new(number: Option<u32>, total: Option<u32>) -> Option<Segment> {
        match (number, total) {
            (None, None) => Some(Segment::Whole),
            (Some(number), Some(total @ ..=MAX_SEGMENTS)) if number < total => {
                Some(Segment::Part { number, total })
            }
            _ => None,
        }
    }
}

pub(in crate::engine) struct TableScan<'a> {
    table: &'a Table,
    segment: Segment,
    /// The hash and the key that the rows come after. Empty ones come before every row.
    after: (String, RowKey),
}

impl<'a> TableScan<'a> {
    /// `None` if the start key is not a key of the table.
    pub fn new(table: &'a Table, segment: Segment, start: Option<&Item>) -> Option<TableScan<'a>> {
        let after = match start {
            Some(key) => {
                let row = table.locate_key(key)?;
                (compute_hash_prefix(&key[&table.key.partition[0]]), row)
            }
            None => Default::default(),
        };
        Some(TableScan { table, segment, after })
    }

    /// Without an index by hash, each page of a parallel Scan sorts the table. It is built for the first
    /// such Scan, not with the table, because sorting once costs far less than keeping it up in a copy.
    pub fn prepare(&self, database: &Database) -> Result<()> {
        if let Segment::Part { .. } = self.segment {
            let name = self.table.name();
            let index =
                format!(r#"CREATE INDEX IF NOT EXISTS "{name}::hash" ON "{name}" (hash_prefix, pk, sk)"#);
            database.sql().execute_batch(&index)?;
        }
        Ok(())
    }

    /// Hands over the stored JSON of each item that the page has room for.
    pub fn fill(self, database: &Database, page: &mut Budget, mut take: impl FnMut(&str)) -> Result<()> {
        let (clauses, parameters) = match self.segment {
            Segment::Whole => {
                let (_, key) = self.after;
                ("(pk, sk) > (?, ?) ORDER BY pk, sk", vec![key.partition, key.sort])
            }
            Segment::Part { number, total } => {
                let (hash, key) = self.after.max((first_hash(number, total), RowKey::default()));
                (
                    "(hash_prefix, pk, sk) > (?, ?, ?) AND hash_prefix < ? ORDER BY hash_prefix, pk, sk",
                    vec![hash, key.partition, key.sort, first_hash(number + 1, total)],
                )
            }
        };
        let sql = format!(r#"SELECT item_json, item_size FROM "{}" WHERE {clauses}"#, self.table.name());
        let mut statement = database.sql().prepare_cached(&sql)?;
        let mut rows = statement.query(params_from_iter(parameters))?;
        while !page.is_full()
            && let Some(row) = rows.next()?
        {
            if page.admit(row.get(1)?) {
                take(row.get_ref(0)?.as_str().map_err(internal)?);
            }
        }
        Ok(())
    }
}

/// Where a segment begins. The one after the last begins past every hex digit.
fn first_hash(number: u32, total: u32) -> String {
    match (HASH_BUCKETS * number).div_ceil(total) {
        HASH_BUCKETS => "g".to_owned(),
        bucket => format!("{bucket:03x}"),
    }
}
