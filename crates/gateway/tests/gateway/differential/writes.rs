//! Random writes. Where MongoDB would leave the outcome open, the command is narrowed until it does not.

use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
use dynaport_mql::{Filter, Scope, Update};
use dynaport_testkit::{Awkward, UpdateText};

use super::server::parsed;
use super::trial::{Selection, Trial};

/// Few enough for inserts to collide, and for the collection to stay small.
const IDS: usize = 24;

impl Trial<'_> {
    pub fn insert(&mut self) {
        let mut documents = String::new();
        for _ in 0..=self.awkward.below(4) {
            let id = Awkward::id(self.awkward.below(IDS));
            documents += &match self.awkward.below(10) {
                0 => format!("{{z: 1, _id: {id},}}, "),
                _ => format!("{}, ", self.awkward.document(&id)),
            };
        }
        let ordered = self.awkward.chance(0.5);
        self.write(&format!("insert: 'c', documents: [{documents}], ordered: {ordered}"));
    }

    /// One that is stored in parts.
    pub fn insert_large(&mut self) {
        let (id, body) = (Awkward::id(self.awkward.below(IDS)), self.awkward.body());
        self.write(&format!(
            "insert: 'c', documents: [{{_id: {id}, large: '{}', {body}}}]",
            "e".repeat(420_000)
        ));
    }

    pub fn update(&mut self) {
        let is_multi = self.awkward.chance(0.35);
        let (mut selection, update, upserts) = self.change(is_multi);
        let command = |selection: &Selection| {
            let (Selection { clauses, options, variables }, UpdateText { update, array_filters, .. }) =
                (selection, &update);
            format!(
                "update: 'c', updates: [{{q: {{{clauses}}}, u: {update}, arrayFilters: [{array_filters}], \
                 {options} upsert: {upserts}, multi: {is_multi}}}], let: {variables}"
            )
        };
        if is_multi {
            let in_natural_order = self.mongod.run("find: 'c'").documents;
            let theirs = self.mongod.run(&command(&selection));
            if !theirs.has_failed() {
                return self.follow_write(&command(&selection), &theirs);
            }
            // Which documents came before the one that failed is open.
            self.restore_mongod(&in_natural_order);
        }
        self.narrow_to_one(&mut selection);
        self.write(&command(&selection));
    }

    /// Several statements, each about one `_id`.
    pub fn update_batch(&mut self) {
        let statements = self.awkward.list(2..=4, |awkward| {
            let (id, UpdateText { update, array_filters, .. }) =
                (Awkward::id(awkward.below(IDS)), awkward.update());
            format!(
                "{{q: {{_id: {id}}}, u: {update}, arrayFilters: [{array_filters}], upsert: {}}}",
                awkward.chance(0.5)
            )
        });
        let (ordered, variables) = (self.awkward.chance(0.5), self.awkward.variables());
        self.write(&format!("update: 'c', updates: [{statements}], ordered: {ordered}, let: {variables}"));
    }

    pub fn find_and_modify(&mut self) {
        let (selection, UpdateText { update, array_filters, .. }, upserts) = self.change(false);
        let is_given = !array_filters.is_empty() || self.awkward.chance(0.05);
        let array_filters =
            if is_given { format!("arrayFilters: [{array_filters}], ") } else { String::new() };
        let action = match self.awkward.below(8) {
            0 => "remove: true".into(),
            way => format!("update: {update}, {array_filters} upsert: {upserts}, new: {}", way > 3),
        };
        let fields = if self.awkward.chance(0.25) { self.awkward.projection() } else { "{}".into() };
        let sort = self.total_sort(&selection);
        let Selection { clauses, options, variables } = selection;
        self.write(&format!(
            "findAndModify: 'c', query: {{{clauses}}}, sort: {{{sort}}}, {action}, fields: {fields}, {options} \
             let: {variables}"
        ));
    }

    pub fn delete(&mut self) {
        let (mut selection, limit) = (self.selection(), self.awkward.pick(&[0, 1, 1]));
        if limit == 1 {
            self.narrow_to_one(&mut selection);
        }
        let Selection { clauses, options, variables } = selection;
        self.write(&format!(
            "delete: 'c', deletes: [{{q: {{{clauses}}}, {options} limit: {limit}}}], let: {variables}"
        ));
    }

    /// A filter, an update, and whether it upserts. An upsert always names its `_id`. An update of many
    /// documents leaves unique fields alone, since whether two can trade values depends on their order.
    fn change(&mut self, is_multi: bool) -> (Selection, UpdateText, bool) {
        let (mut selection, id) = (self.selection(), Awkward::id(self.awkward.below(IDS)));
        let upserts = self.awkward.chance(0.2)
            && !selection.clauses.contains("_id")
            && !Awkward::may_be_void(&selection.clauses);
        let names_id = upserts && self.awkward.chance(0.5);
        let mut update = loop {
            let update = match self.awkward.below(8) {
                _ if upserts && !names_id => self.awkward.update_operators(self.spared(is_multi), Some(&id)),
                0 => UpdateText { update: self.awkward.update_pipeline(), ..UpdateText::default() },
                1 => self.plain_update(),
                _ if is_multi => self.awkward.update_operators(self.design.unique, None),
                _ => self.awkward.update(),
            };
            // A mistake about `_id` could take the place of the one that is named.
            if !upserts || names_id || update.update.contains(&format!("'_id': {id}, ")) {
                break update;
            }
        };
        selection.clauses += &update.clauses;
        if names_id {
            selection.clauses += &format!("_id: {id}, ");
        }
        if upserts && leaves_upsert_open(&selection, names_id) {
            let fields = "k: '$k', t: '$t', u: '$u', m: '$m', n: '$n', s: '$s'";
            let in_order = format!("[{{$replaceWith: {{_id: {{$ifNull: ['$_id', {id}]}}, {fields}}}}}]");
            update = UpdateText { update: in_order, ..UpdateText::default() };
        }
        (selection, update, upserts)
    }

    fn spared(&self, is_multi: bool) -> &'static [&'static str] {
        if is_multi { self.design.unique } else { &[] }
    }

    /// Of the kind that the store may write in place, without reading.
    fn plain_update(&mut self) -> UpdateText {
        let update = match self.awkward.below(3) {
            0 => format!(
                "{{$inc: {{n: {}}}}}",
                self.awkward.pick(&["1", "-1", "0", "2147483647", "NumberLong(1)"])
            ),
            1 => format!("{{$set: {{s: {}}}}}", self.awkward.element_at("s")),
            _ => format!("{{$set: {{n: {}}}}}", self.awkward.number()),
        };
        UpdateText { update, ..UpdateText::default() }
    }

    /// MongoDB does not say which match a write to one document takes.
    fn narrow_to_one(&mut self, selection: &mut Selection) {
        let mut others = self.selected(selection, "_id: 1");
        if !others.is_empty() {
            others.swap_remove(self.awkward.below(others.len()));
        }
        selection.exclude(&others);
    }

    fn restore_mongod(&mut self, documents: &[DocBuf]) {
        self.mongod.run("delete: 'c', deletes: [{q: {}, limit: 0}]");
        let documents = OwnedValue::array(documents.iter().map(|doc| doc.as_doc().into()));
        let answer = self
            .mongod
            .answer(Builder::new().with("insert", "c").with("documents", documents).finish().as_doc());
        assert!(!answer.has_failed(), "{answer:?}");
    }
}

/// mongod takes an upsert's fields from the filter in an order that differs from run to run. From a filter
/// that can match nothing it takes none, and makes up an `_id`.
fn leaves_upsert_open(selection: &Selection, names_id: bool) -> bool {
    fn branches(doc: Doc<'_>) -> bool {
        let fields = Vec::from_iter(doc.fields().filter(|(name, _)| *name != b"_id"));
        fields.len() > 1 || fields.iter().any(|(_, value)| value.as_document().is_some_and(branches))
    }
    let (scope, made_up) = (Scope { collation: selection.collation(), ..Scope::default() }, [0; 12]);
    let nothing = Update::parse(parsed("{$set: {}}").as_doc().into(), None, &scope).unwrap();
    let filter = Filter::parse_for_upsert(parsed(&selection.filter()).as_doc(), &scope);
    filter.and_then(|filter| nothing.upsert(filter.matcher(), made_up)).is_ok_and(|seed| {
        branches(seed.as_doc()) || (names_id && seed.get("_id").unwrap().as_bytes() == made_up)
    })
}
