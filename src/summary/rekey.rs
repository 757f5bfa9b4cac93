//! The results of `rekey`, and what `status` says of keys.

use dynaport_planner::words::{dollars, list};
use dynaport_transfer::{HotKeyStatus, Rekey, RekeyStatus, Rekeyed, Step, Trial};

use super::table::table;
use super::{Summary, count, findings, next, number, paragraphs, quoted, rehearsal, size};

impl Summary<'_> {
    pub fn rekey(&self, rekey: &Rekey) -> String {
        if rekey.collections.is_empty() {
            return unchanged(&rekey.unchanged);
        }
        let moved = |Rekeyed { namespace, table, other_table, pause_seconds }: &Rekeyed| {
            format!("{namespace} has moved from table {other_table} to {table}{}.\n", waited(*pause_seconds))
        };
        let (options, plan) = (self.options(), quoted(&rekey.plan));
        paragraphs([
            rekey.collections.iter().map(moved).collect::<String>() + &unchanged(&rekey.unchanged),
            format!(
                "Code that uses an AWS SDK must now name the new table and build the new $pk and $sk; the old table no longer \
                 changes. The plan in use is {plan}, for `explain` and `template`.\n"
            ),
            next([
                (format!("dynaport rekey --finish{options}"), "delete the old tables, and their backups"),
                (format!("dynaport rekey --abort{options}"), "return to them, with every write"),
            ]),
        ])
    }

    pub fn rekey_end(&self, ended: &Rekey) -> String {
        let line = |Rekeyed { namespace, table, other_table, pause_seconds }: &Rekeyed| match table.as_str() {
            "" => format!("Table {other_table} of {namespace} has been deleted.\n"),
            _ => format!(
                "{namespace} is in table {table}{}. Table {other_table} has been deleted.\n",
                waited(*pause_seconds)
            ),
        };
        ended.collections.iter().map(line).collect()
    }

    pub fn rekey_trial(&self, trial: &Trial) -> String {
        let Some(assessment) = &trial.rehearsal else { return unchanged(&trial.unchanged) };
        let rows = trial.collections.iter().map(|row| {
            let time = jiff::SignedDuration::from_secs(row.seconds.cast_signed());
            let (documents, bytes) = (number(row.survey.documents), size(row.survey.bytes));
            [
                row.namespace.to_string(),
                row.table.clone(),
                documents,
                bytes,
                dollars(row.dollars),
                format!("{time:#}"),
            ]
        });
        let heading = ["Collection", "New table", "Documents", "Size", "Cost", "Copy takes"];
        paragraphs([
            format!("This is a dry run. The plan would be {}.\n", quoted(&trial.plan)),
            table(heading, &heading[2..], rows) + &unchanged(&trial.unchanged),
            findings(&trial.unfit, "unfit document"),
            rehearsal(assessment),
        ])
    }
}

pub(super) fn status(rekeys: &[RekeyStatus], hot_keys: &[HotKeyStatus]) -> String {
    let rekey = |RekeyStatus { namespace, other_table, step, documents }: &RekeyStatus| {
        let documents = count(*documents, "document");
        match step {
            Step::Copying => format!("{namespace} is being re-keyed: {documents} copied to {other_table}.\n"),
            Step::Stopped => {
                format!("{namespace} has been copied to {other_table}; `dynaport rekey` goes on.\n")
            }
            Step::Verifying => format!(
                "{namespace} is being re-keyed: {documents} verified in {other_table}. Its writes are logged, at a higher cost, until the switch.\n"
            ),
            Step::Returning => format!("{namespace} is returning to {other_table}: {documents} verified.\n"),
            Step::Switched => format!(
                "{namespace} has been re-keyed; {other_table} is kept until `dynaport rekey --finish`.\n"
            ),
            Step::Ending => {
                format!("{namespace} has left {other_table}; `dynaport rekey --finish` deletes it.\n")
            }
        }
    };
    let hot = |HotKeyStatus { namespace, table, partition_key, throttled, at }: &HotKeyStatus| {
        format!(
            "{namespace} has a hot key: at {at}, {partition_key} of table {table} was throttled {throttled} times a second. \
             `dynaport plan --target` looks for a better design.\n"
        )
    };
    rekeys.iter().map(rekey).chain(hot_keys.iter().map(hot)).collect()
}

fn waited(seconds: Option<f64>) -> String {
    seconds.map(|seconds| format!(", and writes waited for up to {seconds:.2} s")).unwrap_or_default()
}

fn unchanged(namespaces: &[dynaport_mql::Namespace]) -> String {
    if namespaces.is_empty() {
        String::new()
    } else {
        format!("These keep their tables: {}.\n", list(namespaces.iter()))
    }
}
