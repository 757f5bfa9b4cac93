//! Reading a projection, which either includes fields or excludes them.

use super::tree::{Collision, Mode, Rule};
use super::{Projection, Slice};
use crate::arithmetic::Numeric;
use crate::expression::{Datum, FieldPath, Result, fail};
use crate::raw::{Builder, Doc, DocBuf, Kind, Value};
use crate::{Code, Error, Expression, Matcher, Scope};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Find,
    Stage,
}

struct Parser<'a> {
    scope: &'a Scope,
    dialect: Dialect,
    projection: Projection,
    /// Settled by the first field other than `_id`.
    mode: Option<Mode>,
    includes_id: bool,
    has_elem_match: bool,
}

pub fn parse(spec: Doc<'_>, scope: &Scope, dialect: Dialect) -> Result<Projection> {
    let projection = Projection::new(Mode::Amend);
    let mut parser =
        Parser { scope, dialect, projection, mode: None, includes_id: false, has_elem_match: false };
    parser.fields(&[], spec)?;
    let Parser { mut projection, mode, includes_id, has_elem_match, .. } = parser;
    let only_includes = includes_id || (has_elem_match && projection.slices.is_empty());
    projection.mode = mode.unwrap_or(if only_includes { Mode::Include } else { Mode::Amend });
    if projection.mode == Mode::Include && !projection.tree.names("_id") {
        projection.tree.insert(&["_id".into()], Rule::Keep)?;
    }
    Ok(projection)
}

