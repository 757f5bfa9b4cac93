//! From items to documents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dynaport_dynamo::{Consistency, Dynamo};
use dynaport_layout::codec::decode;
use dynaport_layout::{Attribute, Item, ItemKey, Mark, Revision, names};
use dynaport_mql::pipeline::Spillable;
use dynaport_mql::raw::{DocBuf, Value};
use dynaport_mql::{Code, Error};
use futures::stream::BoxStream;

use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::error::from_target;
use crate::transaction::see_through_marks;

/// A document, and the item that it was read from.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    pub key: ItemKey,
    pub doc: DocBuf,
    pub revision: Revision,
    /// The item itself, if it only points to the document's parts.
    pub pointer: Option<Arc<Item>>,
    /// Set if the sort key that it was found under was truncated, to the part that was kept. Rows that share that
    /// part are in no order among themselves.
    pub stem: Option<String>,
}

pub(crate) type Rows = BoxStream<'static, Result<Row>>;

/// Reads one collection's items.
#[derive(Clone)]
pub(crate) struct Reader {
    pub dynamo: Dynamo,
    pub meta: Arc<CollectionMeta>,
    pub consistency: Consistency,
}

impl Row {
    pub fn id(&self) -> Value<'_> {
        self.doc.get("_id").unwrap_or(Value::NULL)
    }
}

impl Spillable for Row {
    fn size(&self) -> usize {
        // With its keys, its revision and its place in the sort's tree.
        const OVERHEAD: usize = 448;
        self.doc.as_bytes().len() + OVERHEAD
    }

    fn shrink_to_fit(&mut self) {
        self.doc.shrink_to_fit();
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.doc.write(out);
        let about = (
            &self.key.partition,
            &self.key.sort,
            &self.revision,
            self.pointer.as_ref().map(|item| item.get(names::PARTS)),
        );
        serde_json::to_writer(out, &about).expect("memory takes any write");
    }

    fn read(mut bytes: Vec<u8>) -> Option<Self> {
        let about = bytes.split_off((u32::from_le_bytes(*bytes.first_chunk()?) as usize).min(bytes.len()));
        let (partition, sort, revision, parts): (_, _, _, Option<Attribute>) =
            serde_json::from_slice(&about).ok()?;
        let pointer = parts.map(|parts| Arc::new(Item::from([(names::PARTS.into(), parts)])));
        Some(Self {
            key: ItemKey { partition, sort },
            doc: DocBuf::read(bytes)?,
            revision,
            pointer,
            stem: None,
        })
    }
}

impl Reader {
    pub fn consistent(dynamo: &Dynamo, meta: &Arc<CollectionMeta>) -> Self {
        Self { dynamo: dynamo.clone(), meta: meta.clone(), consistency: Consistency::Strong }
    }

    pub async fn get(&self, key: &ItemKey) -> Result<Option<Row>> {
        self.row(self.items(&self.meta.tables.main, [key].into()).await?.remove(key)).await
    }

    /// The items that exist among the keys, in one request for each hundred. It waits for any that a large
    /// transaction has committed and has yet to write.
    pub async fn items(&self, table: &str, keys: BTreeSet<&ItemKey>) -> Result<BTreeMap<ItemKey, Item>> {
        let dynamo = self.dynamo.clone().showing_placeholders();
        let found = match keys.first() {
            Some(&key) if keys.len() == 1 => {
                let item = dynamo.get(table, key, self.consistency).await;
                item.map(|item| item.map(|item| (key.clone(), item)).into_iter().collect())
            }
            None => Ok(BTreeMap::new()),
            _ => dynamo.get_batch(table, keys, self.consistency).await,
        };
        let mut found = found.map_err(from_target)?;
        if found.values().any(|item| Mark::on(item).is_some()) {
            Box::pin(see_through_marks(&dynamo, &self.meta.log, table, &mut found)).await?;
        }
        Ok(found)
    }

    /// What is at up to 100 keys once no transaction is being committed there.
    pub async fn settled(&self, keys: &[(&str, &ItemKey)]) -> Result<Vec<Option<Item>>> {
        let mut items =
            self.dynamo.clone().showing_placeholders().get_settled(keys).await.map_err(from_target)?;
        for (&(table, key), item) in keys.iter().zip(&mut items) {
            if item.as_ref().and_then(Mark::on).is_some() {
                *item = Box::pin(self.items(table, [key].into())).await?.remove(key);
            }
        }
        Ok(items)
    }

    pub async fn row(&self, item: Option<Item>) -> Result<Option<Row>> {
        match item {
            Some(item) => self.complete(self.preview(item)?).await,
            None => Ok(None),
        }
    }

    /// As much of the document as the item itself holds.
    pub fn preview(&self, item: Item) -> Result<Row> {
        let key = ItemKey::of(&item).unwrap_or_default();
        let bson = decode(&item).map_err(|cause| self.unreadable(&key, cause))?;
        let doc = DocBuf::parse(bson).map_err(|cause| self.unreadable(&key, cause))?;
        let revision = Revision::of(&item);
        let pointer = item.contains_key(names::PARTS).then(|| Arc::new(item));
        Ok(Row { key, doc, revision, pointer, stem: None })
    }

    /// Fetches a large document's parts. `None` means that it was deleted meanwhile.
    ///
    /// If it was replaced meanwhile, the document is newer than the revision, so a write will start again.
    pub async fn complete(&self, row: Row) -> Result<Option<Row>> {
        let Some(pointer) = &row.pointer else { return Ok(Some(row)) };
        // Boxed, so that the rare case does not weigh on the future of every row.
        let joined = Box::pin(self.dynamo.document(&self.meta.tables, pointer)).await;
        let Some(joined) = joined.map_err(from_target)? else { return Ok(None) };
        let bson = joined.map_err(|cause| self.unreadable(&row.key, cause))?;
        Ok(Some(Row { doc: DocBuf::parse(bson).map_err(|cause| self.unreadable(&row.key, cause))?, ..row }))
    }

    fn unreadable(&self, key: &ItemKey, cause: impl std::fmt::Display) -> Error {
        let table = &self.meta.tables.main;
        Error::new(Code::InvalidBSON, format!("the item at {key} in table {table} cannot be read: {cause}"))
    }
}
