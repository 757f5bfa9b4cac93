//! A plan as commented TOML.

use std::fmt::Write;

use dynaport_layout::FORMAT_VERSION;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Plan, Storage};
use serde::Serialize;

pub fn render(plan: &Plan) -> String {
    let mut page = Page(format!("#\n{}\n", include_str!("guide.toml")));
    page.set("format", &FORMAT_VERSION);
    plan.collections.iter().for_each(|collection| page.collection(collection));
    for view in &plan.views {
        page.section("view");
        page.set("namespace", &view.namespace);
        page.set("options", &view.options);
    }
    page.0
}

struct Page(String);

impl Page {
    fn collection(&mut self, plan: &CollectionPlan) {
        self.0.push('\n');
        self.section("collection");
        self.set("namespace", &plan.namespace);
        self.set("table", &plan.table);
        plan.options.iter().for_each(|options| self.set("options", options));
        self.key("partition_key", &plan.partition_key);
        self.key("sort_key", &plan.sort_key);
        if !plan.index_id {
            self.set("index_id", &false);
        }
        plan.indexes.iter().for_each(|index| self.index(index));
    }

    fn index(&mut self, plan: &IndexPlan) {
        self.section("collection.index");
        self.set("name", &plan.name);
        self.set("definition", &plan.definition);
        if let Ok((_, Err(cause))) = plan.parse_definition() {
            self.comment(&cause.to_string());
        }
        self.set("storage", &plan.storage);
        let has_keys = !matches!(plan.storage, Storage::Key | Storage::None);
        for (name, parts) in [("partition_key", &plan.partition_key), ("sort_key", &plan.sort_key)] {
            if has_keys || !parts.is_empty() {
                self.key(name, parts);
            }
        }
        plan.projection.iter().for_each(|projection| self.set("projection", projection));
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
        let _ = writeln!(self.0, "# {}.", text.replace(char::is_control, " "));
    }
}

fn to_toml(value: &impl Serialize) -> toml::Value {
    toml::Value::try_from(value).expect("TOML can hold every part of a plan")
}
