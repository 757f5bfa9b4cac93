//! Where everything stands, from the catalog alone.

use dynaport_catalog::{Catalog, WriteOwner};
use dynaport_dynamo::{Epoch, EpochTable};
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;
use serde::Serialize;

use crate::copy::{for_each, tally_so_far};
use crate::follow::{FollowState, followed};
use crate::planning::retain;
use crate::report::index_count;
use crate::state::{CopyState, Stage};
use crate::{Context, Error, Tally};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub collections: Vec<CollectionStatus>,
    pub views: Vec<Namespace>,
    /// Unset unless the migration is a live one.
    pub live: Option<LiveStatus>,
    /// Unset unless there are two Regions.
    pub epoch: Option<Epoch>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LiveStatus {
    pub source: String,
    /// Every change up to this UTC time, by the source's clock, is in the target.
    pub applied_through: String,
    pub cut_over_at: Option<String>,
    /// What keeps a cut-over from being made.
    pub obstacles: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CollectionStatus {
    pub namespace: Namespace,
    pub table: String,
    pub indexes: usize,
    pub source: Option<String>,
    #[serde(rename = "custody")]
    pub write_owner: WriteOwner,
    #[serde(flatten)]
    pub standing: Standing,
    /// As of the copy's last checkpoint.
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Standing {
    Planned,
    /// A gateway made it, so it is no copy. Its documents are as DynamoDB last counted them.
    Created,
    Copying {
        expected_documents: Option<u64>,
    },
    Copied,
    Verified {
        at: String,
    },
    Differs {
        at: String,
        differences: u64,
    },
}

/// A target with no catalog has an empty status.
pub async fn status(context: &Context, selection: &Selection) -> Result<Status, Error> {
    let Some(catalog) = Catalog::open(&context.dynamo, &context.prefix).await? else {
        return Ok(Status::default());
    };
    let (mut plan, mut states) = (catalog.existing().await?, catalog.all::<CopyState>().await?);
    retain(&mut plan, |namespace| selection.includes(namespace));
    for (namespace, state) in &mut states {
        if matches!(state.stage, Stage::Copying { .. }) && selection.includes(namespace) {
            state.tally = tally_so_far(&catalog, namespace).await?;
        }
    }
    let (write_owner, followed) = (catalog.all::<WriteOwner>().await?, followed(&catalog).await?);
    let blockers = crate::blockers::obstacles(&catalog).await?;
    let live = FollowState::load(&catalog).await?.map(|state| LiveStatus {
        applied_through: jiff::Timestamp::from_second(state.applied.moment().seconds() as i64)
            .unwrap_or_default()
            .to_string(),
        obstacles: [state.obstacles(&followed), blockers].concat(),
        source: state.source,
        cut_over_at: state.cut_over_at,
    });
    let definitions = catalog.definitions().await?;
    let collections = for_each(&plan.collections, async |plan| {
        let is_created = definitions.get(&plan.namespace).is_some_and(|found| found.state.is_created);
        // The copy may be that of a collection which had this name, and was dropped.
        let state = states.get(&plan.namespace).filter(|_| !is_created);
        let table = context.tables(plan).main;
        let (standing, tally) = match state {
            Some(state) => (standing(state), state.tally),
            None if is_created => {
                let documents = context.dynamo.table_size(&table).await?.items;
                (Standing::Created, Tally { documents, ..Tally::default() })
            }
            None => (Standing::Planned, Tally::default()),
        };
        Ok(CollectionStatus {
            namespace: plan.namespace.clone(),
            table: table.to_string(),
            indexes: index_count(plan),
            source: state.map(|state| state.source.clone()),
            write_owner: write_owner.get(&plan.namespace).copied().unwrap_or_default(),
            standing,
            tally,
        })
    });
    Ok(Status {
        collections: collections.await?,
        views: plan.views.into_iter().map(|view| view.namespace).collect(),
        live,
        epoch: EpochTable::new(&context.dynamo, &context.prefix).read_if_allowed().await?,
    })
}

fn standing(state: &CopyState) -> Standing {
    match state.stage.clone() {
        Stage::Copying { .. } => Standing::Copying { expected_documents: state.expected_documents },
        Stage::Copied => Standing::Copied,
        Stage::Verified { at, differences: 0 } => Standing::Verified { at },
        Stage::Verified { at, differences } => Standing::Differs { at, differences },
    }
}