impl Parser<'_> {
    fn fields(&mut self, parent: &[String], spec: Doc<'_>) -> Result<()> {
        for (name, value) in spec.fields() {
            if name.starts_with(b"$.") || name == b"$" {
                fail!(
                    if name == b"$" { 16410 } else { 31394 },
                    "a path cannot start with the positional operator"
                );
            }
            if name.windows(3).any(|part| part == b".$.") {
                fail!(31394, "positional projection may only be used at the end, for example: a.b.$");
            }
            let positional = name.strip_suffix(b".$");
            let path = FieldPath([parent, &FieldPath::parse(positional.unwrap_or(name))?.0].concat());
            let is_flag = value.kind() == Kind::Bool || Numeric::of(value).is_some();
            match (value.as_document(), positional.is_some()) {
                (Some(_), true) => {
                    fail!(31271, "positional projection cannot be used with an expression or sub object")
                }
                (Some(nested), false) => self.object(path, nested)?,
                (None, true) if is_flag => self.positional(path, Datum::from(value).is_true())?,
                (None, true) => fail!(31308, "positional projection cannot be used with a literal"),
                (None, false) if is_flag => self.flag(&path, Datum::from(value).is_true())?,
                (None, false) => {
                    self.insert(&path, Rule::Compute(Expression::parse(value, self.scope)?))?;
                    self.settle(Mode::Include, 31310, "compute", &path)?;
                }
            }
        }
        Ok(())
    }

    fn flag(&mut self, path: &FieldPath, includes: bool) -> Result<()> {
        self.insert(path, if includes { Rule::Keep } else { Rule::Drop })?;
        match (path.0 == ["_id"], includes) {
            (true, _) => self.includes_id = includes,
            (false, true) => self.settle(Mode::Include, 31253, "do inclusion on", path)?,
            (false, false) => self.settle(Mode::Amend, 31254, "do exclusion on", path)?,
        }
        Ok(())
    }

    fn positional(&mut self, path: FieldPath, includes: bool) -> Result<()> {
        if !includes {
            fail!(31395, "Cannot exclude array elements with the positional operator.");
        } else if self.dialect == Dialect::Stage {
            fail!(31324, "Cannot use positional projection in aggregation projection");
        } else if self.projection.positional.is_some() {
            fail!(31276, "Cannot specify more than one positional projection per query.");
        } else if self.has_elem_match {
            fail!(31256, "Cannot specify positional operator and $elemMatch.");
        }
        self.flag(&path, true)?;
        self.projection.positional = Some(path);
        Ok(())
    }

    fn object(&mut self, path: FieldPath, object: Doc<'_>) -> Result<()> {
        let is_alone = self.dialect == Dialect::Find && object.fields().count() == 1;
        match object.fields().next() {
            None => {
                fail!(51270, "An empty sub-projection is not a valid value. Found empty object at {path}")
            }
            Some((b"$elemMatch", condition)) if is_alone => self.elem_match(&path, object, condition),
            Some((b"$slice", argument)) if is_alone && let Some(slice) = parse_slice(argument) => {
                // After a collision MongoDB tries it as the expression of that name, and reports how that fails.
                self.insert(&path, Rule::Keep).map_err(|collision| {
                    match (self.mode, argument.as_array()) {
                        (Some(Mode::Amend), _) => Error { code: Code(31252), ..collision },
                        (_, None) => Error { code: Code(28667), ..collision },
                        _ => collision,
                    }
                })?;
                self.projection.slices.push((path, slice));
                Ok(())
            }
            Some(([b'$', name @ ..], _)) if !matches!(name, b"id" | b"ref" | b"db") => {
                let expression = Expression::parse(object.into(), self.scope).map_err(|error| {
                    let is_outermost = !Expression::operators().any(|known| known.as_bytes()[1..] == *name);
                    let is_unknown = error.code == Code::InvalidPipelineOperator && is_outermost;
                    if is_unknown { Error { code: Code(31325), ..error } } else { error }
                })?;
                // Metadata can be added to either kind of projection.
                if name != b"meta" || self.dialect == Dialect::Stage && self.mode.is_none() {
                    self.settle(Mode::Include, 31252, "compute", &path)?;
                }
                self.insert(&path, Rule::Compute(expression))
            }
            _ if self.projection.tree.ends_at(&path.0) => fail!(31250, "Path collision at {path}"),
            _ => self.fields(&path.0, object),
        }
    }

    fn elem_match(&mut self, path: &FieldPath, object: Doc<'_>, condition: Value<'_>) -> Result<()> {
        if condition.as_document().is_none() {
            fail!(
                31274,
                "elemMatch: Invalid argument, object required, but got {}",
                condition.kind().alias()
            );
        } else if path.0.len() > 1 {
            fail!(31275, "Cannot use $elemMatch projection on a nested field.");
        } else if self.projection.positional.is_some() {
            fail!(31255, "Cannot specify positional operator and $elemMatch.");
        }
        self.has_elem_match = true;
        let filter = Builder::new().with(&path.0[0], DocBuf::from(object)).finish();
        self.insert(path, Rule::FirstMatch(Matcher::parse(filter.as_doc(), self.scope)?))
    }

    fn settle(&mut self, mode: Mode, code: i32, action: &str, path: &FieldPath) -> Result<()> {
        if *self.mode.get_or_insert(mode) != mode {
            let other = if mode == Mode::Include { "exclusion" } else { "inclusion" };
            fail!(code, "Cannot {action} field {path} in {other} projection");
        }
        Ok(())
    }

    fn insert(&mut self, path: &FieldPath, rule: Rule) -> Result<()> {
        match self.projection.tree.insert(&path.0, rule)? {
            Some(Collision::AtTheEnd) => fail!(31250, "Path collision at {path}"),
            Some(Collision::OnTheWay) => fail!(31249, "Path collision at {path}"),
            None => Ok(()),
        }
    }
}

/// `find`'s own forms of `$slice`. Any other is read as the expression of that name.
fn parse_slice(argument: Value<'_>) -> Option<Slice> {
    let whole = |value: Value<'_>| {
        Numeric::of(value).map(|number| number.coerced().unwrap_or(number.to_double() as i64))
    };
    let Some(pair) = argument.as_array() else { return whole(argument).map(Slice::end) };
    match pair.values().map(whole).collect::<Option<Vec<_>>>()?[..] {
        [skip, limit] if limit > 0 => Some(Slice { skip, limit: limit as usize }),
        _ => None,
    }
}
