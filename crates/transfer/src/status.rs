//! Where everything stands, from the catalog alone.

use dynaport_assess::index_count;
use dynaport_catalog::{Catalog, CatalogItem, CopyInfo, Definition, HotKey, Verification, WriteOwner};
use dynaport_dynamo::{Epoch, EpochTable};
use dynaport_mongo::Selection;
use dynaport_mql::Namespace;
use serde::Serialize;

use crate::copy::{for_each, total_progress};
use crate::follow::{load_state, obstacles};
use crate::state::utc_time;
use crate::{Context, CopyTally, Error, RekeyStatus};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub collections: Vec<CollectionStatus>,
    pub views: Vec<Namespace>,
    /// Unset unless the migration is a live one.
    pub live: Option<LiveStatus>,
    /// Unset unless there are two Regions.
    pub epoch: Option<Epoch>,
    pub rekeys: Vec<RekeyStatus>,
    pub hot_keys: Vec<HotKeyStatus>,
}

/// A partition key for which a gateway has been throttled in the last minutes.
#[derive(Clone, Debug, Serialize)]
pub struct HotKeyStatus {
    pub namespace: Namespace,
    pub table: String,
    pub partition_key: String,
    /// Requests a second, of one gateway.
    pub throttled: u64,
    pub at: String,
}

const HOT_FOR_SECONDS: u64 = 300;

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
    /// Set while a batch of a stalled worker can land. The collection takes no writes until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_only_until: Option<String>,
    #[serde(flatten)]
    pub state: CollectionState,
    /// As of the copy's last checkpoint.
    #[serde(flatten)]
    pub tally: CopyTally,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum CollectionState {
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
    let contents = catalog.contents().await?;
    let live = match load_state(&catalog).await? {
        Some(state) => Some(LiveStatus {
            applied_through: utc_time(state.applied.moment().seconds()),
            obstacles: obstacles(&catalog, &state).await?,
            source: state.source,
            cut_over_at: state.cut_over_at,
        }),
        None => None,
    };
    let selected =
        Vec::from_iter(contents.existing().filter(|found| selection.includes(&found.plan.namespace)));
    let mut hot_keys = Vec::new();
    for CatalogItem { name: table, value, .. } in catalog.list::<HotKey>("").await? {
        let owner = selected
            .iter()
            .find(|found| context.tables(&found.plan).both().iter().any(|own| ***own == table));
        if let Some((found, hot)) =
            owner.zip(value).filter(|(_, hot)| hot.at + HOT_FOR_SECONDS > context.now())
        {
            let (namespace, HotKey { partition_key, throttled, at }) = (found.plan.namespace.clone(), hot);
            hot_keys.push(HotKeyStatus { namespace, table, partition_key, throttled, at: utc_time(at) });
        }
    }
    Ok(Status {
        hot_keys,
        rekeys: crate::rekey::status(context, &catalog, &contents, selection).await?,
        collections: for_each(&selected, |found| collection_status(context, &catalog, found)).await?,
        views: contents.views.keys().filter(|view| selection.includes(view)).cloned().collect(),
        live,
        epoch: EpochTable::new(&context.dynamo, &context.prefix).read_if_allowed().await?,
    })
}

async fn collection_status(
    context: &Context,
    catalog: &Catalog,
    Definition { plan, lifecycle, .. }: &Definition,
) -> Result<CollectionStatus, Error> {
    let (table, copy) = (context.tables(plan).main, lifecycle.copy());
    let (state, tally) = match copy {
        Some(&CopyInfo { expected_documents, .. }) if !lifecycle.is_whole() => (
            CollectionState::Copying { expected_documents },
            total_progress(catalog, &plan.namespace).await?.tally,
        ),
        Some(copy) => {
            let state = match copy.verification.clone() {
                None => CollectionState::Copied,
                Some(Verification { at, differences: 0 }) => CollectionState::Verified { at },
                Some(Verification { at, differences }) => CollectionState::Differs { at, differences },
            };
            (state, copy.tally)
        }
        None if lifecycle.is_created() => {
            let documents = context.dynamo.tables().size(&table).await?.items;
            (CollectionState::Created, CopyTally { documents, ..CopyTally::default() })
        }
        None => (CollectionState::Planned, CopyTally::default()),
    };
    let stalled_until = copy.and_then(|copy| copy.stalled_until).filter(|until| *until >= context.now());
    Ok(CollectionStatus {
        namespace: plan.namespace.clone(),
        table: table.to_string(),
        indexes: index_count(plan),
        source: copy.map(|copy| copy.source.clone()),
        write_owner: lifecycle.write_owner(),
        read_only_until: stalled_until.map(utc_time),
        state,
        tally,
    })
}
