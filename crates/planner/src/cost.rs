//! Bills, with their arithmetic.

use std::path::Path;

use serde::Deserialize;

use crate::Error;
use crate::analysis::{Bill, BillLine, Cost};
use crate::input::TomlFile;
use crate::words::{dollars, number};

const MONTH_HOURS: f64 = 730.0;
const MONTH_SECONDS: f64 = MONTH_HOURS * 3600.0;
const GB: f64 = 1024.0 * 1024.0 * 1024.0;

/// Auto scaling keeps use at this share of what is provisioned.
const TARGET_USE: f64 = 0.7;

/// A gateway looks at the catalog twice a second, and renews its lease every two.
const GATEWAY_UPKEEP: Units = Units { reads: 2.0, writes: 0.5 };

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Prices {
    pub name: String,
    write_units_per_million: f64,
    read_units_per_million: f64,
    provisioned_write_unit_hour: f64,
    provisioned_read_unit_hour: f64,
    storage_gb_month: f64,
    recovery_gb_month: f64,
    transfer_gb: f64,
    /// Whether every table has a replica in a second Region, at the same prices.
    #[serde(skip)]
    pub has_standby: bool,
}

/// Capacity units, a second or in all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Units {
    pub reads: f64,
    pub writes: f64,
}

/// What is billed, for one collection or for many.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Consumption {
    pub per_second: Units,
    pub provisioned: Units,
    pub bytes: f64,
    pub load: Units,
}

/// In dollars, on demand.
pub fn price_of_units(settings: &crate::Settings, reads: u64, writes: u64) -> Result<f64, Error> {
    Ok(Prices::read(settings.prices.as_deref())?.of(Units { reads: reads as f64, writes: writes as f64 }))
}

impl Prices {
    /// The built-in list, with whatever the file overrides.
    pub fn read(overrides: Option<&Path>) -> Result<Self, Error> {
        let mut table: toml::Table =
            include_str!("prices.toml").parse().expect("the built-in prices are TOML");
        if let Some(path) = overrides {
            let file = TomlFile::open(path)?;
            table["name"] =
                format!("{}, changed by {}", table["name"].as_str().unwrap_or_default(), path.display())
                    .into();
            for (name, value) in
                file.parse::<std::collections::BTreeMap<String, toml::Spanned<toml::Value>>>()?
            {
                let price =
                    value.get_ref().as_float().or(value.get_ref().as_integer().map(|whole| whole as f64));
                let is_valid = match name.as_str() {
                    "name" => value.get_ref().is_str(),
                    _ => table.contains_key(&name) && price.is_some_and(|price| (0.0..1e9).contains(&price)),
                };
                if !is_valid {
                    let known = Vec::from_iter(table.keys().map(String::as_str)).join(", ");
                    return Err(file.invalid(
                        value.span().start,
                        format!("`{name}` is not a price; the list has {known}, each zero or more"),
                    ));
                }
                table[&name] = value.into_inner();
            }
        }
        Ok(table.try_into().expect("every entry was checked"))
    }

    /// On demand, for so many units a second and so many bytes.
    pub fn monthly(&self, per_second: Units, bytes: f64) -> f64 {
        let standby: f64 = self.standby(per_second.writes, bytes).iter().map(|line| line.dollars).sum();
        self.of(per_second) * MONTH_SECONDS
            + bytes / GB * (self.storage_gb_month + self.recovery_gb_month)
            + standby
    }

    /// What a second Region adds in a month, on demand. A transaction's items replicate at the price of plain writes, so
    /// this is the most that it can be.
    fn standby(&self, writes: f64, bytes: f64) -> Vec<BillLine> {
        let (units, gigabytes) = (writes * MONTH_SECONDS, bytes / GB);
        let (write, stored) = (self.write_units_per_million, self.storage_gb_month + self.recovery_gb_month);
        let (sent, transfer) = (units * 1024.0 / GB, self.transfer_gb);
        let lines = [
            line(
                "Second Region: writes",
                format!("{} units × ${write} per million", number(units)),
                units * write / 1e6,
            ),
            line(
                "Second Region: transfer",
                format!("{} GB × ${transfer} a GB", number(sent)),
                sent * transfer,
            ),
            line(
                "Second Region: storage and recovery",
                format!("{} GB × {} a GB", number(gigabytes), dollars(stored)),
                gigabytes * stored,
            ),
        ];
        lines.into_iter().filter(|_| self.has_standby).collect()
    }

