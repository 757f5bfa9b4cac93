//! Unconditional writes, in batches.

use std::collections::HashSet;
use std::sync::Arc;

use aws_sdk_dynamodb::config::http::HttpRequest;
use aws_sdk_dynamodb::types::WriteRequest;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use dynaport_layout::{ItemKey, WireItem};

use crate::read::key_of;
use crate::retry::Backoff;
use crate::{Dynamo, Error};

/// DynamoDB takes 25 writes and 16 MB. A batch closes once it passes 4 MB, so one more item still fits.
const BATCH_WRITES: usize = 25;
const BATCH_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Write {
    pub table: Arc<str>,
    pub change: Change,
}

#[derive(Clone, Debug)]
pub enum Change {
    Put(WireItem),
    Delete(ItemKey),
}

impl Write {
    pub fn put(table: &Arc<str>, item: WireItem) -> Self {
        Self { table: table.clone(), change: Change::Put(item) }
    }

    pub fn delete(table: &Arc<str>, key: ItemKey) -> Self {
        Self { table: table.clone(), change: Change::Delete(key) }
    }

    /// Roughly what it takes in memory and on the wire.
    pub(crate) fn bytes(&self) -> usize {
        match &self.change {
            Change::Put(item) => item.json().len(),
            Change::Delete(key) => key.attributes().map(|(_, text)| text.len()).sum(),
        }
    }

    fn address(&self) -> (&str, &ItemKey) {
        match &self.change {
            Change::Put(WireItem { key, .. }) | Change::Delete(key) => (&self.table, key),
        }
    }
}

/// How many of these sizes make the next batch.
pub(crate) fn batch_length(sizes: impl Iterator<Item = usize>) -> usize {
    let before_each = sizes.scan(0, |total, size| Some(std::mem::replace(total, *total + size)));
    before_each.take(BATCH_WRITES).take_while(|&total| total < BATCH_BYTES).count()
}

impl Dynamo {
    /// Applies the writes, a batch at a time. Of several to one item, the last wins.
    pub async fn write_all<'w>(&self, writes: impl IntoIterator<Item = &'w Write>) -> Result<(), Error> {
        // DynamoDB refuses a batch that names an item twice, and does not order the writes in one.
        let mut writes: Vec<&Write> = writes.into_iter().collect();
        let mut seen = HashSet::with_capacity(writes.len());
        writes.reverse();
        writes.retain(|write| seen.insert(write.address()));
        while !writes.is_empty() {
            let length = batch_length(writes.iter().rev().map(|write| write.bytes()));
            self.write_batch(writes.split_off(writes.len() - length)).await?;
        }
        Ok(())
    }

    async fn write_batch(&self, mut writes: Vec<&Write>) -> Result<(), Error> {
        writes.sort_by_key(|write| &write.table);
        let request = format!("BatchWriteItem on {}", writes[0].table);
        let mut backoff = Backoff::new(self, &request);
        loop {
            let body = batch_body(&writes);
            let reply = self.send(&request, || {
                self.sdk.batch_write_item().customize().mutate_request(with_body(&body)).send()
            });
            let unprocessed = reply.await?.unprocessed_items.unwrap_or_default();
            let left: Vec<_> = unprocessed
                .iter()
                .flat_map(|(table, requests)| {
                    requests.iter().map(move |request| (table.as_str(), written_key(request)))
                })
                .collect();
            if left.is_empty() {
                return Ok(());
            }
            // Should a leftover not be recognised, everything is sent again: a write is never dropped.
            let is_left = |write: &&Write| {
                left.iter()
                    .any(|(table, key)| key.as_ref().is_some_and(|key| (*table, key) == write.address()))
            };
            let sent = writes.len();
            if writes.iter().filter(|write| is_left(write)).count() == left.len() {
                writes.retain(is_left);
            }
            backoff.wait_for_leftovers(writes.len(), sent).await?;
        }
    }
}

/// Items are JSON already, so the SDK is handed the finished body to sign.
pub(crate) fn with_body(body: &Bytes) -> impl Fn(&mut HttpRequest) + Send + Sync + use<> {
    let body = body.clone();
    move |http| {
        http.headers_mut().insert("content-length", body.len().to_string());
        *http.body_mut() = SdkBody::from(body.clone());
    }
}

fn written_key(request: &WriteRequest) -> Option<ItemKey> {
    key_of(
        request
            .put_request()
            .map(|put| put.item())
            .or(request.delete_request().map(|delete| delete.key()))?,
    )
}

/// Writes to one table must stand together.
fn batch_body(writes: &[&Write]) -> Bytes {
    let mut body = Vec::with_capacity(writes.iter().map(|write| write.bytes() + 64).sum::<usize>() + 512);
    body.extend(br#"{"RequestItems":{"#);
    for group in writes.chunk_by(|a, b| a.table == b.table) {
        serde_json::to_writer(&mut body, &*group[0].table).expect("writing to memory cannot fail");
        body.extend(b":[");
        for write in group {
            match &write.change {
                Change::Put(item) => {
                    body.extend(br#"{"PutRequest":{"Item":"#);
                    body.extend(item.json());
                }
                Change::Delete(key) => {
                    body.extend(br#"{"DeleteRequest":{"Key":"#);
                    body.extend(WireItem::of_text(key.clone(), &[]).json());
                }
            }
            body.extend(b"}},");
        }
        body.pop();
        body.extend(b"],");
    }
    body.pop();
    body.extend(b"}}");
    body.into()
}
