//! Table and index names that SQLite would confuse.
//!
//! dynoxide stores a table in an SQLite table of the same name, but SQLite ignores case and keeps some
//! names for itself. Such a name is replaced by an alias on the way in: the database's own random prefix,
//! then a hash. No client sees the prefix, so no item holds it, and a reply is put right by plain search
//! and replace, without being parsed.

use std::collections::HashMap;
use std::mem;

use dynoxide::Result;
use dynoxide::validation::validate_table_name;
use rusqlite::{Connection, OptionalExtension};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_128;

use super::partiql;
use super::request::Request;

const HASH_DIGITS: usize = 32;
const RESERVED_PREFIXES: [&str; 3] = ["_", "sqlite_", "pragma_"];

/// The aliases met in the course of one request.
pub(super) struct Names<'a> {
    prefix: &'a str,
    by_alias: HashMap<String, String>,
}

impl<'a> Names<'a> {
    pub fn new(prefix: &'a str) -> Names<'a> {
        Names { prefix, by_alias: HashMap::new() }
    }

    /// The name to store under. An invalid name stays as it is, for dynoxide to refuse.
    pub fn stored(&mut self, name: &str) -> String {
        let confusable = name.contains(|c: char| c.is_ascii_uppercase())
            || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        if !confusable || validate_table_name(name).is_err() {
            return name.to_owned();
        }
        let alias = format!("{}{:0HASH_DIGITS$x}", self.prefix, xxh3_128(name.as_bytes()));
        self.by_alias.insert(alias.clone(), name.to_owned());
        alias
    }

    pub fn alias_all(&mut self, request: &mut Request) {
        self.alias_members(&mut request.0);
    }

    /// Follows only the members that lead to a name: an item may have an attribute called `TableName`.
    fn alias_members(&mut self, object: &mut Map<String, Value>) {
        for (member, value) in object {
            match (member.as_str(), value) {
                ("TableName" | "IndexName" | "SourceTableName" | "TargetTableName", Value::String(name)) => {
                    *name = self.stored(name)
                }
                ("ResourceArn" | "StreamArn" | "ExclusiveStartStreamArn", Value::String(arn)) => {
                    *arn = self.alias_in_arn(arn);
                }
                ("ShardId" | "ExclusiveStartShardId", Value::String(id)) => {
                    if let Some(table) = id.strip_prefix(&dynoxide::streams::shard_id("")) {
                        *id = dynoxide::streams::shard_id(&self.stored(table));
                    }
                }
                ("Statement", Value::String(statement)) => {
                    *statement = partiql::rename_target(statement, |name| self.stored(name));
                }
                ("RequestItems", Value::Object(tables)) => {
                    *tables =
                        mem::take(tables).into_iter().map(|(name, v)| (self.stored(&name), v)).collect();
                }
                (
                    "Get" | "Put" | "Create" | "Update" | "Delete" | "ConditionCheck",
                    Value::Object(action),
                ) => {
                    self.alias_members(action);
                }
                (_, Value::Array(list)) if leads_to_names(member) => {
                    list.iter_mut()
                        .filter_map(Value::as_object_mut)
                        .for_each(|each| self.alias_members(each));
                }
                _ => {}
            }
        }
    }

    fn alias_in_arn(&mut self, arn: &str) -> String {
        let mut parts: Vec<String> = arn.split('/').map(str::to_owned).collect();
        if let Some(table) = parts.get_mut(1) {
            *table = self.stored(table);
        }
        parts.join("/")
    }

    /// Puts the client's names back into a reply. Valid names need no escaping in JSON.
    ///
    /// `look_up` knows the aliases that the request did not mention, such as those of a table's indexes.
    pub fn restore(&self, reply: String, look_up: impl Fn(&str) -> Option<String>) -> String {
        let mut restored = String::new();
        let mut copied = 0;
        for start in memchr::memmem::find_iter(reply.as_bytes(), self.prefix) {
            let end = start + self.prefix.len() + HASH_DIGITS;
            let Some(alias) = reply.get(start..end) else { continue };
            if let Some(name) = self.by_alias.get(alias).cloned().or_else(|| look_up(alias)) {
                restored.extend([&reply[copied..start], &name]);
                copied = end;
            }
        }
        if copied == 0 { reply } else { restored + &reply[copied..] }
    }

    /// Records this request's aliases, for later replies that name what their request did not.
    pub fn save(&self, sql: &Connection) -> Result<()> {
        for entry in &self.by_alias {
            sql.execute("INSERT OR IGNORE INTO _dynaport_names VALUES (?1, ?2)", entry)?;
        }
        Ok(())
    }
}

/// The name that an alias was saved for, or `None` for a name that is stored as it is.
pub(super) fn saved(sql: &Connection, alias: &str) -> Result<Option<String>> {
    let mut look_up = sql.prepare_cached("SELECT name FROM _dynaport_names WHERE alias = ?1")?;
    Ok(look_up.query_row([alias], |row| row.get(0)).optional()?)
}

fn leads_to_names(member: &str) -> bool {
    member == "TransactItems"
        || ["Statements", "Indexes", "IndexUpdates"].iter().any(|end| member.ends_with(end))
}