    pub fn cost(&self, used: &Consumption) -> Cost {
        let gigabytes = used.bytes / GB;
        let stored = |name, price: f64| {
            line(name, format!("{} GB × {} a GB", number(gigabytes), dollars(price)), gigabytes * price)
        };
        let storage = [
            stored("Storage", self.storage_gb_month),
            stored("Point-in-time recovery", self.recovery_gb_month),
        ];
        let on_demand = |name, rate: f64, price: f64| {
            let arithmetic =
                format!("{} units/s × {} s × ${price} per million", number(rate), number(MONTH_SECONDS));
            line(name, arithmetic, rate * MONTH_SECONDS * price / 1e6)
        };
        let provisioned = |name, units: f64, price: f64| {
            let arithmetic = format!(
                "{} units, at {}% use, × {MONTH_HOURS} h × ${price}",
                number(units),
                TARGET_USE * 100.0
            );
            line(name, arithmetic, units * MONTH_HOURS * price)
        };
        let once = |name, units: f64, price: f64| {
            line(name, format!("{} units × ${price} per million", number(units)), units * price / 1e6)
        };
        let requests = [
            on_demand("Writes", used.per_second.writes, self.write_units_per_million),
            on_demand("Reads", used.per_second.reads, self.read_units_per_million),
        ];
        let capacity = [
            provisioned("Write capacity", used.provisioned.writes, self.provisioned_write_unit_hour),
            provisioned("Read capacity", used.provisioned.reads, self.provisioned_read_unit_hour),
        ];
        let rest = [storage.to_vec(), self.standby(used.per_second.writes, used.bytes)].concat();
        Cost {
            on_demand: bill([&requests[..], &rest].concat()),
            provisioned: bill([&capacity[..], &rest].concat()),
            load: bill(vec![
                once("Copy", used.load.writes, self.write_units_per_million),
                once("Verification", used.load.reads, self.read_units_per_million),
            ]),
        }
    }

    /// As [`cost`](Self::cost), with what a gateway takes even when it is idle.
    pub fn cost_with_gateway(&self, used: &Consumption) -> Cost {
        let Units { reads, writes } = GATEWAY_UPKEEP;
        let arithmetic = format!("{reads} read and {writes} write units/s on demand, for each gateway");
        let upkeep = line("One gateway's lease", arithmetic, self.monthly(GATEWAY_UPKEEP, 0.0));
        let Cost { on_demand, provisioned, load } = self.cost(used);
        let with_upkeep = |tables: Bill| bill([tables.lines, vec![upkeep.clone()]].concat());
        Cost { on_demand: with_upkeep(on_demand), provisioned: with_upkeep(provisioned), load }
    }

    pub fn of(&self, units: Units) -> f64 {
        (units.reads * self.read_units_per_million + units.writes * self.write_units_per_million) / 1e6
    }
}

impl Units {
    /// What auto scaling provisions for this much use. A table cannot have less than one unit.
    pub fn provisioned(self) -> Self {
        let provision = |used: f64| (used / TARGET_USE).ceil().max(1.0);
        Self { reads: provision(self.reads), writes: provision(self.writes) }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { reads: self.reads * factor, writes: self.writes * factor }
    }
}

impl std::iter::Sum for Units {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            reads: sum.reads + next.reads,
            writes: sum.writes + next.writes,
        })
    }
}

impl std::iter::Sum for Consumption {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            per_second: [sum.per_second, next.per_second].into_iter().sum(),
            provisioned: [sum.provisioned, next.provisioned].into_iter().sum(),
            bytes: sum.bytes + next.bytes,
            load: [sum.load, next.load].into_iter().sum(),
        })
    }
}

fn line(name: &'static str, arithmetic: String, dollars: f64) -> BillLine {
    BillLine { name, arithmetic, dollars }
}

fn bill(lines: Vec<BillLine>) -> Bill {
    Bill { dollars: lines.iter().map(|line| line.dollars).sum(), lines }
}
