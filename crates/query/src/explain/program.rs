//! A statement as a boto3 program: the helpers that it needs, its reads, and then its writes.

use dynaport_mql::Verb;
use serde_json::Value;

use super::predicate::{Predicate, attributes};
use super::python::Py;
use super::statement::PlannedStatement;
use super::{DynamoRequest, write};
use crate::plan::AccessPlan;
use crate::route::{Access, KeyMerge, Method, Order, Via};
use dynaport_layout::names;

const HELPERS: &str = include_str!("helpers.py");

/// The program, and notes on what it leaves undone.
pub(super) fn write(statement: &PlannedStatement<'_>) -> (String, Vec<String>) {
    let (mut body, mut notes) = (String::new(), Vec::new());
    if statement.operation.verb != Verb::Insert {
        body += &read(statement, &mut notes);
    }
    match write::safely(statement, &mut notes) {
        Ok(writes) => body += &writes,
        Err(reason) => notes.push(format!("The program does not write, because {reason}.")),
    }
    let table = Py::text(&statement.table_name).line(0, "TABLE = ", "");
    (if body.is_empty() { body } else { with_helpers(&table, body.trim_start()) }, notes)
}

fn read(statement: &PlannedStatement<'_>, notes: &mut Vec<String>) -> String {
    let PlannedStatement { operation, access: AccessPlan { route, .. }, .. } = statement;
    let mut predicate = Predicate::new(statement);
    let test = predicate.whole();
    let mut code = test.as_ref().map_or_else(String::new, |test| {
        format!("def matches(item: Item) -> bool:\n{}\n\n", test.line(1, "return ", ""))
    });

    code += "items: list[Item] = []\n";
    route.accesses.iter().for_each(|access| code += &reads_of(statement, access, test.is_some()));
    let ranges: usize = route.accesses.iter().map(Access::fan_out).sum();
    if ranges > 1 && route.accesses.iter().any(|access| access.fetches || route.accesses.len() > 1) {
        code += "items = list({str(key(item)): item for item in items}.values())\n";
    }
    let is_by_table_key = |access: &Access| access.via == Via::Table && access.merge == KeyMerge::WholeKey;
    if route.accesses.iter().all(is_by_table_key)
        && (route.interleaves() || ranges > 1 && route.accesses[0].is_unique)
    {
        code += &format!("items.sort(key=lambda item: item[\"{}\"])\n", names::SORT_KEY);
    }
    let is_shuffled = |access: &Access| {
        access.order == Order::InMemory
            || access.fan_out() > 1 && (access.is_unique || access.merge == KeyMerge::None)
    };
    if route.interleaves() && route.accesses[0].via.is_insertion_order() {
        code += "items.sort(key=insertion)\n";
    }
    if !operation.sort.is_empty() && (route.accesses.len() > 1 || route.accesses.iter().any(is_shuffled)) {
        if statement.access.breaks_ties {
            code += "items.sort(key=insertion)\n";
        }
        for field in operation.sort.iter().rev() {
            let direction = Py::code(if field.descending { -1 } else { 1 });
            let arguments = [Py::code("items"), direction].into_iter().chain(attributes(&field.path));
            code += &Py::call("sort", arguments).line(0, "", "");
        }
    }
    for what in untranslated_options(statement) {
        code += &Py::call("untranslated", [Py::text(what)]).line(0, "", "");
        predicate.untranslated.push(what.into());
    }
    let skip = Some(statement.skip()).filter(|&skip| skip > 0);
    let limit = route.limit.filter(|_| ranges > 1 || route.accesses.iter().any(|access| !access.is_unique));
    if skip.or(limit).is_some() {
        let [skip, limit] = [skip, limit].map(|end| end.map_or_else(String::new, |end| end.to_string()));
        code += &format!("items = items[{skip}:{limit}]\n");
    }

    if !predicate.untranslated.is_empty() {
        notes.push(format!(
            "The program stops where you must translate: {}.",
            predicate.untranslated.join("; ")
        ));
    }
    let is_projected = statement.body.query().is_some_and(|query| !query.projection.as_doc().is_empty());
    let left = match operation.verb {
        Verb::Count => "counting them".into(),
        Verb::Distinct => "gathering their distinct values".into(),
        _ if is_projected => "the projection".into(),
        _ => statement.shape.stages.join(", "),
    };
    if !left.is_empty() {
        notes.push(format!("The program finds the items, and leaves to you: {left}."));
    }
    code
}

/// What changes the gateway's answer or its order, and would not change the program's.
fn untranslated_options(statement: &PlannedStatement<'_>) -> impl Iterator<Item = &'static str> + use<> {
    let sort = &statement.operation.sort;
    let options = [
        (!sort.is_empty() && statement.is_collated(), "the collation of the sort"),
        (sort.iter().any(|field| field.path.has_position()), "a sort by a position in an array"),
        (statement.is_hinted(), "the order or the subset that a hint or $natural asks for"),
    ];
    options.into_iter().filter_map(|(applies, what)| applies.then_some(what))
}

/// The helper that turns a page of what an index holds into items. An LSI does that by itself.
fn fetching(access: &Access) -> Option<&'static str> {
    match access.via {
        Via::Entries(_) => Some("owners"),
        Via::Gsi(_) if access.fetches => Some("fetch"),
        _ => None,
    }
}

