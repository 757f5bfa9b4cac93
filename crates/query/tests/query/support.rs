use dynaport_layout::{SortRange, Table};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Command, Namespace, Operation, Statement, json};
use dynaport_query::route::{Method, Route};

pub fn bson(text: &str) -> Vec<u8> {
    json::parse_document(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

/// From a collection's part of `plan.toml`, less its names.
pub fn planned(settings: &str) -> Table {
    let plan = format!("namespace = 'shop.orders'\ntable = 'shop.orders'\n{settings}");
    Table::new(&toml::from_str(&plan).unwrap_or_else(|error| panic!("{plan}\n{error}"))).unwrap()
}

/// The first statement of a command, which may leave out what only a driver would add.
pub fn statement(command: &str) -> (Namespace, Statement) {
    Command::parse_shorthand("shop", Doc::parse(&bson(command)).unwrap()).unwrap().statements().remove(0)
}

pub fn operation(command: &str) -> Operation {
    dynaport_query::shape_of(&statement(command).1, false)
}

/// Each key or range that the route reads.
pub fn keys(route: &Route) -> Vec<String> {
    let of_method = |method: &Method| match method {
        Method::Scan => Vec::new(),
        Method::Get(keys) => keys.iter().map(ToString::to_string).collect(),
        Method::Query(ranges) => Vec::from_iter(ranges.iter().map(|range| {
            let sort = match &range.sort {
                SortRange::All => String::new(),
                SortRange::BeginsWith(prefix) => format!(", $sk begins with {prefix:?}"),
                SortRange::Between(low, high) => format!(", $sk from {low:?} to {high:?}"),
            };
            format!("$pk {:?}{sort}", range.partition)
        })),
    };
    route.accesses.iter().flat_map(|access| of_method(&access.method)).collect()
}
