//! The capacity of one execution, from sizes that are known or assumed.

use std::fmt::Display;

use dynaport_layout::counter::counts_of;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Statement, Verb};
use serde::Serialize;

use super::statement::PlannedStatement;
use crate::capacity::{self, Charge, Sizes, Volume, WriteMethod};
use crate::plan::{AccessPlan, Sampling};
use crate::route::{Access, Method, Via};
use dynaport_layout::{Counter, Index, Stored};

const ITEM_BYTES: u64 = 1000;
const ENTRY_BYTES: f64 = 100.0;
const ITEMS_READ: u64 = 100;

/// What the caller knows of the data. Whatever is unset comes from the plan, or is a round guess.
#[derive(Clone, Copy, Debug, Default)]
pub struct Assumptions {
    /// How many items or entries each Query or Scan reads. With 0 no key is found either, so an upsert inserts.
    pub items: Option<u64>,
    pub item_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    pub read_units: f64,
    pub write_units: f64,
    pub requests: f64,
    pub steps: Vec<CapacityStep>,
    /// How the gateway writes each document.
    pub write_method: Option<&'static str>,
    pub assumptions: Vec<String>,
}

/// `units` is `count` × `each`.
#[derive(Clone, Debug, Serialize)]
pub struct CapacityStep {
    pub on: String,
    pub what: &'static str,
    pub is_write: bool,
    pub count: f64,
    pub each: f64,
    pub units: f64,
}

pub(super) fn of(statement: &PlannedStatement<'_>, given: Assumptions) -> Estimate {
    let PlannedStatement { table, operation, access: AccessPlan { route, .. }, .. } = statement;
    let inserted = statement.inserted();
    let stored: Option<Vec<&Stored>> = inserted.iter().map(|stored| stored.as_ref().ok()).collect();
    let stored = stored.filter(|stored| !stored.is_empty() && stored.iter().all(|it| it.parts.is_empty()));

    let mut assumptions = Vec::new();
    let mut assume = |words: &dyn Display| {
        let words = words.to_string();
        if !assumptions.contains(&words) {
            assumptions.push(words);
        }
    };
    let (item_bytes, origin) = match (given.item_bytes, &table.plan().sizing) {
        (Some(bytes), _) => (bytes, "as given"),
        (None, Some(sizing)) => (sizing.item_bytes, "the mean in the plan"),
        (None, None) => (ITEM_BYTES, "a guess, as the plan has no sizing"),
    };
    let guessed = Guessed { item_bytes: item_bytes as f64 };
    let measured = match (stored, statement.body) {
        (Some(stored), Statement::Insert(documents)) => Some(Measured(stored, documents)),
        _ => None,
    };
    if measured.is_none() {
        assume(&format_args!("an item has {item_bytes} bytes: {origin}"));
    }

    let read = |access: &Access| match (&access.method, statement.page_limit(access), given.items) {
        (.., Some(0)) => {
            assume(&"nothing is found");
            0
        }
        (Method::Get(_), ..) => {
            assume(&"every key is found");
            1
        }
        (_, Some(limit), items) if items.is_none_or(|items| items >= limit) => {
            assume(&format_args!("each Query or Scan stops at {limit}, for the limit"));
            limit
        }
        (.., items) => {
            let (items, origin) = items.map_or((ITEMS_READ, "a guess"), |items| (items, "as given"));
            assume(&format_args!("each Query or Scan reads {items} items or entries: {origin}"));
            items
        }
    };
    let read = route.accesses.iter().map(read).zip(&route.accesses);
    let read = Vec::from_iter(read.map(|(each, access)| match statement.access.sampling {
        Some(Sampling::Window(pool)) => each.min(pool) as f64,
        Some(Sampling::Shards(pool)) => {
            (each * pool.div_ceil(each.max(1)).min(access.fan_out() as u64)) as f64
        }
        None => each as f64 * access.fan_out() as f64,
    }));
    let counted = statement.access.counter.as_ref().map(|_| given.items.unwrap_or(ITEMS_READ));
    if let Some(values) = counted.filter(|_| operation.distinct.is_some()) {
        assume(&format_args!("the field has {values} values"));
    }
    let most = route.limit.map_or(f64::INFINITY, |limit| limit as f64);
    let changed = if operation.change.is_some() { read.iter().sum::<f64>().min(most) } else { 0.0 };
    if operation.change.is_some() {
        assume(&format_args!("it writes {changed} of the documents that it reads"));
    }
    let inserted = match operation.verb {
        Verb::Insert => inserted.len().max(1) as f64,
        _ => f64::from(u8::from(operation.upserts && changed == 0.0)),
    };

    let sizes = measured.as_ref().map_or(&guessed as &dyn Sizes, |measured| measured);
    let entries = read.iter().sum::<f64>();
    let fetched = match statement.access.stop_after() {
        Some(limit) if route.accesses.iter().all(|access| access.residual.is_empty()) => {
            (limit - statement.access.skipped_entries) as f64
        }
        _ => entries,
    };
    let volume = Volume {
        unfetched_share: 1.0 - (fetched / entries.max(1.0)).min(1.0),
        values: counted.map_or(entries, |values| values as f64),
        read,
        changed,
        inserted,
    };
    let usage = capacity::usage(table, operation, &statement.access, &volume, sizes);
    if measured.is_none() && usage.charges.iter().any(|charge| charge.on != Via::Table) {
        assume(&format_args!(
            "a document is in each index once, with {ENTRY_BYTES} bytes unless the index holds whole items"
        ));
    }
    Estimate {
        read_units: usage.read_units(),
        write_units: usage.write_units(),
        requests: usage.requests,
        steps: usage.charges.iter().map(CapacityStep::from).collect(),
        write_method: usage.write.map(describe),
        assumptions,
    }
}

