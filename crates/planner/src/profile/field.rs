//! What one field holds.

use dynaport_mql::raw::{Kind, Value, View};

const DAY_MILLIS: u64 = 86_400_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct FieldProfile {
    /// How often each type occurs, in arrays too.
    kinds: Vec<(Kind, u64)>,
    documents: u64,
    values: u64,
    key_bytes: u64,
    null_or_missing: u64,
    /// The most values in one document; 0 if the field never is or lies in an array.
    pub most_elements: u64,
    /// The earliest and the latest date.
    pub dates: Option<(i64, i64)>,
    current_dates: u64,
}

impl FieldProfile {
    /// `created` is when the document was made, if its `_id` tells.
    pub(super) fn add(&mut self, values: &[(Value<'_>, String)], is_array: bool, created: Option<i64>) {
        self.documents += 1;
        self.values += values.len() as u64;
        self.null_or_missing += u64::from(values.iter().all(|(value, _)| value.kind() == Kind::Null));
        if is_array {
            self.most_elements = self.most_elements.max(values.len() as u64);
        }
        for (value, text) in values {
            self.key_bytes += text.len() as u64;
            match self.kinds.iter_mut().find(|(kind, _)| *kind == value.kind()) {
                Some((_, count)) => *count += 1,
                None => self.kinds.push((value.kind(), 1)),
            }
            if let View::Date(millis) = value.view() {
                let (earliest, latest) = self.dates.unwrap_or((millis, millis));
                self.dates = Some((earliest.min(millis), latest.max(millis)));
                self.current_dates +=
                    u64::from(millis.abs_diff(created.unwrap_or(latest.max(millis))) < DAY_MILLIS);
            }
        }
    }

    /// The commonest first.
    pub fn types(&self) -> Vec<&'static str> {
        let mut kinds = self.kinds.clone();
        kinds.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        kinds.into_iter().map(|(kind, _)| kind.alias()).collect()
    }

    pub fn null_share(&self) -> f64 {
        self.null_or_missing as f64 / self.documents.max(1) as f64
    }

    /// More than one where it is an array.
    pub fn mean_values(&self) -> f64 {
        (self.values as f64 / self.documents.max(1) as f64).max(1.0)
    }

    pub fn mean_key_bytes(&self) -> f64 {
        self.key_bytes as f64 / self.values.max(1) as f64
    }

    /// Whether it mostly holds the time of insertion, so that all new documents fall into one bucket.
    pub fn is_rising(&self) -> bool {
        2 * self.current_dates > self.documents
    }
}
