//! `$out`. As in MongoDB, it fills a hidden collection, which then takes the target's place in one step.

use dynaport_mql::raw::{DocBuf, MAX_DOCUMENT_BYTES};
use dynaport_mql::{Code, Error};
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};

use crate::{Collection, Documents, Result, ddl};

const BATCH_DOCUMENTS: usize = 1000;

impl Collection {
    pub(super) async fn replace_all(&self, documents: Documents, options: &DocBuf) -> Result<()> {
        let options = ddl::normalize("$out", options.as_doc())?;
        let existing = self
            .store
            .0
            .catalog_cache
            .writable(&self.namespace, false)
            .await?
            .map(|permit| permit.meta().clone());
        if let Some((wanted, existing)) = options.get("timeseries").zip(existing.as_ref())
            && let other = existing.options.get("timeseries")
            && other != Some(wanted)
        {
            let message =
                format!("{} exists, and is not the time series that $out describes", self.namespace);
            return Err(Error::new(Code(if other.is_some() { 7406103 } else { 7268700 }), message));
        }
        if existing.as_ref().is_some_and(|existing| existing.cap.is_some()) {
            return Err(Error::new(
                Code(17152),
                format!("namespace '{}' is capped so it can't be used for $out", self.namespace),
            ));
        }
        if existing.is_some() && !self.store.settings().allow_drop {
            let message = format!(
                "not authorized to replace {} by $out; {remedy}",
                self.namespace,
                remedy = dynaport_dynamo::Remedy::AllowDrop
            );
            return Err(Error::new(Code::Unauthorized, message));
        }
        // Most pipelines that fail do so before any table is made for them.
        let mut documents = documents.fuse();
        let mut batch = next_batch(&mut documents).await?;
        let staging = self.store.create_staging(&self.namespace, &options).await?;
        let hidden = Self { namespace: staging.namespace.clone(), ..self.clone() };
        let fill_and_switch = async {
            while !batch.is_empty() {
                if let Some((_, error)) = hidden.insert_many(batch, false).await?.failures.into_iter().next()
                {
                    return Err(error);
                }
                batch = next_batch(&mut documents).await?;
            }
            staging.switch().await
        };
        let outcome = fill_and_switch.await;
        if outcome.is_err() {
            // If this fails too, dropping `staging` has it tried again.
            staging.discard().await.ok();
        }
        outcome
    }
}

/// Empty at the end.
async fn next_batch(documents: &mut Fuse<Documents>) -> Result<Vec<DocBuf>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_DOCUMENTS && bytes < MAX_DOCUMENT_BYTES {
        let Some(document) = documents.try_next().await? else { break };
        bytes += document.as_bytes().len();
        batch.push(document);
    }
    Ok(batch)
}
