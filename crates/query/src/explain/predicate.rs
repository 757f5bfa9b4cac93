//! A filter as a Python test of an item.
//!
//! A FilterExpression would cost the same capacity, but it can neither look into arrays nor apply to
//! what GetItem returns.

use dynaport_mql::order::Class;
use dynaport_mql::raw::{Doc, Kind, Value, View};
use dynaport_mql::{Condition, Path, Test};

use super::operand::typed;
use super::python::Py;
use super::statement::{PlannedStatement, expires_natively};
use dynaport_layout::names;

pub(super) struct Predicate<'s> {
    statement: &'s PlannedStatement<'s>,
    /// What has no translation. The program raises an error there, and gives no wrong answer.
    pub untranslated: Vec<String>,
}

impl<'s> Predicate<'s> {
    pub fn new(statement: &'s PlannedStatement<'s>) -> Self {
        Self { statement, untranslated: Vec::new() }
    }

    /// `None` if the keys leave nothing to test.
    pub fn whole(&mut self) -> Option<Py> {
        let fields = self.statement.filters().flat_map(Doc::fields);
        let left = Vec::from_iter(fields.filter(|(name, value)| !self.is_settled(name, *value)));
        let mut tests = Vec::from_iter(left.into_iter().flat_map(|(name, value)| self.field(name, value)));
        tests.extend(expires_natively(self.statement.table).then(|| Py::code("not has_expired(item)")));
        (!tests.is_empty()).then(|| Py::joined(" and", tests))
    }

    /// Whether every access has the field's value in its key, and reads the item along with that key.
    fn is_settled(&self, name: &[u8], value: Value<'_>) -> bool {
        let is_named = |path: &Path| path.to_string().as_bytes() == name;
        let is_listed = |test: &Test| test.values().is_some();
        let is_single = value.as_document().is_none_or(|operators| operators.fields().count() == 1);
        is_single
            && self.statement.access.route.accesses.iter().all(|access| {
                let mut left = access.residual.iter().flat_map(Condition::leaves);
                // An item may have changed since its entry was read, but Python cannot collate.
                (!access.fetches || self.statement.is_collated())
                    && access
                        .bound
                        .iter()
                        .any(|bound| is_named(&bound.path) && bound.tests.iter().all(is_listed))
                    && !left.any(|leaf| matches!(leaf, Condition::Field(path, _) if is_named(path)))
            })
    }

    fn filter(&mut self, filter: Doc<'_>) -> Py {
        Py::joined(" and", filter.fields().flat_map(|(name, value)| self.field(name, value)).collect())
    }

    fn field(&mut self, name: &[u8], value: Value<'_>) -> Vec<Py> {
        let name = String::from_utf8_lossy(name);
        let branches = value.as_array().into_iter().flat_map(Doc::values).filter_map(Value::as_document);
        match &*name {
            "$comment" => Vec::new(),
            "$and" => branches.map(|branch| self.filter(branch)).collect(),
            "$or" | "$nor" => {
                let any = Py::joined(" or", branches.map(|branch| self.filter(branch)).collect());
                vec![if name == "$or" { any } else { any.negated() }]
            }
            field => match Path::parse(field) {
                Ok(path) if !field.starts_with('$') && !path.has_position() => self.tests(&path, value),
                _ => vec![self.give_up(field.into())],
            },
        }
    }

