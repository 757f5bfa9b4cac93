//! Updates, upserts and inserts.

use dynaport_mql::options::is_true;
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, Value, View};
use dynaport_mql::{Error, Filter, Matcher, Scope, Update, json, prepare_insert};
use dynaport_testkit::{Awkward, Differences, UpdateText, seeds};

use super::{Context, Oracle, awkward, parsed};

struct Case {
    /// Without one, the update is an upsert.
    document: Option<String>,
    filter: String,
    update: UpdateText,
    context: Context,
}

impl Case {
    /// Compares the one document afterwards, and whether it counts as modified.
    fn check(&self, oracle: &mut Oracle, differences: &mut Differences) {
        let Self { document, filter, update: UpdateText { update, array_filters, .. }, context } = self;
        let statement = format!(
            "q: {filter}, u: {update}, arrayFilters: [{array_filters}], upsert: {}, collation: {}",
            document.is_none(),
            context.collation
        );
        let command = format!("update: 'c', updates: [{{{statement}}}], let: {}", context.variables);
        oracle.load(document.as_slice()).unwrap();
        let theirs = oracle.run(&command).map(|reply| {
            (oracle.find("filter: {}").unwrap().remove(0), reply.get("nModified").is_some_and(is_true))
        });
        let id = theirs.iter().filter_map(|(doc, _)| doc.get("_id")).find(|id| id.kind() == Kind::ObjectId);
        let new_id = id.map_or([0; 12], |id| id.as_bytes().try_into().unwrap());
        let [theirs, ours] =
            [theirs, self.ours(new_id).map_err(|error| error.code)].map(|answer| match answer {
                Ok((doc, is_modified)) if self.is_order_open() => Ok((by_name(doc.as_doc()), is_modified)),
                answer => answer,
            });
        differences.compare(&theirs, &ours, || format!("{command}\n  on {document:?}"));
    }

    /// mongod takes an upsert's fields from the filter in an order that differs from run to run.
    fn is_order_open(&self) -> bool {
        self.document.is_none() && self.filter.matches(':').count() > 1
    }

    fn ours(&self, new_id: [u8; 12]) -> Result<(DocBuf, bool), Error> {
        let (scope, filter) = (self.context.scope(), parsed(&self.filter));
        let update = json::parse_value(&self.update.update).unwrap();
        let array_filters = json::parse_value(&format!("[{}]", self.update.array_filters)).unwrap();
        let update = Update::parse(update.as_value(), array_filters.as_value().as_array(), &scope)?;
        let Some(before) = self.document.as_deref().map(parsed) else {
            return Ok((
                update.upsert(Filter::parse_for_upsert(filter.as_doc(), &scope)?.matcher(), new_id)?,
                false,
            ));
        };
        let matcher = Matcher::parse(filter.as_doc(), &scope)?;
        if !matcher.matches(before.as_doc())? {
            return Ok((before, false));
        }
        let after = update.apply(before.as_doc(), &matcher)?;
        let is_modified = after != before || update.rewrites(before.as_doc(), &matcher)?;
        Ok((after, is_modified))
    }
}

fn by_name(doc: Doc<'_>) -> DocBuf {
    let mut fields = Vec::from_iter(doc.fields());
    fields.sort_by_key(|(name, _)| (*name != b"_id", *name));
    let add = |sorted: Builder, (name, value): (_, Value<'_>)| match value.as_document() {
        Some(inner) => sorted.with(name, by_name(inner)),
        None => sorted.with(name, value),
    };
    fields.into_iter().fold(Builder::new(), add).finish()
}

fn check(cases: impl Iterator<Item = Case>) {
    let (mut oracle, mut differences) = (Oracle::start(), Differences::default());
    // An update is parsed only once there is a collection.
    oracle.run("create: 'c'").unwrap();
    cases.for_each(|case| case.check(&mut oracle, &mut differences));
    differences.assert_none();
}

fn random(count: usize, case: fn(&mut Awkward) -> Case) -> impl Iterator<Item = Case> {
    seeds().map(awkward).flat_map(move |mut awkward| (0..count).map(move |_| case(&mut awkward)))
}

#[test]
fn updates_give_mongods_bytes() {
    check(random(1200, |awkward| {
        let (update, context) = (awkward.update(), Context::random(awkward));
        let more = if awkward.chance(0.2) { format!("$and: [{}]", awkward.filter()) } else { String::new() };
        let filter = format!("{{{} {more}}}", update.clauses);
        // An update that matches nothing shows little.
        let matcher = Matcher::parse(parsed(&filter).as_doc(), &context.scope()).unwrap_or_default();
        let mut documents = (0..10).map(|_| awkward.document("1"));
        let found = documents.find(|text| matcher.matches(parsed(text).as_doc()) == Ok(true));
        Case { document: found.or_else(|| Some(awkward.document("1"))), filter, update, context }
    }));
}

