//! The keys worth trying: those that some shape or some declared index suggests.

use dynaport_layout::plan::{Bucket, KeyPart};
use dynaport_mql::raw::{Kind, Value};
use dynaport_mql::{Comparison, Condition, IndexField, IndexSpec, Path, Test};

use crate::profile::FieldGroup;
use crate::workload::{DateRange, Shape};

const MAX_BRANCHES: usize = 16;

/// Of more fields than this, only the leading ones are tried as a partition key, not every subset.
const MAX_SUBSET_FIELDS: usize = 3;

/// A possible key: the fields that a query tests for equality, and then those that it wants in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CandidateKey {
    pub partition: Vec<Path>,
    /// The time bucket of the first ordered field, if that is part of the partition key.
    pub bucket: Option<Bucket>,
    /// Fields tested for equality that start the sort key.
    pub named: Vec<Path>,
    pub ordered: Vec<IndexField>,
}

impl CandidateKey {
    pub fn by_id() -> Self {
        Self { partition: vec![Path::id()], bucket: None, named: Vec::new(), ordered: Vec::new() }
    }

    pub fn fields(&self) -> impl Iterator<Item = &Path> {
        self.partition.iter().chain(&self.named).chain(self.ordered.iter().map(|field| &field.path))
    }

    pub fn partition_key(&self) -> Vec<KeyPart> {
        let bucket = self.bucket.map(|bucket| KeyPart::Field {
            field: self.ordered[0].path.to_string(),
            bucket: Some(bucket),
            descending: false,
        });
        self.partition.iter().map(|path| KeyPart::field(path.to_string())).chain(bucket).collect()
    }

    pub fn sort_key(&self) -> Vec<KeyPart> {
        self.named
            .iter()
            .map(|path| KeyPart::field(path.to_string()))
            .chain(KeyPart::sorting(&self.ordered))
            .collect()
    }

    /// The groups of fields that must be profiled in order to estimate it.
    pub fn groups(&self) -> impl Iterator<Item = FieldGroup> {
        let plain = FieldGroup::of_fields(&self.partition);
        let bucket = self.bucket.map(|bucket| (self.ordered[0].path.clone(), Some(bucket)));
        let bucketed = FieldGroup::new(plain.members().iter().cloned().chain(bucket));
        let each = self.fields().map(|path| FieldGroup::of_fields([path]));
        [plain, bucketed, FieldGroup::of_fields(self.partition.iter().chain(&self.named))]
            .into_iter()
            .chain(each)
    }
}

pub(crate) fn of_index(spec: &IndexSpec) -> Vec<CandidateKey> {
    let paths: Vec<_> = spec.fields.iter().map(|field| field.path.clone()).collect();
    let partitions = if spec.unique { partitions(&paths) } else { prefixes(&paths) };
    let candidate = |partition: Vec<Path>| {
        let ordered = spec.fields.iter().filter(|field| !partition.contains(&field.path)).cloned().collect();
        CandidateKey { partition, bucket: None, named: Vec::new(), ordered }
    };
    partitions.into_iter().map(candidate).collect()
}

/// For each branch of the shape's filter, the candidate keys that would serve it, the most specific first.
pub(crate) fn of_shape(shape: &Shape, declared: &[IndexSpec]) -> Vec<Vec<CandidateKey>> {
    let branches = shape.operation.filter.branches(MAX_BRANCHES);
    let mut all: Vec<Vec<CandidateKey>> = Vec::new();
    for branch in branches {
        let candidates = KeyNeeds::of(&branch, &shape.operation.sort, declared).candidates(declared);
        if !candidates.is_empty() && !all.contains(&candidates) {
            all.push(candidates);
        }
    }
    all
}

/// What one branch of a filter needs from a key.
#[derive(Default)]
struct KeyNeeds {
    named: Vec<Path>,
    /// Compared with null or a boolean: of use in a sort key, but no way to spread documents.
    flags: Vec<Path>,
    /// Each with whether it is a range of dates with both ends.
    ranged: Vec<(Path, bool)>,
    sort: Vec<IndexField>,
}

