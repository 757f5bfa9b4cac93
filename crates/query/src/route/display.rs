//! The requests of a route as trees. They show `?` for values, so they are safe in a report or a log.

use std::fmt::{self, Display, Formatter};

use dynaport_mql::Condition;

use super::{Access, Method, Route, Via};
use crate::tree::{Tree, label};

impl Route {
    /// One for each access.
    pub(crate) fn trees(&self) -> Vec<Tree> {
        // Branches that differ only in their values are drawn once.
        let mut trees: Vec<(Tree, usize)> = Vec::new();
        for tree in self.accesses.iter().map(Access::tree) {
            match trees.iter_mut().find(|(other, _)| *other == tree) {
                Some((_, count)) => *count += 1,
                None => trees.push((tree, 1)),
            }
        }
        let counted = |(tree, count): (Tree, usize)| {
            if count > 1 { Tree::new(format!("{count} × {}", tree.label), tree.children) } else { tree }
        };
        trees.into_iter().map(counted).collect()
    }
}

impl Display for Via {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table => f.write_str("table"),
            Self::Counters => f.write_str("counters"),
            Self::Log => f.write_str("log"),
            Self::Lsi(name) => write!(f, "LSI {name}"),
            Self::Gsi(name) => write!(f, "GSI {name}"),
            Self::Entries(name) => write!(f, "entries {name}"),
        }
    }
}

impl Access {
    fn tree(&self) -> Tree {
        let via = &self.via;
        let request = match (&self.method, self.fan_out()) {
            (_, 0) => return Tree::new("Nothing: no key can match", []),
            (Method::Scan, _) => format!("Scan {via}"),
            (Method::Get(_), 1) => format!("GetItem {via}"),
            (Method::Get(_), keys) => format!("BatchGetItem {via}, {keys} keys"),
            (Method::Query(_), 1) => format!("Query {via}"),
            (Method::Query(_), ranges) => format!("Query {via}, {ranges} ranges"),
        };
        let tests = self
            .bound
            .iter()
            .flat_map(|bound| bound.tests.iter().map(|test| format!("{} {test}", bound.path)));
        let direction =
            if self.is_backward && self.method != Method::Scan && !self.is_unique { "backwards" } else { "" };
        let extent = match self.is_scan && self.method != Method::Scan {
            true => "every item".into(),
            false => Vec::from_iter(tests).join(", "),
        };
        let words = [request, extent, direction.into()];
        let steps = [
            self.lists_values.then(|| "skipping from value to value".to_owned()),
            (self.fetches && !self.lists_values).then(|| "then get each item".to_owned()),
            (!self.residual.is_empty())
                .then(|| format!("then filter: {}", Condition::All(self.residual.clone()))),
        ];
        let steps = steps.into_iter().flatten().map(|step| Tree::new(step, []));
        Tree::new(label(words), steps)
    }
}
