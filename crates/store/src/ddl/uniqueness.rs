//! `collMod` of an index's `prepareUnique`, `unique` and `forceNonUnique`.
//!
//! A unique index has other entries than a plain one, so the index is dropped and built again. `prepareUnique` builds
//! it as unique, and so cannot begin while there are duplicates. `unique` then only changes what it is called.

use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Error, ID_INDEX, Namespace, options};

use super::specification::DeclaredIndex;
use super::{indexes, refuse, required};
use crate::catalog_cache::{Decision, Snapshot};
use crate::{Result, Store};

pub(super) const OPTIONS: [&str; 3] = ["prepareUnique", "unique", "forceNonUnique"];

impl Store {
    /// Gives the fields of the reply.
    pub(super) async fn change_uniqueness(
        &self,
        namespace: &Namespace,
        change: Doc<'_>,
        is_dry: bool,
    ) -> Result<DocBuf> {
        let [prepares, converts, relaxes] = OPTIONS.map(|name| change.get(name).map(options::is_true));
        let which = change.get("name").or(change.get("keyPattern")).unwrap_or(Value::NULL);
        self.0.catalog_cache.refresh().await?;
        let snapshot = self.0.catalog_cache.snapshot();
        let existing = DeclaredIndex::all_in(&required(&snapshot, namespace)?.plan)?;
        let index = indexes::find(&existing, which)?;
        let [is_prepared, is_unique, _] = OPTIONS.map(|name| options::flag(index.listed().as_doc(), name));
        let (reply, is_id) = (Builder::new(), index.name == ID_INDEX);
        let (option, reply) = match (prepares, converts, relaxes) {
            (_, Some(false), _) | (.., Some(false)) => {
                return refuse(Code::BadValue, "'unique' and 'forceNonUnique' can only be true");
            }
            (Some(_), ..) if change.fields().count() > 2 => {
                return refuse(Code::InvalidOptions, "'prepareUnique' must be changed alone");
            }
            (_, Some(_), Some(_)) => {
                return refuse(Code::InvalidOptions, "'unique' and 'forceNonUnique' exclude each other");
            }
            (_, Some(_), _) if !is_prepared && !is_unique && !is_id => {
                return refuse(
                    Code::InvalidOptions,
                    "Cannot make index unique with 'prepareUnique=false'. Run collMod to set it first.",
                );
            }
            (_, Some(_), _) if is_prepared && !is_dry => (Some(OPTIONS[1]), reply.with("unique_new", true)),
            (.., Some(_)) if is_unique => (None, reply.with("forceNonUnique_new", true)),
            (Some(wanted), ..) if wanted != is_prepared && !is_unique && !is_id => (
                wanted.then_some(OPTIONS[0]),
                reply.with("prepareUnique_old", is_prepared).with("prepareUnique_new", wanted),
            ),
            _ => return Ok(reply.finish()),
        };
        let plain =
            OPTIONS.iter().fold(index.definition.clone(), |plain, name| plain.with_option(name, None));
        let definition = option
            .iter()
            .fold(plain, |plain, name| plain.with_option(name, Some(OwnedValue::from(true).as_value())));
        let changed = DeclaredIndex { name: index.name.clone(), definition };
        match converts {
            Some(_) => self.respell_index(namespace, index, &changed).await?,
            None => self.rebuild_index(namespace, index, &changed).await?,
        }
        Ok(reply.finish())
    }

    async fn respell_index(
        &self,
        namespace: &Namespace,
        old: &DeclaredIndex,
        new: &DeclaredIndex,
    ) -> Result<()> {
        let decide = |snapshot: &Snapshot| {
            let mut next = required(snapshot, namespace)?.clone();
            match next
                .plan
                .indexes
                .iter_mut()
                .find(|index| index.name == old.name && index.definition == old.definition)
            {
                Some(index) => index.definition = new.definition.clone(),
                None => {
                    return refuse(Code::CommandFailed, format!("index {} has changed meanwhile", old.name));
                }
            }
            Ok(Decision::redefine(next, ()))
        };
        self.0.catalog_cache.define(&[namespace], decide).await
    }

    async fn rebuild_index(
        &self,
        namespace: &Namespace,
        old: &DeclaredIndex,
        new: &DeclaredIndex,
    ) -> Result<()> {
        let collection = self.collection(namespace.clone());
        collection.drop_indexes(OwnedValue::from(&*old.name).as_value()).await?;
        let Err(error) = collection.create_indexes(vec![new.listed()]).await else { return Ok(()) };
        collection.create_indexes(vec![old.listed()]).await?;
        Err(match error.code {
            Code::DuplicateKey => {
                Error { message: format!("remove the duplicates first: {error}"), code: Code(359), ..error }
            }
            _ => error,
        })
    }
}
