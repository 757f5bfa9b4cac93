//! Plans as trees. They show `?` for values, so they are safe in a report or a log.

use std::fmt::{self, Display, Formatter};

use dynaport_mql::IndexField;
use dynaport_mql::pipeline::{Output, Stage};

use super::{AccessPlan, Combine, CountMethod, Hint, OrderSource, QueryPlan, ReadPlan, Sampling, Sorting};
use crate::route::{KeyMerge, Method};
use crate::tree::{Tree, label};

impl Display for QueryPlan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let nodes = Vec::from_iter(self.nodes());
        let tree = nodes.into_iter().rev().fold(None, |input, node| Some(node.tree(input)));
        tree.iter().try_for_each(|tree| tree.fmt(f))
    }
}

impl QueryPlan {
    fn tree(&self, input: Option<Tree>) -> Tree {
        let label = match self {
            Self::Read(read) => return read.tree("Read"),
            Self::Empty => "No input".into(),
            Self::CollectionStats { .. } => "$collStats".into(),
            Self::View { namespace, .. } => format!("View {namespace}"),
            Self::Stage { stage, wanted, .. } => {
                label([describe(stage), wanted.map(|wanted| format!("first {wanted}")).unwrap_or_default()])
            }
            Self::Count { method: CountMethod::Documents | CountMethod::Counter, .. } => "Count".into(),
            Self::Count { method: CountMethod::Items, .. } => "Count items, with Select=COUNT".into(),
            Self::Count { method: CountMethod::Keys, .. } => "Count the owners of entries".into(),
            Self::Distinct { key, .. } => format!("Distinct {key}"),
            Self::Output { output: Output::Replace(target), .. } => format!("$out {}", target.collection),
            Self::Output { output: Output::Merge(merge), .. } => format!("$merge {}", merge.into.collection),
            Self::Write { update: Some(_), .. } => "Update".into(),
            Self::Write { update: None, .. } => "Delete".into(),
            Self::Insert { documents } => format!("Insert {documents}"),
        };
        Tree::new(label, input)
    }
}

fn describe(stage: &Stage) -> String {
    let argument = match stage {
        // The last step of `$count`, which has no name of its own.
        Stage::Reshape(_) if stage.names().is_empty() => "$project".into(),
        Stage::Match(filter) => format!(" {{{}}}", filter.condition()),
        Stage::Sort(sort) => format!(" {}", directions(sort.fields())),
        Stage::Skip(count) | Stage::Limit(count) => format!(" {count}"),
        Stage::Lookup(lookup) => {
            let on = lookup.foreign_field().map(|field| format!(" on {field}")).unwrap_or_default();
            format!(" {}{on}", lookup.foreign)
        }
        Stage::UnionWith(foreign) => format!(" {foreign}"),
        _ => String::new(),
    };
    stage.names().join(", ") + &argument
}

fn directions(fields: &[IndexField]) -> String {
    let each =
        fields.iter().map(|field| format!("{}: {}", field.path, if field.descending { -1 } else { 1 }));
    format!("{{{}}}", Vec::from_iter(each).join(", "))
}

impl Display for Hint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Natural { .. } => f.write_str("$natural"),
            Self::IndexName(name) => f.write_str(name),
            Self::KeyPattern(pattern) => {
                let fields = pattern.as_doc().fields().map(|(name, _)| String::from_utf8_lossy(name));
                write!(f, "{{{}}}", Vec::from_iter(fields).join(", "))
            }
        }
    }
}

impl ReadPlan {
    fn tree(&self, title: &str) -> Tree {
        let order = match self.order.source {
            OrderSource::Sort => format!("sort {}", directions(self.order.fields())),
            OrderSource::Index(_) => format!("in the index's order {}", directions(self.order.fields())),
            OrderSource::Insertion { descending: false } => "oldest first".into(),
            OrderSource::Insertion { descending: true } => "newest first".into(),
        };
        let hint = self.hint.as_ref().map(|hint| format!("hint {hint}"));
        let fields = self.operation.returns.as_ref().map(|paths| {
            format!("needs {{{}}}", Vec::from_iter(paths.iter().map(ToString::to_string)).join(", "))
        });
        let parts = [
            Some(format!("{title} {}", self.namespace)),
            (!self.filter.is_empty()).then(|| format!("filter {{{}}}", self.filter.condition())),
            hint,
            self.subset.is_some().then(|| "only what the index holds".into()),
            self.steering.key_bounds.is_some().then(|| "from min to max".into()),
            (!self.order.is_empty()).then_some(order),
            (self.skip > 0).then(|| format!("skip {}", self.skip)),
            self.limit.map(|limit| format!("limit {limit}")),
            self.is_projected().then(|| "project".into()),
            fields,
        ];

        let access = self.access.iter().flat_map(|access| access.trees(true));
        Tree::new(label(parts.into_iter().flatten()), access)
    }
}

/// The route as `explain` and the planner's report show it: the requests, and the steps that decide their number.
impl Display for AccessPlan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.trees(false).iter().try_for_each(|tree| tree.fmt(f))
    }
}

impl AccessPlan {
    /// Under a `Read`, which shows the limit itself, every step is drawn.
    fn trees(&self, is_under_read: bool) -> Vec<Tree> {
        let shortcut = match (&self.counter, self.sampling) {
            (Some(access), _) if access.counter.shards > 1 => {
                Some(format!("Query {}, {} shards", access.counter, access.counter.shards))
            }
            (Some(access), _) => Some(format!("Query {}", access.counter)),
            (_, Some(Sampling::Window(items))) => {
                Some(format!("Scan table  {items} items from a random place"))
            }
            (_, Some(Sampling::Shards(items))) => {
                Some(format!("Query table  random shards, until they have given {items} items"))
            }
            (None, None) => None,
        };
        if let Some(label) = shortcut {
            return vec![Tree::new(label, [])];
        }
        let accesses = &self.route.accesses[..];
        let is_merged = self.count_method == CountMethod::Documents
            && !accesses.iter().any(|access| access.lists_values)
            && (self.combine != Combine::Concatenate
                || matches!(accesses, [only] if only.merge != KeyMerge::None));
        let has_several_streams = match accesses {
            [only] => is_merged && matches!(&only.method, Method::Query(ranges) if ranges.len() > 1),
            _ => accesses.len() > 1,
        };
        let is_one_document = matches!(accesses, [only] if only.is_unique && only.fan_out() <= 1);
        let keeps_order = is_merged && !self.sorting.reads_all_first();
        let sort = match (self.sorting, self.route.limit) {
            (Sorting::Unsorted | Sorting::ByKeys, _) => None,
            (Sorting::InMemory, Some(limit)) if is_under_read => {
                Some(format!("Sort in memory, keeping {limit}"))
            }
            (Sorting::InMemory, _) => Some("Sort in memory".into()),
        };
        let steps = [
            has_several_streams.then(|| if keeps_order { "Merge in order" } else { "Merge" }.to_owned()),
            (self.skipped_entries > 0)
                .then(|| format!("Skip {} entries, before any item is fetched", self.skipped_entries)),
            (is_under_read && self.follows_moves).then(|| "Read again if items have moved".to_owned()),
            (is_under_read
                && self.deduplicates
                && !is_one_document
                && self.count_method == CountMethod::Documents)
                .then(|| "Deduplicate by _id".to_owned()),
            sort,
            self.route
                .limit
                .filter(|_| !is_under_read && !is_one_document)
                .map(|limit| format!("Limit {limit}")),
        ];
        steps.into_iter().flatten().fold(self.route.trees(), |inputs, step| vec![Tree::new(step, inputs)])
    }
}
