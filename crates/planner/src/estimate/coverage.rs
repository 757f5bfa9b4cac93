//! Which documents a sparse or partial index holds.

use dynaport_mql::IndexSpec;
use dynaport_mql::raw::{Doc, Kind};

use super::Statistics;
use crate::profile::FieldGroup;

/// The mean number of entries of a document that has a value in each field of a group, and of one that
/// has not. They differ where the index leaves documents out for lack of those very fields.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Coverage {
    pub with_values: f64,
    pub with_null: f64,
}

impl Coverage {
    /// Measures the coverage on the sampled documents. `fan_out` is the number of entries of a document that is
    /// indexed.
    pub(super) fn sampled(
        stats: &Statistics<'_>,
        spec: &IndexSpec,
        group: &FieldGroup,
        fan_out: f64,
    ) -> Self {
        let has_values = |doc: &Doc<'_>| {
            let is_null = |path: &dynaport_mql::Path| {
                path.single(*doc).is_ok_and(|value| value.is_none_or(|value| value.kind() == Kind::Null))
            };
            !group.members().iter().any(|(path, _)| is_null(path))
        };
        let sample =
            stats.profile.sample.iter().filter_map(|sampled| Doc::parse(sampled.bson.as_ref()?).ok());
        let (valued, others): (Vec<_>, Vec<_>) = sample.partition(has_values);
        let keys = |docs: &[Doc<'_>]| {
            docs.iter().map(|doc| spec.keys(*doc).map_or(0, |keys| keys.len())).sum::<usize>() as f64
        };
        Self {
            // Smooth by half a document: finding none in a sample does not show that there are none.
            with_values: (keys(&valued) + 0.5 * fan_out) / (valued.len() as f64 + 0.5),
            with_null: keys(&others) / (others.len() as f64).max(1.0),
        }
    }

    /// Turns a key's share of the documents into its share of the entries. `present` have values.
    pub fn weight(self, has_null: bool, present: f64) -> f64 {
        let mean = present * self.with_values + (1.0 - present) * self.with_null;
        (if has_null { self.with_null } else { self.with_values }) / mean
    }
}
