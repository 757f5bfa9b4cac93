//! Finds documents that share an `_id`, which a sharded cluster keeps unique only within a shard.
//!
//! A router merges its shards in `_id` order, so they are neighbours in a scan.

use bytes::Bytes;
use dynaport_mql::raw::Doc;
use dynaport_mql::{Collation, order};

use crate::{Collection, Id, Position};

/// Holds each document back until the next `_id` shows whether it has duplicates.
pub(super) struct Duplicates {
    collation: Collation,
    /// The last position that was dealt with before this cursor began.
    resumed_after: Option<Position>,
    /// Documents with equal `_id`s.
    run: Vec<(Bytes, Id)>,
}

impl Duplicates {
    pub fn new(collection: &Collection, resumed_after: Option<Position>) -> Self {
        let options = collection.options.to_vec().unwrap_or_default();
        // No plan can be made for a collation that is not supported.
        let collation = Doc::parse(&options).ok().and_then(|options| Collation::in_options(options).ok());
        Self { collation: collation.unwrap_or(Collation::SIMPLE), resumed_after, run: Vec::new() }
    }

    /// Takes the next document. If its `_id` is new, returns the documents that were held back.
    pub fn push(&mut self, bson: Bytes, id: Id) -> Vec<(Bytes, Position)> {
        let continues = self.run.first().is_none_or(|(_, first)| self.are_equal(first, &id));
        let ended = if continues { Vec::new() } else { self.finish() };
        self.run.push((bson, id));
        ended
    }

    /// Gives the documents that are held back.
    pub fn finish(&mut self) -> Vec<(Bytes, Position)> {
        let run = std::mem::take(&mut self.run);
        let is_resumed = |id| run.first().is_some_and(|(_, first)| self.are_equal(first, id));
        // Lower bounds are inclusive, so the first run may have been dealt with.
        let dealt_with = match &self.resumed_after {
            Some(Position::Id(id)) if is_resumed(id) => run.len(),
            Some(Position::Duplicate { id, number }) if is_resumed(id) => *number as usize + 1,
            _ => 0,
        };
        self.resumed_after = None;
        let is_alone = run.len() == 1;
        let position =
            |number, id| if is_alone { Position::Id(id) } else { Position::Duplicate { id, number } };
        (0..).zip(run).skip(dealt_with).map(|(number, (bson, id))| (bson, position(number, id))).collect()
    }

    fn are_equal(&self, a: &Id, b: &Id) -> bool {
        a == b || a.value().zip(b.value()).is_some_and(|(a, b)| order::compare(a, b, &self.collation).is_eq())
    }
}

#[cfg(test)]
mod tests {
    use dynaport_mql::json::parse_document;

    use super::*;

    fn id(text: &str) -> Id {
        let bson = parse_document(&format!("{{_id: {text}}}")).unwrap();
        Doc::parse(&bson).unwrap().get("_id").unwrap().into()
    }

    fn positions(ids: &[&str], resumed_after: Option<Position>) -> Vec<Position> {
        let mut duplicates = Duplicates { collation: Collation::SIMPLE, resumed_after, run: Vec::new() };
        let mut all = Vec::from_iter(ids.iter().flat_map(|text| duplicates.push(Bytes::new(), id(text))));
        all.extend(duplicates.finish());
        all.into_iter().map(|(_, position)| position).collect()
    }

    #[test]
    fn equal_ids_of_any_type_are_marked_and_a_scan_resumes_among_them() {
        let duplicate = |text, number| Position::Duplicate { id: id(text), number };
        let all = [Position::Id(id("1")), duplicate("2", 0), duplicate("2.0", 1), Position::Id(id("'2'"))];
        assert_eq!(positions(&["1", "2", "2.0", "'2'"], None), all);
        assert_eq!(positions(&["1", "2", "2.0", "'2'"], Some(all[0].clone())), all[1..]);
        assert_eq!(positions(&["2", "2.0", "'2'"], Some(all[1].clone())), all[2..]);
        assert_eq!(positions(&["2", "2.0", "'2'"], Some(all[2].clone())), all[3..]);
        assert_eq!(positions(&["'2'"], Some(all[2].clone())), all[3..]);
    }
}
