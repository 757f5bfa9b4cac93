//! What is kept of an answer, in bounded memory: enough to compare it, and to name what differs.

use dynaport_mql::raw::{Doc, Kind, Value};
use dynaport_mql::{Sort, SortKey, Verb, json};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::question::ReplayedRead;

/// Past this many documents only the digests and the count are compared.
const KEPT: usize = 1000;
const LABEL_CHARACTERS: usize = 200;

#[derive(Default)]
pub(super) struct Answer {
    pub count: u64,
    pub in_order: u128,
    pub in_any_order: u128,
    pub sort_keys: Vec<Option<SortKey>>,
    /// Digests, each with its document's `_id`.
    first: Vec<(u128, String)>,
}

impl Answer {
    pub fn add(&mut self, question: &ReplayedRead, order: Option<&Sort>, doc: Doc<'_>) {
        match question.verb {
            Verb::Count => {
                // One server may count in 32 bits and the other in 64.
                let count = json::to_text(doc.get("n").unwrap_or(Value::NULL));
                let digits = String::from_iter(count.chars().filter(char::is_ascii_digit));
                self.note(xxh3_128(digits.as_bytes()), || format!("a count of {digits}"));
            }
            Verb::Distinct => {
                let values = doc.get("values").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
                values.values().for_each(|value| self.note(digest(value, false), || label(value)));
                self.in_order = self.in_any_order;
            }
            _ => {
                if let Some(order) = order.filter(|_| self.sort_keys.len() < KEPT) {
                    self.sort_keys.push(order.key(doc).ok());
                }
                let name =
                    || doc.get("_id").map_or_else(|| label(doc.into()), |id| format!("_id {}", label(id)));
                self.note(digest(doc.into(), question.gives_sets()), name);
            }
        }
    }

    /// How the target's answer departs from this one, the source's.
    pub fn departure_of(&self, target: &Self) -> String {
        let only_in = |this: &Self, other: &Self| {
            let lone = this.first.iter().find(|(digest, _)| other.first.iter().all(|(it, _)| it != digest));
            lone.map(|(_, label)| label.clone()).filter(|_| other.count <= KEPT as u64)
        };
        match (only_in(self, target), only_in(target, self)) {
            (Some(ours), Some(theirs)) if ours == theirs => format!("{ours} differs"),
            (Some(ours), Some(theirs)) => format!("the source gives {ours}, the target {theirs}"),
            (Some(ours), None) => format!("only the source gives {ours}"),
            (None, Some(theirs)) => format!("only the target gives {theirs}"),
            _ if self.in_any_order == target.in_any_order => "the order differs".into(),
            _ => format!("the source's {} results and the target's {} differ", self.count, target.count),
        }
    }

    fn note(&mut self, digest: u128, label: impl FnOnce() -> String) {
        self.count += 1;
        self.in_order = xxh3_128([self.in_order.to_le_bytes(), digest.to_le_bytes()].as_flattened());
        self.in_any_order = self.in_any_order.wrapping_add(digest);
        if self.first.len() < KEPT {
            self.first.push((digest, label()));
        }
    }
}

fn digest(value: Value<'_>, arrays_are_sets: bool) -> u128 {
    let Some(doc) = value.as_document().or(value.as_array()).filter(|_| arrays_are_sets) else {
        return xxh3_128_with_seed(value.as_bytes(), value.kind() as u64);
    };
    let mut parts = Vec::from_iter(doc.fields().map(|(name, child)| match value.kind() {
        Kind::Array => digest(child, true).to_le_bytes(),
        _ => (digest(child, true) ^ xxh3_128(name)).to_le_bytes(),
    }));
    if value.kind() == Kind::Array {
        parts.sort_unstable();
    }
    xxh3_128_with_seed(parts.as_flattened(), value.kind() as u64)
}

fn label(value: Value<'_>) -> String {
    json::to_text(value).chars().take(LABEL_CHARACTERS).collect()
}
