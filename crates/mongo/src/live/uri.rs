//! Connection strings, and keeping their secrets out of messages.

use std::time::Duration;

use mongodb::options::{ClientOptions, ConnectionString, HostInfo};

use super::failure;
use super::product::Compatible;
use super::uri_options::{self, Unusable, UriOptions};
use crate::Error;

/// How long to look for a server, unless the URI says. The driver's 30 seconds feel like a hang.
const SERVER_SELECTION_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether this was meant as a URI, even a mistyped one. If so it must not be echoed as a missing path.
pub fn resembles_uri(spec: &str) -> bool {
    let has_scheme =
        spec.split_once(':').is_some_and(|(scheme, _)| scheme.to_ascii_lowercase().contains("mongo"));
    let has_password = spec.rsplit_once('@').is_some_and(|(before, _)| before.contains(':'));
    has_scheme || has_password || spec.contains("://")
}

/// What a URI says.
pub struct Parsed {
    /// The URI without its credentials and options, which is safe to print.
    pub description: String,
    pub options: ClientOptions,
    /// The names of the options that were dropped.
    pub ignored: Vec<String>,
    /// Set if the host is not MongoDB's.
    pub compatible: Option<Compatible>,
}

pub async fn parse(uri: &str) -> Result<Parsed, Error> {
    let (parsed, ignored) = connection_string(uri)?;
    let (scheme, hosts) = match &parsed.host_info {
        HostInfo::HostIdentifiers(hosts) => ("mongodb", hosts.iter().map(ToString::to_string).collect()),
        HostInfo::DnsRecord(name) => ("mongodb+srv", vec![name.clone()]),
        _ => return Err(malformed()),
    };
    let mut description = format!("{scheme}://{}", hosts.join(","));
    match &parsed.default_database {
        // An unescaped slash in a password makes the rest of it look like a database.
        Some(database) if database.contains('@') => return Err(malformed()),
        Some(database) => description += &format!("/{database}"),
        None => {}
    }
    let mut options =
        ClientOptions::parse(parsed).await.map_err(|cause| failure::explain(&description, &cause))?;
    options.server_selection_timeout.get_or_insert(SERVER_SELECTION_TIMEOUT);
    options.app_name.get_or_insert_with(|| "dynaport".into());
    let compatible = hosts.iter().find_map(|host| Compatible::at(host));
    Ok(Parsed { description, options, ignored, compatible })
}

/// Also gives the names of the options that were dropped.
fn connection_string(uri: &str) -> Result<(ConnectionString, Vec<String>), Error> {
    let (address, query) = uri.split_once('?').unwrap_or((uri, ""));
    ConnectionString::parse(address).map_err(|_| malformed())?;
    let options = UriOptions::sort(query, address.contains('@')).map_err(|unusable| match unusable {
        Unusable::Malformed => malformed(),
        Unusable::Security(name) => Error::BadInput(format!(
            "the URI's option `{name}` is not supported, and is not ignored because it bears on security; {}",
            uri_options::remedy(&name)
        )),
    })?;
    let without = |index| ConnectionString::parse(format!("{address}?{}", options.query_without(index))).ok();
    if let Some(parsed) = without(None) {
        return Ok((parsed, options.dropped));
    }
    // The driver's complaint may quote a value, so the option is found by leaving each out.
    let culprit = (0..options.kept.len()).rfind(|&index| without(Some(index)).is_some());
    Err(culprit.map_or_else(malformed, |index| {
        Error::BadInput(format!(
            "the URI's option `{}` has a value that is not supported, or conflicts with the rest; change or remove it",
            options.kept[index].0
        ))
    }))
}

/// Nobody can tell which part of a malformed URI is the password, so none of it is repeated, nor the driver's
/// complaint about it.
fn malformed() -> Error {
    Error::BadInput(
        "the source is neither an existing path nor a valid MongoDB URI; write \
         mongodb://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE&OPTION=VALUE or mongodb+srv://..., and \
         percent-encode any of : / ? # [ ] @ % in the password"
            .into(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_cannot_be_used_is_named_by_its_option() {
        for (query, name) in [("w=1&authMechanism=GSSAPI", "authMechanism"), ("tls=hunter2&w=1", "tls")] {
            let error = connection_string(&format!("mongodb://me:hunter2@127.0.0.1/?{query}")).unwrap_err();
            let message = error.to_string();
            assert!(message.contains(&format!("`{name}`")) && !message.contains("hunter"), "{message}");
        }
    }
}
