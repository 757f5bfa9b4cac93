//! Creating, changing, listing, describing and deleting tables.

use dynoxide::Result;
use dynoxide::actions::{create_table, delete_table, describe_table, list_tables, update_table};
use futures::executor::block_on;
use serde_json::{Value, json};

use super::database::Database;
use super::names::{self, Names};
use super::request::Request;
use super::table::Table;
use super::{limits, streams, to_json};

const MAX_TABLES_LISTED: usize = 100;

/// dynoxide commits each step on its own; here a table appears whole, with its tags, or not at all.
pub(super) fn create(database: &mut Database, request: &Request, names: &Names) -> Result<String> {
    create_filled(database, request, names, |_| Ok(()))
}

pub(super) fn create_filled(
    database: &mut Database,
    request: &Request,
    names: &Names,
    fill: impl FnOnce(&Database) -> Result<()>,
) -> Result<String> {
    let created = database.write(|| {
        let created = block_on(create_table::execute(&database.storage, request.typed()?))?;
        let table = &created.table_description.table_name;
        names.save(database.sql())?;
        limits::enforce(database.sql(), table)?;
        keep_totals(database, table)?;
        streams::compare_writes(database.sql())?;
        fill(database)?;
        to_json(&created)
    });
    if created.is_err() {
        database.forget_definitions()?;
    }
    created
}

/// Those of a new account.
pub(super) fn limits() -> Result<String> {
    to_json(&json!({
        "AccountMaxReadCapacityUnits": 80_000,
        "AccountMaxWriteCapacityUnits": 80_000,
        "TableMaxReadCapacityUnits": 40_000,
        "TableMaxWriteCapacityUnits": 40_000,
    }))
}

fn keep_totals(database: &Database, table: &str) -> rusqlite::Result<()> {
    database.sql().execute_batch(&format!(
        r#"INSERT INTO _dynaport_totals VALUES ('{table}', 0, 0);
           CREATE TRIGGER "{table}::added" AFTER INSERT ON "{table}" BEGIN
               UPDATE _dynaport_totals SET items = items + 1, bytes = bytes + NEW.item_size
               WHERE table_name = '{table}';
           END;
           CREATE TRIGGER "{table}::removed" AFTER DELETE ON "{table}" BEGIN
               UPDATE _dynaport_totals SET items = items - 1, bytes = bytes - OLD.item_size
               WHERE table_name = '{table}';
           END"#
    ))
}

pub(super) fn delete(database: &Database, request: &Request) -> Result<String> {
    let Database { storage, vector_indexes, .. } = database;
    database.write(|| to_json(&block_on(delete_table::execute(storage, request.typed()?, vector_indexes))?))
}

pub(super) fn update(database: &Database, request: &Request, names: &Names) -> Result<String> {
    names.save(database.sql())?;
    if only_warms(&request.typed()?) {
        return to_json(&json!({ "TableDescription": description(database, request)?.table }));
    }
    let updated =
        block_on(update_table::execute(&database.storage, request.typed()?, &database.vector_indexes))?;
    streams::compare_writes(database.sql())?;
    to_json(&updated)
}

/// dynoxide does not know warm throughput, and would find nothing to do.
fn only_warms(update: &Value) -> bool {
    let is_harmless = |(member, value): (&String, &Value)| match member.as_str() {
        "GlobalSecondaryIndexUpdates" => {
            value.as_array().is_some_and(|actions| actions.iter().all(|action| only_warms(&action["Update"])))
        }
        member => matches!(member, "TableName" | "IndexName" | "WarmThroughput"),
    };
    update.as_object().is_some_and(|members| members.len() > 1 && members.iter().all(is_harmless))
}

pub(super) fn describe(database: &Database, request: &Request) -> Result<String> {
    to_json(&description(database, request)?)
}

/// dynoxide counts every row of the table and of its indexes, so it is shown empty ones, and the
/// table's figures come from the running totals.
fn description(database: &Database, request: &Request) -> Result<describe_table::DescribeTableResponse> {
    let request: describe_table::DescribeTableRequest = request.typed()?;
    database.read(|| {
        if let Some(table) = Table::load(database, &request.table_name)? {
            for rows in table.indexes.iter().map(|index| index.rows(&table)).chain([table.name().to_owned()])
            {
                let hide = format!(r#"CREATE TEMP VIEW "{rows}" AS SELECT * FROM main."{rows}" WHERE false"#);
                database.sql().execute_batch(&hide)?;
            }
        }
        let mut reply =
            block_on(describe_table::execute(&database.storage, request, &database.vector_indexes))?;
        let table = &mut reply.table;
        (table.item_count, table.table_size_bytes) = database.sql().query_row(
            "SELECT items, bytes FROM _dynaport_totals WHERE table_name = ?",
            [&table.table_name],
            |row| row.try_into(),
        )?;
        Ok(reply)
    })
}

/// Orders and pages by the names that clients know, not by their aliases.
pub(super) fn list(database: &Database, request: &Request) -> Result<String> {
    let request: list_tables::ListTablesRequest = request.typed()?;
    let mut table_names = Vec::new();
    for stored in database.storage.list_table_names()? {
        table_names.push(names::saved(database.sql(), &stored)?.unwrap_or(stored));
    }
    table_names.retain(|name| Some(name) > request.exclusive_start_table_name.as_ref());
    table_names.sort();

    let limit = request.limit.map_or(MAX_TABLES_LISTED, |limit| limit as usize);
    let has_more = table_names.len() > limit;
    table_names.truncate(limit);
    let last_evaluated_table_name = table_names.last().filter(|_| has_more).cloned();
    to_json(&list_tables::ListTablesResponse { table_names, last_evaluated_table_name })
}