impl KeyNeeds {
    fn of(branch: &[&Condition], sort: &[IndexField], declared: &[IndexSpec]) -> Self {
        let tests: Vec<_> =
            branch
                .iter()
                .filter_map(|condition| {
                    if let Condition::Field(path, test) = condition { Some((path, test)) } else { None }
                })
                .collect();
        let mut wants = Self::default();
        let is_new = |wants: &Self, path: &Path| {
            !wants.named.contains(path)
                && !wants.flags.contains(path)
                && wants.ranged.iter().all(|(other, _)| other != path)
        };
        for &(path, test) in &tests {
            let has = |values: &[Value<'_>], kinds: &[Kind]| {
                values.iter().any(|value| kinds.contains(&value.kind()))
            };
            match test.values().filter(|values| is_new(&wants, path) && !has(values, &[Kind::Array])) {
                Some(values) if has(&values, &[Kind::Null, Kind::Bool]) => wants.flags.push(path.clone()),
                Some(_) => wants.named.push(path.clone()),
                None => {}
            }
        }
        for &(path, test) in &tests {
            let is_range = matches!(test, Test::Compare(comparison, _) if *comparison != Comparison::Equal)
                || matches!(test, Test::Regex { prefix: Some(_) });
            if is_range && is_new(&wants, path) {
                let on_field = tests.iter().filter(|(other, _)| *other == path).map(|(_, test)| *test);
                wants.ranged.push((path.clone(), DateRange::of(on_field).is_some()));
            }
        }
        // Follow the field order of a declared index, which someone chose. The order of a filter's fields means
        // nothing.
        let position = |path: &Path| {
            declared
                .iter()
                .flat_map(|spec| &spec.fields)
                .position(|field| field.path == *path)
                .unwrap_or(usize::MAX)
        };
        wants.named.sort_by_key(position);
        wants.sort = sort.iter().filter(|field| !wants.named.contains(&field.path)).cloned().collect();
        wants
    }

    fn candidates(&self, declared: &[IndexSpec]) -> Vec<CandidateKey> {
        // A branch that fixes every field of a unique index matches one document, and that index has its own
        // candidates.
        let is_named = |spec: &IndexSpec| {
            spec.unique && spec.is_total() && spec.fields.iter().all(|field| self.named.contains(&field.path))
        };
        if self.named.contains(&Path::id()) || declared.iter().any(is_named) {
            return Vec::new();
        }
        let led_by = |path: &Path| match self.sort.first() {
            Some(first) if first.path == *path => self.sort.clone(),
            _ => vec![IndexField { path: path.clone(), descending: false }],
        };
        let mut tails: Vec<_> =
            self.ranged.iter().take(2).map(|(path, has_both_ends)| (led_by(path), *has_both_ends)).collect();
        if tails.iter().all(|(tail, _)| *tail != self.sort) && (tails.is_empty() || !self.sort.is_empty()) {
            tails.push((self.sort.clone(), false));
        }
        let mut candidates = Vec::new();
        for (ordered, has_both_ends) in tails {
            let flags: Vec<_> = self
                .flags
                .iter()
                .filter(|flag| ordered.iter().all(|field| field.path != **flag))
                .cloned()
                .collect();
            let buckets = Bucket::ALL.map(Some).into_iter().filter(|_| has_both_ends);
            let partitions = partitions(&self.named).into_iter().chain([Vec::new()]);
            for (partition, bucket) in partitions.flat_map(|partition| {
                [None].into_iter().chain(buckets.clone()).map(move |bucket| (partition.clone(), bucket))
            }) {
                if partition.is_empty() && bucket.is_none() && !self.named.is_empty() {
                    continue;
                }
                let rest: Vec<_> =
                    self.named.iter().filter(|path| !partition.contains(path)).cloned().collect();
                let mut heads = vec![[&rest[..], &flags].concat(), rest];
                heads.dedup();
                candidates.extend(heads.into_iter().map(|named| CandidateKey {
                    partition: partition.clone(),
                    bucket,
                    named,
                    ordered: ordered.clone(),
                }));
            }
        }
        candidates.retain(|candidate| candidate.fields().next().is_some());
        candidates
    }
}

/// The longest first.
fn prefixes(paths: &[Path]) -> Vec<Vec<Path>> {
    (1..=paths.len()).rev().map(|length| paths[..length].to_vec()).collect()
}

/// The prefixes, and then the other subsets.
fn partitions(paths: &[Path]) -> Vec<Vec<Path>> {
    let mut all = prefixes(paths);
    let few = &paths[..paths.len().min(MAX_SUBSET_FIELDS)];
    let subset = |bits: usize| {
        Vec::from_iter(
            few.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|(_, path)| path.clone()),
        )
    };
    let others: Vec<_> = (1..1 << few.len()).map(subset).filter(|subset| !all.contains(subset)).collect();
    all.extend(others);
    all
}
