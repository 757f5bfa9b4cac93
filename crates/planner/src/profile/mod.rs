//! The data profile: one pass over a collection, in memory that does not grow with it.

mod field;
mod group;

use std::collections::{BTreeMap, BTreeSet};

use dynaport_layout::key::{Part, fit, push_parts, push_value};
use dynaport_layout::plan::{Bucket, CollectionPlan};
use dynaport_layout::{Stamp, Table};
use dynaport_mql::raw::{Doc, Value, View};
use dynaport_mql::{Collation, IndexField, IndexSpec, Path};

pub(crate) use field::FieldProfile;
pub(crate) use group::{FieldGroup, GroupProfile};

use crate::reservoir::Reservoir;
use crate::workload::Hints;
use group::GroupSketch;

const SAMPLE_DOCUMENTS: usize = 256;

/// A sampled document is kept whole up to this size, and otherwise only measured.
const KEPT_BYTES: usize = 16 * 1024;

/// Longer values are cut and hashed, as in a key.
const TEXT_BYTES: usize = 160;

/// Of a longer array, a group counts only so many elements.
const COUNTED_ELEMENTS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    pub documents: f64,
    pub bson_bytes: f64,
    pub largest_bson_bytes: usize,
    /// How many documents have one as their `_id`.
    pub object_ids: f64,
    pub fields: BTreeMap<Path, FieldProfile>,
    /// The empty group is the collection as a whole.
    pub groups: BTreeMap<FieldGroup, GroupProfile>,
    pub sample: Vec<Sampled>,
}