    fn tests(&mut self, path: &Path, value: Value<'_>) -> Vec<Py> {
        let is_operator = |(name, _): (&[u8], Value<'_>)| name.starts_with(b"$") && name != b"$ref";
        let Some(operators) = value.as_document().filter(|doc| doc.fields().next().is_some_and(is_operator))
        else {
            return vec![self.literal(path, value).unwrap_or_else(|| self.give_up(format!("{path} = ?")))];
        };
        let options = operators.get("$options").and_then(Value::as_str).map(str::as_bytes);
        let translate = |(operator, operand): (&[u8], Value<'_>)| {
            let operator = String::from_utf8_lossy(operator);
            let test = self.test(path, &operator, operand, options);
            test.unwrap_or_else(|| self.give_up(format!("{path} {operator} ?")))
        };
        operators.fields().filter(|(name, _)| *name != b"$options").map(translate).collect()
    }

    fn test(
        &mut self,
        path: &Path,
        operator: &str,
        operand: Value<'_>,
        options: Option<&[u8]>,
    ) -> Option<Py> {
        let each =
            || Option::<Vec<_>>::from_iter(operand.as_array()?.values().map(|it| self.literal(path, it)));
        Some(match (operator, operand.view()) {
            ("$eq", _) => self.compare(path, "eq", operand)?,
            ("$ne", _) => self.compare(path, "eq", operand)?.negated(),
            ("$gt", _) => self.compare(path, "gt", operand)?,
            ("$gte", _) => self.compare(path, "ge", operand)?,
            ("$lt", _) => self.compare(path, "lt", operand)?,
            ("$lte", _) => self.compare(path, "le", operand)?,
            ("$in" | "$nin", View::Array(list)) => {
                let operands = list.values().map(|value| self.operand(value));
                let any = match Option::<Vec<_>>::from_iter(operands) {
                    Some(operands) => holds(path, "eq", operands),
                    None => Py::joined(" or", each()?),
                };
                if operator == "$in" { any } else { any.negated() }
            }
            ("$all", View::Array(list))
                if !list.is_empty() && list.values().all(|it| it.kind() != Kind::Document) =>
            {
                Py::joined(" and", each()?)
            }
            ("$exists", View::Bool(true) | View::Int32(1)) => exists(path),
            ("$exists", View::Bool(false) | View::Int32(0)) => exists(path).negated(),
            ("$regex", View::String(pattern)) => regex(path, pattern, options.unwrap_or_default())?,
            ("$regex", View::Regex { pattern, flags }) => regex(path, pattern, options.unwrap_or(flags))?,
            ("$not", _) => Py::joined(" and", self.tests(path, operand)).negated(),
            _ => return None,
        })
    }

    fn literal(&self, path: &Path, value: Value<'_>) -> Option<Py> {
        match value.view() {
            View::Regex { pattern, flags } => regex(path, pattern, flags),
            _ => self.compare(path, "eq", value),
        }
    }

    fn compare(&self, path: &Path, comparison: &str, operand: Value<'_>) -> Option<Py> {
        Some(holds(path, comparison, vec![self.operand(operand)?]))
    }

    fn operand(&self, value: Value<'_>) -> Option<Py> {
        let is_collated = matches!(Class::of(value), Class::Text | Class::Document | Class::Array);
        typed(value).filter(|_| !(is_collated && self.statement.is_collated()))
    }

    fn give_up(&mut self, what: String) -> Py {
        let call = Py::call("untranslated", [Py::text(&what)]);
        self.untranslated.push(what);
        call
    }
}

/// The names of the attributes that lead to a field.
pub(super) fn attributes(path: &Path) -> impl Iterator<Item = Py> {
    path.names().iter().enumerate().map(|(depth, name)| Py::text(&names::attribute_for(name, depth == 0)))
}

fn values(path: &Path) -> Py {
    Py::call("values", [Py::code("item")].into_iter().chain(attributes(path)))
}

fn holds(path: &Path, test: &str, operands: Vec<Py>) -> Py {
    Py::call("holds", [values(path), Py::code(test)].into_iter().chain(operands))
}

fn exists(path: &Path) -> Py {
    Py::call("exists", [values(path)])
}

fn regex(path: &Path, pattern: &[u8], flags: &[u8]) -> Option<Py> {
    let pattern = str::from_utf8(pattern).ok()?;
    let has_any = |parts: &[&str]| parts.iter().any(|part| pattern.contains(part));
    let mut flags = String::from_iter("imsx".chars().filter(|flag| flags.contains(&(*flag as u8))));
    // Python takes these for something else than PCRE does, and without an error.
    if has_any(&["[:", "\\Z", "\\v", "{,"]) {
        return None;
    }
    // In PCRE these classes hold only ASCII. Python's flag for that also limits which letters have a case.
    if has_any(&["\\w", "\\W", "\\d", "\\D", "\\s", "\\S", "\\b", "\\B"]) {
        if !pattern.is_ascii() && (flags.contains('i') || pattern.contains("(?")) {
            return None;
        }
        flags.push('a');
    }
    let flags = if flags.is_empty() { flags } else { format!("(?{flags})") };
    Some(holds(path, "searches", vec![Py::text(&(flags + pattern))]))
}