#[test]
fn upserts_start_from_what_mongod_takes_from_the_filter() {
    check(random(600, |awkward| {
        let path = awkward.path();
        let equality = format!("'{path}': {}", awkward.key_test(path));
        let filter = match awkward.below(3) {
            0 => awkward.filter(),
            1 => format!("{{{equality}}}"),
            _ => format!("{{{equality}, $and: [{}]}}", awkward.filter()),
        };
        let filter = if Awkward::may_be_void(&filter) { "{}".into() } else { filter };
        Case { document: None, filter, update: awkward.update(), context: Context::random(awkward) }
    }));
}

/// A document (none for an upsert), a filter and an update that chance would seldom bring together.
#[rustfmt::skip]
const CORNERS: &[(&str, &str, &str)] = &[
    ("{_id: 1}", "{}", "{$set: {_id: 1}}"),
    ("{_id: 1}", "{}", "{$set: {_id: 1.0}}"),
    ("{_id: 1}", "{}", "{$set: {_id: 2}}"),
    ("{_id: 1}", "{}", "{$set: {_id: [1]}}"),
    ("{_id: 1}", "{}", "{$inc: {_id: 0.0}}"),
    ("{_id: 1}", "{}", "{$unset: {_id: 1}}"),
    ("{_id: 1}", "{}", "{$pop: {'$[]': 1}}"),
    ("{_id: 1}", "{}", "{$pop: {'$[]': 'e'}}"),
    ("{_id: 1}", "{}", "{$pop: {'$': 'e'}}"),
    ("{_id: 1}", "{}", "{$rename: {a: '$[]'}}"),
    ("{_id: 1, a: 1}", "{}", "{$rename: {a: '_id'}}"),
    ("{_id: 1}", "{}", "{$rename: {_id: 'a'}}"),
    ("{_id: {x: 1}}", "{}", "{$set: {'_id.x': 1.0}}"),
    ("{_id: {x: 1}}", "{}", "{$set: {'_id.y': 1}}"),
    ("{_id: 1}", "{}", "{_id: 1.0, a: 1}"),
    ("{_id: 1}", "{}", "{a: 1, _id: 1}"),
    ("{_id: 1}", "{}", "{_id: 2}"),
    ("{_id: 1}", "{}", "{_id: [1]}"),
    ("{_id: 1, a: 1}", "{}", "{}"),
    ("{_id: 1, a: 1}", "{}", "[]"),
    ("{_id: 1}", "{}", "{$set: {}}"),
    ("{_id: 1}", "{}", "{$set: 1}"),
    ("{_id: 1}", "{}", "{a: 1, $set: {b: 1}}"),
    ("{_id: 1}", "{}", "{$set: {b: 1}, a: 1}"),
    ("{_id: 1}", "{}", "{$set: {b: 1}, $set: {a: 1}}"),
    ("{_id: 1}", "{}", "{'a.b': 1, c: {$d: 1}}"),
    ("{_id: 1}", "{}", "{$set: {a: {$b: 1, 'c.d': 1, '': 1}}}"),
    ("{_id: 1}", "{}", "{$set: {a: Timestamp(0, 0)}}"),
    ("{_id: 1, x: 5}", "{}", "{x: 5}"),
    ("{_id: 1, x: 5}", "{}", "{x: 5, _id: 1}"),
    ("{_id: 1, x: 5}", "{}", "{_id: 1, x: 5}"),
    ("{_id: 1}", "{}", "{}"),
    ("{_id: 1, a: 1, b: 2}", "{}", "[{$set: {a: '$$REMOVE'}}, {$set: {a: 5}}]"),
    ("{_id: 1}", "{}", "[{$set: {a: {$cond: ['$_id', 1, {$add: ['text', 1]}]}}}]"),
    ("{_id: 1}", "{}", "[{$set: {a: {$and: [{$add: ['text', 1]}, false]}}}]"),
    ("{_id: 1}", "{}", "[{$set: {a: {$switch: {branches: [{case: false, then: 1}]}}}}]"),
    ("{_id: 1}", "{}", "[{$set: {a: {$max: [1.0, '$_id']}}}]"),
    ("{_id: 1}", "{}", "{$set: {b: 1, '10': 1, a: 1, '9': 1, B: 1, '09': 1}}"),
    ("{_id: 1, $a: 1}", "{}", "{$set: {b: 1}}"),
    ("{_id: 1, $a: 1}", "{}", "{$inc: {$a: 1}}"),
    ("{_id: 1, $a: 1}", "{}", "{$unset: {$a: 1}}"),
    ("{_id: 1, $a: {b: 1}}", "{}", "{$set: {'$a.b': 2}}"),
    ("{_id: 1, a: 1, b: 2, c: 3}", "{}", "{$rename: {c: 'a'}}"),
    ("{_id: 1, a: 1, b: 2, c: 3}", "{}", "{$rename: {a: 'c'}}"),
    ("{_id: 1, a: 1, b: 1}", "{}", "{$rename: {a: 'b'}}"),
    ("{_id: 1, a: 1, a: 2}", "{}", "{$inc: {a: 1}}"),
    ("{_id: 1, a: [1, 2]}", "{}", "{$set: {'a.01': 5}}"),
    ("{_id: 1, a: [1, 2]}", "{}", "{$set: {'a.-1': 5}}"),
    ("{_id: 1, a: [1, 2]}", "{}", "{$set: {'a.10': 5, 'a.9': 4}}"),
    ("{_id: 1, a: [1, 2]}", "{a: 2}", "{$set: {'a.1': 5, 'a.$': 4}}"),
    ("{_id: 1, a: [1, 2]}", "{}", "{$set: {'a.1': 5, 'a.$[]': 4}}"),
    ("{_id: 1, a: [1, 2], b: [3, 4]}", "{a: 2, b: 3}", "{$set: {'a.$': 0}}"),
    ("{_id: 1, a: [1, 2], b: [3, 4]}", "{b: 3, a: {$gt: 1}}", "{$set: {'a.$': 0}}"),
    ("{_id: 1, a: [1, 2]}", "{$or: [{a: 2}, {a: 5}]}", "{$set: {'a.$': 0}}"),
    ("{_id: 1, a: [1, 2]}", "{$or: [{a: 2}, {b: 5}]}", "{$set: {'a.$': 0}}"),
    ("{_id: 1, a: [undefined, null]}", "{}", "{$pull: {a: null}}"),
    ("{_id: 1, a: undefined}", "{a: null}", "{$set: {b: 1}}"),
    ("{_id: 1, a: {$symbol: 'e'}}", "{a: /e/}", "{$max: {a: 'e'}}"),
    ("{_id: 1, a: 2147483647}", "{}", "{$inc: {a: 1}}"),
    ("{_id: 1, a: {$ref: 'c', $id: 1}}", "{a: {$ref: 'c', $id: 1}}", "{$set: {'a.$id': 2}}"),
    ("{_id: 1, a: [{$ref: 'c', $id: 1}]}", "{a: {$elemMatch: {$id: 1}}}", "{$pull: {a: {$ref: 'c', $id: 1}}}"),
    ("{_id: 1}", "{}", "[{$set: {_id: 1.0}}]"),
    ("{_id: 1}", "{}", "[{$set: {_id: 2}}]"),
    ("{_id: 1, a: 1}", "{}", "[{$unset: '_id'}]"),
    ("{_id: 1, a: 1}", "{}", "[{$replaceWith: {a: '$a', _id: 1}}]"),
    ("{_id: 1}", "{}", "[{$replaceWith: {$literal: {$a: 1}}}]"),
    ("{_id: 1}", "{}", "[{$match: {}}]"),
    ("", "{_id: 1}", "{$set: {_id: 1.0}}"),
    ("", "{_id: 1}", "{$set: {_id: 2}}"),
    ("", "{_id: 1}", "{_id: 2}"),
    ("", "{_id: 1}", "{$unset: {_id: 1}}"),
    ("", "{_id: [1]}", "{$set: {a: 1}}"),
    ("", "{_id: {$eq: /e/}}", "{$set: {a: 1}}"),
    ("", "{'_id.x': 1}", "{$set: {a: 1}}"),
    ("", "{'_id.x': 1}", "{$set: {'_id.y': 1}}"),
    ("", "{'_id.x': 1}", "{a: 1}"),
    ("", "{a: 1}", "{$set: {_id: [1]}}"),
    ("", "{a: 1}", "{$set: {_id: {$x: 1}}}"),
    ("", "{a: 1}", "{b: 1, _id: 2}"),
    ("", "{a: 1}", "[{$set: {_id: '$a'}}]"),
    ("", "{a: 1}", "[{$set: {b: {$type: '$_id'}}}]"),
    ("", "{a: 1, 'a.b': 1}", "{$set: {c: 1}}"),
    ("", "{$and: [{a: 1}, {a: 1}]}", "{$set: {c: 1}}"),
    ("", "{$or: [{a: 1}, {a: 1}]}", "{$set: {c: 1}}"),
    ("", "{$or: [{a: 1, b: 1}, {a: 1, b: 2}]}", "{$set: {c: 1}}"),
    ("", "{$nor: [{a: {$ne: 1}}]}", "{$set: {c: 1}}"),
    ("", "{a: {$not: {$ne: 1}}}", "{$set: {c: 1}}"),
    ("", "{a: {$all: [1]}, b: {$in: [2]}}", "{$set: {c: 1}}"),
    ("", "{a: 1, b: {$elemMatch: {$in: []}}}", "{$set: {c: 1}}"),
    ("{_id: 1, a: NumberDecimal('0.00')}", "{}", "{$mul: {a: 0.5}}"),
    ("{_id: 1, a: NaN}", "{}", "{$inc: {a: 1}}"),
    ("{_id: 1, a: NumberDecimal('NaN')}", "{}", "{$mul: {a: 2}}"),
    ("{_id: 1, a: []}", "{}", "{$push: {a: {$each: [], $sort: -1, $slice: 1}}}"),
    ("{_id: 1, a: [null]}", "{}", "{$unset: {'a.0': 1}}"),
    ("{_id: 1, a: [1]}", "{}", "{$push: {a: {$each: [], $sort: 1}}}"),
    ("{_id: 1, a: [1]}", "{}", "{$push: {a: {$each: [2], $slice: 1}}}"),
    ("", "{a: {$all: [1, 2]}}", "{$set: {c: 1}}"),
    ("", "{b: 1, '10': 1, a: 1, '9': 1}", "{$set: {c: 1}}"),
    ("", "{'a.b': 1, 'a-': 1, 'a.0': 1}", "{$set: {c: 1}}"),
    ("", "{'a.$b': 1}", "{$set: {c: 1}}"),
    ("", "{'a.$': 1}", "{$set: {c: 1}}"),
    ("", "{'a..b': 1}", "{$set: {c: 1}}"),
    ("", "{'': 1}", "{$set: {c: 1}}"),
    ("", "{a: [1]}", "{$set: {'a.$[]': 2}}"),
    ("", "{a: [1]}", "{$set: {'a.$': 2}}"),
    ("", "{a: 1}", "{$rename: {a: 'b'}}"),
];

