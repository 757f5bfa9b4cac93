//! Where dynoxide's Streams differ from AWS's: records of writes that change nothing, and shards.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dynoxide::Result;
use dynoxide::actions::{describe_stream, get_shard_iterator};
use futures::executor::block_on;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use serde_json::Value;

use super::database::Database;
use super::request::Request;
use super::to_json;

/// An SDK may refuse to send a shard id of another length, as boto3 does.
const SHARD_ID_LENGTHS: RangeInclusive<usize> = 28..=65;
/// Stands for a table's one shard where dynoxide's id, which holds the table's name, is too short or too long.
const FIXED_SHARD_ID: &str = "shardId-00000000000000000001-00000001";

/// Gives a connection the functions by which a write that changes nothing leaves no record.
///
/// A record may lack either image, so the comparison is made as the item is written (`compare_item`). Each write's
/// record comes before the next write, and a trigger in `schema.sql` drops it if `item_was_unchanged`.
pub(super) fn register(sql: &Connection) -> rusqlite::Result<()> {
    let was_unchanged = Arc::new(AtomicBool::new(false));
    let is_unchanged = was_unchanged.clone();
    sql.create_scalar_function("compare_item", 2, FunctionFlags::SQLITE_UTF8, move |row| {
        let [old, new] = [0, 1].map(|argument| row.get_raw(argument).as_str().unwrap_or_default());
        is_unchanged.store(old.len() == new.len() && canonical(old) == canonical(new), Relaxed);
        Ok(true)
    })?;
    sql.create_scalar_function("item_was_unchanged", 0, FunctionFlags::SQLITE_UTF8, move |_| {
        Ok(was_unchanged.swap(false, Relaxed))
    })
}

/// Puts the comparing trigger on each table that has a stream.
pub(super) fn compare_writes(sql: &Connection) -> rusqlite::Result<()> {
    let mut streamed = sql.prepare("SELECT table_name FROM _tables WHERE stream_enabled")?;
    for table in streamed.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<Vec<String>>>()? {
        sql.execute_batch(&format!(
            r#"CREATE TRIGGER IF NOT EXISTS "{table}::compare" BEFORE INSERT ON "{table}" BEGIN
                   SELECT compare_item((SELECT item_json FROM "{table}" WHERE pk = NEW.pk AND sk = NEW.sk), NEW.item_json);
               END"#
        ))?;
    }
    Ok(())
}

/// An item whose sets are sorted. Objects compare equal in any order already.
fn canonical(item: &str) -> Value {
    fn sort_sets(value: &mut Value) {
        match value {
            Value::Array(set) if set.iter().all(Value::is_string) => {
                set.sort_by(|a, b| a.as_str().cmp(&b.as_str()))
            }
            Value::Array(list) => list.iter_mut().for_each(sort_sets),
            Value::Object(members) => members.values_mut().for_each(sort_sets),
            _ => {}
        }
    }
    let mut item = serde_json::from_str(item).unwrap_or_default();
    sort_sets(&mut item);
    item
}

pub(super) fn describe(database: &Database, request: &Request) -> Result<String> {
    let mut reply = block_on(describe_stream::execute(&database.storage, request.typed()?))?;
    for shard in &mut reply.stream_description.shards {
        // An id that holds an alias would change its length when the table's name is put back.
        if !SHARD_ID_LENGTHS.contains(&shard.shard_id.len())
            || shard.shard_id.contains(&database.alias_prefix()?)
        {
            shard.shard_id = FIXED_SHARD_ID.into();
        }
        // The shard never closes, and only a closed one has an end.
        shard.sequence_number_range.ending_sequence_number = None;
    }
    to_json(&reply)
}

pub(super) fn shard_iterator(database: &Database, request: &Request) -> Result<String> {
    let time = request.get("Timestamp").as_f64();
    let mut request: get_shard_iterator::GetShardIteratorRequest = request.typed()?;
    if let Some(time) = time.filter(|_| request.shard_iterator_type == "AT_TIMESTAMP") {
        let table = request.stream_arn.split('/').nth(1).unwrap_or_default();
        // Records are dated to the second, so one that is a little earlier is given too.
        let last_earlier = database.sql().query_row(
            "SELECT max(CAST(sequence_number AS INTEGER)) FROM _stream_records WHERE table_name = ?1 AND created_at < ?2",
            (table, time as i64),
            |row| row.get::<_, Option<i64>>(0),
        )?;
        // dynoxide publishes a sequence number with a leading 1, in 21 digits.
        let kind = if last_earlier.is_some() { "AFTER_SEQUENCE_NUMBER" } else { "TRIM_HORIZON" };
        (request.shard_iterator_type, request.sequence_number) =
            (kind.into(), last_earlier.map(|number| format!("1{number:020}")));
    }
    if request.shard_id == FIXED_SHARD_ID {
        request.shard_id =
            dynoxide::streams::shard_id(request.stream_arn.split('/').nth(1).unwrap_or_default());
    }
    to_json(&block_on(get_shard_iterator::execute(&database.storage, request))?)
}
