//! Finds out whether one Region has all that another has.
//!
//! Items replicate in no order, so the arrival of one says nothing of the rest. The tables are compared whole while
//! writes go on, and their streams name every item written since: when each of those is the same in both Regions, all
//! is there. A stream cannot say that it has no more, though, so the proof is a second comparison with writes stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use dynaport_catalog::{CatalogItem, RegionSwitch};
use dynaport_dynamo::{Segment, StreamReader, StreamRecord};
use dynaport_layout::{Item, ItemKey};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::refusal;
use crate::{Advice, Context, Error};

const TABLE_CONCURRENCY: usize = 8;
const PAGE_CONCURRENCY: usize = 4;
/// With more items of one table on their way than this, replication is not keeping up.
const MAX_UNEQUAL: usize = 1_000_000;
/// AWS may answer with no records while it has more.
const IDLE_PASSES: u32 = 5;
/// Each round of catching up reads what was written during the one before.
const MAX_ROUNDS: usize = 20;
const SHORT_ROUND: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Replication<'a> {
    regions: [&'a Context; 2],
    streams: Vec<ReplicatedTable>,
    /// The streams are read from here.
    began: SystemTime,
    pub compared: u64,
}

/// One table's stream in one Region.
struct ReplicatedTable {
    table: String,
    reader: StreamReader,
    unequal: BTreeSet<ItemKey>,
}

impl<'a> Replication<'a> {
    pub async fn between(from: &'a Context, to: &'a Context, both_ways: bool) -> Result<Self, Error> {
        from.observer.begin("Comparing the Regions", None, 0);
        let began = from.dynamo.clock().now();
        let mut replication = Self { regions: [from, to], streams: Vec::new(), began, compared: 0 };
        replication.add_tables(&[from, to][..1 + usize::from(both_ways)]).await.map(|()| replication)
    }

    /// Compares what has been written since this began, while writes go on, until little is left.
    pub async fn catch_up(&mut self) -> Result<(), Error> {
        for _ in 0..MAX_ROUNDS {
            let began = Instant::now();
            self.read(Some(self.regions[0].dynamo.clock().now())).await?;
            if began.elapsed() < SHORT_ROUND {
                break;
            }
        }
        Ok(())
    }

    /// With writes stopped: compares the rest, and waits until nothing differs.
    pub async fn finish(
        &mut self,
        epoch: u64,
        max_wait: Duration,
        trusts_streams: bool,
    ) -> Result<(), Error> {
        let from = self.regions[0];
        from.observer.begin("Waiting for replication", None, 0);
        let began = Instant::now();
        let read_rest = async {
            from.catalog().await?.update(RegionSwitch::NAME, |_| Some(RegionSwitch { epoch })).await?;
            self.add_tables(&[from]).await?;
            self.read(None).await
        };
        let too_slow = |_| refusal(format!("{} is too slow to read", from.dynamo.region()));
        timeout(max_wait, read_rest).await.map_err(too_slow)??;
        if !trusts_streams {
            self.compare_tables_within(max_wait.saturating_sub(began.elapsed())).await?;
        }
        // The first stream is the catalog's. Its stream may not show the marker yet.
        self.streams[0].unequal.insert(CatalogItem::<RegionSwitch>::absent(RegionSwitch::NAME).key());
        self.settle(max_wait.saturating_sub(began.elapsed())).await
    }

    /// Notes every item that differs, whether or not a stream has named it.
    pub async fn compare_tables(&mut self) -> Result<(), Error> {
        let (regions, mut seen) = (self.regions, BTreeSet::new());
        let streams = self.streams.iter_mut().filter(|replicated| seen.insert(replicated.table.clone()));
        let comparisons = Vec::from_iter(streams.map(|replicated| replicated.compare_table(regions)));
        stream::iter(comparisons).buffer_unordered(TABLE_CONCURRENCY).try_collect().await
    }

    pub async fn compare_tables_within(&mut self, max_wait: Duration) -> Result<(), Error> {
        timeout(max_wait, self.compare_tables()).await.unwrap_or_else(|_| {
            Err(refusal("the tables are too large to compare in the time allowed".into())
                .advise(Advice::WaitOrTrustStreams))
        })
    }

    /// Waits until each item that differed has been seen equal.
    pub async fn settle(&mut self, max_wait: Duration) -> Result<(), Error> {
        let (regions, streams) = (self.regions, &mut self.streams);
        let wait = async {
            for replicated in streams.iter_mut() {
                while !replicated.unequal.is_empty() {
                    replicated.unequal = unequal(regions, &replicated.table, &replicated.unequal).await?;
                    sleep(if replicated.unequal.is_empty() { Duration::ZERO } else { PAUSE }).await;
                }
            }
            Ok(())
        };
        timeout(max_wait, wait).await.unwrap_or_else(|_| {
            let behind = self.streams.iter().find(|replicated| !replicated.unequal.is_empty());
            behind.map_or(Ok(()), |replicated| Err(not_replicated(replicated, regions[1])))
        })
    }

