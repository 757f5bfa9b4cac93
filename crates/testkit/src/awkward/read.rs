//! Sorts, projections and collations.

use super::Awkward;

#[rustfmt::skip]
const WRONG_SORTS: &[&str] = &["n: 0", "n: 2", "n: 'asc'", "n: {}", "n: null", "'': 1", "'o.': 1", "'o..x': 1", "$n: 1"];

#[rustfmt::skip]
const WRONG_PROJECTIONS: &[&str] = &[
    "{n: 1, s: 0}", "{n: 0, s: 1}", "{o: 1, 'o.x': 1}", "{'o.x': 1, o: 1}", "{o: {}}", "{$n: 1}", "{'a.$': 0}",
    "{'a.$': 1, 'd.$': 1}", "{'d.y': {$elemMatch: {$gt: 1}}}", "{n: 0, s: '$k'}",
];

impl Awkward {
    /// The fields of a sort, without braces. `_id` is not among them, so it can be added to break ties.
    pub fn sort(&mut self) -> String {
        if let Some(wrong) = self.mistake(WRONG_SORTS) {
            return wrong.into();
        }
        self.fields(1..=2, |this| {
            let path = Some(this.path()).filter(|path| *path != "_id").unwrap_or("t");
            (path.into(), this.pick(&["1", "-1"]).into())
        })
    }

    /// The projection of a `find`.
    pub fn projection(&mut self) -> String {
        if let Some(wrong) = self.mistake(WRONG_PROJECTIONS) {
            return wrong.into();
        }
        let includes = self.chance(0.65);
        let fields = self.fields(1..=3, |this| {
            let array = this.pick(&["a", "d", "v"]);
            let (path, rule) = match this.below(14) {
                0..2 => ("_id", this.pick(&["0", "0", "1"]).into()),
                2 => (array, format!("{{$slice: {}}}", this.pick(&["1", "-1", "0", "[1, 1]", "[-2, 5]"]))),
                3 => (array, format!("{{$elemMatch: {}}}", this.element_filter(array, 0))),
                4 if includes => ("w", this.pick(&["'$o.x'", "'$d.x'", "'e'", "{$type: '$v'}"]).into()),
                _ if includes => (this.path(), this.pick(&["1", "true"]).into()),
                _ => (this.path(), this.pick(&["0", "false"]).into()),
            };
            (path.into(), rule)
        });
        format!("{{{fields}}}")
    }

    pub fn collation(&mut self) -> &'static str {
        self.pick(&[
            "{locale: 'en', strength: 2}",
            "{locale: 'en', strength: 2}",
            "{locale: 'en', strength: 1}",
            "{locale: 'en', numericOrdering: true}",
            "{locale: 'simple'}",
        ])
    }
}
