use dynaport_catalog::{Catalog, Definition, Error, Lifecycle};
use dynaport_dynamo::{Dynamo, Write};
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::{ItemKey, WireItem};
use dynaport_local::Local;
use dynaport_mql::Namespace;

pub async fn empty_catalog() -> (Local, Dynamo, Catalog) {
    let local = Local::in_memory().unwrap();
    let dynamo = Dynamo::embedded(&local);
    let catalog = Catalog::create(&dynamo, &Prefix::default()).await.unwrap();
    (local, dynamo, catalog)
}

pub fn namespace(number: u32) -> Namespace {
    format!("shop.c{number}").parse().unwrap()
}

pub fn definition(number: u32, lifecycle: Lifecycle) -> Definition {
    Definition::new(CollectionPlan::by_id(&namespace(number), |_| false), lifecycle)
}

pub async fn define(catalog: &Catalog, number: u32, lifecycle: Option<Lifecycle>) {
    let definition = lifecycle.map(|lifecycle| definition(number, lifecycle));
    catalog.redefine([&namespace(number)], |_, _| Ok::<_, Error>(definition.clone())).await.unwrap();
}

/// Writes an item of the catalog as another release would.
pub async fn store(dynamo: &Dynamo, kind: &str, name: &str, attributes: &[(&str, &str)]) {
    let item = WireItem::of_text(key(kind, name), attributes);
    dynamo.write_all([&Write::put(&Prefix::default().catalog().into(), item)]).await.unwrap();
}

pub fn key(kind: &str, name: &str) -> ItemKey {
    ItemKey { partition: kind.into(), sort: Some(name.into()) }
}