impl Profile {
    pub fn has_only_object_ids(&self) -> bool {
        self.documents > 0.0 && self.object_ids == self.documents
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Sampled {
    pub bson_bytes: usize,
    /// Under the default key.
    pub item_bytes: usize,
    pub bson: Option<Vec<u8>>,
}

/// What tells which documents were inserted together.
pub(crate) enum Bursts {
    /// The second in an ObjectId `_id`.
    ByObjectId,
    ByFields(Vec<Path>),
    Unknown,
}

impl Bursts {
    pub fn as_hinted(hints: &Hints) -> Self {
        match (hints.bursts, &hints.inserted_together[..]) {
            (Some(false), _) => Self::Unknown,
            (_, []) => Self::ByObjectId,
            (_, fields) => {
                Self::ByFields(fields.iter().filter_map(|field| Path::parse(field).ok()).collect())
            }
        }
    }
}

pub(crate) struct Profiler {
    profile: Profile,
    /// Each field with an index on it alone, whose key extraction follows paths through arrays.
    fields: Vec<(IndexSpec, FieldProfile)>,
    groups: Vec<TrackedGroup>,
    bursts: Bursts,
    sample: Reservoir<Sampled>,
    by_id: Table,
}

struct TrackedGroup {
    group: FieldGroup,
    /// Positions in [`Profiler::fields`].
    members: Vec<(usize, Option<Bucket>)>,
    sketch: GroupSketch,
}

/// A value as it would stand in a key.
pub(crate) fn key_text(value: Value<'_>) -> String {
    let mut text = String::new();
    push_value(&mut text, value, &Collation::SIMPLE);
    fit(text, TEXT_BYTES)
}

impl Profiler {
    /// Each field of the groups is profiled by itself too.
    pub fn new(plan: &CollectionPlan, mut groups: BTreeSet<FieldGroup>, bursts: Bursts) -> Self {
        let paths: BTreeSet<Path> = groups
            .iter()
            .flat_map(FieldGroup::members)
            .map(|(path, _)| path.clone())
            .chain([Path::id()])
            .collect();
        groups.extend(paths.iter().map(|path| FieldGroup::of_fields([path])).chain([FieldGroup::default()]));
        let track = |group: FieldGroup| {
            let members =
                group.members().iter().map(|(path, bucket)| (paths.range(..path).count(), *bucket)).collect();
            TrackedGroup { group, members, sketch: GroupSketch::new() }
        };
        let alone = |path: &Path| IndexSpec {
            fields: vec![IndexField { path: path.clone(), descending: false }],
            ..IndexSpec::on_id(Collation::SIMPLE)
        };
        let by_id = CollectionPlan::by_id(&plan.namespace, |_| false);
        Self {
            profile: Profile::default(),
            fields: paths.iter().map(|path| (alone(path), FieldProfile::default())).collect(),
            groups: groups.into_iter().map(track).collect(),
            bursts,
            sample: Reservoir::new(SAMPLE_DOCUMENTS),
            by_id: Table::new(&by_id).expect("`_id` is a valid key"),
        }
    }

    /// A document that is not valid BSON is skipped here. The copy rejects it, with a reason.
    pub fn add(&mut self, bson: &[u8]) {
        let Ok(doc) = Doc::parse(bson) else { return };
        let created = match doc.get("_id").map(Value::view) {
            Some(View::ObjectId([a, b, c, d, ..])) => Some(u32::from_be_bytes([a, b, c, d])),
            _ => None,
        };
        self.profile.documents += 1.0;
        self.profile.bson_bytes += bson.len() as f64;
        self.profile.largest_bson_bytes = self.profile.largest_bson_bytes.max(bson.len());
        self.profile.object_ids += f64::from(u8::from(created.is_some()));
        self.sample.offer(|| Sampled {
            bson_bytes: bson.len(),
            item_bytes: self
                .by_id
                .store(bson, Stamp(self.profile.documents as u64))
                .map_or(bson.len(), |stored| {
                    stored.parts.iter().chain([&stored.item]).map(|item| item.size).sum()
                }),
            bson: (bson.len() <= KEPT_BYTES).then(|| bson.to_vec()),
        });

        let mut values = Vec::with_capacity(self.fields.len());
        for (spec, field) in &mut self.fields {
            let single = spec.fields[0].path.single(doc).map(|value| value.unwrap_or(Value::NULL));
            let found =
                single.map_or_else(|_| spec.keys(doc).unwrap_or_default().concat(), |value| vec![value]);
            let found: Vec<_> = found.into_iter().map(|value| (value, key_text(value))).collect();
            field.add(&found, single.is_err(), created.map(|second| i64::from(second) * 1000));
            values.push(found);
        }
        let burst = match &self.bursts {
            Bursts::ByObjectId => created.map(u64::from),
            Bursts::ByFields(paths) => Some(paths.iter().fold(0, |seed, path| {
                xxhash_rust::xxh3::xxh3_64_with_seed(
                    path.single(doc).ok().flatten().map_or(&[], Value::as_bytes),
                    seed,
                )
            })),
            Bursts::Unknown => None,
        };
        let mut key = String::new();
        self.groups.iter_mut().for_each(|tracked| tracked.add(&values, burst, &mut key));
    }

    pub fn finish(self) -> Profile {
        Profile {
            fields: self
                .fields
                .into_iter()
                .map(|(mut spec, field)| (spec.fields.remove(0).path, field))
                .collect(),
            groups: self.groups.into_iter().map(|tracked| (tracked.group, tracked.sketch.finish())).collect(),
            sample: self.sample.into_vec(),
            ..self.profile
        }
    }
}

impl TrackedGroup {
    /// Adds the document's keys. Arrays are walked side by side, as no index holds the product of two.
    fn add(&mut self, values: &[Vec<(Value<'_>, String)>], burst: Option<u64>, key: &mut String) {
        let count = self.members.iter().map(|(field, _)| values[*field].len()).max().unwrap_or(1);
        for element in 0..count.min(COUNTED_ELEMENTS) {
            key.clear();
            for &(field, bucket) in &self.members {
                let Some((value, text)) = values[field].get(element).or(values[field].last()) else {
                    continue;
                };
                match bucket {
                    Some(bucket) => {
                        let part = [Part::Bucket { path: Path::id(), bucket, descending: false }];
                        let Ok(()) = push_parts::<std::convert::Infallible>(
                            key,
                            &part,
                            &Collation::SIMPLE,
                            Stamp::default(),
                            |_| Ok(*value),
                        );
                    }
                    None => key.extend([if key.is_empty() { "" } else { "#" }, text]),
                }
            }
            self.sketch.add(key, burst);
        }
    }
}
