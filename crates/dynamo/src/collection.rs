//! The pair of tables that holds one collection.

use std::sync::Arc;

use dynaport_layout::codec::{Undecodable, decode};
use dynaport_layout::names::Prefix;
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey};

use crate::{Dynamo, Error};

#[derive(Clone, Debug)]
pub struct CollectionTables {
    /// One item for each document.
    pub main: Arc<str>,
    /// Index entries, and the parts of large documents.
    pub side: Arc<str>,
}

impl CollectionTables {
    /// The tables for a plan's `table`.
    pub fn new(prefix: &Prefix, table: &str) -> Self {
        Self { main: prefix.main(table).into(), side: prefix.side(table).into() }
    }

    pub fn both(&self) -> [&Arc<str>; 2] {
        [&self.main, &self.side]
    }
}

impl Dynamo {
    /// The document that an item stands for, with its parts fetched if it has any.
    ///
    /// `None` means that the document was deleted meanwhile.
    pub async fn document(
        &self,
        tables: &CollectionTables,
        item: &Item,
    ) -> Result<Option<Result<Vec<u8>, Undecodable>>, Error> {
        let mut newer = None;
        loop {
            let item = newer.as_ref().unwrap_or(item);
            let overflow = match (decode(item), Overflow::of(item)) {
                (Ok(_), Ok(Some(overflow))) => overflow,
                (decoded, overflow) => return Ok(Some(overflow.and(decoded))),
            };
            let keys: Vec<_> = overflow.keys().collect();
            let mut parts = self.get_all(&tables.side, &keys).await?;
            let joined = Overflow::join(&keys.iter().map(|key| parts.remove(key)).collect::<Vec<_>>());
            if !matches!(joined, Err(Undecodable::MissingPart(_))) {
                return Ok(Some(joined));
            }
            // Parts go when their document is replaced, so the item has the last word.
            match self.get_all(&tables.main, &ItemKey::of(item)).await?.into_values().next() {
                None => return Ok(None),
                Some(current) if Overflow::of(&current) == Ok(Some(overflow)) => return Ok(Some(joined)),
                current => newer = current,
            }
        }
    }
}
