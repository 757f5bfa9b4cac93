//! Walks a table's rows in the order of a hash of their partition key, as dynoxide's parallel Scan does.

use dynoxide::storage::compute_hash_prefix;
use dynoxide::{Item, Result};

use super::Budget;
use crate::engine::database::Database;
use crate::engine::internal;
use crate::engine::table::{RowKey, Table};

/// dynoxide deals rows out to segments by the first three hex digits of their hash.
const HASH_BUCKETS: u64 = 0x1000;
const MAX_SEGMENTS: u32 = 1_000_000;

/// A Scan that is not parallel is the only segment of one.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Segment {
    pub number: u32,
    pub total: u32,
}

impl Segment {
    /// `None` if the two do not make a valid pair.
    pub fn new(number: Option<u32>, total: Option<u32>) -> Option<Segment> {
        match (number, total) {
            (None, None) => Some(Segment { number: 0, total: 1 }),
            (Some(number), Some(total @ ..=MAX_SEGMENTS)) if number < total => {
                Some(Segment { number, total })
            }
            _ => None,
        }
    }

    /// Of so many hashes, this segment's first and the next one's.
    pub(super) fn bounds(self, hashes: u64) -> (u64, u64) {
        let first = |number: u32| (hashes * u64::from(number)).div_ceil(self.total.into());
        (first(self.number), first(self.number + 1))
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

    /// Without an index by hash, each page sorts the table. It is built for the first Scan that finds items,
    /// not with the table, because sorting once costs far less than keeping it up in a copy.
    pub fn prepare(&self, database: &Database) -> Result<()> {
        let (sql, name) = (database.sql(), self.table.name());
        if sql.prepare_cached(&format!(r#"SELECT 1 FROM "{name}""#))?.exists([])? {
            let index =
                format!(r#"CREATE INDEX IF NOT EXISTS "{name}::hash" ON "{name}" (hash_prefix, pk, sk)"#);
            sql.execute_batch(&index)?;
        }
        Ok(())
    }

    /// Hands over the stored JSON of each item that the page has room for.
    pub fn fill(self, database: &Database, page: &mut Budget, mut take: impl FnMut(&str)) -> Result<()> {
        let (first, end) = self.segment.bounds(HASH_BUCKETS);
        let (hash, key) = self.after.max((first_hash(first), RowKey::default()));
        let mut statement = database.sql().prepare_cached(&format!(
            r#"SELECT item_json, item_size FROM "{}"
               WHERE (hash_prefix, pk, sk) > (?, ?, ?) AND hash_prefix < ? ORDER BY hash_prefix, pk, sk"#,
            self.table.name()
        ))?;
        let mut rows = statement.query([hash, key.partition, key.sort, first_hash(end)])?;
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

/// Where a bucket begins. The one after the last begins past every hex digit.
fn first_hash(bucket: u64) -> String {
    match bucket {
        HASH_BUCKETS => "g".to_owned(),
        bucket => format!("{bucket:03x}"),
    }
}
