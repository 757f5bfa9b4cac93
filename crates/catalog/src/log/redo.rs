//! Redo records: what a commit wrote to several items.
//!
//! DynamoDB commits a transaction's items one by one, so a restored table can have some of them. The record lets a
//! restore write the others.

use std::ops::RangeInclusive;

use dynaport_dynamo::{Action, Dynamo, Segment};
use dynaport_layout::names::{EXPIRY, Prefix};
use dynaport_layout::{Expression, Item, ItemKey, Scalar, Stamp, WireItem};
use dynaport_mql::raw::{Builder, DocBuf, Value};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::sessions::{COMMITTED, OUTCOME};
use super::{DAY, Log, ONLY, Payload};
use crate::{Error, item};

#[derive(Debug)]
pub struct Redo {
    /// Its own, in the log's table.
    pub key: ItemKey,
    pub steps: Vec<RedoStep>,
}

/// A write to one item of a collection's table.
#[derive(Clone, Debug)]
pub struct RedoStep {
    pub table: String,
    pub key: ItemKey,
    /// The id of the write that it replaced, and that document's stamp. Unset if there was no item.
    pub before: Option<(String, Stamp)>,
    /// Unset for a delete.
    pub after: Option<WireItem>,
}

impl RedoStep {
    fn to_document(&self) -> DocBuf {
        let after = self.after.as_ref().map(|item| String::from_utf8_lossy(item.json()));
        let before = self.before.as_ref().map(|(id, stamp)| format!("{} {id}", stamp.0));
        let fields = [
            ("table", Some(&*self.table)),
            ("partition", Some(&*self.key.partition)),
            ("sort", self.key.sort.as_deref()),
            ("before", before.as_deref()),
            ("after", after.as_deref()),
        ];
        let fields = fields.into_iter().filter_map(|(name, text)| Some((name, text?)));
        fields.fold(Builder::new(), |step, (name, text)| step.with(name, text)).finish()
    }

    fn parse(step: &DocBuf) -> Self {
        let text = |name| step.get(name).and_then(Value::as_str).map(String::from);
        let key = ItemKey { partition: text("partition").unwrap_or_default(), sort: text("sort") };
        let after = text("after").map(|json| WireItem::of_json(key.clone(), json.into_bytes()));
        let before = text("before").and_then(|before| {
            let (stamp, id) = before.split_once(' ')?;
            Some((id.into(), Stamp(stamp.parse().ok()?)))
        });
        Self { table: text("table").unwrap_or_default(), key, before, after }
    }
}

impl Log {
    /// For a copy of a log's table that has been restored under another name.
    pub fn in_table(dynamo: &Dynamo, table: &str) -> Self {
        Self { table: table.into(), ..Self::new(dynamo, &Prefix::default()) }
    }

    pub async fn pack_redo(&self, steps: &[RedoStep]) -> Result<Payload, Error> {
        self.pack_events(&Vec::from_iter(steps.iter().map(RedoStep::to_document))).await
    }

    /// Part of a commit that has no outcome to keep the record with.
    pub fn record_redo(&self, redo: &Payload) -> Action {
        let key = item::key(&format!("redo/{:016x}", self.dynamo.random().u64()), ONLY);
        Action::put(
            &self.table,
            self.item_with(key, DAY, &[(OUTCOME, Scalar::Text(COMMITTED))], redo),
            Expression::default(),
        )
    }

    /// Scans for the records of the transactions that were sent in these seconds since 1970, by their gateways' clocks.
    pub fn redo_records(&self, sent: RangeInclusive<u64>) -> BoxStream<'_, Result<Redo, Error>> {
        let is_wanted = move |found: &Item| {
            found.contains_key(OUTCOME)
                && sent.contains(&item::number(found, EXPIRY).saturating_sub(DAY.as_secs()))
        };
        let pages = self.dynamo.scan(&self.table, Segment::WHOLE).map_err(Error::from);
        let items = pages.map_ok(|page| stream::iter(page).map(Ok)).try_flatten();
        let records = items.try_filter(move |found| std::future::ready(is_wanted(found))).try_filter_map(
            move |found| async move {
                let steps =
                    self.payload_of(&found).await?.map(|steps| steps.iter().map(RedoStep::parse).collect());
                Ok(steps.zip(ItemKey::of(&found)).map(|(steps, key)| Redo { key, steps }))
            },
        );
        records.boxed()
    }
}
