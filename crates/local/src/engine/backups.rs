//! Point-in-time recovery. Triggers keep what each write replaced, and a restore undoes the later ones.
//!
//! As on AWS, a restored table has no tags, stream, TTL or recovery, and can hold a part of a transaction.

use std::time::Duration;

use dynoxide::types::item_size;
use dynoxide::{DynoxideError, Result};
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OptionalExtension};
use serde_json::{Value, json};

use super::database::Database;
use super::names::Names;
use super::request::Request;
use super::rows::{Row, Writer};
use super::table::{RowKey, Table};
use super::{control, item, to_json};
use crate::Clock;

pub(super) fn register(sql: &Connection, clock: Clock) -> rusqlite::Result<()> {
    sql.create_scalar_function("unix_micros", 0, FunctionFlags::SQLITE_UTF8, move |_| {
        Ok(clock.unix_time().as_micros() as i64)
    })
}

pub(super) fn describe(database: &Database, request: &Request) -> Result<String> {
    let recovery = match window(database, &load(database, request.get("TableName"))?)? {
        None => json!({"PointInTimeRecoveryStatus": "DISABLED"}),
        Some([earliest, latest]) => json!({
            "PointInTimeRecoveryStatus": "ENABLED",
            "EarliestRestorableDateTime": earliest as f64 / 1e6,
            "LatestRestorableDateTime": latest as f64 / 1e6,
        }),
    };
    let backups = json!({"ContinuousBackupsStatus": "ENABLED", "PointInTimeRecoveryDescription": recovery});
    to_json(&json!({ "ContinuousBackupsDescription": backups }))
}

pub(super) fn update(database: &Database, request: &Request) -> Result<String> {
    let table = load(database, request.get("TableName"))?;
    let (name, setting) = (table.name(), request.get("PointInTimeRecoverySpecification"));
    let statements = match setting["PointInTimeRecoveryEnabled"].as_bool() {
        None => return Err(invalid("PointInTimeRecoveryEnabled must be given")),
        Some(true) => format!(
            r#"INSERT OR IGNORE INTO _dynaport_recovery VALUES ('{name}', unix_micros());
               CREATE TRIGGER IF NOT EXISTS "{name}::undo add" AFTER INSERT ON "{name}" BEGIN
                   INSERT INTO _dynaport_undo VALUES (NULL, '{name}', unix_micros(), NEW.pk, NEW.sk, NULL);
               END;
               CREATE TRIGGER IF NOT EXISTS "{name}::undo remove" AFTER DELETE ON "{name}" BEGIN
                   INSERT INTO _dynaport_undo VALUES (NULL, '{name}', unix_micros(), OLD.pk, OLD.sk, OLD.item_json);
               END"#
        ),
        Some(false) => format!(
            r#"DELETE FROM _dynaport_recovery WHERE table_name = '{name}';
               DROP TRIGGER IF EXISTS "{name}::undo add";
               DROP TRIGGER IF EXISTS "{name}::undo remove""#
        ),
    };
    database.write(|| Ok(database.sql().execute_batch(&statements)?))?;
    describe(database, request)
}

pub(super) fn restore(database: &mut Database, request: &Request, names: &Names) -> Result<String> {
    let source = load(database, request.get("SourceTableName"))?;
    let [earliest, latest] =
        window(database, &source)?.ok_or_else(|| invalid("Point in time recovery is not enabled"))?;
    let time = match request.get("RestoreDateTime").as_f64() {
        None if *request.get("UseLatestRestorableTime") == true => latest,
        seconds => seconds.map_or(0, |seconds| (seconds * 1e6).round() as i64),
    };
    if !(earliest..=latest).contains(&time) {
        return Err(invalid("RestoreDateTime is outside the restorable window"));
    }
    let parsed = |json: Option<&str>| json.and_then(|json| serde_json::from_str::<Value>(json).ok());
    let metadata = &source.metadata;
    let mut create = Request::default()
        .with("TableName", request.get("TargetTableName").clone())
        .with("BillingMode", "PAY_PER_REQUEST")
        .with("KeySchema", parsed(Some(&metadata.key_schema)))
        .with("AttributeDefinitions", parsed(Some(&metadata.attribute_definitions)))
        .with("GlobalSecondaryIndexes", parsed(metadata.gsi_definitions.as_deref()))
        .with("LocalSecondaryIndexes", parsed(metadata.lsi_definitions.as_deref()))
        .with("SSESpecification", request.get("SSESpecificationOverride").clone());
    create.0.retain(|_, value| !value.is_null());
    control::create_filled(database, &create, names, |database| {
        copy_as_of(database, &source, &load(database, create.get("TableName"))?, time)
    })
}

fn copy_as_of(database: &Database, source: &Table, target: &Table, time: i64) -> Result<()> {
    let mut rows = database.sql().prepare(&format!(
        r#"WITH later AS MATERIALIZED (
               SELECT min(id), pk, sk, item_json FROM _dynaport_undo WHERE table_name = ?1 AND at > ?2 GROUP BY pk, sk
           )
           SELECT pk, sk, item_json FROM "{}" WHERE (pk, sk) NOT IN (SELECT pk, sk FROM later)
           UNION ALL SELECT pk, sk, item_json FROM later WHERE item_json IS NOT NULL"#,
        source.name()
    ))?;
    let mut writer = Writer::new(database, target)?;
    for row in rows.query_map((source.name(), time), |row| <(String, String, String)>::try_from(row))? {
        let (partition, sort, json) = row?;
        let item = item::from_stored(&json)?;
        writer.write(&RowKey { partition, sort }, Some(&Row { size: item_size(&item), item, json }))?;
    }
    Ok(())
}

/// The number of the last write that can be undone.
pub(super) fn last_write(database: &Database) -> Result<i64> {
    Ok(database.sql().query_row("SELECT ifnull(max(id), 0) FROM _dynaport_undo", [], |row| row.get(0))?)
}

/// Has an item's writes since `after` count as made that much later.
pub(super) fn postpone(
    database: &Database,
    after: i64,
    (table, key): &(String, RowKey),
    by: Duration,
) -> Result<()> {
    let update =
        "UPDATE _dynaport_undo SET at = at + ?1 WHERE id > ?2 AND (table_name, pk, sk) = (?3, ?4, ?5)";
    let values = (by.as_micros() as i64, after, table, &key.partition, &key.sort);
    Ok(database.sql().prepare_cached(update)?.execute(values).map(drop)?)
}

/// The earliest and the latest restorable time, if recovery is on.
fn window(database: &Database, table: &Table) -> Result<Option<[i64; 2]>> {
    let select = "SELECT since, unix_micros() FROM _dynaport_recovery WHERE table_name = ?";
    Ok(database.sql().query_row(select, [table.name()], |row| Ok([row.get(0)?, row.get(1)?])).optional()?)
}

fn load(database: &Database, name: &Value) -> Result<Table> {
    Table::load(database, name.as_str().unwrap_or_default())?
        .ok_or_else(|| DynoxideError::ResourceNotFoundException("Table not found".into()))
}

fn invalid(message: &str) -> DynoxideError {
    DynoxideError::ValidationException(message.into())
}
