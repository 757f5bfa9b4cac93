//! The result of `failover`, and the epoch in `status`.

use std::path::Path;

use dynaport_dynamo::{Epoch, RepairState};
use dynaport_transfer::{Failover, Switched};

use super::repair::repaired;
use super::{Summary, count, next, paragraphs, quoted};

impl Summary<'_> {
    pub fn failover(&self, report: &Failover, standby: &str) -> String {
        let command = format!("dynaport failover --standby {}{}", quoted(Path::new(standby)), self.options());
        paragraphs([
            report.switched.as_ref().map(|switch| switched(switch, &report.epoch)).unwrap_or_default(),
            report.repair.as_ref().map(repaired).unwrap_or_default(),
            status(&report.epoch),
            match report.epoch.aftermath {
                RepairState::None if report.is_clean() => next([(command, "switch back")]),
                RepairState::None => next([(command + " --repair", "once you have mended those")]),
                _ => next([(command + " --repair", "as soon as the other Region is back")]),
            },
        ])
    }
}

pub(super) fn status(epoch: &Epoch) -> String {
    let Epoch { number, active, .. } = epoch;
    match (&epoch.switch, epoch.aftermath) {
        (Some(switch), _) => format!(
            "Epoch {number}: no Region takes writes; a switch from {active} to {} is unfinished.\n",
            switch.to
        ),
        (None, RepairState::None) => format!("Epoch {number}: {active} takes writes.\n"),
        (None, RepairState::Unrepaired) => format!(
            "Epoch {number}: {active} takes writes, but the repair after a forced switch is unfinished.\n"
        ),
        (None, RepairState::Unreconciled) => format!(
            "Epoch {number}: {active} takes writes. Some that the other Region took may yet arrive.\n"
        ),
    }
}

fn switched(switch: &Switched, epoch: &Epoch) -> String {
    let Switched { from, paused_seconds, .. } = switch;
    let outcome = match (switch.is_forced, &switch.last_heard) {
        (false, _) => format!("Nothing was lost: {} had replicated.", count(switch.compared, "recent write")),
        (true, Some(time)) => format!(
            "Writes that {from} took from a few seconds before {time} may be lost: that is the last sign of a gateway that arrived."
        ),
        (true, None) => format!(
            "Any write that {from} had not replicated may be lost; no sign of a gateway says since when."
        ),
    };
    format!(
        "Switched from {from} to {}, with writes closed for {paused_seconds:.1} s.\n{outcome}\n",
        epoch.active
    )
}
