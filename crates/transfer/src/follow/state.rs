//! How far following has come, as the catalog keeps it. Only whoever has the turn saves it.

use std::collections::BTreeMap;

use dynaport_catalog::{Catalog, Record, Slot, WriteOwner};
use dynaport_mongo::{Id, Replica, Selection, Token};
use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::state::{CopyState, Stage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FollowState {
    /// Where the changes come from, for people.
    pub source: String,
    /// The database that the URI named, and the globs of `--ns`. New collections that match are followed too.
    pub database: Option<String>,
    pub selection: Vec<String>,
    /// Every change up to here is in the target.
    pub applied: Token,
    /// Every document that changed up to here has been read back and compared since.
    pub checked: Token,
    /// Set while collections may have come, gone or changed with no event to say so.
    pub needs_resync: bool,
    /// Documents that the plan has no place for. The target lacks them until they change.
    pub unstorable: Vec<Unstorable>,
    /// Saving it is the cut-over; the rest of that can be done again.
    pub cut_over_at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unstorable {
    pub namespace: Namespace,
    pub id: Id,
    pub reason: String,
}

impl Record for FollowState {
    const KIND: &'static str = "follow";
}

/// A catalog has one such record, for all of its collections.
pub(crate) fn everything() -> Namespace {
    Namespace::new("*", "*")
}

impl FollowState {
    pub fn new(replica: &Replica, selection: &Selection, position: Token) -> Self {
        Self {
            source: replica.describe().into(),
            database: replica.database().map(String::from),
            selection: selection.globs(),
            applied: position.clone(),
            checked: position,
            needs_resync: false,
            unstorable: Vec::new(),
            cut_over_at: None,
        }
    }

    pub async fn load(catalog: &Catalog) -> Result<Option<Self>, Error> {
        Ok(catalog.get(&everything()).await?)
    }

    /// `catalog` must be a turn's, whose fence makes this a compare-and-swap.
    pub async fn save(&self, catalog: &Catalog) -> Result<(), Error> {
        assert!(catalog.fence().is_some(), "a late checkpoint could undo the cut-over");
        Ok(catalog.save([(&everything(), self)]).await?)
    }

    /// Saves the first state, unless another worker has.
    pub async fn establish(self, catalog: &Catalog) -> Result<(), Error> {
        Ok(catalog.swap(&mut Slot::empty(everything().to_string()), self).await.map(drop)?)
    }

    pub async fn remove(catalog: &Catalog) -> Result<(), Error> {
        Ok(catalog.remove::<Self>(&everything()).await?)
    }

    pub fn selection(&self) -> Selection {
        Selection::new(&self.selection)
    }

    /// What keeps a cut-over from being made, each with its remedy.
    pub fn obstacles(&self, followed: &BTreeMap<Namespace, CopyState>) -> Vec<String> {
        let unverified = followed.iter().filter_map(|(namespace, copy)| match copy.stage {
            Stage::Verified { differences: 0, .. } => None,
            Stage::Verified { .. } => {
                Some(format!("{namespace} differs; run `dynaport verify URI --repair`"))
            }
            Stage::Copied => Some(format!("{namespace} is not verified; let `dynaport follow URI` do that")),
            Stage::Copying { .. } => Some(format!("the copy of {namespace} is not finished")),
        });
        let unstorable =
            self.unstorable.iter().map(|document| format!("{document}, or change or delete the document"));
        unverified.chain(unstorable).collect()
    }

    /// Refuses a URI or a selection that would see other collections than those which are followed.
    pub fn require_scope(&self, replica: &Replica, selection: &Selection) -> Result<(), Error> {
        let globs = selection.globs();
        if replica.database() == self.database.as_deref() && (globs.is_empty() || globs == self.selection) {
            return Ok(());
        }
        let globs: String = self.selection.iter().map(|glob| format!(" --ns '{glob}'")).collect();
        Err(Error::OtherScope(format!("{}{globs}", self.source)))
    }
}

/// Refuses a scope that leaves out a followed collection. That would get no changes, and yet be cut over.
pub(super) fn require_covered<'n>(
    replica: &Replica,
    selection: &Selection,
    followed: impl IntoIterator<Item = &'n Namespace>,
) -> Result<(), Error> {
    let Some(left_out) = followed.into_iter().find(|namespace| !replica.offers(namespace, selection)) else {
        return Ok(());
    };
    let problem = "the target has been following it, and the URI or --ns leaves it out. Take it in, or \
                   choose anew what is followed with `dynaport follow URI --resync --ns GLOB`";
    Err(Error::Unfollowable { namespace: left_out.clone(), problem: problem.into() })
}

/// The collections that are followed, and how far the copy of each has come.
pub(crate) async fn followed(catalog: &Catalog) -> Result<BTreeMap<Namespace, CopyState>, Error> {
    let (write_owner, mut states) =
        tokio::try_join!(catalog.all::<WriteOwner>(), catalog.all::<CopyState>())?;
    states.retain(|namespace, _| write_owner.get(namespace) == Some(&WriteOwner::Following));
    Ok(states)
}
