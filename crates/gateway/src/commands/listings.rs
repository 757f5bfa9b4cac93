//! `listCollections`, `listDatabases`, `collStats` and `dbStats`.
//!
//! Counts and the sizes of the data and the indexes are current, and take a scan. What the storage takes is DynamoDB's figure.

use dynaport_mql::command::Listing;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue, Value};
use dynaport_mql::{Matcher, Namespace, Scope};
use dynaport_store::{Collection, Statistics, Store};
use futures::{StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::batch::Cursor;
use crate::context::CommandContext;

const DESCRIBE_CONCURRENCY: usize = 8;

pub async fn list_collections(context: &CommandContext<'_>, listing: Listing) -> Result<Builder> {
    let listed =
        chosen(context, &listing, context.store().collections(context.database).await?, &["name", "type"])?;
    Cursor::over(Namespace::new(context.database, "$cmd.listCollections"), listed)
        .open(context, listing.batch_size)
        .await
}

pub async fn list_databases(context: &CommandContext<'_>, listing: Listing) -> Result<Builder> {
    let has_sizes = !listing.is_name_only;
    let mut databases = Vec::new();
    for name in context.store().databases().await? {
        let mut database = Builder::new().with("name", &*name);
        if has_sizes {
            let Statistics { bytes, side_bytes, .. } = DatabaseTotals::of(context.store(), &name).await?.sum;
            database = database.with("sizeOnDisk", (bytes + side_bytes) as i64).with("empty", false);
        }
        databases.push(database.finish());
    }
    let databases = chosen(context, &listing, databases, &["name"])?;
    let reply = Builder::new()
        .with("databases", OwnedValue::array(databases.iter().map(|listed| listed.as_doc().into())));
    let size = |listed: &DocBuf| dynaport_mql::options::integer(listed.as_doc(), "sizeOnDisk").ok().flatten();
    let total: i64 = databases.iter().filter_map(size).sum();
    Ok(if has_sizes { reply.with("totalSize", total).with("totalSizeMb", total >> 20) } else { reply })
}

/// The entries that pass `filter`, which with `nameOnly` are cut down to the brief fields.
fn chosen(
    context: &CommandContext<'_>,
    listing: &Listing,
    entries: Vec<DocBuf>,
    brief: &[&str],
) -> Result<Vec<DocBuf>> {
    let filter = Matcher::parse(
        listing.filter.as_doc(),
        &Scope { now: context.gateway.store.host().clock.unix_millis(), ..Scope::default() },
    )?;
    let is_brief = listing.is_name_only;
    let mut chosen = Vec::new();
    for entry in entries {
        let keep = |kept: Builder, name: &&str| kept.with(name, entry.get(name).unwrap_or(Value::NULL));
        let entry = if is_brief { brief.iter().fold(Builder::new(), keep).finish() } else { entry };
        if filter.matches(entry.as_doc())? {
            chosen.push(entry);
        }
    }
    Ok(chosen)
}

pub async fn collection_statistics(
    context: &CommandContext<'_>,
    namespace: Namespace,
    scale: u64,
) -> Result<Builder> {
    let collection = context.collection(namespace);
    let mut reply = Builder::new().with("ns", &*collection.namespace().to_string());
    reply.extend(collection.storage_statistics(scale).await?.as_doc());
    Ok(reply)
}

pub async fn database_statistics(context: &CommandContext<'_>, scale: u64) -> Result<Builder> {
    let DatabaseTotals { collections, views, sum } =
        DatabaseTotals::of(context.store(), context.database).await?;
    let (mut documents, mut bytes, mut index_bytes) = (0, 0, 0);
    for collection in &collections {
        let one = collection.data_size().await?;
        (documents, bytes, index_bytes) =
            (documents + one.documents, bytes + one.bytes, index_bytes + one.index_bytes());
    }
    let scaled = |bytes: u64| bytes as f64 / scale as f64;
    Ok((Builder::new().with("db", context.database).with("collections", collections.len() as i64))
        .with("views", views)
        .with("objects", documents as i64)
        .with("avgObjSize", bytes as f64 / documents.max(1) as f64)
        .with("dataSize", scaled(bytes))
        .with("storageSize", scaled(sum.bytes))
        .with("indexes", sum.indexes as i64)
        .with("indexSize", scaled(index_bytes))
        .with("totalSize", scaled(sum.bytes + index_bytes))
        .with("scaleFactor", scale as i64))
}

/// Of one database.
struct DatabaseTotals {
    collections: Vec<Collection>,
    views: i64,
    sum: Statistics,
}

impl DatabaseTotals {
    async fn of(store: &Store, database: &str) -> Result<Self> {
        let listed = store.collections(database).await?;
        let mut collections = Vec::new();
        for entry in &listed {
            if let [Some(name), Some("collection" | "timeseries")] =
                ["name", "type"].map(|field| entry.get(field)?.as_str())
            {
                collections.push(store.collection(Namespace::new(database, name)));
            }
        }
        let views = (listed.len() - collections.len()) as i64;
        let each =
            stream::iter(collections.clone()).map(|collection| async move { collection.statistics().await });
        let each: Vec<_> = each.buffer_unordered(DESCRIBE_CONCURRENCY).try_collect().await?;
        let sum = each.into_iter().fold(Statistics::default(), |sum, one| Statistics {
            documents: sum.documents + one.documents,
            bytes: sum.bytes + one.bytes,
            side_bytes: sum.side_bytes + one.side_bytes,
            indexes: sum.indexes + one.indexes,
            cap: None,
        });
        Ok(Self { collections, views, sum })
    }
}
