//! The follower's checkpoint, and which collections it covers.

use std::collections::BTreeMap;

use dynaport_assess::id::value_text;
use dynaport_catalog::{Catalog, Definition, Lifecycle, UnstorableDocument, Verification};
use dynaport_mongo::{Id, Replica, Selection, Token};
use dynaport_mql::Namespace;

use crate::state::utc_time;
use crate::{Advice, Error, blockers};

/// Only the process that has the turn replaces it.
pub(crate) type FollowState = dynaport_catalog::FollowState<Token, Id>;

pub(crate) fn starting_at(replica: &Replica, selection: &Selection, position: Token) -> FollowState {
    FollowState {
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

pub(crate) async fn load_state(catalog: &Catalog) -> Result<Option<FollowState>, Error> {
    Ok(catalog.get(FollowState::NAME).await?)
}

pub(crate) fn selection_of(state: &FollowState) -> Selection {
    Selection::new(&state.selection)
}

/// The collections that are followed, or will be once they are copied.
pub(crate) async fn followed(catalog: &Catalog) -> Result<BTreeMap<Namespace, Definition>, Error> {
    let mut definitions = catalog.definitions().await?;
    definitions.retain(|_, found| found.lifecycle.is_followed());
    Ok(definitions)
}

/// What keeps a cut-over from being made, each with its remedy.
pub(crate) async fn obstacles(catalog: &Catalog, state: &FollowState) -> Result<Vec<String>, Error> {
    let followed = followed(catalog).await?;
    let unready = followed.iter().filter_map(|(namespace, found)| {
        let Lifecycle::Following { copy, .. } = &found.lifecycle else {
            return Some(format!("the copy of {namespace} is not finished"));
        };
        match copy.verification {
            None => Some(format!("{namespace} is not verified; let `dynaport follow URI` do that")),
            Some(Verification { differences: 1.., .. }) => {
                Some(format!("{namespace} differs; run `dynaport verify URI --repair`"))
            }
            Some(_) => copy.stalled_until.map(|until| stall_obstacle(namespace, until)),
        }
    });
    let unstorable = state
        .unstorable
        .iter()
        .map(|document| format!("{}, or change or delete the document", describe(document)));
    Ok(unready.chain(unstorable).chain(blockers::obstacles(catalog).await?).collect())
}

pub(crate) fn stall_obstacle(namespace: &Namespace, until: u64) -> String {
    format!(
        "a worker stalled while it copied {namespace}, and its batch could overwrite a write until {}. Cut over \
         after that, or take the risk with `cutover --accept-late-batches`",
        utc_time(until)
    )
}

pub(super) fn describe(UnstorableDocument { namespace, id, reason }: &UnstorableDocument<Id>) -> String {
    format!("{namespace} _id {}: {reason}", id.value().map(value_text).unwrap_or_default())
}

/// Refuses a URI or a selection that would see other collections than those which are followed.
pub(crate) fn require_scope(
    state: &FollowState,
    replica: &Replica,
    selection: &Selection,
) -> Result<(), Error> {
    let globs = selection.globs();
    if replica.database() == state.database.as_deref() && (globs.is_empty() || globs == state.selection) {
        return Ok(());
    }
    Err(Error::OtherScope { origin: state.source.clone(), selection: state.selection.clone() })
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
    let problem = "the target has been following it, and the source or the selection leaves it out".into();
    Err(Error::Unfollowable { namespace: left_out.clone(), problem }.advise(Advice::Reselect))
}