impl From<&Charge> for CapacityStep {
    fn from(charge: &Charge) -> Self {
        let Charge { is_write, count, each, what, .. } = *charge;
        Self { on: charge.on.to_string(), what, is_write, count, each, units: charge.units() }
    }
}

fn describe(method: WriteMethod) -> &'static str {
    match method {
        WriteMethod::Put => "PutItem, if the key is free",
        WriteMethod::UpdateInPlace => "UpdateItem with the filter as its condition, and no read before it",
        WriteMethod::DeleteInPlace => "DeleteItem with the filter as its condition, and no read before it",
        WriteMethod::Rewrite => "PutItem of each changed document, if its revision is still the same",
        WriteMethod::Delete => "DeleteItem for each document, if its revision is still the same",
        WriteMethod::Transaction => "TransactWriteItems for each document, with the keys that point to it",
    }
}

struct Guessed {
    item_bytes: f64,
}

impl Sizes for Guessed {
    fn item_bytes(&self) -> f64 {
        self.item_bytes
    }

    fn entry_bytes(&self, index: &Index) -> f64 {
        let holds_items = index.native.as_ref().is_some_and(|native| native.projection.is_none());
        if holds_items || matches!(index.carried, Some(dynaport_layout::index::Carried::AllBut(_))) {
            self.item_bytes
        } else {
            ENTRY_BYTES
        }
    }

    fn entries(&self, _: &Index) -> f64 {
        1.0
    }

    fn counts(&self, _: &Counter) -> f64 {
        1.0
    }
}

/// An insert brings its documents, so little has to be guessed.
struct Measured<'a>(Vec<&'a Stored>, &'a [DocBuf]);

impl Measured<'_> {
    fn mean(&self, figure: impl Fn(&Stored) -> f64) -> f64 {
        self.0.iter().map(|stored| figure(stored)).sum::<f64>() / self.0.len() as f64
    }
}

impl Sizes for Measured<'_> {
    fn item_bytes(&self) -> f64 {
        self.mean(|stored| stored.item.size as f64)
    }

    fn item_units(&self, unit_bytes: f64) -> f64 {
        self.mean(|stored| (stored.item.size as f64 / unit_bytes).ceil())
    }

    fn entry_bytes(&self, index: &Index) -> f64 {
        Guessed { item_bytes: self.item_bytes() }.entry_bytes(index)
    }

    fn counts(&self, counter: &Counter) -> f64 {
        let counts = |doc: &DocBuf| counts_of(std::slice::from_ref(counter), doc.as_doc()).unwrap_or(0);
        self.1.iter().map(counts).sum::<usize>() as f64 / self.1.len() as f64
    }

    fn entries(&self, index: &Index) -> f64 {
        self.mean(|stored| match &index.native {
            Some(native) => {
                let key = native.sort_attribute.as_ref().unwrap_or(&native.partition_attribute);
                stored.item.to_item().contains_key(key).into()
            }
            None => stored.entries.iter().filter(|entry| entry.index == index.name).count() as f64,
        })
    }
}
