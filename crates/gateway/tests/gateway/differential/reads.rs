//! Random reads. Where MongoDB would leave the answer open, the command is narrowed until it does not.

use dynaport_mql::order::compare;
use dynaport_mql::raw::{Doc, OwnedValue, Value, View};

use super::trial::{SCAN, Selection, Trial};

#[rustfmt::skip]
const ENDINGS: &[&str] = &[
    "{$count: 'n'}",
    "{$group: {_id: 1, n: {$sum: 1}}}",
    "{$group: {_id: {$type: '$v'}, first: {$first: '$n'}, ids: {$push: '$_id'}}}, {$sort: {_id: 1}}",
    "{$project: {k: 1, x: '$o.x'}}",
    "{$project: {_id: 0, u: 1, n: 1}}",
    "{$unwind: '$a'}, {$project: {a: 1}}",
    "{$set: {z: '$d.x'}}, {$match: {z: 1}}",
    "{$unset: 'v'}",
];

impl Trial<'_> {
    pub fn find(&mut self) {
        let mut selection = self.selection();
        let projection = match self.awkward.below(20) {
            0..5 => self.awkward.projection(),
            5..7 => "{_id: 0, u: 1, n: 1}".into(),
            // MongoDB leaves `$` undefined if the filter tests more than one array.
            7 => {
                let array = self.awkward.pick(&["a", "d"]);
                selection.clauses = self.awkward.element_clause(array);
                format!("{{'{array}.$': 1}}")
            }
            _ => "{}".into(),
        };
        let (sort, window) = (self.total_sort(&selection), self.window());
        // MongoDB may project first. That takes a position for a field's name, and leaves nothing to sort by.
        let names_position = |paths: &str| paths.contains(".0") || paths.contains(".1");
        let projection =
            if names_position(&sort) && names_position(&projection) { "{}" } else { &projection };
        let batch = self.awkward.pick(&[101, 101, 101, 2, 0]);
        let Selection { clauses, options, variables } = selection;
        self.read(&format!(
            "find: 'c', filter: {{{clauses}}}, sort: {{{sort}}}, projection: {projection}, {window} {options} \
             let: {variables}, batchSize: {batch}"
        ));
    }

    pub fn count(&mut self) {
        let (Selection { clauses, options, .. }, window) = (self.selection(), self.window());
        let clauses = if self.awkward.chance(0.1) { "" } else { &clauses };
        self.read(&format!("count: 'c', query: {{{clauses}}}, {window} {options}"));
    }

    /// A count or a `distinct` of the kind that counters answer.
    pub fn counted(&mut self) {
        let paths = self.awkward.pick::<&[_]>(&[&[], &["k"], &["u", "k"], &["a"], &["d.x"]]);
        if let [key] = paths
            && self.awkward.chance(0.4)
        {
            let everything =
                Selection { clauses: String::new(), options: SCAN.into(), variables: "{}".into() };
            return self.distinct_among(everything, key);
        }
        let (model, mut clauses) = (&self.contents[self.awkward.below(self.contents.len())], String::new());
        for path in paths {
            let values = values_along(model.as_doc(), path);
            let value = values.get(self.awkward.below(values.len().max(1))).copied().unwrap_or(Value::NULL);
            clauses += &format!("'{path}': {{$eq: {}}}, ", dynaport_mql::json::to_canonical(value));
        }
        let window = self.window();
        self.read(&format!("count: 'c', query: {{{clauses}}}, {window} {SCAN}"));
    }

    pub fn distinct(&mut self) {
        let (selection, key) = (self.selection(), self.awkward.path());
        self.distinct_among(selection, key);
    }

    /// Of two equal values, such as 1 and 1.0, MongoDB gives whichever it meets first. So a document is left
    /// out if it spells a value otherwise than one before it.
    fn distinct_among(&mut self, mut selection: Selection, key: &str) {
        let collation = selection.collation();
        let mut seen = Vec::<OwnedValue>::new();
        let mut documents = self.selected(&selection, "_id: 1");
        documents.retain(|doc| {
            let values = values_along(doc.as_doc(), key);
            let known = || values.iter().copied().chain(seen.iter().map(OwnedValue::as_value));
            let clashes =
                values.iter().any(|a| known().any(|b| *a != b && compare(*a, b, &collation).is_eq()));
            seen.extend(values.into_iter().filter(|_| !clashes).map(OwnedValue::from));
            clashes
        });
        selection.exclude(&documents);
        self.read(&format!(
            "distinct: 'c', key: '{key}', query: {}, {}",
            selection.filter(),
            selection.options
        ));
    }

    pub fn aggregate(&mut self) {
        let selection = self.selection();
        let mut stages = format!("{{$match: {}}}, ", selection.filter());
        let sort = self.total_sort(&selection);
        if !sort.is_empty() {
            stages += &format!("{{$sort: {{{sort}}}}}, ");
        }
        stages += self.awkward.pick(&["", "", "{$limit: 2}, ", "{$skip: 1}, ", "{$skip: 1}, {$limit: 2}, "]);
        stages += self.awkward.pick(ENDINGS);
        let Selection { options, variables, .. } = selection;
        self.read(&format!("aggregate: 'c', pipeline: [{stages}], {options} let: {variables}, cursor: {{}}"));
    }

    fn window(&mut self) -> &'static str {
        self.awkward.pick(&["", "", "", "limit: 1,", "limit: 3,", "skip: 1,", "skip: 2, limit: 2,"])
    }
}

/// At least the values that `distinct` takes from the document, with none left out for being equal.
fn values_along<'a>(doc: Doc<'a>, path: &str) -> Vec<Value<'a>> {
    fn gather<'a>(value: Value<'a>, names: &[&str], found: &mut Vec<Value<'a>>) {
        match (value.view(), names) {
            (View::Array(elements), []) => found.extend(elements.values()),
            (_, []) => found.push(value),
            (View::Document(inner) | View::Array(inner), [name, rest @ ..]) => {
                inner.get(name).into_iter().for_each(|child| gather(child, rest, found));
                value
                    .as_array()
                    .iter()
                    .flat_map(|all| all.values())
                    .for_each(|one| gather(one, names, found));
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    gather(doc.into(), &Vec::from_iter(path.split('.')), &mut found);
    found
}
