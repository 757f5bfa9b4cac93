//! The oplog's commands: transactions, and changes to collections, views and indexes.

use bson::{Bson, Document};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, Value};

use super::{OplogReader, Overlay, namespace_in, of_buckets};
use crate::CollectionKind;
use crate::collection::CollectionSpec;
use crate::files::{frames, metadata};
use crate::timeseries::BUCKETS_PREFIX;

impl OplogReader<'_> {
    pub(super) fn command(&mut self, database: &str, command: Doc<'_>, entry: Doc<'_>) -> Result<(), String> {
        let (name, subject) = command.fields().next().ok_or("a command is empty")?;
        let name = String::from_utf8_lossy(name);
        match &*name {
            "applyOps" | "commitTransaction" | "abortTransaction" => {
                return self.transact(&name, command, entry);
            }
            "dropDatabase" => {
                self.catalog.in_database(database).iter().for_each(|namespace| self.drop(namespace));
                return Ok(());
            }
            // The dump may have read either name, both or neither, which is why mongodump itself gives up.
            "renameCollection" => {
                let (from, to) = (namespace_in(command, &name)?, namespace_in(command, "to")?);
                let is_felt = self.catalog.selects(&from) || self.catalog.selects(&to);
                return if is_felt { Err(format!("{from} was renamed during the dump")) } else { Ok(()) };
            }
            _ => {}
        }

        let collection = subject.as_str().ok_or_else(|| format!("the command `{name}` is not known"))?;
        let namespace = of_buckets(Namespace::new(database, collection));
        if !self.catalog.selects(&namespace) {
            return Ok(());
        }
        let mut options = frames::parse(command.as_bytes())?;
        options.remove(&*name);
        match &*name {
            "startIndexBuild" | "abortIndexBuild" | "dbCheck" => {}
            "drop" => self.drop(&namespace),
            "create" if self.catalog.has(&namespace) => {}
            "create" => {
                options.remove("idIndex");
                if collection.starts_with(BUCKETS_PREFIX) {
                    options = options
                        .into_iter()
                        .filter(|(name, _)| name != "validator" && name != "clusteredIndex")
                        .collect();
                }
                self.catalog.wants(&namespace);
                self.catalog.add(namespace.clone(), CollectionSpec { options, ..CollectionSpec::default() });
                self.collections.entry(namespace).or_default();
            }
            "createIndexes" | "commitIndexBuild" if collection.starts_with(BUCKETS_PREFIX) => {
                self.catalog.warn(format!(
                    "{namespace}: an index that the time series got during the dump may be left out"
                ));
            }
            "createIndexes" => self.redefine(&namespace, |description| put_index(description, options)),
            "commitIndexBuild" => {
                let indexes = command.get("indexes").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
                self.add_indexes(&namespace, indexes.values().filter_map(Value::as_document))?;
            }
            "dropIndexes" | "deleteIndexes" => {
                let is_dropped = |index: &Document| match options.get("index") {
                    Some(Bson::String(name)) => {
                        name == "*" || index.get_str("name").ok() == Some(name.as_str())
                    }
                    key => index.get("key") == key,
                };
                self.redefine(&namespace, |description| {
                    description.indexes.retain(|index| !is_dropped(index))
                });
            }
            "collMod" => self.redefine(&namespace, |description| modify(description, options)),
            _ => return Err(format!("the command `{name}` on {namespace} is not known")),
        }
        Ok(())
    }

    fn transact(&mut self, name: &str, command: Doc<'_>, entry: Doc<'_>) -> Result<(), String> {
        let identity =
            ["lsid", "txnNumber"].map(|field| entry.get(field).map_or(&[][..], Value::as_bytes)).concat();
        let mut entries = self.undecided.remove(&identity).unwrap_or_default();
        let listed = command.get("applyOps").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
        entries.extend(listed.values().filter_map(Value::as_document).map(Into::into));
        if command.get("partialTxn").or(command.get("prepare")).is_some() {
            self.undecided.insert(identity, entries);
        } else if name != "abortTransaction" {
            entries.iter().try_for_each(|entry| self.apply(entry.as_doc()))?;
        }
        Ok(())
    }

    pub(super) fn add_indexes<'d>(
        &mut self,
        namespace: &Namespace,
        specs: impl IntoIterator<Item = Doc<'d>>,
    ) -> Result<(), String> {
        for spec in specs {
            let spec = metadata::index_spec(frames::parse(spec.as_bytes())?.into())?;
            self.redefine(namespace, |description| put_index(description, spec));
        }
        Ok(())
    }

    /// A view is a document of `system.views`, and is always written whole.
    pub(super) fn change_view(&mut self, operation: &str, view: Doc<'_>) -> Result<(), String> {
        let namespace = namespace_in(view, "_id")?;
        let is_of_series =
            view.get("viewOn").and_then(Value::as_str).is_some_and(|on| on.starts_with(BUCKETS_PREFIX));
        if operation == "d" {
            if self.catalog.get(&namespace).is_some_and(|listed| listed.kind == CollectionKind::View) {
                self.drop(&namespace);
            }
        } else if !is_of_series && self.catalog.wants(&namespace) {
            let options =
                frames::parse(view.as_bytes())?.into_iter().filter(|(name, _)| name != "_id").collect();
            self.drop(&namespace);
            self.catalog.add(namespace, CollectionSpec { options, ..CollectionSpec::default() });
        }
        Ok(())
    }

    fn drop(&mut self, namespace: &Namespace) {
        self.catalog.remove(namespace);
        self.collections.insert(namespace.clone(), Overlay { hides_dump: true, ..Overlay::default() });
    }

    fn redefine(&mut self, namespace: &Namespace, change: impl FnOnce(&mut CollectionSpec)) {
        if let Some(mut description) = self.catalog.remove(namespace) {
            change(&mut description);
            self.catalog.add(namespace.clone(), description);
        }
    }
}

/// Adds an index, which the dump's metadata may list already.
fn put_index(description: &mut CollectionSpec, spec: Document) {
    description.indexes.retain(|index| index.get("name") != spec.get("name"));
    description.indexes.push(spec);
}

fn modify(description: &mut CollectionSpec, changes: Document) {
    for change in changes {
        match change {
            (name, Bson::Document(mut change)) if name == "index" => {
                let (name, key) = (change.remove("name"), change.remove("keyPattern"));
                let is_named = |index: &&mut Document| {
                    index.get("name") == name.as_ref() || index.get("key") == key.as_ref()
                };
                description
                    .indexes
                    .iter_mut()
                    .filter(is_named)
                    .for_each(|index| index.extend(change.clone()));
            }
            (name, value) if name == "cappedSize" || name == "cappedMax" => {
                description.options.insert(name["capped".len()..].to_ascii_lowercase(), value);
            }
            (name, value) => drop(description.options.insert(name, value)),
        }
    }
}
