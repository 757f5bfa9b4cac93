//! Query and Scan, a page at a time.
//!
//! dynoxide loads as many rows as `Limit` allows, or all of them, before it cuts the page at 1 MB. So
//! the rows are measured first, one at a time, and dynoxide is given the `Limit` that fills one page.

mod budget;
mod fetch;
mod index_scan;
mod query;
mod scan;
mod table_scan;

use dynoxide::Result;
use dynoxide::actions::query::QueryResponse as Page;
use dynoxide::storage_backend::SqlParam;
use dynoxide::types::item_size;
use rusqlite::params_from_iter;

pub(super) use self::budget::Budget;
use self::fetch::Fetch;
pub(super) use self::query::query;
pub(super) use self::scan::scan;
pub(super) use self::table_scan::{Segment, TableScan};
use super::database::Database;
use super::item;
use super::request::Request;
use super::rows::Reader;
use super::table::{Index, Key, Table};

/// What a Query or a Scan reads: a table, or one of its indexes.
struct Source<'a> {
    database: &'a Database,
    table: &'a Table,
    index: Option<&'a Index>,
    /// Set if the request wants attributes that its local index does not hold.
    fetch: Option<Fetch>,
}

impl<'a> Source<'a> {
    /// `None` if the table has no such index.
    fn new(database: &'a Database, table: &'a Table, request: &Request) -> Option<Source<'a>> {
        let index = match request.get("IndexName").as_str() {
            Some(name) => Some(table.index(name)?),
            None => None,
        };
        let fetch = index.and_then(|index| Fetch::needed(table, index, request));
        Some(Source { database, table, index, fetch })
    }

    fn key(&self) -> &'a Key {
        self.index.map_or(&self.table.key, |index| &index.key)
    }

    /// Spends a page's budget on the rows of a statement, and hands over the JSON of each that fits.
    fn measure(
        &self,
        (sql, parameters): (String, Vec<SqlParam>),
        page: &mut Budget,
        mut take: impl FnMut(String),
    ) -> Result<()> {
        let mut items = Reader::new(self.database, self.table)?;
        let mut statement = self.database.sql().prepare_cached(&sql)?;
        let mut rows = statement.query(params_from_iter(parameters))?;
        while !page.is_full()
            && let Some(row) = rows.next()?
        {
            let json: String = row.get("item_json")?;
            let entry = item::from_stored(&json)?;
            let fetched = match self.fetch.as_ref().and_then(|_| self.table.key.locate(&entry)) {
                Some(key) => items.get(&key)?,
                None => None,
            };
            if page.admit(fetched.map_or_else(|| item_size(&entry), |(_, size)| size)) {
                take(json);
            }
        }
        Ok(())
    }
}
