//! A plan as commented TOML.

use std::collections::HashMap;
use std::fmt::Write;

use dynaport_layout::FORMAT_VERSION;
use dynaport_layout::plan::{Capacity, CollectionPlan, IndexPlan, KeyPart, Plan, Sizing, Storage};
use serde::Serialize;

use crate::analysis::{Analysis, CollectionAnalysis};
use crate::review::UNCHECKED_ID;
use crate::words::quoted;

/// With the analysis, the plan also gives its reasons, and what it assumes of the data.
pub fn render(plan: &Plan, analysis: Option<&Analysis>) -> String {
    let mut page = TomlWriter(format!("#\n{}\n", include_str!("guide.toml")));
    page.set("format", &FORMAT_VERSION);
    analysis.iter().for_each(|analysis| page.blockers(analysis));
    let analysed = analysis.into_iter().flat_map(|analysis| &analysis.collections);
    let analysed: HashMap<_, _> = analysed.map(|collection| (&collection.namespace, collection)).collect();
    for collection in &plan.collections {
        page.collection(collection, analysed.get(&collection.namespace).copied());
    }
    for view in &plan.views {
        page.section("view");
        page.set("namespace", &view.namespace);
        page.set("options", &view.options);
    }
    page.0
}

struct TomlWriter(String);

impl TomlWriter {
    /// Blockers about the plan itself are only comments, because they are found again whenever it is read.
    fn blockers(&mut self, Analysis { blockers, refused_queries, .. }: &Analysis) {
        let is_query = |text: &String| refused_queries.iter().any(|query| query.to_string() == *text);
        for problem in blockers.iter().filter(|text| !is_query(text)) {
            self.0.push('\n');
            self.comment(&format!("Blocker: {problem}"));
        }
        for blocker in refused_queries {
            self.section("blocker");
            self.set("name", &blocker.name);
            self.set("namespace", &blocker.namespace);
            self.set("reason", &blocker.reason);
            self.set("accepted", &blocker.accepted);
        }
    }

    fn collection(&mut self, plan: &CollectionPlan, analysis: Option<&CollectionAnalysis>) {
        self.0.push('\n');
        self.section("collection");
        self.set("namespace", &plan.namespace);
        self.set("table", &plan.table);
        plan.options.iter().for_each(|options| self.set("options", options));
        if let Some(analysis) = analysis {
            analysis.reasons.iter().for_each(|reason| self.comment(reason));
            self.growth(analysis);
        }
        self.key("partition_key", &plan.partition_key);
        self.key("sort_key", &plan.sort_key);
        if !plan.index_id {
            self.comment(UNCHECKED_ID);
            self.set("index_id", &false);
        }
        for (name, is_set) in [("index_insertion", plan.index_insertion), ("eventual", plan.eventual)] {
            if is_set {
                self.set(name, &true);
            }
        }
        plan.sizing.iter().for_each(|sizing| self.sizing(sizing));
        for index in &plan.indexes {
            let mut analysed = analysis.iter().flat_map(|analysis| &analysis.indexes);
            self.index(index, analysed.find(|other| other.name == index.name).map(|other| &*other.note));
        }
        for counter in &plan.counters {
            self.section("collection.counter");
            self.set("fields", &counter.fields);
            self.set("shards", &counter.shards);
        }
    }

    /// What more data is assumed to do to the fields of the partition key.
    fn growth(&mut self, analysis: &CollectionAnalysis) {
        let in_key = analysis
            .fields
            .iter()
            .filter(|field| field.path != "_id" && analysis.design.partition_key.contains(&field.path));
        let (growing, fixed): (Vec<_>, Vec<_>) = in_key.partition(|field| field.is_growing);
        for (fields, what) in [(growing, "new values"), (fixed, "no new values")] {
            if !fields.is_empty() {
                self.comment(&format!(
                    "More data is assumed to bring {what} of {}",
                    quoted(fields.iter().map(|field| &field.path), "and")
                ));
            }
        }
    }

    fn sizing(&mut self, sizing: &Sizing) {
        self.set("sizing.item_bytes", &sizing.item_bytes);
        for (name, capacity) in [("sizing.table", sizing.table), ("sizing.side_table", sizing.side_table)] {
            if capacity != Capacity::default() {
                self.set(name, &capacity);
            }
        }
        if !sizing.gsi.is_empty() {
            self.set("sizing.gsi", &sizing.gsi);
        }
        if !sizing.observed.is_empty() {
            self.set("sizing.observed", &sizing.observed);
        }
    }

    fn index(&mut self, plan: &IndexPlan, note: Option<&str>) {
        self.section("collection.index");
        self.set("name", &plan.name);
        self.set("definition", &plan.definition);
        match (plan.definition.spec(), note) {
            (Err(cause), _) => self.comment(&cause.to_string()),
            (_, Some(note)) => self.comment(note),
            _ => {}
        }
        self.set("storage", &plan.storage);
        let has_keys = !matches!(plan.storage, Storage::Key | Storage::None);
        for (name, parts) in [("partition_key", &plan.partition_key), ("sort_key", &plan.sort_key)] {
            if !parts.is_empty() || (has_keys && plan.storage != Storage::Lsi) {
                self.key(name, parts);
            }
        }
        plan.projection.iter().for_each(|projection| self.set("projection", projection));
        plan.omit.iter().for_each(|omit| self.set("omit", omit));
        plan.checked.iter().for_each(|checked| self.set("checked", checked));
        if !plan.scalar.is_empty() {
            self.set("scalar", &plan.scalar);
        }
        for (name, is_set) in [("eventual", plan.eventual), ("proposed", plan.proposed)] {
            if is_set {
                self.set(name, &true);
            }
        }
    }

    fn key(&mut self, name: &str, parts: &[KeyPart]) {
        let spell = |part: &KeyPart| match part {
            KeyPart::Field { field, bucket: None, descending: false } => toml::Value::from(field.as_str()),
            part => to_toml(part),
        };
        self.set(name, &parts.iter().map(spell).collect::<Vec<_>>());
    }

    fn section(&mut self, name: &str) {
        let _ = writeln!(self.0, "\n[[{name}]]");
    }

    fn set(&mut self, name: &str, value: &impl Serialize) {
        let _ = writeln!(self.0, "{name} = {}", to_toml(value));
    }

    /// The text may quote a user's field, and a line break in that would end the comment.
    fn comment(&mut self, text: &str) {
        let _ = writeln!(self.0, "# {}.", text.trim_end_matches('.').replace(char::is_control, " "));
    }
}

fn to_toml(value: &impl Serialize) -> toml::Value {
    toml::Value::try_from(value).expect("TOML can hold every part of a plan")
}
