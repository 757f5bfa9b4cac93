//! An analysis with something in every field.

use dynaport_layout::plan::Storage;
use dynaport_mql::Namespace;
use dynaport_planner::analysis::*;
use dynaport_rehearsal::{HotKey, Model, Outcome, ResourceOutcome, TimelinePoint};
use dynaport_workload::{Evidence, EvidenceKind};

pub struct Sample {
    /// Ends every text.
    pub mark: &'static str,
    /// Multiplies every figure.
    pub factor: f64,
}

impl Sample {
    pub fn analysis(&self, collections: usize) -> Analysis {
        Analysis {
            source: self.text("dump"),
            scale: self.factor,
            shows_values: true,
            verdict: Verdict {
                fit: Fit::Fair,
                headline: self.text("It fits."),
                reasons: self.texts(&["Every query is direct."]),
            },
            blockers: self.texts(&["`tags` has a text index."]),
            refused_queries: Vec::new(),
            differences: self.texts(&["`_id` is not checked for uniqueness."]),
            evidence: vec![self.evidence()],
            written_workloads: self.texts(&["workload.toml"]),
            assumptions: self.texts(&["Rates are steady."]),
            prices: self.text("us-east-1"),
            cost: self.cost(),
            savings: vec![self.saving()],
            collections: (0..collections).map(|number| self.collection(&format!("posts{number}"))).collect(),
        }
    }

    fn text(&self, text: &str) -> String {
        format!("{text}{}", self.mark)
    }

    fn texts(&self, texts: &[&str]) -> Vec<String> {
        texts.iter().map(|text| self.text(text)).collect()
    }

    fn saving(&self) -> Saving {
        let CollectionAnalysis { namespace, design, .. } = self.collection("posts");
        let monthly_dollars = 321.0 * self.factor;
        Saving {
            waiver: dynaport_planner::Waiver::Id,
            consequence: self.text("a second document with the same `_id` would be accepted"),
            monthly_dollars,
            collections: vec![CollectionSaving { namespace, monthly_dollars, design }],
        }
    }

    fn evidence(&self) -> Evidence {
        Evidence {
            name: self.text("profile.bson"),
            kind: EvidenceKind::Profile,
            slow_operations: 510,
            logged_namespaces: [(self.text("app.posts"), 510)].into(),
            operations: 500,
            repeated: 1,
            ignored: 7,
            truncated: 3,
            unreadable: 2,
            first: Some(0),
            last: Some(3_600_000),
            is_slow_only: true,
            gaps: self.texts(&["It covers an hour."]),
        }
    }

    fn cost(&self) -> Cost {
        let bill = |dollars: f64| {
            let dollars = dollars * self.factor;
            let arithmetic = self.text("730 units/s × 2,628,000 s × $0.625 per million");
            Bill { dollars, lines: vec![BillLine { name: "Writes", arithmetic, dollars }] }
        };
        Cost { on_demand: bill(1200.0), provisioned: bill(500.0), load: bill(0.004) }
    }

    fn design(&self, partition_key: &[&str]) -> DesignSummary {
        DesignSummary {
            partition_key: self.texts(partition_key),
            sort_key: self.texts(&["at", "_id"]),
            indexes: self.texts(&["entries on slug"]),
            monthly_dollars: 1200.0 * self.factor,
            partition_keys: 30e9 * self.factor,
            items_per_key: 2.0 * self.factor,
            peak_key_writes: 4.0 * self.factor,
        }
    }

    fn collection(&self, name: &str) -> CollectionAnalysis {
        let (chosen, rival) = (self.design(&["user", "day(at)"]), self.design(&["user"]));
        CollectionAnalysis {
            namespace: Namespace::new(self.text("app"), self.text(name)),
            table: self.text(name),
            documents: 60e9 * self.factor,
            item_bytes: 900.0 * self.factor,
            design: chosen.clone(),
            reasons: self.texts(&["It spreads a burst over many keys."]),
            designs_tried: 40,
            runners_up: vec![RunnerUp {
                design: rival.clone(),
                lost_because: self.text("One key takes a burst."),
            }],
            indexes: vec![IndexAnalysis {
                name: self.text("slug_1"),
                storage: Storage::Entries,
                partition_key: self.texts(&["slug"]),
                sort_key: Vec::new(),
                note: self.text("Its reads must see the latest write."),
                read_units_per_second: self.factor,
                write_units_per_second: self.factor,
                bytes: 4e9 * self.factor,
                monthly_dollars: 20.0 * self.factor,
                saving_as_gsi: Some(12.0 * self.factor),
            }],
            fields: vec![FieldAnalysis {
                path: self.text("user"),
                types: vec!["string", "array"],
                distinct: 40.0 * self.factor,
                is_growing: true,
                null_or_missing_share: 0.001 * self.factor,
                heaviest_value_share: 0.1 * self.factor,
                most_elements: 3,
            }],
            shapes: vec![ShapeAnalysis {
                metric_label: None,
                remedy: Some(Remedy {
                    change: self.text("Use covering entries on user"),
                    monthly_dollars: 0.1 * self.factor,
                }),
                shape: self.text("find {user: ?}"),
                per_second: 0.5 * self.factor,
                is_assumed: true,
                verdict: ShapeVerdict::Direct,
                remark: self.text("It reads one key."),
                route: self.text("Query user = ?\n└─ then filter"),
                is_consistent: true,
                requests: self.factor,
                read_units: self.factor,
                write_units: self.factor,
                arithmetic: self.text("2 items × 1 KB"),
                monthly_dollars: 0.16 * self.factor,
            }],
            cost: self.cost(),
            rehearsal: self.rehearsal(chosen, 0.0),
            contrast: Some(self.rehearsal(rival, 0.4)),
        }
    }

    fn rehearsal(&self, design: DesignSummary, throttled_share: f64) -> Rehearsal {
        let outcomes = [Model::Today, Model::Classic].map(|model| Outcome {
            model,
            seconds: 3600.0 * self.factor,
            throttled_share: throttled_share * self.factor,
            usable_share: (1.0 - throttled_share) * self.factor,
            resources: ["table", "side table"].map(|name| self.resource(name, throttled_share)).into(),
        });
        Rehearsal { design, load: outcomes.clone(), workload: outcomes }
    }

    fn resource(&self, name: &str, throttled_share: f64) -> ResourceOutcome {
        let moment = |minute: u8| {
            let demanded = (200.0 + 20.0 * f64::from(minute)) * self.factor;
            TimelinePoint {
                second: 60.0 * f64::from(minute),
                demanded_writes: demanded,
                consumed_writes: demanded * (1.0 - throttled_share),
                provisioned_writes: 2000.0 * self.factor,
                demanded_reads: demanded,
                consumed_reads: demanded,
                provisioned_reads: 2000.0 * self.factor,
            }
        };
        let load = |cell: u16| f64::from(cell % 37) * (0.002 + throttled_share / 10.0) * self.factor;
        ResourceOutcome {
            name: self.text(name),
            partitions: 2048,
            splits_for_heat: 2,
            throttled_share: throttled_share * self.factor,
            usable_share: (1.0 - throttled_share) * self.factor,
            back_pressure_share: 0.01 * self.factor,
            hottest_keys: vec![HotKey {
                label: self.text("ada"),
                peak_write_units: 5000.0 * throttled_share * self.factor,
                peak_read_units: self.factor,
                is_hot: throttled_share > 0.0,
            }],
            timeline: (0..60).map(moment).collect(),
            heat: (0..16).map(|band| (0..60).map(|minute| load(band * 60 + minute)).collect()).collect(),
        }
    }
}
