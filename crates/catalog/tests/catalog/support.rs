use dynaport_dynamo::Dynamo;
use dynaport_layout::ItemKey;
use dynaport_local::Local;

pub fn empty_target() -> (Local, Dynamo) {
    let local = Local::in_memory().unwrap();
    let dynamo = Dynamo::embedded(&local);
    (local, dynamo)
}

pub fn key(kind: &str, name: &str) -> ItemKey {
    ItemKey { partition: kind.into(), sort: Some(name.into()) }
}
