//! Filters, sorts, projections and `distinct`.

use dynaport_mql::raw::{DocBuf, OwnedValue};
use dynaport_mql::{Distinct, Error, Matcher, Projection, Sort};
use dynaport_testkit::{Awkward, Differences, seeds};

use super::{Answer, Context, Oracle, awkward, parsed};

const DOCUMENTS: usize = 40;

/// mongod reads in the order of insertion under this hint, and says what the matcher alone would.
const SCAN: &str = "hint: {$natural: 1}";

/// Runs `case` so many times for each seed, on documents that mongod holds too.
fn on_documents(cases: usize, mut case: impl FnMut(&mut Awkward, &mut Trial)) {
    let mut trial = Trial {
        oracle: Oracle::start(),
        documents: Vec::new(),
        differences: Differences::default(),
        seed: 0,
    };
    for seed in seeds() {
        let mut awkward = awkward(seed);
        let texts = Vec::from_iter((0..DOCUMENTS).map(|number| awkward.document(&Awkward::id(number))));
        trial.oracle.load(&texts).unwrap();
        (trial.documents, trial.seed) = (texts.iter().map(|text| parsed(text)).collect(), seed);
        (0..cases).for_each(|_| case(&mut awkward, &mut trial));
    }
    trial.differences.assert_none();
}

struct Trial {
    oracle: Oracle,
    documents: Vec<DocBuf>,
    differences: Differences,
    seed: u64,
}

impl Trial {
    fn find(&mut self, filter: &str, sort: &str, projection: &str, context: &Context) {
        let Context { collation, variables } = context;
        let options = format!(
            "filter: {filter}, sort: {sort}, projection: {projection}, collation: {collation}, let: {variables}"
        );
        let theirs = self.oracle.find(&format!("{options}, {SCAN}"));
        let ours = self.our_find([filter, sort, projection].map(parsed), context).map_err(|error| error.code);
        let (theirs, ours) = from_first_difference(theirs, ours);
        self.differences.compare(&theirs, &ours, || format!("seed {}: {options}", self.seed));
    }

    fn our_find(
        &self,
        [filter, sort, projection]: [DocBuf; 3],
        context: &Context,
    ) -> Result<Vec<DocBuf>, Error> {
        let scope = context.scope();
        let matcher = Matcher::parse(filter.as_doc(), &scope)?;
        let sort = Sort::parse(sort.as_doc(), &scope)?;
        let projection = Projection::parse(projection.as_doc(), &scope)?.paired_with(&matcher)?;
        let mut found = Vec::new();
        for doc in self.documents.iter().map(DocBuf::as_doc) {
            if matcher.matches(doc)? {
                found.push((sort.key(doc)?, doc));
            }
        }
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        found.into_iter().map(|(_, doc)| projection.apply(doc, &matcher)).collect()
    }
}

/// One document of each answer is enough to show how they differ.
fn from_first_difference(
    theirs: Answer<Vec<DocBuf>>,
    ours: Answer<Vec<DocBuf>>,
) -> (Answer<Option<DocBuf>>, Answer<Option<DocBuf>>) {
    let both = theirs.iter().flatten().zip(ours.iter().flatten());
    let shared = both.take_while(|(theirs, ours)| theirs == ours).count();
    let next = |answer: Answer<Vec<DocBuf>>| answer.map(|docs| docs.into_iter().nth(shared));
    (next(theirs), next(ours))
}

#[test]
fn filters_match_what_they_do_in_mongod() {
    on_documents(1500, |awkward, trial| trial.find(&awkward.filter(), "{}", "{}", &Context::random(awkward)));
}

#[test]
fn sorts_give_mongods_order() {
    on_documents(300, |awkward, trial| {
        let sort = format!("{{{}, _id: {}}}", awkward.sort(), awkward.pick(&[1, -1]));
        trial.find("{}", &sort, "{}", &Context::random(awkward));
    });
}

#[test]
fn a_sort_fails_where_a_number_is_both_a_position_and_a_name() {
    let values =
        ["[{'0': 1}]", "[5, {'0': 1}]", "[{'1': 1}]", "[[{'0': 1}]]", "[{x: [{'0': 1}]}]", "{'0': [1]}"];
    on_documents(1, |_, trial| {
        for value in values {
            let texts = [format!("{{_id: 1, v: {value}}}"), "{_id: 2}".into()];
            trial.oracle.load(&texts).unwrap();
            trial.documents = texts.iter().map(|text| parsed(text)).collect();
            for path in ["v.0", "v.1", "v.0.0", "v.0.x", "v.x.0"] {
                trial.find("{}", &format!("{{'{path}': 1, _id: 1}}"), "{}", &Context::plain());
            }
        }
    });
}

