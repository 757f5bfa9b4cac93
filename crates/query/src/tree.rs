//! Lines drawn as a tree.

use std::fmt::{self, Display, Formatter};

#[derive(PartialEq)]
pub(crate) struct Tree {
    pub label: String,
    pub children: Vec<Tree>,
}

impl Tree {
    pub fn new(label: impl Into<String>, children: impl IntoIterator<Item = Self>) -> Self {
        Self { label: label.into(), children: children.into_iter().collect() }
    }

    fn draw(&self, f: &mut Formatter<'_>, indent: &str) -> fmt::Result {
        writeln!(f, "{}", self.label)?;
        for (at, child) in self.children.iter().enumerate() {
            let (twig, stem) =
                if at + 1 == self.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            write!(f, "{indent}{twig}")?;
            child.draw(f, &format!("{indent}{stem}"))?;
        }
        Ok(())
    }
}

impl Display for Tree {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.draw(f, "")
    }
}

/// The parts of a label that are not empty, set apart.
pub(crate) fn label(parts: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("  ")
}
