//! Documents and queries from a few awkward values, so that queries often match and keys often collide.
//!
//! Only `a` is ever an array: MongoDB can neither index nor sort two arrays side by side.

use fastrand::Rng;

#[rustfmt::skip]
const COMMON: &[&str] = &["1", "1.0", "2", "null", "'e'", "'E'", "'é'", "'e#f'", "'ef'", "'LONGa'", "'LONGb'"];

#[rustfmt::skip]
const RARE: &[&str] = &[
    "NaN", "-Infinity", "Infinity", "-0.0", "-1.5", "-12", "NumberDecimal('1.5')", "NumberLong(2)", "10", "1e300",
    "''", "'e f'", "'e$'", "'e.f'", "'~'", "'!'", "'LONG'", "'LONGLONGa'", "'LONGLONGb'", "'NEAR'", "'NEARe'",
    "true", "false", "MinKey", "MaxKey", "{}", "{x: 1}", "{x: 'e'}", "{x: 'E'}", "{x: 1, y: 2}",
    "ObjectId('65937d25c0ffee0000000001')", "ObjectId('65937d25c0ffee0000000002')", "BinData(0, 'AQ==')",
    "BinData(128, '')", "Timestamp(1, 2)", "ISODate('2024-01-01')",
];

#[rustfmt::skip]
const DATES: &[&str] = &[
    "ISODate('2023-12-31T23:59:59.999Z')", "ISODate('2024-01-01')", "ISODate('2024-01-01T00:00:00.001Z')",
    "ISODate('2024-01-01T13:00:00Z')", "ISODate('2024-01-02')", "ISODate('2024-02-01')",
];

/// On both sides of the years 0, 1970 and 10,000.
#[rustfmt::skip]
const FAR_DATES: &[&str] = &[
    "{$date: -62167219200002}", "{$date: -62167219200001}", "{$date: -62167219200000}", "{$date: -1}", "{$date: 0}",
    "{$date: 253402300799999}", "{$date: 253402300800000}", "{$date: 253402300800001}",
];

#[rustfmt::skip]
const PATTERNS: &[&str] = &[
    "/^e/", "/^e#/", "/^ef?/", r"/^e\.f/", r"/^e\.?/", r"/^e\w/", "/^e|^E/", "/^E/i", "/^é/", "/^~/", "/^LONGa/",
    "/^ef(?#note)*/", r"/^ef\E?/", "/^e f/x", "/^ef{0}/", "/^NEAR/", "/f/",
];

pub struct Awkward(pub Rng);

impl Awkward {
    pub fn document(&mut self, number: usize) -> String {
        let id = match number % 4 {
            0 => format!("'e{number}'"),
            1 if number.is_multiple_of(3) => format!("'LONG{number}'"),
            _ => number.to_string(),
        };
        let a = if self.chance(0.35) { self.nested(2) } else { self.stored("a") };
        let fields = [("a", a), ("b", self.stored("b")), ("t", self.stored("t"))];
        let present = fields.iter().filter(|_| self.chance(0.9));
        let fields = String::from_iter(present.map(|(name, value)| format!("{name}: {value}, ")));
        format!("{{_id: {id}, n: {number}, {fields}}}")
    }

    pub fn filter(&mut self) -> String {
        let conjunction = self.conjunction(1.0);
        if self.chance(0.8) {
            return format!("{{{conjunction}}}");
        }
        let shared = if self.chance(0.5) { self.conjunction(0.5) } else { String::new() };
        format!("{{{shared} $or: [{{{conjunction}}}, {{{}}}]}}", self.conjunction(1.0))
    }

    /// The fields of a sort, without braces.
    pub fn sort(&mut self) -> String {
        let fields = self.pick(&["", "a", "b", "b", "t", "t", "b t", "a b", "b _id", "t _id", "_id", "a.x"]);
        let direction = |field| format!("'{field}': {}, ", self.pick(&["1", "-1"]));
        fields.split_whitespace().map(direction).collect()
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.0.f64() < chance
    }

    fn conjunction(&mut self, density: f64) -> String {
        let chances = [
            ("a", 0.45),
            ("b", 0.4),
            ("t", 0.35),
            ("_id", 0.08),
            ("a.x", 0.15),
            ("a.y", 0.05),
            ("a.0", 0.08),
        ];
        let mut tests = String::new();
        for (field, chance) in chances {
            if self.chance(chance * density) {
                tests += &format!("'{field}': {}, ", self.test(field));
            }
        }
        tests
    }

    fn test(&mut self, field: &str) -> String {
        let [one, other] = [(); 2].map(|()| self.scalar(field));
        let (low, high) = (self.pick(&["$gt", "$gte"]), self.pick(&["$lt", "$lte"]));
        match self.0.u8(..if field == "a" { 24 } else { 20 }) {
            // Most plans have `b` in their partition key.
            _ if field == "b" && self.chance(0.4) => one,
            0..5 => one,
            5..9 => format!("{{$in: [{one}, {other}, {}]}}", self.scalar(field)),
            9..11 => format!("{{{low}: {one}}}"),
            11..13 => format!("{{{high}: {one}}}"),
            13..16 => format!("{{{low}: {one}, {high}: {other}}}"),
            16 => self.pick(PATTERNS).into(),
            17 => format!("{{$exists: {}}}", self.chance(0.5)),
            18 => format!("{{$type: '{}'}}", self.pick(&["string", "number", "null", "array", "date"])),
            19 => format!("{{$ne: {one}}}"),
            20 => format!("{{$elemMatch: {{{low}: {one}, {high}: {other}}}}}"),
            21 => format!("{{$elemMatch: {{{}: {one}}}}}", self.pick(&["x", "y", "'0'", "$eq"])),
            22 => format!("{{$all: [{one}]}}"),
            _ => self.nested(1),
        }
    }

    fn nested(&mut self, depth: u8) -> String {
        if depth == 0 || (depth == 1 && self.chance(0.5)) {
            return self.scalar("a");
        }
        let [one, other] = [(); 2].map(|()| self.nested(depth - 1));
        match self.0.u8(..10) {
            0 => "[]".into(),
            1 => format!("[{one}]"),
            2..5 => format!("[{one}, {other}]"),
            5 => format!("[{{x: {one}}}, {{y: {other}}}]"),
            6 => format!("[{{x: {one}, y: {}}}, {other}]", self.scalar("a")),
            7 => format!("[{one}, {{'0': {other}}}]"),
            _ => format!("{{x: {one}, y: {}}}", self.scalar("a")),
        }
    }

    /// A document can hold `undefined`, but a filter cannot.
    fn stored(&mut self, field: &str) -> String {
        if self.chance(0.03) { "undefined".into() } else { self.scalar(field) }
    }

    fn scalar(&mut self, field: &str) -> String {
        let pool = match (field, self.0.u8(..10)) {
            ("t", ..7) => DATES,
            ("t", ..9) => FAR_DATES,
            ("_id", ..8) => &["2", "3", "6", "7", "50", "'e0'", "'E4'", "'e8'", "'LONG9'"],
            (_, ..7) => COMMON,
            _ => RARE,
        };
        self.pick(pool).into()
    }

    fn pick(&mut self, pool: &[&'static str]) -> &'static str {
        pool[self.0.usize(..pool.len())]
    }
}

/// `LONG` passes the place where a sort key is cut, and twice that a partition key's. `NEAR` ends there.
pub fn lengthened(text: &str) -> String {
    text.replace("LONG", &"l".repeat(1010)).replace("NEAR", &"l".repeat(988))
}
