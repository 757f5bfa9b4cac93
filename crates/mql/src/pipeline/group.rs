//! `$group`.

use std::sync::Arc;

use super::stage::parse_sort;
use crate::script::Script;

use crate::expression::accumulator::{Accumulator, End, Selection};
use crate::expression::build::Object;
use crate::expression::{BY_ARRIVAL, BY_VALUE, Datum, NamedArguments, OPTIONAL, Percentiles, Result, fail};
use crate::raw::{Doc, DocBuf, OwnedValue, Value};

use crate::{Code, Collation, Error, Expression, Scope, Sort};

#[rustfmt::skip]
pub const ACCUMULATORS: &[&str] = &[
    "$accumulator", "$addToSet", "$avg", "$bottom", "$bottomN", "$count", "$first", "$firstN", "$last", "$lastN", "$max", "$maxN",
    "$median", "$mergeObjects", "$min", "$minN", "$percentile", "$push", "$stdDevPop", "$stdDevSamp", "$sum", "$top", "$topN",
];

#[derive(Debug)]
pub struct Group {
    /// `$group`, or the shorthand that it stands for.
    pub(super) name: &'static str,
    key: GroupKey,
    fields: Vec<(Vec<u8>, GroupField)>,
    collation: Collation,
}

#[derive(Debug)]
enum GroupKey {
    Whole(Expression),
    /// In a key of exactly one field, MongoDB puts null for what is missing.
    OneField(Vec<u8>, Expression),
}

#[derive(Debug)]
pub struct GroupField {
    input: Expression,
    start: InitialState,
    /// The `sortBy` of `$top` and `$bottom`.
    order: Option<Sort>,
}

#[derive(Debug)]
enum InitialState {
    Plain(Accumulator),
    /// `n` may depend on the group's key.
    Selecting(End, Expression),
    /// So may the arguments of `init`.
    Scripted(Arc<Script>, Expression),
}

impl Group {
    pub fn parse(spec: Doc<'_>, scope: &Scope) -> Result<Self> {
        let (mut key, mut fields) = (None, Vec::<(Vec<u8>, GroupField)>::new());
        for (name, value) in spec.fields() {
            if name != b"_id" {
                fields.push((name.into(), GroupField::parse(&String::from_utf8_lossy(name), value, scope)?));
            } else if key.replace(GroupKey::parse(value, scope)?).is_some() {
                fail!(15948, "a group's _id may only be specified once");
            }
        }
        let Some(key) = key else { fail!(15955, "a group specification must include an _id") };
        Ok(Self { name: "$group", key, fields, collation: scope.collation.clone() })
    }

