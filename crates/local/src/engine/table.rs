//! A table's keys and indexes, and where they put an item in dynoxide's rows.

use dynoxide::types::{
    AttributeDefinition, KeySchemaElement, KeyType, Projection, ProjectionType, ProvisionedThroughput,
    ScalarAttributeType, VectorIndex,
};
use dynoxide::{AttributeValue, Item, Result, TableMetadata};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::database::Database;
use super::internal;

const MAX_PARTITION_KEY_BYTES: usize = 2048;
pub(super) const MAX_SORT_KEY_BYTES: usize = 1024;

pub(super) struct Table {
    pub metadata: TableMetadata,
    pub key: Key,
    pub indexes: Vec<Index>,
    pub vector_indexes: Vec<String>,
    key_types: Vec<AttributeDefinition>,
}

/// The attributes of a key. Only a global index may have several of either kind.
#[derive(Deserialize)]
#[serde(from = "Vec<KeySchemaElement>")]
pub(super) struct Key {
    pub partition: Vec<String>,
    pub sort: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Index {
    #[serde(rename = "IndexName")]
    pub name: String,
    #[serde(rename = "KeySchema")]
    pub key: Key,
    projection: Projection,
    pub provisioned_throughput: Option<ProvisionedThroughput>,
    #[serde(skip)]
    pub is_local: bool,
}

/// A key's values as the two columns that hold them. Rows are in this order.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RowKey {
    pub partition: String,
    pub sort: String,
}

impl Table {
    pub fn load(database: &Database, name: &str) -> Result<Option<Table>> {
        database.storage.get_table_metadata(name)?.map(Table::new).transpose()
    }

    pub fn new(metadata: TableMetadata) -> Result<Table> {
        let vector_indexes: Vec<VectorIndex> = list(metadata.vector_index_definitions.as_deref())?;
        Ok(Table {
            key: Key::parse(&metadata.key_schema)?,
            indexes: Index::parse_all(
                metadata.gsi_definitions.as_deref(),
                metadata.lsi_definitions.as_deref(),
            )?,
            vector_indexes: vector_indexes.into_iter().map(|index| index.index_name).collect(),
            key_types: list(Some(&metadata.attribute_definitions))?,
            metadata,
        })
    }

    pub fn name(&self) -> &str {
        &self.metadata.table_name
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name == name)
    }

    /// Where an item goes, if its key is whole and every key attribute that it has is valid.
    pub fn locate_item(&self, item: &Item) -> Option<RowKey> {
        let is_valid = |definition: &AttributeDefinition| match (
            item.get(&definition.attribute_name),
            &definition.attribute_type,
        ) {
            (None, _) | (Some(AttributeValue::N(_)), ScalarAttributeType::N) => true,
            (Some(AttributeValue::S(text)), ScalarAttributeType::S) => !text.is_empty(),
            (Some(AttributeValue::B(bytes)), ScalarAttributeType::B) => !bytes.is_empty(),
            _ => false,
        };
        let valid = self.key_types.iter().all(is_valid) && self.key.oversized_part(item).is_none();
        self.key.locate(item).filter(|_| valid)
    }

    /// The row that a key names, if it is a valid key and nothing more.
    pub fn locate_key(&self, key: &Item) -> Option<RowKey> {
        let valid = key.len() == self.key.attributes().count()
            && dynoxide::validation::validate_item_attribute_values(key).is_ok();
        valid.then(|| self.locate_item(key))?
    }
}

impl Key {
    pub fn parse(json: &str) -> Result<Key> {
        serde_json::from_str(json).map_err(internal)
    }

    pub fn attributes(&self) -> impl Iterator<Item = &String> {
        self.partition.iter().chain(&self.sort)
    }

    pub fn of(&self, item: &Item) -> Item {
        self.attributes().filter_map(|name| Some((name.clone(), item.get(name)?.clone()))).collect()
    }

    /// `None` if the item lacks part of this key.
    pub fn locate(&self, item: &Item) -> Option<RowKey> {
        Some(RowKey { partition: column(&self.partition, item)?, sort: column(&self.sort, item)? })
    }

    /// Where the rows that share an item's partition key begin.
    pub fn locate_first(&self, item: &Item) -> Option<RowKey> {
        Some(RowKey { partition: column(&self.partition, item)?, sort: String::new() })
    }

    /// The attributes of the partition or sort key that is too long, with their size and its limit.
    pub fn oversized_part(&self, item: &Item) -> Option<(&[String], usize, usize)> {
        [(&self.partition, MAX_PARTITION_KEY_BYTES), (&self.sort, MAX_SORT_KEY_BYTES)].into_iter().find_map(
            |(names, limit)| {
                let size = names.iter().filter_map(|name| item.get(name)).map(AttributeValue::size).sum();
                (size > limit).then_some((names.as_slice(), size, limit))
            },
        )
    }
}

impl From<Vec<KeySchemaElement>> for Key {
    fn from(schema: Vec<KeySchemaElement>) -> Key {
        let named = |kind| {
            schema
                .iter()
                .filter(|part| part.key_type == kind)
                .map(|part| part.attribute_name.clone())
                .collect()
        };
        Key { partition: named(KeyType::HASH), sort: named(KeyType::RANGE) }
    }
}

impl Index {
    pub fn parse_all(global: Option<&str>, local: Option<&str>) -> Result<Vec<Index>> {
        let mut indexes = list(global)?;
        indexes.extend(list(local)?.into_iter().map(|index| Index { is_local: true, ..index }));
        Ok(indexes)
    }

    pub fn projects_all(&self) -> bool {
        matches!(self.projection.projection_type, None | Some(ProjectionType::ALL))
    }

    pub fn projects(&self, table_key: &Key, attribute: &str) -> bool {
        let included = self.projection.non_key_attributes.iter().flatten();
        self.projects_all()
            || self
                .key
                .attributes()
                .chain(table_key.attributes())
                .chain(included)
                .any(|name| name == attribute)
    }

    /// Where this index lists an item, and what it holds of it. `None` if the item is left out.
    pub fn entry(&self, table_key: &Key, item: &Item) -> Option<(RowKey, Item)> {
        let at = self.key.locate(item)?;
        let projected = item.iter().filter(|(name, _)| self.projects(table_key, name));
        Some((at, projected.map(|(name, value)| (name.clone(), value.clone())).collect()))
    }

    /// The SQLite table that holds the entries.
    pub fn rows(&self, table: &Table) -> String {
        format!("{}::{}::{}", table.name(), if self.is_local { "lsi" } else { "gsi" }, self.name)
    }
}

/// dynoxide keeps one value as it is, and ends each of several with a mark that sorts before any text.
fn column(names: &[String], item: &Item) -> Option<String> {
    let text = |name| item.get(name).and_then(AttributeValue::to_key_string);
    let delimited = |text: String| text.replace('\x01', "\x01\x03").replace('\0', "\x01\x02") + "\x01\x01";
    match names {
        [only] => text(only),
        _ => names.iter().map(|name| text(name).map(delimited)).collect(),
    }
}

fn list<T: DeserializeOwned>(json: Option<&str>) -> Result<Vec<T>> {
    serde_json::from_str(json.unwrap_or("[]")).map_err(internal)
}
