//! Reading `$addFields`, in which every value is an expression.

use super::Projection;
use super::tree::{Mode, Rule};
use crate::expression::{FieldPath, Result, fail};
use crate::raw::Doc;
use crate::{Expression, Scope};

impl Projection {
    pub(crate) fn parse_additions(spec: Doc<'_>, scope: &Scope) -> Result<Self> {
        let mut projection = Self::new(Mode::Amend);
        projection.add(&[], spec, scope)?;
        Ok(projection)
    }

    fn add(&mut self, parent: &[String], spec: Doc<'_>, scope: &Scope) -> Result<()> {
        for (name, value) in spec.fields() {
            if !parent.is_empty() && name.contains(&b'.') {
                fail!(40183, "cannot use dotted field name '{}' in a sub object", name.escape_ascii());
            }
            let path = FieldPath([parent, &FieldPath::parse(name)?.0].concat());
            let nested = value.as_document().unwrap_or(Doc::EMPTY);
            let operators = nested.fields().filter(|(name, _)| name.starts_with(b"$")).count();
            if operators > 0 && nested.fields().count() > 1 {
                fail!(40181, "the expression for `{path}` must have exactly one field, the operator's name");
            }
            if operators == 0 && !nested.is_empty() {
                self.add(&path.0, nested, scope)?;
            } else if self.tree.insert(&path.0, Rule::Compute(Expression::parse(value, scope)?))?.is_some() {
                fail!(40176, "specification contains two conflicting paths, one of which is '{path}'");
            }
        }
        Ok(())
    }
}
