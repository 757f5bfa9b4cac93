//! Walks an index's entries in the order of a hash of their partition key.
//!
//! dynoxide scans an index in the order of its key. So the page is chosen here, and dynoxide is shown a
//! temporary table that holds only that page, to filter, project and bill.

use dynoxide::storage_backend::SqlParam;
use dynoxide::{Item, Result};

use super::{Budget, Segment, Source};
use crate::engine::table::Index;

/// Sorts after every stored key, so that no start key passes over an entry of the page.
const AFTER_EVERY_KEY: &str = "~";

pub(super) struct IndexScan<'a> {
    source: &'a Source<'a>,
    index: &'a Index,
    rows: String,
    /// The index's partition and sort key, and then the table's.
    columns: [&'static str; 4],
}

impl<'a> IndexScan<'a> {
    pub fn new(source: &'a Source<'a>, index: &'a Index) -> IndexScan<'a> {
        let columns = match index.is_local {
            true => ["pk", "sk", "base_pk", "base_sk"],
            false => ["gsi_pk", "gsi_sk", "table_pk", "table_sk"],
        };
        IndexScan { source, index, rows: index.rows(source.table), columns }
    }

    /// As for a table, the first Scan builds an index by hash, so that no page has to sort.
    pub fn prepare(&self) -> Result<()> {
        let (rows, order) = (&self.rows, self.order());
        let index = format!(r#"CREATE INDEX IF NOT EXISTS main."{rows}::hash" ON "{rows}" ({order})"#);
        Ok(self.source.database.sql().execute_batch(&index)?)
    }

    /// Hides all of the index but one page. The caller's transaction must be rolled back.
    pub fn show_page(&self, segment: Segment, start: Option<&Item>, budget: &mut Budget) -> Result<()> {
        let mut page = Vec::new();
        self.source.measure(self.statement(segment, start), budget, |json| page.push(json))?;

        let (sql, rows, columns) = (self.source.database.sql(), &self.rows, self.columns.join(", "));
        // The view is that of a lagging index, which the page was read through.
        sql.execute_batch(&format!(
            r#"DROP VIEW IF EXISTS temp."{rows}"; CREATE TEMP TABLE "{rows}" ({columns}, item_json)"#
        ))?;
        let mut insert =
            sql.prepare(&format!(r#"INSERT INTO temp."{rows}" VALUES ('{AFTER_EVERY_KEY}', ?, '', '', ?)"#))?;
        for (position, json) in page.iter().enumerate() {
            insert.execute((format!("{position:010}"), json))?;
        }
        Ok(())
    }

    fn statement(&self, segment: Segment, start: Option<&Item>) -> (String, Vec<SqlParam<'static>>) {
        let [entry, item] = [&self.index.key, &self.source.table.key].map(|key| key.locate(start?));
        let (first, end) = segment.bounds(1 << 32);
        let (rows, order, hash) = (&self.rows, self.order(), hash_of(self.columns[0]));
        let (from, after, keys) = match entry.zip(item) {
            Some((entry, item)) => (
                format!("max({first}, {})", hash_of("?1")),
                format!("AND ({order}) > ({}, ?1, ?2, ?3, ?4)", hash_of("?1")),
                vec![entry.partition, entry.sort, item.partition, item.sort],
            ),
            None => (first.to_string(), String::new(), Vec::new()),
        };
        let sql = format!(
            r#"SELECT item_json FROM "{rows}" WHERE {hash} >= {from} AND {hash} < {end} {after} ORDER BY {order}"#
        );
        (sql, keys.into_iter().map(SqlParam::text).collect())
    }

    fn order(&self) -> String {
        format!("{}, {}", hash_of(self.columns[0]), self.columns.join(", "))
    }
}

/// A hash of 32 bits, in SQL. It is made of dynoxide's own function, which every version that opens the
/// file has. FNV alone leaves keys that differ in their last byte nearly in order, so it is mixed.
fn hash_of(key: &str) -> String {
    format!("(fnv1a_hash({key}) * 1597334677 & 4294967295)")
}
