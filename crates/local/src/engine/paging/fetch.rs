//! A read of a local index may ask for attributes that the index does not hold. AWS fetches them from
//! the table; dynoxide would leave them out.

use dynoxide::Result;
use dynoxide::actions::get_item::{GetItemRequest, execute};
use futures::executor::block_on;

use super::{Page, Source};
use crate::engine::request::{NAMES, Request, placeholders};
use crate::engine::table::{Index, Table};

const PROJECTION: &str = "ProjectionExpression";
const LEGACY_PROJECTION: &str = "AttributesToGet";

/// The GetItem to send for each entry, all but its key.
pub(super) struct Fetch(Request);

impl Fetch {
    pub fn needed(table: &Table, index: &Index, request: &Request) -> Option<Fetch> {
        let wanted = wanted_attributes(request);
        let lacking = match request.get("Select").as_str() {
            Some("ALL_ATTRIBUTES") => wanted.is_empty() && !index.projects_all(),
            Some("SPECIFIC_ATTRIBUTES") | None => wanted.iter().any(|name| !index.projects(&table.key, name)),
            Some(_) => false,
        };
        if !index.is_local || !lacking {
            return None;
        }
        let mut get = Request::default().with("ReturnConsumedCapacity", "TOTAL");
        for member in ["TableName", "ConsistentRead", PROJECTION, LEGACY_PROJECTION] {
            get.0.extend(request.0.get(member).map(|value| (member.to_owned(), value.clone())));
        }
        for name in placeholders(request.get(PROJECTION).as_str().unwrap_or_default()) {
            if let Some(meaning) = request.get(NAMES)[name].as_str() {
                get = get.defining(NAMES, name, meaning);
            }
        }
        Some(Fetch(get))
    }

    pub fn has_projection(&self) -> bool {
        !wanted_attributes(&self.0).is_empty()
    }

    /// The same read, but for whole entries, which have the keys to fetch by.
    pub fn for_entries(&self, request: Request) -> Request {
        request.without_expression(PROJECTION).without(LEGACY_PROJECTION).without("Select")
    }

    /// Replaces each entry with what was asked for of its item, and returns the capacity that this took.
    pub fn complete(&self, source: &Source, page: &mut Page) -> Result<f64> {
        let mut units = 0.0;
        for entry in page.items.iter_mut().flatten() {
            let get: GetItemRequest =
                self.0.clone().with("Key", serde_json::json!(source.table.key.of(entry))).typed()?;
            let got = block_on(execute(&source.database.storage, get))?;
            *entry = got.item.unwrap_or_default();
            units += got.consumed_capacity.map_or(0.0, |consumed| consumed.capacity_units);
        }
        Ok(units)
    }
}

/// The top-level attributes that a request's projection reads.
fn wanted_attributes(request: &Request) -> Vec<&str> {
    let paths = request.get(PROJECTION).as_str().into_iter().flat_map(|paths| paths.split(','));
    let roots = paths.filter_map(|path| path.split(['.', '[']).next()).map(str::trim);
    let listed = request.get(LEGACY_PROJECTION).as_array().into_iter().flatten();
    roots
        .map(|root| request.get(NAMES)[root].as_str().unwrap_or(root))
        .chain(listed.filter_map(|name| name.as_str()))
        .collect()
}
