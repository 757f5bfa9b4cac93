//! The router: transcripts of what it chooses, and mongod's word that it misses nothing.

mod awkward;
mod oracle;
mod plans;
mod transcripts;

use dynaport_layout::Table;
use dynaport_mql::Operation;
use dynaport_mql::raw::Doc;

use crate::support::bson;

/// From a collection's part of `plan.toml`, less its names.
fn planned(settings: &str) -> Table {
    let plan = format!("namespace = 'shop.orders'\ntable = 'shop.orders'\n{settings}");
    Table::new(&toml::from_str(&plan).unwrap_or_else(|error| panic!("{plan}\n{error}"))).unwrap()
}

fn operation(command: &str) -> Operation {
    Operation::parse(Doc::parse(&bson(command)).unwrap()).unwrap().remove(0)
}
