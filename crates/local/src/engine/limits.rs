//! The limits that AWS puts on an item and dynoxide does not check.
//!
//! A trigger on each table checks them, so that they hold for every way of writing, and for an update
//! once its result is known. A violation rolls back the whole request.

use dynoxide::types::{MAX_ITEM_SIZE, item_size};
use dynoxide::{DynoxideError, Item, Result};
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};

use super::item;
use super::table::{Index, Key, MAX_SORT_KEY_BYTES};

const MAX_NAME_BYTES: usize = 65_535;

/// How AWS begins these refusals, and how ours are told from failures of SQLite itself.
const INVALID: &str = "One or more parameter values were invalid: ";

pub(super) fn check(item: &Item, table_key: &Key, indexes: &[Index]) -> Result<()> {
    let refuse = |why: &str| Err(DynoxideError::ValidationException(format!("{INVALID}{why}")));
    if item::any_name(item, |name| name.len() > MAX_NAME_BYTES) {
        return refuse("Attribute name is too large, must be less than 65536 bytes");
    }
    for index in indexes {
        if let Some((attributes, size, limit)) = index.key.oversized_part(item) {
            return refuse(&format!(
                "Size limit exceeded for Index Key {} Actual Size: {size} bytes Max Size: {limit} bytes \
                 IndexName: {}",
                attributes.join(", "),
                index.name,
            ));
        }
    }
    let local_entries =
        indexes.iter().filter(|index| index.is_local).filter_map(|index| index.entry(table_key, item));
    if item_size(item) + local_entries.map(|(_, entry)| item_size(&entry)).sum::<usize>() > MAX_ITEM_SIZE {
        return refuse("Item size has exceeded the maximum allowed size, with its local index entries");
    }
    Ok(())
}

/// Gives a connection the function that the triggers call.
pub(super) fn register(sql: &Connection) -> rusqlite::Result<()> {
    fn check_row(row: &Context) -> Result<bool> {
        let [item, key, global, local] = [0, 1, 2, 3].map(|argument| row.get_raw(argument).as_str().ok());
        let (item, key) =
            (item::from_stored(item.unwrap_or_default())?, Key::parse(key.unwrap_or_default())?);
        check(&item, &key, &Index::parse_all(global, local)?).map(|()| true)
    }
    sql.create_scalar_function("check_limits", 4, FunctionFlags::SQLITE_UTF8, |row| {
        check_row(row).map_err(|refusal| rusqlite::Error::UserFunctionError(refusal.into()))
    })
}

/// Puts the trigger on a new table. It passes over items that are too small to break a limit.
pub(super) fn enforce(sql: &Connection, table: &str) -> rusqlite::Result<()> {
    sql.execute_batch(&format!(
        r#"CREATE TRIGGER "{table}::limits" BEFORE INSERT ON "{table}"
           WHEN NEW.item_size > {MAX_SORT_KEY_BYTES} BEGIN
               SELECT check_limits(NEW.item_json, key_schema, gsi_definitions, lsi_definitions)
               FROM _tables WHERE table_name = '{table}'
               AND (coalesce(gsi_definitions, lsi_definitions) NOT NULL OR NEW.item_size > {MAX_NAME_BYTES});
           END"#
    ))
}

/// Turns a trigger's refusal, which comes back as a failure of storage, into what it was.
pub(super) fn recognise(error: DynoxideError) -> DynoxideError {
    if error.status_code() != 500 {
        return error;
    }
    match error.to_string().split_once(INVALID) {
        Some((_, why)) => DynoxideError::ValidationException(format!("{INVALID}{why}")),
        None => error,
    }
}
