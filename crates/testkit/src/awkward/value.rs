//! Values, documents and the paths into them.

use super::{Awkward, root};

const KEYS: &[&str] = &["1", "1.0", "2", "'e'", "'E'", "'e#f'", "null"];
const SMALL_NUMBERS: &[&str] = &["0", "1", "2", "3", "-1", "1.0", "2.5", "NumberLong(2)"];
const WORDS: &[&str] = &["'e'", "'E'", "'é'", "'ef'", "'f'", "'10'", "'9'", "''"];

#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "NaN", "Infinity", "-Infinity", "-0.0", "0.1", "-1.5", "7", "255", "1e300", "5e-324", "2147483647",
    "-2147483648", "NumberLong(0)", "NumberLong('9007199254740993')", "9007199254740992.0",
    "NumberLong('9223372036854775807')", "NumberLong('-9223372036854775808')", "NumberDecimal('1.00')",
    "NumberDecimal('0.1')", "NumberDecimal('2.5')", "NumberDecimal('-0')", "NumberDecimal('NaN')",
    "NumberDecimal('1E+6000')",
];

#[rustfmt::skip]
const OTHERS: &[&str] = &[
    "null", "null", "null", "true", "false", "MinKey", "MaxKey", "'e f'", "'e$'", "'e#'", "'$n'", r"'e\nf'",
    r"'e\u0000'", "'😀'", "ObjectId('65937d25c0ffee0000000001')", "ObjectId('65937d25c0ffee0000000002')",
    "'65937d25c0ffee0000000001'", "BinData(0, 'AQ==')", "BinData(0, 'AwE=')", "BinData(128, '')",
    "Timestamp(1, 2)", "ISODate('2024-01-01')", "{$code: 'e'}",
];

#[rustfmt::skip]
const DATES: &[&str] = &[
    "ISODate('2023-12-31T23:59:59.999Z')", "ISODate('2024-01-01')", "ISODate('2024-01-01T00:00:00.001Z')",
    "ISODate('2024-01-01T13:00:00Z')", "ISODate('2024-01-02')", "ISODate('2024-01-03')",
    "ISODate('2024-02-01')", "{$date: -1}", "{$date: 253402300800000}",
];

#[rustfmt::skip]
const PATHS: &[&str] = &[
    "k", "k", "k", "t", "t", "u", "n", "n", "s", "s", "a", "a", "a", "m", "o", "d", "v", "v", "_id", "o.x", "o.y",
    "d.x", "d.x", "d.y", "a.0", "a.1", "d.0", "d.0.x", "d.1.y", "v.x", "v.0", "v.x.y", "v.0.x", "v.x.0", "v.0.0",
    "z", "o.z",
];

/// Longer than a DynamoDB sort key.
const LONG_TEXT_BYTES: usize = 1030;

impl Awkward {
    /// A document with that `_id`. Fields may be missing or out of their usual order.
    pub fn document(&mut self, id: &str) -> String {
        format!("{{_id: {id}, {}}}", self.body())
    }

    /// The fields of a document but `_id`, without braces.
    pub fn body(&mut self) -> String {
        let mut names = Vec::from_iter(Self::FIELDS.iter().filter(|_| self.chance(0.85)));
        if self.chance(0.2) {
            self.rng.shuffle(&mut names);
        }
        Vec::from_iter(names.iter().map(|name| format!("{name}: {}", self.value_at(name)))).join(", ")
    }

    /// An `_id` of some type. Those of different numbers differ, under any collation.
    pub fn id(number: usize) -> String {
        match number % 8 {
            0 => format!("'e{number}'"),
            1 => format!("ObjectId('65937d25c0ffee{number:010x}')"),
            2 => format!("{number}.5"),
            3 => format!("{{x: {number}}}"),
            4 => format!("NumberLong({number})"),
            _ => number.to_string(),
        }
    }

    /// A dotted path, which in most documents leads somewhere.
    pub fn path(&mut self) -> &'static str {
        self.pick(PATHS)
    }

    /// A value such as documents hold at that path.
    pub fn value_at(&mut self, path: &str) -> String {
        let is_flat = path == "_id" || Self::FLAT_FIELDS.contains(&root(path));
        match path {
            _ if is_flat && self.chance(self.oddities) => self.flat(),
            _ if is_flat => self.element_at(path),
            _ if root(path) == "v" || self.chance(self.oddities) => self.value(),
            "a" | "m" | "d" => format!("[{}]", self.list(0..=3, |this| this.element_at(path))),
            "o.y" | "d.y" if self.chance(0.5) => format!("[{}]", self.list(0..=2, Self::small_number)),
            _ => self.element_at(path),
        }
    }

    /// Like [`value_at`](Self::value_at), but one element where that gives an array.
    pub fn element_at(&mut self, path: &str) -> String {
        match path {
            "_id" => Self::id(self.below(24)),
            "k" => self.pick(KEYS).into(),
            "t" => self.pick(DATES).into(),
            "u" | "m" => format!("{}{}", self.below(40), self.pick(&["", "", ".0"])),
            "n" => self.number(),
            "s" => self.pick(WORDS).into(),
            "o" | "d" | "d.0" => self.point(),
            _ if self.chance(0.6) => self.small_number(),
            _ => self.scalar(),
        }
    }

    /// Any value, nested up to three levels.
    pub fn value(&mut self) -> String {
        self.nested(3)
    }

    /// Neither an array nor a document.
    pub fn scalar(&mut self) -> String {
        match self.below(40) {
            0..18 => self.number(),
            18..28 => self.pick(WORDS).into(),
            28 => format!("'{}{}'", "e".repeat(LONG_TEXT_BYTES), self.pick(&["", "f", "G"])),
            _ => self.pick(OTHERS).into(),
        }
    }

    pub fn number(&mut self) -> String {
        if self.chance(0.7) { self.small_number() } else { self.pick(NUMBERS).into() }
    }

    fn small_number(&mut self) -> String {
        self.pick(SMALL_NUMBERS).into()
    }

    fn flat(&mut self) -> String {
        if self.chance(0.15) { format!("{{x: {}}}", self.scalar()) } else { self.scalar() }
    }

    fn point(&mut self) -> String {
        let (x, y) = (self.value_at("o.x"), self.value_at("o.y"));
        match self.below(10) {
            0 => format!("{{x: {x}}}"),
            1 => format!("{{y: {y}}}"),
            2 => format!("{{y: {y}, x: {x}}}"),
            _ => format!("{{x: {x}, y: {y}}}"),
        }
    }

    fn nested(&mut self, depth: u8) -> String {
        let field = |this: &mut Self| (this.pick(&["x", "x", "y"]).into(), this.nested(depth - 1));
        match self.below(10) {
            0..3 if depth > 0 => format!("[{}]", self.list(0..=3, |this| this.nested(depth - 1))),
            3..6 if depth > 0 => format!("{{{}}}", self.fields(0..=2, field)),
            _ => self.scalar(),
        }
    }
}
