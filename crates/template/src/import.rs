//! The commands that load tables from S3. They expect this folder:
//!
//! ```text
//! import.sh
//! tables/NAME/definition.json
//! tables/NAME/items/*.json.gz
//! ```

use dynaport_layout::Schema;
use dynaport_layout::names::{OWNER_TAG, PARTITION_KEY, Prefix, SORT_KEY};
use serde_json::json;

use crate::cloudformation::{attribute_definitions, index, key_schema, unless_empty, without_nulls};
use crate::resource::TableResource;

pub const SCRIPT: &str = "import.sh";
pub const TABLES: &str = "tables";
pub const DEFINITION: &str = "definition.json";
pub const ITEMS: &str = "items";

/// AWS runs 50 imports at once for an account, and this leaves some for others.
const LOAD_CONCURRENCY: usize = 40;

/// How a table is created and filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// ImportTable, which creates it.
    Import,
    /// CreateTable and then StartBulkPutItems, since ImportTable cannot make an LSI.
    BulkPut,
    /// CreateTable alone, for one with no items.
    Create,
}

impl Load {
    pub fn of(schema: &Schema, items: u64) -> Self {
        match items {
            0 => Self::Create,
            _ if schema.indexes.iter().any(|index| index.is_local) => Self::BulkPut,
            _ => Self::Import,
        }
    }

    pub fn operation(self) -> &'static str {
        match self {
            Self::Import => "ImportTable",
            Self::BulkPut => "StartBulkPutItems",
            Self::Create => "CreateTable",
        }
    }

    /// The function in the script that does it.
    fn function(self) -> &'static str {
        match self {
            Self::Import => "import",
            Self::BulkPut => "bulk_put",
            Self::Create => "create",
        }
    }
}

/// A CreateTable request, which without an LSI is also ImportTable's `TableCreationParameters`.
pub fn definition(name: &str, schema: &Schema) -> String {
    let (lsis, gsis): (Vec<_>, Vec<_>) = schema.indexes.iter().cloned().partition(|index| index.is_local);
    let table = TableResource {
        sort_key: schema.has_sort_key.then_some(SORT_KEY),
        lsis,
        gsis: gsis.into_iter().map(|gsi| (gsi, Default::default())).collect(),
        ..TableResource::sorted(name.into(), Default::default())
    };
    crate::json::print(&without_nulls(json!({
        "TableName": name,
        "AttributeDefinitions": attribute_definitions(&table),
        "KeySchema": key_schema(PARTITION_KEY, table.sort_key),
        "LocalSecondaryIndexes": unless_empty(table.lsis.iter().map(index)),
        "GlobalSecondaryIndexes": unless_empty(table.gsis.iter().map(|(gsi, _)| index(gsi))),
        "BillingMode": "PAY_PER_REQUEST",
    })))
}

/// Loads these tables and then the catalog. The `id` keeps one export's objects from another's in a bucket.
/// Neither it nor a table's name holds anything that a shell would act on.
pub fn script(tables: &[(&str, Load)], prefix: &Prefix, id: &str) -> String {
    let catalog = prefix.catalog();
    let last = [(&*catalog, Load::Import)];
    let waves = tables.chunks(LOAD_CONCURRENCY).chain([&last[..]]).map(|wave| {
        let starts = wave.iter().map(|(table, load)| format!("{} {table}\n", load.function()));
        let finishes = wave.iter().map(|(table, _)| format!("finish {table}\n"));
        String::from_iter(starts.chain(finishes))
    });
    let settings = format!("keys=dynaport/{id}\ntag=Key={OWNER_TAG},Value={catalog}\ncatalog={catalog}\n");
    include_str!("import.sh").replacen("# SETTINGS\n", &settings, 1) + &Vec::from_iter(waves).join("\n")
}
