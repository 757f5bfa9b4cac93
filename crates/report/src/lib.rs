//! A plan's analysis as one HTML page, with no script and nothing to fetch.
//!
//! The words and the markup are in `templates/`; the code here picks, measures and rounds. Names come
//! from the user's data, so they are only ever written as escaped text, never into an attribute.

mod capacity;
mod format;
mod heat;
mod page;
mod prose;
mod rehearsal;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use dynaport_planner::analysis::Analysis;
use minijinja::{Environment, Error, UndefinedBehavior, Value, context};
use sha2::{Digest, Sha256};

use crate::page::ReportPage;

const STYLE: &str = include_str!("../templates/style.css");

/// The ending `.html` is what turns escaping on.
const TEMPLATES: [(&str, &str); 6] = [
    ("report.html", include_str!("../templates/report.html")),
    ("collection.html", include_str!("../templates/collection.html")),
    ("shape.html", include_str!("../templates/shape.html")),
    ("rehearsal.html", include_str!("../templates/rehearsal.html")),
    ("evidence.html", include_str!("../templates/evidence.html")),
    ("parts.html", include_str!("../templates/parts.html")),
];

/// The text of `report.html`. The same analysis gives the same bytes.
pub fn render(analysis: &Analysis) -> String {
    let style = compact(STYLE);
    let context = context! {
        style_hash => Value::from_safe_string(BASE64_STANDARD.encode(Sha256::digest(&style))),
        style => Value::from_safe_string(style),
        version => env!("CARGO_PKG_VERSION"),
        ..Value::from_serialize(ReportPage::new(analysis))
    };
    environment()
        .and_then(|environment| environment.get_template("report.html")?.render(context))
        .expect("the built-in templates fit every analysis")
}

fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_trim_blocks(true);
    environment.add_filter("number", format::number);
    environment.add_filter("count", format::count);
    environment.add_filter("counted", format::counted);
    environment.add_filter("rate", format::rate);
    environment.add_filter("dollars", format::dollars);
    environment.add_filter("percent", format::percent);
    environment.add_filter("bytes", format::bytes);
    environment.add_filter("duration", format::duration);
    environment.add_filter("instant", format::instant);
    environment.add_filter("prose", prose::prose);
    for (name, source) in TEMPLATES {
        environment.add_template_owned(name, compact(source))?;
    }
    Ok(environment)
}

/// Without indentation, which would be repeated for every collection, and with the line endings that a
/// browser hashes.
fn compact(source: &str) -> String {
    source.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}
