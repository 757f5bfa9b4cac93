//! `/api/webtask`, on the store. A container is one partition: reading is a GetItem, and listing a Query.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query as Parameters, State};
use axum::http::StatusCode;
use axum::routing::get;
use bson::oid::ObjectId;
use bson::{Binary, rawdoc};
use dynaport_store::{Code, Collection, Design, DocBuf, Namespace, Query, Store, Versioned};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::{Body, Name, Object, Page, Precondition, Problem, Result, tagged};
use crate::secrets::Vault;
use crate::{DATABASE, Failure};

#[derive(Clone)]
pub struct Webtasks {
    collection: Collection,
    deployment: String,
    vault: Arc<Vault>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    code: String,
    #[serde(default)]
    secrets: Object,
    #[serde(default)]
    meta: Object,
}

#[derive(Serialize, Deserialize)]
struct Webtask {
    #[serde(rename = "_id")]
    id: ObjectId,
    deployment: String,
    container: String,
    name: String,
    /// Never used twice, even after a delete.
    version: String,
    code: String,
    secrets: Binary,
    meta: Object,
}

impl Webtask {
    fn summary(&self) -> Value {
        json!({ "container": self.container, "name": self.name, "meta": self.meta })
    }
}

impl Webtasks {
    pub async fn open(
        store: &Store,
        deployment: &str,
        vault: Arc<Vault>,
    ) -> std::result::Result<Self, Failure> {
        // A webtask is known by its key alone, and the store makes its `_id`.
        let design = Design::keyed_by(&["deployment", "container"], &["name"]).waive_id();
        let collection = store.create_designed(&Namespace::new(DATABASE, "webtasks"), &design).await?;
        Ok(Self { collection, deployment: deployment.into(), vault })
    }

    pub fn routes(self) -> Router {
        Router::new()
            .route("/api/webtask/{container}", get(list))
            .route("/api/webtask/{container}/{name}", get(read).put(put).delete(delete))
            .with_state(self)
    }

    /// What is there now, if the request's precondition holds of it.
    async fn find(
        &self,
        (container, name): &(Name, Name),
        precondition: Option<&Precondition>,
    ) -> Result<Option<(Webtask, Versioned)>> {
        let key = rawdoc! { "deployment": &*self.deployment, "container": &*container.0, "name": &*name.0 };
        let seen = self.collection.find_versioned(Query::matching(key)).await?.pop();
        let found = seen.as_ref().map(|seen| parse(seen.document())).transpose()?;
        if precondition
            .is_some_and(|precondition| !precondition.holds(found.as_ref().map(|found| &*found.version)))
        {
            return Err(Problem::stale());
        }
        Ok(found.zip(seen))
    }

    fn owner<'a>(&'a self, (container, name): &'a (Name, Name)) -> [&'a str; 4] {
        ["webtask", &self.deployment, &container.0, &name.0]
    }
}

fn parse(document: &DocBuf) -> Result<Webtask> {
    document.deserialize().map_err(Problem::internal)
}

async fn read(State(app): State<Webtasks>, Path(key): Path<(Name, Name)>) -> Result {
    let (webtask, _) = app.find(&key, None).await?.ok_or_else(Problem::not_found)?;
    let mut body = webtask.summary();
    body["secrets"] = app.vault.open(app.owner(&key), &webtask.secrets)?.into();
    body["code"] = webtask.code.into();
    Ok(tagged(&webtask.version, body))
}

async fn put(
    State(app): State<Webtasks>,
    Path(key): Path<(Name, Name)>,
    precondition: Precondition,
    Body(given): Body<Given>,
) -> Result {
    let mut webtask = Webtask {
        id: ObjectId::new(),
        deployment: app.deployment.clone(),
        container: key.0.0.clone(),
        name: key.1.0.clone(),
        version: ObjectId::new().to_hex(),
        code: given.code,
        secrets: app.vault.seal(app.owner(&key), &given.secrets)?,
        meta: given.meta,
    };
    // It goes round again only if another request got between the read and the write.
    loop {
        let found = app.find(&key, Some(&precondition)).await?;
        webtask.id = found.as_ref().map_or(webtask.id, |(old, _)| old.id);
        let document = bson::serialize_to_vec(&webtask).map_err(Problem::bad_request)?;
        let document = DocBuf::parse(document).map_err(Problem::bad_request)?;
        let is_written = match found {
            Some((_, seen)) => app.collection.replace_if_unchanged(&seen, document).await?,
            None => match app.collection.insert_one(document).await {
                Err(error) if error.code == Code::DuplicateKey => false,
                inserted => inserted.map(|_| true)?,
            },
        };
        if is_written {
            return Ok(tagged(&webtask.version, webtask.summary()));
        }
    }
}

async fn delete(
    State(app): State<Webtasks>,
    Path(key): Path<(Name, Name)>,
    precondition: Precondition,
) -> Result<StatusCode> {
    loop {
        let (_, seen) = app.find(&key, Some(&precondition)).await?.ok_or_else(Problem::not_found)?;
        if app.collection.delete_if_unchanged(&seen).await? {
            return Ok(StatusCode::NO_CONTENT);
        }
    }
}

async fn list(
    State(app): State<Webtasks>,
    Path(container): Path<Name>,
    Parameters(page): Parameters<Page>,
) -> Result {
    let rest =
        rawdoc! { "deployment": &*app.deployment, "container": container.0, "name": { "$gt": &*page.after } };
    let query = Query::matching(rest).sorted(rawdoc! { "name": 1 }).limited(page.to_read()?);
    let found = app.collection.find(query).await?.map_err(Problem::from);
    page.reply(found.and_then(async |document| Ok(parse(&document)?.summary())).try_collect().await?)
}
