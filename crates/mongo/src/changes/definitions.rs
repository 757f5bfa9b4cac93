//! Collections, views and indexes that `follow --reverse` defines in MongoDB.

use dynaport_mql::Namespace;
use dynaport_mql::raw::{Builder, Doc, OwnedValue};

use super::{Cluster, command};
use crate::live::failure;
use crate::{Collection, Error, LiveSource, Selection};

const NAMESPACE_NOT_FOUND: i32 = 26;
const INDEX_NOT_FOUND: i32 = 27;
const INDEX_OPTIONS_CONFLICT: i32 = 85;
const DUPLICATE_KEY: i32 = 11000;

impl Cluster {
    /// The collection or view of this name. If there is none, it is created with these options.
    pub async fn ensure(&self, namespace: &Namespace, options: Doc<'_>) -> Result<Collection, Error> {
        let selection = Selection::of([namespace.clone()]);
        if self.collections(&selection).await?.is_empty() {
            let mut create = Builder::new().with("create", namespace.collection.as_str());
            create.extend(options);
            self.define(namespace, create, &[]).await?;
        }
        let created = self.collections(&selection).await?.pop();
        created.ok_or_else(|| Error::Failed(format!("{}: {namespace} was dropped just now", self.describe())))
    }

    /// For a name that is known to be a view's.
    pub async fn drop_view(&self, namespace: &Namespace) -> Result<(), Error> {
        let remove = Builder::new().with("drop", namespace.collection.as_str());
        self.define(namespace, remove, &[NAMESPACE_NOT_FOUND]).await.map(drop)
    }

    /// False if the documents violate it. The same index under another name will do.
    pub async fn create_index(
        &self,
        namespace: &Namespace,
        name: &str,
        definition: Doc<'_>,
    ) -> Result<bool, Error> {
        let mut index = Builder::new().with("name", name);
        index.extend(definition);
        // Otherwise it would take the collection's.
        if definition.get("collation").is_none() {
            index = index.with("collation", Builder::new().with("locale", "simple").finish());
        }
        let index = index.finish();
        let create = (Builder::new().with("createIndexes", namespace.collection.as_str()))
            .with("indexes", OwnedValue::array([index.as_doc().into()]));
        Ok(self.define(namespace, create, &[DUPLICATE_KEY, INDEX_OPTIONS_CONFLICT]).await?
            != Some(DUPLICATE_KEY))
    }

    pub async fn drop_index(&self, namespace: &Namespace, name: &str) -> Result<(), Error> {
        let remove = Builder::new().with("dropIndexes", namespace.collection.as_str()).with("index", name);
        self.define(namespace, remove, &[NAMESPACE_NOT_FOUND, INDEX_NOT_FOUND]).await.map(drop)
    }

    /// Gives the collection the validation that these options of `create` have, which may be none.
    pub async fn set_validation(&self, namespace: &Namespace, options: Doc<'_>) -> Result<(), Error> {
        let text = |name, default| options.get(name).and_then(|value| value.as_str()).unwrap_or(default);
        let modify = (Builder::new().with("collMod", namespace.collection.as_str()))
            .with("validator", options.get("validator").unwrap_or(Doc::EMPTY.into()))
            .with("validationLevel", text("validationLevel", "strict"))
            .with("validationAction", text("validationAction", "error"));
        self.define(namespace, modify, &[]).await.map(drop)
    }

    /// Gives the code if the command failed with one of those that are expected.
    async fn define(
        &self,
        namespace: &Namespace,
        fields: Builder,
        expected: &[i32],
    ) -> Result<Option<i32>, Error> {
        let database = self.0.server.client.database(&namespace.database);
        let fields = command(fields.with("writeConcern", Builder::new().with("w", "majority").finish()));
        let attempt = async || match database.run_raw_command(fields.clone()).await {
            Ok(_) => Ok(None),
            Err(cause) => {
                expected.iter().copied().find(|&code| failure::has_code(&cause, code)).map(Some).ok_or(cause)
            }
        };
        self.retrying(namespace, attempt).await
    }
}
