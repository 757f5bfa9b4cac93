//! What admin pages, migrators and frameworks ask about a collection or about the gateway's work.

use dynaport_mql::command::{Activities, Administration, Aggregate, Report};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Error, Matcher, Namespace, Query, Scope, options};
use dynaport_store::Collection;
use futures::TryStreamExt;
use md5::{Digest, Md5};
use tokio::time::Instant;

use super::hello::now;
use crate::Result;
use crate::context::CommandContext;
use crate::reply::{array, number};

pub async fn run(context: &CommandContext<'_>, command: Administration) -> Result<Builder> {
    let (gateway, owner) = (context.gateway, context.client.owner());
    Ok(match command {
        Administration::Validate(namespace) => validate(&context.collection(namespace)).await?,
        Administration::DataSize { namespace, query, limits } => {
            data_size(&context.collection(namespace), *query, limits).await?
        }
        Administration::Hash(names) => hash(context, &names).await?,
        Administration::ValidateMetadata { is_strict, database, collection } => {
            let found =
                if is_strict { unstable_indexes(context, database, collection).await? } else { Vec::new() };
            Builder::new().with("apiVersionErrors", array(&found))
        }
        Administration::Profile(change) => {
            gateway.profiler.change(context.store(), context.database, change).await?
        }
        Administration::CurrentOp { shown, filter } => {
            let mut running = activities(context, shown);
            let filter = Matcher::parse(filter.as_doc(), &Scope::default())?;
            running.retain(|operation| filter.matches(operation.as_doc()) == Ok(true));
            Builder::new().with("inprog", array(&running))
        }
        Administration::KillOp(id) => {
            gateway.operations.kill(&owner, id);
            Builder::new().with("info", "attempting to kill op")
        }
        Administration::DefaultConcerns { is_in_memory } => {
            let reply = (Builder::new()
                .with("defaultReadConcern", Builder::new().with("level", "local").finish()))
            .with("defaultWriteConcern", Builder::new().with("w", "majority").with("wtimeout", 0).finish())
            .with("defaultWriteConcernSource", "implicit")
            .with("defaultReadConcernSource", "implicit");
            if is_in_memory { reply.with("inMemory", true) } else { reply }
                .with("localUpdateWallClockTime", now(context))
        }
        Administration::Compact { namespace, is_dry } => {
            match context.collection(namespace.clone()).uuid().await? {
                Some(_) => Builder::new().with(if is_dry { "estimatedBytesFreed" } else { "bytesFreed" }, 0),
                None => {
                    return Err(Error::new(Code::NamespaceNotFound, format!("{namespace} does not exist")));
                }
            }
        }
        Administration::ClearPlans(namespace, fault) => {
            context.collection(namespace).uuid().await?.and(fault).map_or(Ok(Builder::new()), Err)?
        }
        Administration::ListIndexFilters(namespace) => {
            context.collection(namespace).uuid().await.map(|_| Builder::new().with("filters", array(&[])))?
        }
    })
}

/// A pipeline whose first stage is a report. The other stages take that as `$documents`.
pub async fn report(
    context: &CommandContext<'_>,
    report: Report,
    mut aggregate: Aggregate,
) -> Result<Builder> {
    let (operations, owner, host) = (&context.gateway.operations, context.client.owner(), context.host());
    let collection = context.collection(aggregate.namespace.clone());
    let documents = match report {
        Report::CurrentOp(shown) => activities(context, shown),
        Report::LocalSessions(Some(users)) if !users.iter().any(|user| Some(&**user) == owner.as_deref()) => {
            Vec::new()
        }
        Report::LocalSessions(_) => operations.sessions(&owner, context.store().host().clock.unix_millis()),
        Report::Catalog => catalog(context).await?,
        Report::IndexStats => collection.index_statistics(&host).await?,
        Report::PlanCacheStats if collection.uuid().await?.is_none() => {
            return Err(Error::new(Code(50933), "$planCacheStats needs a collection that exists"));
        }
        Report::PlanCacheStats => Vec::new(),
    };
    let literal = Builder::new().with("$literal", array(&documents)).finish();
    aggregate.aggregation.pipeline[0] = Builder::new().with("$documents", literal).finish();
    aggregate.aggregation.hint = None;
    super::reads::aggregate_on(
        context,
        context.collection(Namespace::without_collection(context.database)),
        aggregate,
    )
    .await
}

fn activities(context: &CommandContext<'_>, shown: Activities) -> Vec<DocBuf> {
    let (gateway, owner, host) = (context.gateway, context.client.owner(), context.host());
    let mut all = gateway.operations.describe(&owner, shown, &host);
    if shown.idle_sessions {
        all.extend(gateway.sessions.describe_idle(&owner, &host));
    }
    if shown.idle_cursors {
        all.extend(gateway.cursors.describe_idle(&owner, &host, context.store().host().clock.unix_millis()));
    }
    all
}

async fn catalog(context: &CommandContext<'_>) -> Result<Vec<DocBuf>> {
    let (mut all, only) = (Vec::new(), Some(context.database).filter(|name| *name != "admin"));
    for database in only.map_or(context.store().databases().await?, |only| vec![only.into()]) {
        for listed in context.store().collections(&database).await? {
            let name = listed.get("name").and_then(Value::as_str).unwrap_or_default();
            let mut entry = Builder::new().with("ns", &*format!("{database}.{name}")).with("db", &*database);
            entry.extend(listed.with_field("name", None).as_doc());
            all.push(entry.with("sharded", false).finish());
        }
    }
    Ok(all)
}

