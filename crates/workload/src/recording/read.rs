//! What `dynaport serve --record` writes: a count for each shape, as in `$queryStats`, but of writes too.

use std::io::{self, Read};

use super::{Counts, MAX_TEXT_BYTES, Recording};
use crate::evidence::EvidenceKind;
use crate::gaps::shortness;
use crate::observed::Observed;
use crate::reader::Reader;

/// The answers that go unmeasured are the long ones, so the mean of the rest holds only while they are few.
const MIN_MEASURED: f64 = 0.9;

pub fn read(text: impl Read, name: String, reader: &mut Reader) -> Result<(), String> {
    let text = io::read_to_string(text.take(MAX_TEXT_BYTES)).map_err(|cause| cause.to_string())?;
    let recording = text.parse::<Recording>().map_err(|cause| cause.to_string())?;
    let source = reader.begin(name, EvidenceKind::Recording);
    for (shape, Counts { executions, measured, documents, upserted }) in recording.shapes() {
        let share = measured as f64 / executions.max(1) as f64;
        let observed = Observed {
            namespace: shape.namespace.clone(),
            command: shape.command.clone(),
            refusal: shape.refusal.clone(),
            at: None,
            executions,
            documents: (share >= MIN_MEASURED).then(|| (documents as f64 / share) as u64),
            upserted,
            examined: None,
            seconds: Some(recording.seconds),
        };
        reader.tally(source).collections.insert(shape.namespace.clone());
        reader.pass_on(source, observed);
    }
    let overflow = (recording.uncounted > 0).then(|| {
        format!(
            "It had no room for the shapes of {} operations; describe the busiest of them in a workload file.",
            recording.uncounted
        )
    });
    reader.tally(source).evidence.gaps.extend(shortness(recording.seconds).into_iter().chain(overflow));
    Ok(())
}
