//! An explanation as text. The program comes last and is not indented, so that it can be pasted.

use std::fmt::{self, Display, Formatter};

use super::{Estimate, Explanation};

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\non table {}", self.operation, self.table)?;
        let write = self.capacity.write_method.map(|method| format!("Write: {method}\n"));
        let advice = self.advice.as_ref().map(|advice| format!("\n{advice}"));
        section(
            f,
            "Route",
            &format!("{}{}{}", self.route, write.unwrap_or_default(), advice.unwrap_or_default()),
        )?;
        section(f, "Consistency", &self.consistency)?;
        section(f, "Capacity", &self.capacity.to_string())?;
        section(f, "Plan", &self.plan)?;
        if !self.notes.is_empty() {
            section(f, "With an SDK", &self.notes.join("\n"))?;
        }
        write!(f, "\n{}", self.boto3)
    }
}

impl Display for Estimate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let labels = Vec::from_iter(self.steps.iter().map(|step| format!("{}: {}", step.on, step.what)));
        let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
        for (step, label) in self.steps.iter().zip(labels) {
            let [count, each, units] = [step.count, step.each, step.units].map(rounded);
            let unit = if step.is_write { "WCU" } else { "RCU" };
            writeln!(f, "{label:width$}  {count:>4} × {each} = {units} {unit}")?;
        }
        let [reads, writes, requests] = [self.read_units, self.write_units, self.requests].map(rounded);
        let plural = if requests == 1.0 { "" } else { "s" };
        writeln!(f, "In all: {reads} RCU and {writes} WCU, in {requests} request{plural}")?;
        writeln!(f, "An RCU reads 4 KB, or 8 KB eventually. A WCU writes 1 KB; a transaction takes two.")?;
        self.assumptions.iter().try_for_each(|assumption| writeln!(f, "Assumes that {assumption}."))
    }
}

fn rounded(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

fn section(f: &mut Formatter<'_>, title: &str, text: &str) -> fmt::Result {
    writeln!(f, "\n{title}")?;
    text.lines().try_for_each(|line| writeln!(f, "{}", format!("  {line}").trim_end()))
}
