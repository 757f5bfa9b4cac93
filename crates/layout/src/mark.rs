//! Marks: the locks of a transaction that is too large for one TransactWriteItems.
//!
//! A marked item keeps its committed attributes, and no other write's condition passes on it. A key or a unique value
//! that the transaction takes is held by a *placeholder*, an item with nothing but its key and the mark.

use serde::{Deserialize, Serialize};

use crate::names::{EXPIRY, HELD_EXPIRY, MARK, PLACEHOLDER};
use crate::{Attribute, Expression, Item, ItemKey, Revision, WireItem, expiry, side};

/// The name of the transaction. An older one sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mark(pub String);

impl Mark {
    pub fn on(item: &Item) -> Option<Self> {
        Some(Self(item.get(MARK)?.as_text()?.into()))
    }

    /// To a reader there is no item at a placeholder's key.
    pub fn is_placeholder(item: &Item) -> bool {
        item.contains_key(PLACEHOLDER)
    }

    /// Also requires that no transaction has marked the item.
    pub fn require_none(condition: Expression) -> Expression {
        condition.and_text(MARK, None)
    }

    /// Requires that the item has this mark.
    pub fn is_held(&self) -> Expression {
        Expression::default().and_text(MARK, Some(&self.0))
    }

    /// Requires that the item is this transaction's placeholder.
    pub fn is_reserved(&self) -> Expression {
        self.is_held().and_text(PLACEHOLDER, Some(""))
    }

    pub fn placeholder(&self, key: ItemKey) -> WireItem {
        WireItem::of_text(key, &[(MARK, &self.0), (PLACEHOLDER, "")])
    }

    /// The update that marks a document's item, if it still has this revision. It can be repeated.
    pub fn lock_item(&self, revision: &Revision, expires_at_millis: Option<i64>) -> Expression {
        let mut update = self.lock(revision.unchanged_but_for_marks());
        if let Some(millis) = expires_at_millis {
            update.assign(HELD_EXPIRY, expiry::attribute(millis));
            update.remove(EXPIRY);
        }
        update
    }

    /// The same for a unique entry, if it is still this item's.
    pub fn lock_entry(&self, owner: &ItemKey) -> Expression {
        self.lock(side::is_owned_by(owner))
    }

    /// The update that leaves a marked item as it was before.
    pub fn unlock(&self, item: &Item) -> Expression {
        let mut update = self.is_held();
        if let Some(expiry) = item.get(HELD_EXPIRY) {
            update.assign(EXPIRY, expiry.clone());
            update.remove(HELD_EXPIRY);
        }
        update.remove(MARK);
        update
    }

    fn lock(&self, mut update: Expression) -> Expression {
        let (name, own) = (update.name(MARK), update.value(Attribute::Text(self.0.clone())));
        update.require(format!("(attribute_not_exists({name}) OR {name} = {own})"));
        update.set(&name, &own);
        update
    }
}