    /// If not, only the number of documents matters.
    pub fn reads_documents(&self) -> bool {
        let (GroupKey::Whole(key) | GroupKey::OneField(_, key)) = &self.key;
        key.reads_document()
            || self.fields.iter().any(|(_, field)| field.input.reads_document() || field.order.is_some())
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Whether it makes one group, whose fields are each the number of documents.
    pub fn only_counts(&self) -> bool {
        let (GroupKey::Whole(key) | GroupKey::OneField(_, key)) = &self.key;
        key.constant().is_some() && self.fields.iter().all(|(_, field)| field.is_count())
    }

    /// The result of a group that [only counts](Self::only_counts), for so many documents.
    pub fn of_count(&self, count: u64) -> Result<Option<DocBuf>> {
        if count == 0 {
            return Ok(None);
        }
        // A sum of ones stays an int32 while it fits.
        let count = i32::try_from(count).map_or(OwnedValue::from(count.cast_signed()), OwnedValue::from);
        let mut group = Object::default();
        group.push("_id", OwnedValue::from(self.key.of(Doc::EMPTY)?.or_null()))?;
        for (name, _) in &self.fields {
            group.push(name, count.clone())?;
        }
        group.finish().map(Some)
    }

    /// Whether its result can depend on the order of its input.
    pub fn depends_on_order(&self) -> bool {
        self.fields.iter().any(|(_, field)| field.depends_on_order())
    }

    pub(super) fn collation(&self) -> &Collation {
        &self.collation
    }

    pub(super) fn key_of(&self, doc: Doc<'_>) -> Result<OwnedValue> {
        Ok(self.key.of(doc)?.or_null().into())
    }

    /// The accumulators of a group that has no documents yet.
    pub(super) fn start(&self, key: Value<'_>) -> Result<Vec<Accumulator>> {
        self.fields.iter().map(|(_, field)| field.start(&key.into(), &self.collation)).collect()
    }

    pub(super) fn add(&self, doc: Doc<'_>, accumulators: &mut [Accumulator]) -> Result<()> {
        self.fields
            .iter()
            .zip(accumulators)
            .try_for_each(|((_, field), accumulator)| field.add(doc, accumulator))
    }

    pub(super) fn finish(&self, key: OwnedValue, accumulators: Vec<Accumulator>) -> Result<DocBuf> {
        let mut group = Object::default();
        group.push("_id", key)?;
        for ((name, _), accumulator) in self.fields.iter().zip(accumulators) {
            group.push(name, accumulator.finish()?)?;
        }
        group.finish()
    }
}

impl GroupKey {
    fn parse(value: Value<'_>, scope: &Scope) -> Result<Self> {
        let fields = value.as_document().unwrap_or(Doc::EMPTY).fields();
        let fields = Vec::from_iter(fields.take_while(|(name, _)| !name.starts_with(b"$")));
        if fields.iter().any(|&(_, value)| {
            Datum::from(value).number().is_some() || value.kind() == crate::raw::Kind::Bool
        }) {
            fail!(17390, "$group does not support inclusion-style expressions");
        }
        let whole = Expression::parse(value, scope)?;
        Ok(match fields[..] {
            [(name, value)] => Self::OneField(name.into(), Expression::parse(value, scope)?),
            _ => Self::Whole(whole),
        })
    }

    fn of<'a>(&'a self, doc: Doc<'a>) -> Result<Datum<'a>> {
        match self {
            Self::Whole(key) => key.evaluate(doc),
            Self::OneField(name, key) => {
                crate::expression::build::object([(&name[..], key.evaluate(doc)?.or_null())])
            }
        }
    }
}

impl GroupField {
    pub(super) fn depends_on_order(&self) -> bool {
        self.order.is_some()
            || match &self.start {
                InitialState::Plain(accumulator) => accumulator.depends_on_order(),
                InitialState::Scripted(..) => true,
                InitialState::Selecting(end, _) => matches!(end, End::First | End::Last),
            }
    }

