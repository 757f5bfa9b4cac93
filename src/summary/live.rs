//! The results of a live migration's commands.

use dynaport_transfer::{Cutover, Ending, Following, LiveStatus, Reversal};

use super::{Summary, collections, count, next, number, paragraphs, verdict};

impl Summary<'_> {
    /// For `follow` and `migrate --follow`.
    pub fn follow(&self, report: &Following) -> String {
        let options = self.options();
        let copied = report.copy.as_ref().map(|copy| {
            let written = copy.collections.iter().map(|row| row.written).sum();
            format!("Copied {} to {}.\n", count(written, "document"), self.target)
        });
        let applied = format!(
            "Applied {} from {} in {}.\n",
            count(report.events, "change"),
            report.source,
            self.elapsed()
        );
        let follow = (format!("dynaport follow URI{options}"), "go on following");
        paragraphs([
            copied.unwrap_or_default() + &applied,
            report
                .verification
                .as_ref()
                .map(|report| collections(report) + "\n" + &verdict(report))
                .unwrap_or_default(),
            match report.ended {
                Ending::CutOver => {
                    "The target has been cut over, so there is nothing more to follow.\n".into()
                }
                _ if !report.obstacles.is_empty() => obstacles(&report.obstacles) + "\n" + &next([follow]),
                _ => next([
                    follow,
                    (format!("dynaport cutover URI{options}"), "once the application is stopped"),
                ]),
            },
        ])
    }

    pub fn cutover(&self, report: &Cutover) -> String {
        let (options, collections) = (self.options(), count(report.collections.len() as u64, "collection"));
        let account = match report.was_made_before {
            true => format!("The cut-over was made at {}, and is now complete.\n", report.at),
            false => format!(
                "Cut {collections} over to {} at {}, in {:.2} s.\n  \
                 Applied the last {}.\n  \
                 Every collection had been verified whole. Compared {} that changed since; {} had to be written again.\n  \
                 No change came for {} s.\n  \
                 DynamoDB Streams are on, and gateways take writes.\n",
                self.target,
                report.at,
                report.pause_seconds,
                count(report.drained, "change"),
                count(report.rechecked, "document"),
                number(report.repaired),
                report.quiet_seconds,
            ),
        };
        let steps = [
            (format!("dynaport serve{options}"), "and point the application at it"),
            (format!("dynaport follow URI --reverse{options}"), "keep a way back; begin within 23 hours"),
        ];
        paragraphs([account, next(steps)])
    }

    pub fn reversal(&self, report: &Reversal) -> String {
        let account = format!(
            "Read {} from {} in {}.\nWrote {} to {}, and deleted {}.\n",
            count(report.records, "change"),
            self.target,
            self.elapsed(),
            count(report.written, "document"),
            report.destination,
            number(report.deleted),
        );
        let verify = format!("dynaport verify URI{}", self.options());
        paragraphs([account, next([(verify, "with the application stopped, before going back to MongoDB")])])
    }
}

pub(super) fn status(live: &LiveStatus) -> String {
    match &live.cut_over_at {
        Some(at) => format!("Cut over from {} at {at}.\n", live.source),
        None => {
            let standing = if live.obstacles.is_empty() {
                "Ready for cutover.\n".into()
            } else {
                obstacles(&live.obstacles)
            };
            format!(
                "Following {}; its changes up to {} are applied.\n{standing}",
                live.source, live.applied_through
            )
        }
    }
}

fn obstacles(obstacles: &[String]) -> String {
    let lines: String = obstacles.iter().map(|obstacle| format!("  {obstacle}\n")).collect();
    format!("Not ready for cutover:\n{lines}")
}
