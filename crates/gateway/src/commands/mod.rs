//! Runs parsed commands on the store, and builds their replies.

mod bulk_write;
mod collections;
mod cursors;
mod diagnostics;
mod explain;
mod hello;
mod indexes;
mod listings;
mod reads;
mod sasl;
mod sessions;
mod writes;

use dynaport_mql::command::Body;
use dynaport_mql::raw::Builder;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::Result;
use crate::request::Request;

/// Gives the reply's fields, but for `ok`. Nothing is done until the future is polled. It is boxed so that a command
/// takes only as much memory as its own future needs.
pub fn run<'a>(request: &'a Request<'a>, body: Body) -> BoxFuture<'a, Result<Builder>> {
    match body {
        Body::Find(find) => reads::find(request, find).boxed(),
        Body::Count { namespace, query } => reads::count(request, namespace, query).boxed(),
        Body::Distinct { namespace, key, query } => reads::distinct(request, namespace, key, query).boxed(),
        Body::Aggregate(aggregate) => reads::aggregate(request, aggregate).boxed(),
        Body::Explain(explain) => explain::run(request, explain).boxed(),

        Body::Insert(batch) => writes::insert(request, batch).boxed(),
        Body::Update(batch) => writes::update(request, batch).boxed(),
        Body::Delete(batch) => writes::delete(request, batch).boxed(),
        Body::FindAndModify(command) => writes::find_and_modify(request, command).boxed(),
        Body::BulkWrite(bulk) => bulk_write::run(request, bulk).boxed(),

        Body::GetMore(get_more) => cursors::get_more(request, get_more).boxed(),
        Body::KillCursors(ids) => cursors::kill(request, ids).boxed(),

        Body::Create { namespace, options } => collections::create(request, namespace, options).boxed(),
        Body::CollMod { namespace, options } => collections::modify(request, namespace, options).boxed(),
        Body::Rename(rename) => collections::rename(request, rename).boxed(),
        Body::Drop(namespace) => collections::drop_collection(request, namespace).boxed(),
        Body::DropDatabase => collections::drop_database(request).boxed(),
        Body::CreateIndexes(create) => indexes::create(request, create).boxed(),
        Body::DropIndexes { namespace, index } => indexes::drop_indexes(request, namespace, index).boxed(),

        Body::ListIndexes { namespace, batch_size } => indexes::list(request, namespace, batch_size).boxed(),
        Body::ListCollections(listing) => listings::list_collections(request, listing).boxed(),
        Body::ListDatabases(listing) => listings::list_databases(request, listing).boxed(),
        Body::CollStats { namespace, scale } => {
            listings::collection_statistics(request, namespace, scale).boxed()
        }
        Body::DbStats { scale } => listings::database_statistics(request, scale).boxed(),

        Body::CommitTransaction(transaction) => sessions::commit(request, transaction).boxed(),
        Body::AbortTransaction(transaction) => sessions::abort(request, transaction).boxed(),
        Body::StartSession => sessions::start(request).boxed(),
        Body::RefreshSessions(chosen) => sessions::refresh(request, chosen).boxed(),
        Body::EndSessions(chosen) => sessions::end(request, chosen).boxed(),

        Body::Hello(hello) => hello::run(request, hello).boxed(),
        Body::SaslStart(start) => sasl::start(request, start).boxed(),
        Body::SaslContinue { payload } => sasl::proceed(request, payload).boxed(),
        Body::Diagnostic(diagnostic) => diagnostics::run(request, diagnostic).boxed(),
    }
}