    pub(super) fn parse(name: &str, spec: Value<'_>, scope: &Scope) -> Result<Self> {
        let spec = spec.as_document().unwrap_or(Doc::EMPTY);
        let Some((operator @ [b'$', ..], argument)) = spec.fields().next() else {
            fail!(40234, "The field '{name}' must be an accumulator object");
        };
        let operator = &*String::from_utf8_lossy(operator);
        if name.contains('.') {
            fail!(40235, "The field name '{name}' cannot contain '.'");
        } else if name.starts_with('$') {
            fail!(40236, "The field name '{name}' cannot be an operator name");
        } else if spec.fields().count() > 1 {
            fail!(40238, "The field '{name}' must specify one accumulator");
        } else if argument.as_array().is_some() {
            fail!(40237, "The {operator} accumulator is a unary operator");
        }
        let plain = |operator, input| {
            let start = Accumulator::named(operator, &scope.collation).map(InitialState::Plain);
            let start = start
                .ok_or_else(|| Error::new(Code(15952), format!("unknown group operator '{operator}'")))?;
            Ok(Self { input: Expression::parse(input, scope)?, start, order: None })
        };
        let selecting =
            |end, named: &NamedArguments| Self::parse_selecting(end, &named.read(operator, argument)?, scope);
        const ONE: NamedArguments =
            NamedArguments::new(5788001, 5788002, &[("", 0), ("output", 5788004), ("sortBy", 5788005)]);
        const MANY: NamedArguments = NamedArguments::new(
            5788001,
            5788002,
            &[("n", 5788003), ("output", 5788004), ("sortBy", 5788005)],
        );
        match operator {
            "$count" if argument == Doc::EMPTY.into() => plain("$sum", OwnedValue::from(1).as_value()),
            "$count" => fail!(Code::TypeMismatch, "$count takes no arguments, i.e. $count:{{}}"),
            "$firstN" => selecting(End::First, &BY_ARRIVAL),
            "$lastN" => selecting(End::Last, &BY_ARRIVAL),
            "$minN" => selecting(End::Least, &BY_VALUE),
            "$maxN" => selecting(End::Greatest, &BY_VALUE),
            "$top" => selecting(End::Least, &ONE),
            "$topN" => selecting(End::Least, &MANY),
            "$bottom" => selecting(End::Greatest, &ONE),
            "$bottomN" => selecting(End::Greatest, &MANY),
            "$median" | "$percentile" => {
                let (input, fractions) = Percentiles::arguments(operator, argument)?;
                let fractions = fractions.map(|list| Expression::parse(list, scope)).transpose()?;
                let start =
                    Accumulator::ranking(Percentiles::new(fractions.as_ref().map(Expression::constant))?);
                Ok(Self {
                    input: Expression::parse(input, scope)?,
                    start: InitialState::Plain(start),
                    order: None,
                })
            }
            "$accumulator" => {
                #[rustfmt::skip]
                const SCRIPTS: NamedArguments = NamedArguments::new(4544700, 4544706, &[
                    ("init", 4544707), ("accumulate", 4544708), ("finalize", OPTIONAL), ("merge", 4544709),
                    ("accumulateArgs", 4544710), ("initArgs", OPTIONAL), ("lang", OPTIONAL),
                ]);
                let (given, none) = (SCRIPTS.read(operator, argument)?, OwnedValue::array([]));
                let script = Script::new(
                    "accumulator",
                    &Vec::from_iter(given[..3].iter().flatten().copied()),
                    4544702,
                    scope,
                )?;
                let [input, first] =
                    [4, 5].map(|at| Expression::parse(given[at].unwrap_or(none.as_value()), scope));
                Ok(Self { input: input?, start: InitialState::Scripted(script.into(), first?), order: None })
            }
            _ => plain(operator, argument),
        }
    }

    /// `given` is `n`, the input and perhaps the order.
    fn parse_selecting(end: End, given: &[Option<Value<'_>>], scope: &Scope) -> Result<Self> {
        let start = match given[0].map(|n| Expression::parse(n, scope)).transpose()? {
            Some(n) => {
                n.constant().map(|n| Selection::of(end, &n, &scope.collation)).transpose()?;
                InitialState::Selecting(end, n)
            }
            None => InitialState::Plain(Accumulator::selecting(Selection {
                end,
                count: None,
                collation: scope.collation.clone(),
            })),
        };
        let order = match given.get(2).copied().flatten().map(Value::as_document) {
            Some(Some(order)) => Some(parse_sort(order, scope)?),
            Some(None) => fail!(10065, "'sortBy' must be an object"),
            None => None,
        };
        Ok(Self { input: Expression::parse(given[1].unwrap_or(Value::NULL), scope)?, start, order })
    }

    /// Whether it is `{$sum: 1}`.
    fn is_count(&self) -> bool {
        let one = OwnedValue::from(1);
        matches!(&self.start, InitialState::Plain(accumulator) if accumulator.is_sum())
            && self.input.constant().is_some_and(|step| step.get() == Some(one.as_value()))
    }

    pub(super) fn start(&self, key: &Datum<'_>, collation: &Collation) -> Result<Accumulator> {
        Ok(match &self.start {
            InitialState::Plain(accumulator) => accumulator.clone(),
            InitialState::Scripted(script, first) => Accumulator::scripted(
                script.clone(),
                first.evaluate(key.document().unwrap_or(Doc::EMPTY))?.or_null().into(),
            ),
            InitialState::Selecting(end, n) => Accumulator::selecting(Selection::of(
                *end,
                &n.evaluate(key.document().unwrap_or(Doc::EMPTY))?,
                collation,
            )?),
        })
    }

    pub(super) fn add(&self, doc: Doc<'_>, accumulator: &mut Accumulator) -> Result<()> {
        let value = self.input.evaluate(doc)?;
        match &self.order {
            Some(order) => order.key(doc).map(|key| accumulator.add_ranked(key, &value)),
            None => accumulator.add(&value),
        }
    }
}