/// The scrubber's dry run.
async fn validate(collection: &Collection) -> Result<Builder> {
    let (tally, damage) = collection.check().await?;
    let uuid = collection.uuid().await?.unwrap_or_default();
    let mut errors =
        Vec::from_iter(damage.iter().map(|damage| format!("{}: {}", damage.key, damage.problem)));
    errors.extend(
        (tally.entries_added > 0).then(|| format!("{} index entries are missing", tally.entries_added)),
    );
    let warnings = Vec::from_iter(
        (tally.changes() > 0).then(|| format!("`dynaport repair` would make {} changes", tally.changes())),
    );
    let texts = |texts: &[String]| {
        OwnedValue::array(
            Vec::from_iter(texts.iter().map(|text| OwnedValue::from(&**text)))
                .iter()
                .map(OwnedValue::as_value),
        )
    };
    Ok((Builder::new()
        .with("ns", &*collection.namespace().to_string())
        .with("uuid", OwnedValue::binary(4, &uuid)))
    .with("nInvalidDocuments", number(damage.len() as u64))
    .with("nrecords", number(tally.items))
    .with("nIndexes", number(collection.indexes().await?.len() as u64))
    .with("valid", errors.is_empty())
    .with("repaired", false)
    .with("warnings", texts(&warnings))
    .with("errors", texts(&errors)))
}

async fn data_size(
    collection: &Collection,
    query: Query,
    [most_bytes, most_documents]: [i64; 2],
) -> Result<Builder> {
    let (began, exists) = (Instant::now(), collection.uuid().await?.is_some());
    let (mut documents, mut bytes, mut count, mut is_cut) = (collection.find(query).await?, 0, 0, false);
    while !is_cut && let Some(document) = documents.try_next().await? {
        (bytes, count) = (bytes + document.as_bytes().len() as i64, count + 1);
        is_cut = most_bytes > 0 && bytes > most_bytes || most_documents > 0 && count > most_documents;
    }
    let reply = Builder::new()
        .with("size", bytes)
        .with("numObjects", count)
        .with("millis", began.elapsed().as_millis() as i64);
    let reply = if exists { reply.with("estimate", false) } else { reply };
    Ok(if is_cut { reply.with("maxReached", true) } else { reply })
}

/// Each hash is MongoDB's for the same documents: the MD5 of their bytes, in the order of `_id`.
async fn hash(context: &CommandContext<'_>, names: &[String]) -> Result<Builder> {
    let (began, mut all) = (Instant::now(), Md5::new());
    let (mut hashes, mut uuids, mut capped) = (Builder::new(), Builder::new(), Vec::new());
    for (name, listed) in collections(context, context.database).await? {
        if !names.is_empty() && !names.contains(&name) || name == "system.profile" {
            continue;
        }
        let (collection, by_id) = (
            context.collection(Namespace::new(context.database, &name)),
            Builder::new().with("_id", 1).finish(),
        );
        let documents = collection.find(Query::default().sorted(by_id)).await?;
        let digest = documents
            .try_fold(Md5::new(), async |digest, document| Ok(digest.chain_update(document.as_bytes())))
            .await?;
        let digest = hex::encode(digest.finalize());
        all.update(&digest);
        hashes = hashes.with(&name, &*digest);
        uuids = uuids.with(&name, OwnedValue::binary(4, &collection.uuid().await?.unwrap_or_default()));
        let is_capped = listed
            .get("options")
            .and_then(Value::as_document)
            .is_some_and(|given| options::flag(given, "capped"));
        capped.extend(is_capped.then(|| OwnedValue::from(&*name)));
    }
    Ok((Builder::new().with("host", &*context.host()).with("collections", hashes.finish()))
        .with("capped", OwnedValue::array(capped.iter().map(OwnedValue::as_value)))
        .with("uuids", uuids.finish())
        .with("md5", &*hex::encode(all.finalize()))
        .with("timeMillis", number(began.elapsed().as_millis() as u64)))
}

/// By name, without the views.
async fn collections(context: &CommandContext<'_>, database: &str) -> Result<Vec<(String, DocBuf)>> {
    let named = |listed: DocBuf| {
        (listed.get("type")?.as_str() != Some("view"))
            .then_some((listed.get("name")?.as_str()?.to_owned(), listed.clone()))
    };
    Ok(context.store().collections(database).await?.into_iter().filter_map(named).collect())
}

async fn unstable_indexes(
    context: &CommandContext<'_>,
    database: Option<String>,
    only: Option<String>,
) -> Result<Vec<DocBuf>> {
    let mut found = Vec::new();
    for database in database.map_or(context.store().databases().await?, |only| vec![only]) {
        for (name, _) in collections(context, &database).await? {
            let collection = context.collection(Namespace::new(&database, &name));
            let indexes = if only.as_ref().is_none_or(|only| *only == name) {
                collection.indexes().await?
            } else {
                Vec::new()
            };
            let is_unstable =
                |index: &Doc<'_>| index.get("weights").is_some() || options::flag(*index, "sparse");
            found.extend(indexes.iter().map(DocBuf::as_doc).filter(is_unstable).map(|index| {
                let name = index.get("name").and_then(Value::as_str).unwrap_or_default();
                (Builder::new()
                    .with("ns", &*collection.namespace().to_string())
                    .with("code", Code::APIStrictError.0))
                .with("codeName", "APIStrictError")
                .with("errmsg", &*format!("The index with name {name} is not allowed in API version 1."))
                .finish()
            }));
        }
    }
    Ok(found)
}
