//! A route as a tree. It shows `?` for values, so it is safe in a report or a log.

use std::fmt::{self, Display, Formatter};

use dynaport_mql::Condition;

use super::{Access, Method, Order, Route, Via};

impl Display for Route {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Branches that differ only in their values are drawn once.
        let mut nodes: Vec<(Node, usize)> = Vec::new();
        for node in self.accesses.iter().map(Node::of) {
            match nodes.iter_mut().find(|(other, _)| *other == node) {
                Some((_, count)) => *count += 1,
                None => nodes.push((node, 1)),
            }
        }
        let counted = |(node, count): (Node, usize)| {
            if count > 1 { Node(format!("{count} × {}", node.0), node.1) } else { node }
        };
        let mut nodes: Vec<_> = nodes.into_iter().map(counted).collect();

        let is_ordered = self.interleaves()
            || self.accesses.iter().any(|access| matches!(access.order, Order::Forward | Order::Backward));
        let sorts = self.accesses.iter().any(|access| access.order == Order::InMemory);
        let is_merged =
            self.accesses.len() > 1 || self.accesses.iter().any(|access| is_ordered && access.fan_out() > 1);
        let is_single = matches!(&self.accesses[..], [access] if access.is_unique && access.fan_out() <= 1);
        let steps = [
            is_merged.then(|| if is_ordered && !sorts { "Merge in order" } else { "Merge" }.to_owned()),
            sorts.then(|| "Sort in memory".to_owned()),
            self.limit.filter(|_| !is_single).map(|limit| format!("Limit {limit}")),
        ];
        for step in steps.into_iter().flatten() {
            nodes = vec![Node(step, nodes)];
        }
        nodes.iter().try_for_each(|node| node.draw(f, ""))
    }
}

impl Display for Via {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table => f.write_str("table"),
            Self::Lsi(name) => write!(f, "LSI {name}"),
            Self::Gsi(name) => write!(f, "GSI {name}"),
            Self::Entries(name) => write!(f, "entries {name}"),
        }
    }
}

#[derive(PartialEq)]
struct Node(String, Vec<Node>);

impl Node {
    fn of(access: &Access) -> Self {
        let place = &access.via;
        let request = match (&access.method, access.fan_out()) {
            (_, 0) => return Self("Nothing: no key can match".into(), Vec::new()),
            (Method::Scan, _) => format!("Scan {place}"),
            (Method::Get(_), 1) => format!("GetItem {place}"),
            (Method::Get(_), keys) => format!("BatchGetItem {place}, {keys} keys"),
            (Method::Query(_), 1) => format!("Query {place}"),
            (Method::Query(_), ranges) => format!("Query {place}, {ranges} ranges"),
        };
        let tests = access
            .bound
            .iter()
            .flat_map(|bound| bound.tests.iter().map(|test| format!("{} {test}", bound.path)));
        let direction = if access.order == Order::Backward { "backwards" } else { "" };
        let extent = match access.is_scan && access.method != Method::Scan {
            true => "every item".into(),
            false => Vec::from_iter(tests).join(", "),
        };
        let words = [request, extent, direction.into()];
        let steps = [
            access.fetches.then(|| "then get each item".to_owned()),
            (!access.residual.is_empty())
                .then(|| format!("then filter: {}", Condition::All(access.residual.clone()))),
        ];
        let steps = steps.into_iter().flatten().map(|step| Self(step, Vec::new()));
        Self(Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join("  "), steps.collect())
    }

    fn draw(&self, f: &mut Formatter<'_>, indent: &str) -> fmt::Result {
        writeln!(f, "{}", self.0)?;
        for (at, child) in self.1.iter().enumerate() {
            let (twig, stem) = if at + 1 == self.1.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            write!(f, "{indent}{twig}")?;
            child.draw(f, &format!("{indent}{stem}"))?;
        }
        Ok(())
    }
}
