//! Writes items as dynoxide does, with their index entries and stream records, but inside the
//! caller's transaction. Valid names need no escaping in SQL.

use std::collections::HashMap;

use dynoxide::storage::{Storage, compute_hash_prefix};
use dynoxide::types::{
    ConsumedCapacity, consumed_capacity_with_secondary_indexes, item_size, table_write_capacity_units,
    write_capacity_units,
};
use dynoxide::{Item, Result};
use futures::executor::block_on;
use rusqlite::{CachedStatement, OptionalExtension};

use super::database::Database;
use super::table::{Index, RowKey, Table};
use super::{item, to_json};

/// A valid item in the form that is stored.
pub(super) struct Row {
    pub item: Item,
    pub json: String,
    pub size: usize,
}

/// Reads the stored JSON and the size of single items.
pub(super) struct Reader<'a>(CachedStatement<'a>);

impl<'a> Reader<'a> {
    pub fn new(database: &'a Database, table: &Table) -> Result<Reader<'a>> {
        let sql = format!(r#"SELECT item_json, item_size FROM "{}" WHERE pk = ?1 AND sk = ?2"#, table.name());
        Ok(Reader(database.sql().prepare_cached(&sql)?))
    }

    pub fn get(&mut self, key: &RowKey) -> Result<Option<(String, usize)>> {
        Ok(self.0.query_row((&key.partition, &key.sort), |row| row.try_into()).optional()?)
    }
}

/// Writes to one table, and adds up the capacity that AWS would charge.
pub(super) struct Writer<'a> {
    database: &'a Database,
    table: &'a Table,
    reader: Reader<'a>,
    put: CachedStatement<'a>,
    delete: CachedStatement<'a>,
    table_units: f64,
    global_units: HashMap<String, f64>,
    local_units: HashMap<String, f64>,
}

impl<'a> Writer<'a> {
    pub fn new(database: &'a Database, table: &'a Table) -> Result<Writer<'a>> {
        let (sql, name) = (database.sql(), table.name());
        Ok(Writer {
            database,
            table,
            reader: Reader::new(database, table)?,
            put: sql.prepare_cached(&format!(
                r#"REPLACE INTO "{name}" (pk, sk, item_json, item_size, hash_prefix) VALUES (?, ?, ?, ?, ?)"#
            ))?,
            delete: sql.prepare_cached(&format!(r#"DELETE FROM "{name}" WHERE pk = ? AND sk = ?"#))?,
            table_units: 0.0,
            global_units: HashMap::new(),
            local_units: HashMap::new(),
        })
    }

    /// Puts a row at `key` or, given none, deletes what is there.
    pub fn write(&mut self, key: &RowKey, new: Option<&Row>) -> Result<()> {
        let (storage, table) = (&self.database.storage, self.table);
        let old = self.reader.get(key)?;
        match new {
            Some(row) => {
                let hash = compute_hash_prefix(&row.item[&table.key.partition[0]]);
                self.put.execute((&key.partition, &key.sort, &row.json, row.size, hash))?
            }
            None => self.delete.execute((&key.partition, &key.sort))?,
        };
        self.table_units +=
            table_write_capacity_units(old.as_ref().map(|old| old.1), new.map(|new| new.size));

        if table.indexes.is_empty() && !table.metadata.stream_enabled {
            return Ok(());
        }
        let old = old.map(|(json, _)| item::from_stored(&json)).transpose()?;
        let (old, new) = (old.as_ref(), new.map(|row| &row.item));
        for index in &table.indexes {
            self.update_index(index, key, old, new)?;
        }
        block_on(dynoxide::streams::record_stream_event(storage, &table.metadata, old, new))
    }

    fn update_index(
        &mut self,
        index: &Index,
        key: &RowKey,
        old: Option<&Item>,
        new: Option<&Item>,
    ) -> Result<()> {
        let [old, new] = [old, new].map(|item| index.entry(&self.table.key, item?));
        if old == new {
            return Ok(());
        }
        let (storage, table) = (&self.database.storage, self.table.name());
        if old.is_some() {
            let delete = if index.is_local { Storage::delete_lsi_item } else { Storage::delete_gsi_item };
            delete(storage, table, &index.name, &key.partition, &key.sort)?;
        }
        if let Some((at, entry)) = &new {
            let insert = if index.is_local { Storage::insert_lsi_item } else { Storage::insert_gsi_item };
            let json = to_json(entry)?;
            insert(storage, table, &index.name, &at.partition, &at.sort, &key.partition, &key.sort, &json)?;
        }

        let units = if index.is_local { &mut self.local_units } else { &mut self.global_units };
        *units.entry(index.name.clone()).or_default() +=
            entry_writes(old.as_ref(), new.as_ref()).map(|(_, units)| units).sum::<f64>();
        Ok(())
    }

    pub fn consumed_capacity(&self, detail: &Option<String>) -> Option<ConsumedCapacity> {
        let Writer { table, table_units, global_units, local_units, .. } = self;
        consumed_capacity_with_secondary_indexes(
            table.name(),
            *table_units,
            global_units,
            local_units,
            detail,
        )
    }
}

/// Where an index is written when an item's entry changes, and the units of each write.
pub(super) fn entry_writes<'a>(
    old: Option<&'a (RowKey, Item)>,
    new: Option<&'a (RowKey, Item)>,
) -> impl Iterator<Item = (&'a RowKey, f64)> {
    let write = |(at, entry): &'a (RowKey, Item)| (at, write_capacity_units(item_size(entry)));
    let writes = match [old.map(write), new.map(write)] {
        _ if old == new => [None, None],
        // An entry that stays is overwritten; one that moves is deleted and then put.
        [Some((from, old)), Some((to, new))] if from == to => [Some((to, old.max(new))), None],
        writes => writes,
    };
    writes.into_iter().flatten()
}