    /// Adds the catalog's tables that are not being compared yet.
    async fn add_tables(&mut self, writers: &[&Context]) -> Result<(), Error> {
        let [from, to] = self.regions;
        let mut tables = vec![from.prefix.catalog()];
        if from.dynamo.tables().inspect(&from.prefix.log(), &from.prefix).await?
            != dynaport_dynamo::Presence::Absent
        {
            tables.push(from.prefix.log());
        }
        for plan in from.catalog().await?.contents().await?.whole_plan().collections {
            tables.extend(from.tables(&plan).both().map(|table| table.to_string()));
        }
        tables.retain(|table| self.streams.iter().all(|replicated| replicated.table != *table));
        for table in tables {
            if to.dynamo.tables().inspect(&table, &to.prefix).await? == dynaport_dynamo::Presence::Absent {
                let region = to.dynamo.region();
                return Err(refusal(format!("table {table} has no replica in {region}; add one first")));
            }
            for Context { dynamo, .. } in writers {
                let position = dynamo.stream_since(&table, self.began).await?.ok_or_else(|| {
                    refusal(format!(
                        "table {table} has no stream in {}, so it is no global table",
                        dynamo.region()
                    ))
                })?;
                let reader = dynamo.read_stream(&table, position);
                self.streams.push(ReplicatedTable { table: table.clone(), reader, unequal: BTreeSet::new() });
            }
        }
        Ok(())
    }

    async fn read(&mut self, until: Option<SystemTime>) -> Result<(), Error> {
        let regions = self.regions;
        let readings =
            Vec::from_iter(self.streams.iter_mut().map(|replicated| replicated.read(regions, until)));
        let counts: Vec<u64> =
            stream::iter(readings).buffer_unordered(TABLE_CONCURRENCY).try_collect().await?;
        self.compared += counts.iter().sum::<u64>();
        Ok(())
    }
}

impl ReplicatedTable {
    async fn compare_table(&mut self, regions: [&Context; 2]) -> Result<(), Error> {
        let table = self.table.as_str();
        for [here, there] in [regions, [regions[1], regions[0]]] {
            let segments = Segment::covering(here.dynamo.tables().size(table).await?.items);
            let pages = stream::select_all(segments.map(|segment| here.dynamo.scan(table, segment)));
            let compare = |page: Vec<Item>| async move {
                let mut ours = BTreeMap::from_iter(
                    page.into_iter().filter_map(|item| Some((ItemKey::of(&item)?, item))),
                );
                let theirs = there.dynamo.get_many(table, ours.keys()).await?;
                ours.retain(|key, item| theirs.get(key) != Some(item));
                Ok(ours.into_keys())
            };
            let mut compared = pages.map_ok(compare).try_buffer_unordered(PAGE_CONCURRENCY);
            while let Some(keys) = compared.try_next().await? {
                self.unequal.extend(keys);
                if self.unequal.len() > MAX_UNEQUAL {
                    return Err(not_replicated(self, regions[1]));
                }
            }
        }
        Ok(())
    }

    /// Reads to the stream's end, or until it has only later records. Gives how many items it compared.
    async fn read(&mut self, regions: [&Context; 2], until: Option<SystemTime>) -> Result<u64, Error> {
        let (mut compared, mut idle_passes) = (0, 0);
        while idle_passes < IDLE_PASSES {
            let records = self.reader.next().await?;
            idle_passes = if records.is_empty() { idle_passes + 1 } else { 0 };
            let is_later = |record: &StreamRecord| record.made_at >= until;
            let has_caught_up = until.is_some() && records.iter().all(is_later);
            let keys = BTreeSet::from_iter(records.into_iter().map(|record| record.key));
            keys.iter().for_each(|key| _ = self.unequal.remove(key));
            self.unequal.extend(unequal(regions, &self.table, &keys).await?);
            compared += keys.len() as u64;
            regions[0].observer.advance(keys.len() as u64);
            if self.unequal.len() > MAX_UNEQUAL {
                return Err(not_replicated(self, regions[1]));
            } else if has_caught_up {
                break;
            }
        }
        Ok(compared)
    }
}

async fn unequal(
    regions: [&Context; 2],
    table: &str,
    keys: &BTreeSet<ItemKey>,
) -> Result<BTreeSet<ItemKey>, Error> {
    let (here, there) =
        tokio::try_join!(regions[0].dynamo.get_many(table, keys), regions[1].dynamo.get_many(table, keys))?;
    Ok(keys.iter().filter(|&key| here.get(key) != there.get(key)).cloned().collect())
}

fn not_replicated(replicated: &ReplicatedTable, to: &Context) -> Error {
    refusal(format!(
        "{} items of table {} have not reached {}",
        replicated.unequal.len(),
        replicated.table,
        to.dynamo.region()
    ))
}
