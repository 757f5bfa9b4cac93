//! Connection strings, and keeping their secrets out of messages.

use std::time::Duration;

use mongodb::options::{ClientOptions, ConnectionString, HostInfo};

use super::failure;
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

/// Returns a description that is safe to print, and the driver's options.
pub async fn parse(uri: &str) -> Result<(String, ClientOptions), Error> {
    // Nobody can tell which part of a malformed URI is the password, so none of it is repeated, nor the
    // driver's complaint about it.
    let malformed = || {
        Error::BadInput(
            "the source is neither an existing path nor a valid MongoDB URI; write \
             mongodb://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE or mongodb+srv://..., check the options' \
             spelling, and percent-encode any of : / ? # [ ] @ % in the password"
                .into(),
        )
    };
    let parsed = ConnectionString::parse(uri).map_err(|_| malformed())?;
    let mut description = match &parsed.host_info {
        HostInfo::HostIdentifiers(hosts) => {
            format!("mongodb://{}", hosts.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
        }
        HostInfo::DnsRecord(name) => format!("mongodb+srv://{name}"),
        _ => return Err(malformed()),
    };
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
    Ok((description, options))
}
