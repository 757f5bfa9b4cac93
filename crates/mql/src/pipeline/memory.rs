//! Counting what the stages that cannot stream hold in memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, stream};

use super::Documents;
use crate::Code;
use crate::expression::{Result, fail};
use crate::raw::DocBuf;

/// One command's memory. All its stages share it, in whichever pipeline they stand.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// One stage's part of a [`Budget`], which is given back when this is dropped.
#[derive(Debug)]
pub struct MemoryReservation {
    budget: Budget,
    stage: &'static str,
    bytes: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn hold(&self, stage: &'static str) -> MemoryReservation {
        MemoryReservation { budget: self.clone(), stage, bytes: 0 }
    }

    /// How much a stage may keep only to be faster.
    pub(super) fn spare(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed)) / 4
    }
}

pub(super) fn footprint(doc: &DocBuf) -> usize {
    size_of::<DocBuf>() + doc.as_bytes().len()
}

impl MemoryReservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.budget.used.fetch_add(bytes, Relaxed) + bytes > self.budget.limit {
            fail!(
                Code::QueryExceededMemoryLimitNoDiskUseAllowed,
                "{} takes the pipeline past its {} bytes of memory, and dynaport does not spill to disk; \
                 $match or $project earlier, or allow sorts more memory",
                self.stage,
                self.budget.limit
            );
        }
        Ok(())
    }

    pub fn shrink(&mut self, bytes: usize) {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        self.budget.used.fetch_sub(bytes, Relaxed);
    }

    pub async fn collect(&mut self, mut documents: Documents) -> Result<Vec<DocBuf>> {
        let mut all = Vec::new();
        while let Some(doc) = documents.try_next().await? {
            self.grow(footprint(&doc))?;
            all.push(doc);
        }
        Ok(all)
    }

    /// Hands out a stage's result, and gives the memory back as each document leaves.
    pub fn release(mut self, documents: Vec<DocBuf>) -> Documents {
        self.shrink(self.bytes.saturating_sub(documents.iter().map(footprint).sum()));
        stream::iter(documents).inspect(move |doc| self.shrink(footprint(doc))).map(Ok).boxed()
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}
