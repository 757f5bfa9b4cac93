//! Updates: operators, replacements and pipelines.

use std::collections::BTreeMap;

use super::{Awkward, root};

#[rustfmt::skip]
const NEW_PATHS: &[&str] = &["z", "y", "z.x", "z.10", "z.9", "o.z", "o.z.0", "a.4", "d.2.x", "a.x", "v.y", "v.1"];

#[rustfmt::skip]
const POSITIONAL_PATHS: &[&str] = &[
    "a.$", "a.$", "d.$.x", "d.$.y", "d.$", "v.$", "a.$[]", "d.$[].x", "d.$[].y", "v.$[]", "a.$[i]", "a.$[j]",
    "d.$[p].x", "d.$[p].y", "d.$[].y.$[i]", "d.$[p].y.$[]", "d.$.y.$[]", "o.y.$[j]", "v.$[i].x",
];

const WRONG_PATHS: &[&str] =
    &["", "o.", "o..x", "$", "$n", "o.$x", "$[]", "a.$.$", "a.$[q]", "a.$[I]", "_id", "_id.x", "a.2000000"];

#[rustfmt::skip]
const WRONG_OPERANDS: &[(&str, &str)] = &[
    ("$foo", "1"), ("$inc", "'e'"), ("$mul", "null"), ("$pop", "2"), ("$pop", "'e'"), ("$pop", "0.5"),
    ("$rename", "1"), ("$rename", "''"), ("$rename", "'a.$'"), ("$rename", "'$z'"), ("$pullAll", "1"),
    ("$bit", "1"), ("$bit", "{}"), ("$bit", "{and: 1.0}"), ("$bit", "{not: 1}"), ("$currentDate", "1"),
    ("$currentDate", "{$type: 'e'}"), ("$currentDate", "{}"), ("$push", "{$each: 1}"),
    ("$push", "{$each: [], $slice: 'e'}"), ("$push", "{$each: [], $slice: 1.5}"), ("$push", "{$slice: 1}"),
    ("$push", "{$each: [], $position: null}"), ("$push", "{$each: [], $sort: 0}"),
    ("$push", "{$each: [], $sort: {}}"), ("$push", "{$each: [], $sort: {'x.': 1}}"),
    ("$push", "{$each: [], x: 1}"), ("$addToSet", "{$each: 1}"), ("$addToSet", "{$each: [], $slice: 1}"),
    ("$pull", "{$foo: 1}"), ("$pull", "{$expr: true}"),
];

const WRONG_ARRAY_FILTERS: &[&str] = &["{}", "{r: 1}", "{i: 1, j: 1}", "{R: 1}", "{i: 1}", "{$expr: true}"];

#[rustfmt::skip]
const STAGES: &[&str] = &[
    "{$set: {w: '$o.x'}}", "{$set: {z: '$$bound', v: '$d.x'}}", "{$addFields: {'o.z': {$type: '$v'}}}",
    "{$set: {s: {$ifNull: ['$s', 'e']}}}", "{$set: {n: {$cond: [{$gt: ['$n', 1]}, 0, '$$REMOVE']}}}",
    "{$set: {z: {$add: ['$n', 1]}}}", "{$unset: ['a', 'd.y']}", "{$project: {v: 0}}",
];

/// An update, and what a command needs beside it.
#[derive(Clone, Debug, Default)]
pub struct UpdateText {
    pub update: String,
    /// The elements of `arrayFilters`, without brackets.
    pub array_filters: String,
    /// Clauses for the filter, each followed by a comma, that give `$` a meaning.
    pub clauses: String,
}

impl Awkward {
    /// An update of any form.
    pub fn update(&mut self) -> UpdateText {
        let update = match self.below(12) {
            0 => format!("{{{}}}", self.body()),
            1 => self.update_pipeline(),
            _ => return self.update_operators(&[], None),
        };
        UpdateText { update, ..UpdateText::default() }
    }

    /// It leaves `k`, `t`, `u` and `m` alone.
    pub fn update_pipeline(&mut self) -> String {
        format!("[{}]", self.list(1..=2, |this| this.pick(STAGES).into()))
    }

