//! The tables that a plan needs, in terms that every format shares.

use std::collections::HashSet;

use dynaport_layout::names::{self, PARTITION_KEY, Prefix, SORT_KEY};
use dynaport_layout::plan::{Capacity, Storage};
use dynaport_layout::{NativeIndex, Observed, Schema, Table};
use sha2::{Digest, Sha256};

use crate::switch::{AUTO_SCALING, CREATE_CATALOG, DECLARE_TTL, Switch};
use crate::{Error, Settings};

/// The share of provisioned capacity that auto scaling aims to keep in use.
pub(crate) const TARGET_PERCENT: u8 = 70;

/// What replication needs of a stream.
pub(crate) const STREAM_VIEW: &str = "NEW_AND_OLD_IMAGES";

/// Application Auto Scaling counts in 32 bits.
const MAX_UNITS: u64 = i32::MAX as u64;

const READABLE_CHARACTERS: usize = 64;
const HASH_BYTES: usize = 6;

/// One DynamoDB table. Its name and those of its indexes and keys need no escaping in any format. The names of
/// projected attributes may hold anything, and must be escaped.
pub(crate) struct TableResource {
    pub name: String,
    pub role: TableRole,
    pub sort_key: Option<&'static str>,
    pub capacity: Capacity,
    pub lsis: Vec<NativeIndex>,
    pub gsis: Vec<(NativeIndex, Capacity)>,
    /// Whether DynamoDB's own TTL may serve it.
    pub may_expire: bool,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableRole {
    Catalog,
    /// Names the active Region. It alone is strongly consistent across Regions.
    Epoch,
    /// Gateways create it themselves, unless it needs a replica.
    Log,
    Main,
    Side,
}

/// The reads or the writes of a table or a GSI.
pub(crate) struct Scalable<'a> {
    pub index: Option<&'a str>,
    /// `Read` or `Write`, as AWS spells them inside its names.
    pub access: &'static str,
    pub bounds: [u64; 2],
}

pub(crate) fn list(tables: &[Table], prefix: &Prefix, has_epoch: bool) -> Result<Vec<TableResource>, Error> {
    let mut resources = vec![TableResource {
        role: TableRole::Catalog,
        ..TableResource::sorted(prefix.catalog(), Capacity::default())
    }];
    resources.extend(has_epoch.then(|| TableResource {
        role: TableRole::Epoch,
        sort_key: None,
        ..TableResource::sorted(prefix.epoch(), Capacity::default())
    }));
    resources.extend(has_epoch.then(|| log(prefix)));
    for table in tables {
        resources.extend(of_collection(table, prefix)?);
    }
    let mut names = HashSet::new();
    match resources.iter().find(|resource| !names.insert(&resource.name)) {
        Some(repeated) => Err(Error::SharedTable(repeated.name.clone())),
        None => Ok(resources),
    }
}

pub(crate) fn log(prefix: &Prefix) -> TableResource {
    TableResource { role: TableRole::Log, ..TableResource::sorted(prefix.log(), Capacity::default()) }
}

fn of_collection(table: &Table, prefix: &Prefix) -> Result<[TableResource; 2], Error> {
    let plan = table.plan();
    let sizing = plan.sizing.clone().unwrap_or_default();
    let checked = |setting: &str, capacity: Capacity| {
        let check = |access, bounds @ [least, most]: [u64; 2]| {
            if least <= most && most <= MAX_UNITS {
                // DynamoDB provisions at least one unit.
                return Ok(bounds.map(|units| units.max(1)));
            }
            let (namespace, setting) = (plan.namespace.clone(), format!("{setting}.{access}"));
            Err(Error::Bounds { namespace, setting, bounds, limit: MAX_UNITS })
        };
        Ok(Capacity { reads: check("reads", capacity.reads)?, writes: check("writes", capacity.writes)? })
    };
    let capacity_of = |gsi: &NativeIndex| {
        (plan.indexes.iter())
            .find(|index| {
                index.storage == Storage::Gsi && names::native_index(index.first_name()) == gsi.name
            })
            .and_then(|index| sizing.gsi.get_key_value(index.first_name()))
            .map_or(Ok(Capacity::default()), |(name, &capacity)| checked(&format!("gsi.{name}"), capacity))
    };

    let Schema { has_sort_key, indexes } = table.schema();
    let (lsis, gsis): (Vec<_>, Vec<_>) = indexes.into_iter().partition(|index| index.is_local);
    let gsis = gsis.into_iter().map(|gsi| capacity_of(&gsi).map(|capacity| (gsi, capacity)));
    let main = TableResource {
        name: prefix.main(&plan.table),
        role: TableRole::Main,
        sort_key: has_sort_key.then_some(SORT_KEY),
        capacity: checked("table", sizing.table)?,
        lsis,
        gsis: gsis.collect::<Result<_, _>>()?,
        may_expire: table.clone().observing(&Observed::of_empty(plan)).suits_native_ttl(),
        settings: Settings::default(),
    };
    Ok([main, TableResource::sorted(prefix.side(&plan.table), checked("side_table", sizing.side_table)?)])
}

