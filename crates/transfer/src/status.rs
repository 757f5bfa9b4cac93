//! Where everything stands, from the catalog alone.

use dynaport_dynamo::{Catalog, Custody, Epoch, EpochTable};
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;
use serde::Serialize;

use crate::copy::tally_so_far;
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
    pub custody: Custody,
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
    Copying { expected_documents: Option<u64> },
    Copied,
    Verified { at: String },
    Differs { at: String, differences: u64 },
}

pub async fn status(context: &Context, selection: &Selection) -> Result<Status, Error> {
    let Some(catalog) = Catalog::open(&context.dynamo, &context.prefix).await? else {
        return Ok(Status::default());
    };
    let (mut plan, mut states) = (catalog.plan().await?, catalog.all::<CopyState>().await?);
    retain(&mut plan, |namespace| selection.includes(namespace));
    for (namespace, state) in &mut states {
        if matches!(state.stage, Stage::Copying { .. }) && selection.includes(namespace) {
            state.tally = tally_so_far(&catalog, namespace).await?;
        }
    }
    let (custody, followed) = (catalog.all::<Custody>().await?, followed(&catalog).await?);
    let live = FollowState::load(&catalog).await?.map(|state| LiveStatus {
        applied_through: jiff::Timestamp::from_second(state.applied.moment().seconds() as i64)
            .unwrap_or_default()
            .to_string(),
        obstacles: state.obstacles(&followed),
        source: state.source,
        cut_over_at: state.cut_over_at,
    });
    let collections = plan.collections.iter().map(|plan| {
        let state = states.get(&plan.namespace);
        CollectionStatus {
            namespace: plan.namespace.clone(),
            table: context.tables(plan).main.to_string(),
            indexes: index_count(plan),
            source: state.map(|state| state.source.clone()),
            custody: custody.get(&plan.namespace).copied().unwrap_or_default(),
            standing: state.map_or(Standing::Planned, standing),
            tally: state.map(|state| state.tally).unwrap_or_default(),
        }
    });
    Ok(Status {
        collections: collections.collect(),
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