    /// Operators that leave the `spared` top-level fields alone. They give `new_id` to an upserted document.
    pub fn update_operators(&mut self, spared: &[&str], new_id: Option<&str>) -> UpdateText {
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        let mut paths = Vec::new();
        for _ in 0..self.pick(&[1, 1, 1, 2, 2, 3]) {
            let path = self.target(spared);
            let (operator, operand) = self.change(path);
            let operands = changes.entry(operator).or_default();
            if operands.iter().all(|(earlier, _)| *earlier != path) {
                operands.push((path, operand));
                paths.push(path);
            }
        }
        if let Some(id) = new_id.filter(|_| !paths.contains(&"_id")) {
            changes.entry("$setOnInsert").or_default().push(("_id", id.into()));
        }
        let mut operators = Vec::from_iter(changes.iter().map(|(operator, operands)| {
            let operands = operands.iter().map(|(path, operand)| format!("'{path}': {operand}, "));
            format!("{operator}: {{{}}}", String::from_iter(operands))
        }));
        self.rng.shuffle(&mut operators);
        let positional = paths.iter().find(|path| path.split('.').nth(1) == Some("$"));
        UpdateText {
            update: format!("{{{}}}", operators.join(", ")),
            array_filters: self.array_filters(&paths),
            clauses: positional.map(|path| self.element_clause(root(path))).unwrap_or_default(),
        }
    }

    /// A clause, followed by a comma, that picks an element of that array.
    pub fn element_clause(&mut self, array: &str) -> String {
        let path = if array == "d" { "d.x" } else { array };
        match self.below(3) {
            0 => format!("{array}: {{$elemMatch: {}}}, ", self.element_filter(array, 0)),
            _ => format!("'{path}': {}, ", self.key_test(path)),
        }
    }

    fn target(&mut self, spared: &[&str]) -> &'static str {
        if let Some(wrong) = self.mistake(WRONG_PATHS) {
            return wrong;
        }
        let path = match self.below(10) {
            0 => self.pick(NEW_PATHS),
            1..4 => self.pick(POSITIONAL_PATHS),
            _ => self.path(),
        };
        if path == "_id" || spared.contains(&root(path)) { self.target(spared) } else { path }
    }

    fn change(&mut self, path: &str) -> (&'static str, String) {
        let is_flat = Self::FLAT_FIELDS.contains(&path);
        if !is_flat && let Some((operator, operand)) = self.mistake(WRONG_OPERANDS) {
            return (operator, operand.into());
        }
        let is_array = matches!(path, "a" | "m" | "d" | "v") || path.ends_with(".y");
        if !is_flat && self.chance(if is_array { 0.7 } else { 0.1 }) {
            return self.array_change(path);
        }
        match self.below(20) {
            0..2 => ("$unset", self.pick(&["1", "''"]).into()),
            2..7 if !matches!(path, "s" | "t" | "o" | "d") => {
                (self.pick(&["$inc", "$inc", "$mul"]), self.number())
            }
            7..10 => (self.pick(&["$min", "$max"]), self.value_at(path)),
            10 => ("$setOnInsert", self.value_at(path)),
            11 => ("$bit", self.pick(&["{and: 3}", "{or: NumberLong(4)}", "{xor: -1, and: 6}"]).into()),
            12 => ("$rename", self.pick(&["'z'", "'n'", "'v'", "'o.x'", "'z.y'", "'v.x'", "'a.0'"]).into()),
            _ => ("$set", self.value_at(path)),
        }
    }

    fn array_change(&mut self, path: &str) -> (&'static str, String) {
        let elements = self.list(0..=3, |this| this.element_at(path));
        match self.below(12) {
            0..2 => (self.pick(&["$push", "$addToSet"]), self.element_at(path)),
            2..5 => ("$push", format!("{{$each: [{elements}], {}}}", self.fields(0..=3, Self::modifier))),
            5 => ("$addToSet", format!("{{$each: [{elements}]}}")),
            6 => (self.pick(&["$push", "$addToSet", "$pull"]), self.value()),
            7 => ("$pop", self.pick(&["1", "-1", "1.0"]).into()),
            8 => ("$pullAll", format!("[{elements}]")),
            9 => ("$pull", self.test(path)),
            _ => ("$pull", self.element_filter(path, 1)),
        }
    }

    fn modifier(&mut self) -> (String, String) {
        let (name, operand) = match self.below(3) {
            0 => ("$sort", self.pick(&["1", "-1", "{x: 1}", "{y: -1, x: 1}", "{'x.y': 1}", "{'y.0': -1}"])),
            _ => (self.pick(&["$slice", "$position"]), self.pick(&["0", "1", "2", "-1", "-2", "9", "-9.0"])),
        };
        (name.into(), operand.into())
    }

    fn array_filters(&mut self, paths: &[&str]) -> String {
        let mut filters = Vec::from_iter(self.mistake(WRONG_ARRAY_FILTERS).map(String::from));
        for (id, tested) in [("i", "i"), ("j", "j"), ("p", "p.x")] {
            if paths.iter().any(|path| path.contains(&format!("$[{id}]"))) {
                let [one, other] = [(); 2].map(|()| format!("{{'{tested}': {}}}", self.test("d.x")));
                filters.push(if self.chance(0.8) { one } else { format!("{{$or: [{one}, {other}]}}") });
            }
        }
        filters.join(", ")
    }
}