#[test]
fn projections_give_mongods_bytes() {
    on_documents(400, |awkward, trial| {
        let context = Context::random(awkward);
        if awkward.chance(0.7) {
            return trial.find("{}", "{}", &awkward.projection(), &context);
        }
        let array = awkward.pick(&["a", "d"]);
        let filter = format!("{{{} $and: [{}]}}", awkward.element_clause(array), awkward.filter());
        trial.find(&filter, "{}", &format!("{{'{array}.$': 1}}"), &context);
    });
}

#[test]
fn distinct_gathers_mongods_values() {
    on_documents(150, |awkward, trial| {
        let (key, context) = (awkward.path(), Context::random(awkward));
        let command = format!("distinct: 'c', key: '{key}', collation: {}, {SCAN}", context.collation);
        let theirs = trial.oracle.run(&command).unwrap();
        let mut values = Distinct::new(key, &context.scope().collation).unwrap();
        trial.documents.iter().for_each(|doc| values.add(doc.as_doc()).unwrap());
        let ours = OwnedValue::array(values.finish().iter().map(OwnedValue::as_value));
        let [theirs, ours] = [theirs.get("values").unwrap(), ours.as_value()]
            .map(|list| DocBuf::from(list.as_array().unwrap()));
        trial.differences.compare(&theirs, &ours, || format!("seed {}: {command}", trial.seed));
    });
}

/// Keywords, each with operands that are right and a few that are not. `S` stands for a schema.
const KEYWORDS: &[&str] = &[
    "type: 'number'",
    "type: ['string', 'boolean', 'null']",
    "type: 'object'",
    "type: 'array'",
    "bsonType: 'int'",
    "bsonType: ['date', 'double', 'long']",
    "enum: [1, 'a', null, [1, 2], {y: 1, x: 1}]",
    "minimum: 1",
    "maximum: 2.5",
    "minimum: 1, exclusiveMinimum: true",
    "maximum: 2, exclusiveMaximum: true",
    "multipleOf: 2",
    "multipleOf: 0.5",
    "minLength: 2",
    "maxLength: 1",
    "pattern: '^a'",
    "required: ['x']",
    "required: ['n', 'a']",
    "minProperties: 2",
    "maxProperties: 6",
    "minItems: 2",
    "maxItems: 1",
    "uniqueItems: true",
    "title: 't'",
    "allOf: [S, S]",
    "anyOf: [S, S]",
    "oneOf: [S, S]",
    "not: S",
    "items: S",
    "items: [S], additionalItems: S",
    "items: [S, S], additionalItems: false",
    "properties: {x: S}, additionalProperties: false",
    "patternProperties: {'^[xn]': S}, additionalProperties: S",
    "dependencies: {x: ['y'], n: S}",
];
const WRONG_KEYWORDS: &[&str] = &[
    "type: 'integer'",
    "type: 'int'",
    "type: []",
    "type: 1",
    "bsonType: 'text'",
    "bsonType: ['int', 'int']",
    "type: 'null', bsonType: 'null'",
    "enum: []",
    "enum: [1, 1.0]",
    "enum: 1",
    "minimum: 'a'",
    "exclusiveMinimum: true",
    "multipleOf: 0",
    "minLength: -1",
    "maxItems: 1.5",
    "pattern: 1",
    "required: []",
    "required: [1]",
    "required: ['a', 'a']",
    "properties: []",
    "properties: {a: 1}",
    "additionalProperties: 1",
    "allOf: []",
    "not: 1",
    "items: 1",
    "uniqueItems: 1",
    "title: 1",
    "format: 'email'",
    "$ref: 'a'",
    "colour: 1",
    "dependencies: {a: []}",
];

fn schema(awkward: &mut Awkward, depth: usize) -> String {
    let keyword = if depth == 0 { "" } else { awkward.pick(KEYWORDS) };
    let mut pieces = keyword.split('S');
    let first = String::from(pieces.next().unwrap());
    format!("{{{}}}", pieces.fold(first, |text, piece| text + &schema(awkward, depth - 1) + piece))
}

#[test]
fn json_schemas() {
    let mut wrong = WRONG_KEYWORDS.iter().map(|keyword| format!("{{{keyword}}}"));
    on_documents(500, |awkward, trial| {
        let schema =
            wrong.next().unwrap_or_else(|| match awkward.pick(&["", "n", "s", "a", "m", "o", "d", "v"]) {
                "" => schema(awkward, 3),
                field => format!("{{properties: {{{field}: {}}}}}", schema(awkward, 3)),
            });
        trial.find(&format!("{{$jsonSchema: {schema}}}"), "{}", "{}", &Context::random(awkward));
    });
}
