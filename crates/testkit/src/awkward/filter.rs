//! Filters.

use super::Awkward;

const PATTERNS: &[&str] =
    &["/^e/", "/^E/i", "/f$/", "/^f/m", "/e.f/s", "/^e f/x", "/^ef?/", r"/\d/", "/^.$/", "/^e#/", "/^e|^f/"];

#[rustfmt::skip]
const TYPES: &[&str] = &[
    "'number'", "'string'", "'null'", "'array'", "'object'", "'date'", "'int'", "1", "18.0", "-1", "127",
    "['bool', 'decimal', 2]",
];

#[rustfmt::skip]
const WRONG_TESTS: &[&str] = &[
    "{$foo: 1}", "{$gt: 1, x: 1}", "{$in: 1}", "{$nin: {}}", "{$in: [{$gt: 1}]}", "{$in: [undefined]}", "undefined",
    "{$gt: /e/}", "{$ne: /e/}", "{$not: 1}", "{$not: {}}", "{$not: {x: 1}}", "{$size: -1}", "{$size: 1.5}",
    "{$size: 'e'}", "{$type: 'e'}", "{$type: 0}", "{$type: 1.5}", "{$type: []}", "{$type: null}", "{$all: 1}",
    "{$all: [{$gt: 1}]}", "{$all: [{$elemMatch: {}}, 1]}", "{$all: [1, {$elemMatch: {}}]}", "{$elemMatch: 1}",
    "{$elemMatch: {$expr: true}}", "{$elemMatch: {$gt: 1, x: 1}}", "{$mod: [0, 1]}", "{$mod: [1]}",
    "{$mod: [1, 2, 3]}", "{$mod: ['e', 1]}", "{$mod: [2, null]}", "{$mod: [NaN, 1]}", "{$mod: 2}", "{$regex: 1}",
    "{$regex: '('}", "{$options: 'i'}", "{$regex: /e/i, $options: 'm'}", "{$options: 'm', $regex: /e/i}",
    "{$ne: 1, $regex: 'e', $options: 'q'}", "{$bitsAllSet: -1}", "{$bitsAnySet: 1.5}", "{$bitsAllClear: 'e'}",
    "{$bitsAnyClear: [-1]}", "{$bitsAllSet: [1.5]}", "{$bitsAllSet: ['e']}", "{$or: [{x: 1}]}",
];

#[rustfmt::skip]
const WRONG_CLAUSES: &[(&str, &str)] = &[
    ("$and", "[]"), ("$or", "{}"), ("$nor", "[1]"), ("$not", "{n: 1}"), ("$gt", "1"), ("$foo", "1"),
    ("$alwaysTrue", "0"), ("$expr", "{$foo: 1}"), ("$expr", "'$$unknown'"),
];

impl Awkward {
    /// A filter. Its `$expr` never fails, and may use `$$bound` from [`variables`](Self::variables).
    pub fn filter(&mut self) -> String {
        format!("{{{}}}", self.clauses(2))
    }

    /// Whether MongoDB may or may not notice that the filter can match nothing. An upsert takes no fields
    /// from a filter if it does.
    pub fn may_be_void(filter: &str) -> bool {
        (filter.contains("$nor") || filter.contains("$not")) && filter.contains("[]")
    }

    /// A `let` for the filters and updates.
    pub fn variables(&mut self) -> String {
        format!("{{bound: {{$literal: {}}}}}", self.scalar())
    }

    /// What a filter may hold after that path: a value, a pattern or operators.
    pub fn test(&mut self, path: &str) -> String {
        if let Some(wrong) = self.mistake(WRONG_TESTS) {
            return wrong.into();
        }
        match self.below(20) {
            0..6 => self.operand(path),
            6 => self.pick(PATTERNS).into(),
            _ => self.operators(path, 2),
        }
    }

    /// A test of the kind that a key or an index can answer.
    pub fn key_test(&mut self, path: &str) -> String {
        let (low, high) = (self.pick(&["$gt", "$gte"]), self.pick(&["$lt", "$lte"]));
        let (one, other) = (self.operand(path), self.operand(path));
        match self.below(10) {
            0..4 => one,
            4..6 => format!("{{$in: [{one}, {other}, {}]}}", self.operand(path)),
            6 => format!("{{{low}: {one}}}"),
            7 => format!("{{{high}: {one}}}"),
            _ => format!("{{{low}: {one}, {high}: {other}}}"),
        }
    }