#[test]
fn corners_are_as_in_mongod() {
    check(CORNERS.iter().map(|&(document, filter, update)| Case {
        document: (!document.is_empty()).then(|| document.into()),
        filter: filter.into(),
        update: UpdateText { update: update.into(), ..UpdateText::default() },
        context: Context::plain(),
    }));
}

#[test]
fn current_date_is_the_time_of_the_command() {
    let scope = Scope { now: 5_250, ..Scope::default() };
    let operators = parsed("{$currentDate: {a: true, b: {$type: 'date'}, c: {$type: 'timestamp'}}}");
    let update = Update::parse(operators.as_doc().into(), None, &scope).unwrap();
    let after = update.apply(parsed("{_id: 1, b: 1}").as_doc(), &Matcher::default()).unwrap();
    let Some(View::Timestamp(bits)) = after.get("c").map(|stamp| stamp.view()) else { panic!("{after:?}") };
    let expected =
        format!("{{_id: 1, b: {{$date: 5250}}, a: {{$date: 5250}}, c: Timestamp(5, {})}}", bits as u32);
    assert_eq!(after, parsed(&expected));
}

#[rustfmt::skip]
const INSERTS: &[&str] = &[
    "{a: 1, _id: 1}", "{_id: null}", "{_id: [1]}", "{_id: /e/}", "{_id: undefined}", "{_id: {$a: 1}}",
    "{_id: {a: {$b: 1}}}", "{_id: {a: [1], 'b.c': /e/}}", "{_id: {$ref: 'c', $id: 1}}", "{_id: 1, _id: 2}",
    "{_id: 1, $a: 1, 'b.c': 1, '': 1}", "{_id: 1, a: 1, a: 2}", "{_id: Timestamp(0, 0)}",
    "{_id: 1, a: [Timestamp(0, 0)]}",
];

#[test]
fn inserts_are_checked_and_rearranged_as_in_mongod() {
    let (mut oracle, mut differences) = (Oracle::start(), Differences::default());
    let nested = |depth| format!("{{_id: 1, a: {}{}}}", "[".repeat(depth), "]".repeat(depth));
    for text in INSERTS.iter().map(ToString::to_string).chain([180, 181].map(nested)) {
        let theirs =
            oracle.load(std::slice::from_ref(&text)).map(|()| oracle.find("filter: {}").unwrap().remove(0));
        let ours = prepare_insert(parsed(&text).as_doc(), [0; 12], &Scope::default());
        differences.compare(&theirs, &ours.map_err(|error| error.code), || text);
    }
    differences.assert_none();
}
