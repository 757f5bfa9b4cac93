//! Which DynamoDB a command means.

use std::fmt;
use std::path::{Path, PathBuf};

use url::{Host, Url};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The embedded DynamoDB, in this file.
    Local(PathBuf),
    /// AWS itself. Without a Region here, the SDK's configuration names one.
    Aws {
        region: Option<String>,
    },
    Endpoint(Url),
}

/// It does not repeat what it was given, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidTarget(&'static str);

impl Target {
    /// Reads `local[:PATH]`, `aws[:REGION]` or a URL. Plain `local` means `default_file`.
    pub fn parse(text: &str, default_file: &Path) -> Result<Self, InvalidTarget> {
        let (scheme, rest) = text.split_once(':').map_or((text, None), |(scheme, rest)| (scheme, Some(rest)));
        let is_region =
            |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        match (scheme.to_ascii_lowercase().as_str(), rest) {
            ("local", None) => Ok(Self::Local(default_file.into())),
            ("local", Some(path)) if !path.is_empty() => Ok(Self::Local(path.into())),
            ("aws", region) if region.is_none_or(is_region) => {
                Ok(Self::Aws { region: region.map(str::to_ascii_lowercase) })
            }
            ("http" | "https", _) => match Url::parse(text) {
                Ok(url) if url.username().is_empty() && url.password().is_none() && url.query().is_none() => {
                    Ok(Self::Endpoint(url))
                }
                Ok(_) => Err(InvalidTarget(
                    "takes no credentials or query in its URL; use the AWS SDK's configuration",
                )),
                Err(_) => Err(InvalidTarget("is not a valid URL")),
            },
            _ => Err(InvalidTarget("must be local, local:PATH, aws, aws:REGION or an http(s) URL")),
        }
    }

    /// True of an embedded DynamoDB whose file is not there yet. Connecting would create it.
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Local(path) if !path.exists())
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => write!(f, "local:{}", path.display()),
            Self::Aws { region: None } => f.write_str("aws"),
            Self::Aws { region: Some(region) } => write!(f, "aws:{region}"),
            Self::Endpoint(url) => f.write_str(url.as_str().trim_end_matches('/')),
        }
    }
}