    fn clauses(&mut self, depth: u8) -> String {
        let most = self.pick(&[1, 1, 2, 3]);
        self.fields(1..=most, |this| {
            let (name, operand) = this.clause(depth);
            (name.into(), operand)
        })
    }

    fn clause(&mut self, depth: u8) -> (&'static str, String) {
        if let Some((name, operand)) = self.mistake(WRONG_CLAUSES) {
            return (name, operand.into());
        }
        match self.below(40) {
            0..6 if depth > 0 => {
                let branches = self.list(1..=3, |this| format!("{{{}}}", this.clauses(depth - 1)));
                (self.pick(&["$or", "$or", "$or", "$and", "$nor"]), format!("[{branches}]"))
            }
            6 => {
                let operator = self.pick(&["$eq", "$ne", "$gt", "$lte"]);
                let field = self.pick(&["$k", "$n", "$s", "$a", "$o.x", "$d.x"]);
                let other = self.pick(&["'$$bound'", "'$n'", "'$v'", "1", "'e'", "null"]);
                ("$expr", format!("{{{operator}: ['{field}', {other}]}}"))
            }
            _ => {
                let path = self.path();
                (path, self.test(path))
            }
        }
    }

    fn operators(&mut self, path: &str, depth: u8) -> String {
        let most = self.pick(&[1, 1, 2]);
        let operators = self.fields(1..=most, |this| {
            let (name, operand) = this.operator(path, depth);
            (name.into(), operand)
        });
        format!("{{{operators}}}")
    }

    fn operator(&mut self, path: &str, depth: u8) -> (&'static str, String) {
        let member = |this: &mut Self| match this.below(10) {
            0 => this.pick(PATTERNS).into(),
            _ => this.operand(path),
        };
        match self.below(30) {
            0..4 => (self.pick(&["$in", "$in", "$nin"]), format!("[{}]", self.list(0..=4, member))),
            4..6 => ("$exists", self.pick(&["true", "true", "false", "0", "null", "'e'"]).into()),
            6..8 => ("$type", self.pick(TYPES).into()),
            8 => ("$size", self.pick(&["0", "1", "2", "2.0", "NumberLong(3)"]).into()),
            9 => ("$all", format!("[{}]", self.list(0..=2, member))),
            10 => ("$mod", self.pick(&["[2, 0]", "[2, 1]", "[-2, -1]", "[2.5, 0.5]", "[-1, 0]"]).into()),
            11 => {
                let name = self.pick(&["$bitsAllSet", "$bitsAllClear", "$bitsAnySet", "$bitsAnyClear"]);
                (
                    name,
                    self.pick(&["1", "3", "0", "[]", "[1]", "[0, 8]", "[70]", "BinData(0, 'AQ==')"]).into(),
                )
            }
            12 => ("$regex", self.pick(&["'^e'", "'f'", "''", "/^E/i"]).into()),
            13 if depth > 0 => ("$not", self.operators(path, depth - 1)),
            14 => ("$not", self.pick(PATTERNS).into()),
            15..18 if depth > 0 => ("$elemMatch", self.element_filter(path, depth - 1)),
            18 if depth > 0 => {
                let one = |this: &mut Self| format!("{{$elemMatch: {}}}", this.element_filter(path, 0));
                ("$all", format!("[{}]", self.list(1..=2, one)))
            }
            _ => (self.pick(&["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]), self.operand(path)),
        }
    }

    /// What `$elemMatch` and `$pull` ask of one element of the array at that path.
    pub(super) fn element_filter(&mut self, path: &str, depth: u8) -> String {
        if !self.chance(if path == "d" { 0.9 } else { 0.2 }) {
            return self.operators(path, depth);
        }
        let field = |this: &mut Self| match this.below(10) {
            0 => ("$or".into(), format!("[{{x: {}}}, {{y: {}}}]", this.test("d.x"), this.test("d.y"))),
            _ => (this.pick(&["x", "x", "x", "y", "0", "x.y"]).into(), this.test("d.x")),
        };
        format!("{{{}}}", self.fields(0..=2, field))
    }

    fn operand(&mut self, path: &str) -> String {
        match self.below(20) {
            0 => "null".into(),
            1..8 => self.value_at(path),
            _ => self.element_at(path),
        }
    }
}
