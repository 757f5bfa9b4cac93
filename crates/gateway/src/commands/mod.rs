//! Runs parsed commands on the store, and builds their replies.

mod administration;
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
pub mod writes;

use dynaport_mql::command::Body;
use dynaport_mql::raw::Builder;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::Result;
use crate::context::CommandContext;

/// Gives the reply's fields, but for `ok`. Nothing is done until the future is polled. It is boxed so that a command
/// takes only as much memory as its own future needs.
pub fn run<'a>(context: &'a CommandContext<'a>, body: Body) -> BoxFuture<'a, Result<Builder>> {
    match body {
        Body::Find(find) => reads::find(context, find).boxed(),
        Body::Count { namespace, query } => reads::count(context, namespace, query).boxed(),
        Body::Distinct { namespace, key, query } => reads::distinct(context, namespace, key, query).boxed(),
        Body::Aggregate(aggregate) => reads::aggregate(context, aggregate).boxed(),
        Body::Report(report, aggregate) => administration::report(context, report, aggregate).boxed(),
        Body::MapReduce(command) => reads::map_reduce(context, command).boxed(),
        Body::Watch(watch) => reads::watch(context, watch).boxed(),
        Body::Explain(explain) => explain::run(context, explain).boxed(),

        Body::Insert(batch) => writes::insert(context, batch).boxed(),
        Body::Update(batch) => writes::update(context, batch).boxed(),
        Body::Delete(batch) => writes::delete(context, batch).boxed(),
        Body::FindAndModify(command) => writes::find_and_modify(context, command).boxed(),
        Body::BulkWrite(bulk) => bulk_write::run(context, bulk).boxed(),

        Body::GetMore(get_more) => cursors::get_more(context, get_more).boxed(),
        Body::KillCursors(ids) => cursors::kill(context, ids).boxed(),

        Body::Create { namespace, options } => collections::create(context, namespace, options).boxed(),
        Body::CollMod { namespace, options } => collections::modify(context, namespace, options).boxed(),
        Body::ConvertToCapped { namespace, bytes } => {
            collections::convert_to_capped(context, namespace, bytes).boxed()
        }
        Body::CloneAsCapped { from, to, bytes } => {
            collections::clone_as_capped(context, from, to, bytes).boxed()
        }
        Body::Rename(rename) => collections::rename(context, rename).boxed(),
        Body::Drop(namespace) => collections::drop_collection(context, namespace).boxed(),
        Body::DropDatabase => collections::drop_database(context).boxed(),
        Body::CreateIndexes(create) => indexes::create(context, create).boxed(),
        Body::DropIndexes { namespace, index } => indexes::drop_indexes(context, namespace, index).boxed(),

        Body::ListIndexes { namespace, batch_size } => indexes::list(context, namespace, batch_size).boxed(),
        Body::ListCollections(listing) => listings::list_collections(context, listing).boxed(),
        Body::ListDatabases(listing) => listings::list_databases(context, listing).boxed(),
        Body::CollStats { namespace, scale } => {
            listings::collection_statistics(context, namespace, scale).boxed()
        }
        Body::DbStats { scale } => listings::database_statistics(context, scale).boxed(),

        Body::CommitTransaction(transaction) => sessions::commit(context, transaction).boxed(),
        Body::AbortTransaction(transaction) => sessions::abort(context, transaction).boxed(),
        Body::StartSession => sessions::start(context).boxed(),
        Body::RefreshSessions(chosen) => sessions::refresh(context, chosen).boxed(),
        Body::EndSessions(chosen) => sessions::end(context, chosen).boxed(),

        Body::Hello(hello) => hello::run(context, hello).boxed(),
        Body::SaslStart(start) => sasl::start(context, start).boxed(),
        Body::SaslContinue { payload } => sasl::proceed(context, payload).boxed(),
        Body::Administration(command) => administration::run(context, command).boxed(),
        Body::Diagnostic(diagnostic) => diagnostics::run(context, diagnostic).boxed(),
    }
}