/// The switches that have an effect on these tables.
pub(crate) fn switches(resources: &[TableResource]) -> impl Iterator<Item = Switch> {
    let ttl = resources.iter().any(|resource| resource.may_expire).then_some(DECLARE_TTL);
    let scaling = resources.iter().any(|resource| !resource.is_shared()).then_some(AUTO_SCALING);
    [scaling, ttl, Some(CREATE_CATALOG)].into_iter().flatten()
}

/// The alphanumeric words of a name, and then a hash of the whole name.
///
/// The hash tells `a.b` from `a_b`. Numbering them instead would rename one when the other leaves the plan, and
/// CloudFormation and Terraform replace a table that is renamed.
pub(crate) fn words(name: &str) -> Vec<String> {
    let readable: String = name.chars().take(READABLE_CHARACTERS).collect();
    let words = readable.split(|character: char| !character.is_ascii_alphanumeric());
    let hash = hex::encode(&Sha256::digest(name)[..HASH_BYTES]);
    words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).chain([hash]).collect()
}

impl TableResource {
    /// A table of [`Schema::SORTED`].
    pub fn sorted(name: String, capacity: Capacity) -> Self {
        let (lsis, gsis) = Default::default();
        Self {
            name,
            role: TableRole::Side,
            sort_key: Some(SORT_KEY),
            capacity,
            lsis,
            gsis,
            may_expire: false,
            settings: Settings::default(),
        }
    }

    /// Whether all deployments with one prefix share it, so that only one of them creates it.
    ///
    /// Such a table is always on demand: a gateway that is throttled there stops working.
    pub fn is_shared(&self) -> bool {
        matches!(self.role, TableRole::Catalog | TableRole::Epoch | TableRole::Log)
    }

    /// dynaport's own comes first.
    pub fn tags(&self, prefix: &Prefix) -> Vec<(String, String)> {
        let own = self.settings.tags.clone().into_iter().filter(|(key, _)| key != names::OWNER_TAG);
        [(names::OWNER_TAG.into(), prefix.catalog())].into_iter().chain(own).collect()
    }

    pub fn indexes(&self) -> impl Iterator<Item = &NativeIndex> {
        self.lsis.iter().chain(self.gsis.iter().map(|(gsi, _)| gsi))
    }

    /// The attributes in the keys of the table and its indexes, each once.
    pub fn key_attributes(&self) -> impl Iterator<Item = &str> {
        let of_indexes = self.indexes().flat_map(|index| {
            [(!index.is_local).then_some(&*index.partition_attribute), index.sort_attribute.as_deref()]
        });
        [Some(PARTITION_KEY), self.sort_key].into_iter().chain(of_indexes).flatten()
    }

    pub fn scalables(&self) -> impl Iterator<Item = Scalable<'_>> {
        let gsis = self.gsis.iter().map(|(gsi, capacity)| (Some(&*gsi.name), *capacity));
        (!self.is_shared()).then_some((None, self.capacity)).into_iter().chain(gsis).flat_map(
            |(index, Capacity { reads, writes })| {
                [("Read", reads), ("Write", writes)].map(|(access, bounds)| Scalable {
                    index,
                    access,
                    bounds,
                })
            },
        )
    }
}

impl Scalable<'_> {
    /// What Application Auto Scaling calls the table or index, given the table's name.
    pub fn resource_id(&self, table: &str) -> String {
        self.index.map_or_else(|| format!("table/{table}"), |index| format!("table/{table}/index/{index}"))
    }

    pub fn dimension(&self) -> String {
        format!("dynamodb:{}:{}CapacityUnits", self.index.map_or("table", |_| "index"), self.access)
    }

    pub fn metric(&self) -> String {
        format!("DynamoDB{}CapacityUtilization", self.access)
    }
}
