//! What is rehearsed: tables and indexes, and the traffic that reaches them.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scenario {
    /// The first holds one item for each document of the source.
    pub resources: Vec<Resource>,
    pub flows: Vec<Flow>,
    pub seed: u64,
}

/// Something with partitions and capacity of its own: a table with its LSIs, or a GSI.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resource {
    pub name: String,
    /// A GSI holds back the writes of every flow that writes to it.
    pub is_gsi: bool,
    pub bytes: f64,
    pub has_lsi: bool,
    pub has_rising_sort_key: bool,
    /// The partition keys of the stored data.
    pub keys: Keys,
    pub items: f64,
    /// The write units of the whole bulk load.
    pub load_units: f64,
    /// The mean number of consecutive source items with one partition key.
    pub run_length: f64,
    pub provisioned_reads: f64,
    pub provisioned_writes: f64,
}

/// How something is spread over partition keys. Those not listed share what is left evenly.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys {
    pub distinct: f64,
    pub heaviest: Vec<HeavyKey>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeavyKey {
    /// Within a resource, the same id is the same key, in any flow.
    pub id: u64,
    pub label: String,
    pub share: f64,
    pub is_one_item: bool,
}

/// One kind of event, such as a query shape or a sign-up. Its rate changes steadily over the rehearsal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flow {
    pub name: String,
    pub per_second: f64,
    pub per_second_at_end: f64,
    pub accesses: Vec<ResourceAccess>,
}

/// What one event does to one resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceAccess {
    /// A position in [`Scenario::resources`].
    pub resource: usize,
    /// Per event, in all.
    pub read_units: f64,
    pub write_units: f64,
    pub keys: Keys,
    /// Partition keys per event. They share the units evenly, all in the same second.
    pub fan_out: f64,
}
