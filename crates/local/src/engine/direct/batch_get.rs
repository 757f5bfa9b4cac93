//! BatchGetItem of whole items, whose stored JSON goes into the reply unparsed. AWS promises no order,
//! so the items come in that of a hash of their keys.

use std::collections::{BTreeMap, HashSet};

use dynoxide::types::{consumed_capacity, read_capacity_units_with_consistency};
use dynoxide::{DynoxideError, Result};
use serde::Deserialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{CapacityDetail, push_element, push_member};
use crate::engine::Engine;
use crate::engine::item::Parsed;
use crate::engine::names::Names;
use crate::engine::rows::Reader;
use crate::engine::table::Table;

const MAX_REPLY_BYTES: usize = 16 * 1024 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Request {
    request_items: BTreeMap<String, Wanted>,
    #[serde(default)]
    return_consumed_capacity: CapacityDetail,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct Wanted {
    keys: Vec<Parsed>,
    #[serde(default)]
    consistent_read: bool,
}

pub(super) fn answer(engine: &Engine, request: Request, names: &mut Names) -> Result<Option<String>> {
    let counts = || request.request_items.values().map(|wanted| wanted.keys.len());
    if !(1..=crate::Operation::BatchGetItem.max_entries()).contains(&counts().sum())
        || counts().any(|count| count == 0)
    {
        return Ok(None);
    }
    let CapacityDetail(detail) = &request.return_consumed_capacity;
    let database = engine.lock()?;
    database.read(|| {
        let mut reply = String::from(r#"{"UnprocessedKeys":{},"Responses":{"#);
        let (mut bytes, mut consumed) = (0, Vec::new());
        for (name, wanted) in &request.request_items {
            let Some(table) = Table::load(&database, &names.stored(name))? else { return Ok(None) };
            let mut reader = Reader::new(&database, &table)?;
            let (mut seen, mut units) = (HashSet::new(), 0.0);
            push_element(&mut reply, &format!(r#""{name}":["#));
            let keys: Option<Vec<_>> = wanted.keys.iter().map(|Parsed(key)| table.locate_key(key)).collect();
            let Some(mut keys) = keys else { return Ok(None) };
            keys.sort_by_cached_key(|key| {
                xxh3_64_with_seed(key.sort.as_bytes(), xxh3_64(key.partition.as_bytes()))
            });
            for key in keys {
                let found = reader.get(&key)?;
                // dynoxide would take the keys 1 and 1.0 for two.
                if !seen.insert(key) {
                    let why = "Provided list of item keys contains duplicates";
                    return Err(DynoxideError::ValidationException(why.into()));
                }
                let size = found.map_or(0, |(json, size)| {
                    push_element(&mut reply, &json);
                    size
                });
                units += read_capacity_units_with_consistency(size, wanted.consistent_read);
                bytes += size;
                if bytes > MAX_REPLY_BYTES {
                    return Ok(None);
                }
            }
            reply.push(']');
            consumed.extend(consumed_capacity(name, units, detail));
        }
        reply.push('}');
        push_member(&mut reply, "ConsumedCapacity", detail.is_some().then_some(consumed))?;
        Ok(Some(reply + "}"))
    })
}
