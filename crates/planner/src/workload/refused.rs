//! Commands that the gateway would refuse. They are blockers, and take no part in the design.

/// What to do instead of an operator or a stage that DynamoDB has no equivalent of. This is advice only: what is
/// refused is decided by the gateway's parsers, in `dynaport_mql`.
const REMEDIES: [(&[&str], &str); 2] = [
    (&["$search", "$searchMeta", "$vectorSearch"], "send it to a search engine"),
    (&["geoNear", "geoSearch"], "use the stage $geoNear"),
];

#[derive(Clone, Debug)]
pub(crate) struct RefusedQuery {
    /// The command's name.
    pub command: String,
    /// The command with `?` for its values.
    pub text: String,
    pub per_second: f64,
    /// Why it is refused, and what to do instead.
    pub obstacle: String,
}

/// The gateway's refusal, with a remedy.
pub(super) fn obstacle(refusal: &str) -> String {
    let words = || refusal.split([' ', '`']);
    let known = words().find_map(|word| {
        let (_, remedy) = REMEDIES.iter().find(|(names, _)| names.contains(&word))?;
        Some(format!("DynamoDB has nothing like `{word}`; {remedy}"))
    });
    known.unwrap_or_else(|| match words().find(|word| *word == "group") {
        Some(_) => format!("{refusal}; rewrite it as an aggregation"),
        None => format!("{refusal}; rewrite the query without it"),
    })
}