fn reads_of(statement: &PlannedStatement<'_>, access: &Access, filters: bool) -> String {
    let requests = statement.requests(access);
    let Some(first) = requests.first() else { return String::new() };
    let (mut code, mut depth) = (String::new(), 0);
    let mut arguments = Vec::from_iter(members(&first.input));
    let is_merged = access.merge != KeyMerge::None && !access.is_unique && requests.len() > 1;
    let mut pages = match (&access.method, first.operation) {
        (_, "GetItem") => Py::call_with("get_item", arguments),
        (Method::Get(_), _) => {
            let tables =
                requests.iter().flat_map(|request| request.input["RequestItems"].as_object()).flatten();
            let table = tables.clone().next().map_or("", |(table, _)| table);
            let keys = tables.flat_map(|(_, wanted)| wanted["Keys"].as_array()).flatten().map(Py::item);
            let consistent = Py::member("", &access.is_consistent.into());
            Py::call("batch_get", [Py::text(table), Py::list(keys), consistent])
        }
        (Method::Scan, _) => Py::call_with("scan", arguments),
        (Method::Query(_), _) => {
            const VALUES: &str = "ExpressionAttributeValues";
            if is_merged {
                code += "ranges = []\n";
            }
            if requests.len() > 1 {
                let keys =
                    Py::list(requests.iter().map(|DynamoRequest { input, .. }| Py::item(&input[VALUES])));
                (code, depth) = (code + &keys.line(0, "for keys in ", ":"), 1);
                let varying = arguments.iter_mut().filter(|(name, _)| *name == VALUES);
                varying.for_each(|(_, value)| *value = Py::code("keys"));
            }
            Py::call_with("query", arguments)
        }
    };
    code += &pages.line(depth, "pages = ", "");
    pages = Py::code("pages");
    if is_merged {
        (code, depth) = (code + "    ranges.append(pages)\n", 0);
        let native =
            statement.index(access).and_then(|index| index.native.as_ref()?.sort_attribute.as_deref());
        let prefixes = access
            .prefixes
            .iter()
            .map(|&bytes| Py::code(if access.merge == KeyMerge::AfterPrefix { bytes } else { 0 }));
        let size = statement.access.stop_after().unwrap_or(100).clamp(1, 100);
        let arguments = [
            Py::code("ranges"),
            Py::text(native.unwrap_or(names::SORT_KEY)),
            Py::list(prefixes),
            Py::member("", &access.is_backward.into()),
            Py::code(size),
        ];
        code += &Py::call("interleave", arguments).line(0, "pages = ", "");
    }
    if let Some(helper) = fetching(access) {
        pages = Py::call(helper, [pages, Py::member("", &access.is_consistent.into())]);
    }
    let enough = statement.access.stop_after().filter(|_| !access.is_unique);
    let options = [filters.then(|| "matches".into()), enough.map(|limit| format!("enough={limit}"))];
    let gather = Py::call("gather", [pages].into_iter().chain(options.into_iter().flatten().map(Py::Code)));
    code + &gather.line(depth, "items += ", "")
}

fn members(input: &Value) -> impl Iterator<Item = (&str, Py)> {
    input.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), Py::member(name, value)))
}

/// Keeps of the helpers' file what the body needs. A helper uses only those above it.
fn with_helpers(table: &str, body: &str) -> String {
    let mentions = |code: &str, name: &str| {
        // Whatever stands in quotes is no name, but taking it for one only keeps a helper too many.
        code.split(|character: char| !character.is_alphanumeric() && character != '_')
            .any(|word| word == name)
    };
    let (head, helpers) = HELPERS.split_once("\n\n\n").expect("imports, and then functions");
    let mut code = body.to_owned();
    for helper in helpers.rsplit("\n\n\n") {
        let name = helper.trim_start_matches("def ").split('(').next().unwrap_or_default();
        if mentions(&code, name) {
            code = format!("{}\n\n\n{code}", helper.trim_end());
        }
    }
    let mut needed = code.clone();
    let mut lines = Vec::new();
    for line in head.lines().rev() {
        let kept = match (line.split_once(" import "), line.split_once(" = ")) {
            (Some((module, names)), _) => {
                let names = Vec::from_iter(names.split(", ").filter(|name| mentions(&needed, name)));
                (!names.is_empty()).then(|| format!("{module} import {}", names.join(", ")))
            }
            (_, Some(("TABLE", _))) => mentions(&needed, "TABLE").then(|| table.trim_end().into()),
            (_, Some((name, _))) => mentions(&needed, name).then(|| line.into()),
            _ => (line.is_empty() || mentions(&needed, line.trim_start_matches("import ")))
                .then(|| line.into()),
        };
        needed.extend(kept.iter().flat_map(|line| [" ", line]));
        lines.extend(kept);
    }
    lines.reverse();
    format!("{}\n\n\n{code}", lines.join("\n").trim())
}
