//! Counting what the stages that cannot stream hold in memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, stream};

use super::{Documents, SpillFile};
use crate::Code;
use crate::expression::{Result, fail};
use crate::raw::DocBuf;

/// A stage that holds less than this does not spill for the sake of other commands. Its runs would be tiny.
const MIN_SPILLED_BYTES: usize = 128 * 1024;

/// The memory that all commands and their open cursors share, and the place for what does not fit.
#[derive(Debug)]
pub struct MemoryPool {
    limit: usize,
    used: AtomicUsize,
    create_file: fn() -> io::Result<Box<dyn SpillFile>>,
}

/// One command's memory. All its stages share it, in whichever pipeline they stand.
#[derive(Clone, Debug)]
pub struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
    /// Without one, nothing spills.
    pool: Option<Arc<MemoryPool>>,
    /// False for `allowDiskUse: false`: the command then fails at its own limit.
    allows_disk_use: bool,
}

/// One stage's part of a [`Budget`], which is given back when this is dropped.
#[derive(Debug)]
pub struct MemoryReservation {
    budget: Budget,
    stage: &'static str,
    bytes: usize,
}

impl MemoryPool {
    pub fn new(limit: usize, create_file: fn() -> io::Result<Box<dyn SpillFile>>) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::default(), create_file })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: Arc::default(), pool: None, allows_disk_use: false }
    }

    pub fn within(pool: &Arc<MemoryPool>, limit: usize, allows_disk_use: bool) -> Self {
        Self { pool: Some(pool.clone()), allows_disk_use, ..Self::new(limit) }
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

    /// For what cannot spill. Fails past the command's limit.
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        self.add(bytes);
        self.check()
    }

    /// For what can spill; see [`must_spill`](Self::must_spill).
    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, Relaxed);
        self.budget.pool.iter().for_each(|pool| _ = pool.used.fetch_add(bytes, Relaxed));
    }

    /// Whether the command has taken more than `share` of its limit, or all commands more than theirs. Fails where
    /// the command may not go on by spilling.
    pub(super) fn must_spill(&self, share: f64) -> Result<bool> {
        let Budget { limit, used, pool, allows_disk_use } = &self.budget;
        if !allows_disk_use {
            self.check()?;
        }
        let is_past_own = *allows_disk_use && used.load(Relaxed) as f64 > share * *limit as f64;
        let is_past_shared = pool.as_ref().is_some_and(|pool| pool.used() > pool.limit);
        Ok((is_past_own || is_past_shared) && self.bytes >= MIN_SPILLED_BYTES.min(limit / 4))
    }

    pub(super) fn create_file(&self) -> io::Result<Box<dyn SpillFile>> {
        (self.budget.pool.as_ref().expect("only a budget within a pool spills").create_file)()
    }

    /// Another stage's worth of the same budget, with nothing in it.
    pub(super) fn sibling(&self) -> Self {
        self.budget.hold(self.stage)
    }

    fn check(&self) -> Result<()> {
        if self.budget.used.load(Relaxed) > self.budget.limit {
            fail!(
                Code::QueryExceededMemoryLimitNoDiskUseAllowed,
                "{} takes the command past its {} bytes of memory; add a limit or an index, or filter earlier",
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
        self.budget.pool.iter().for_each(|pool| _ = pool.used.fetch_sub(bytes, Relaxed));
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
