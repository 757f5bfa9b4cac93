//! Fits the options of an application's URI, which were written for its own driver, to ours.
//!
//! Ours refuses a whole URI for one option that it does not know. Most such options only tune a driver, and are
//! dropped. One that may bear on security is refused by name, since the connection could be weaker without it.

use percent_encoding::percent_decode_str;

/// Those that the driver takes, in lower case.
const KNOWN: &str = "appname authmechanism authmechanismproperties authsource compressors connecttimeoutms \
    directconnection enableoverloadretargeting heartbeatfrequencyms journal loadbalanced localthresholdms \
    maxadaptiveretries maxconnecting maxidletimems maxpoolsize maxstalenessseconds minpoolsize readconcernlevel \
    readpreference readpreferencetags replicaset retryreads retrywrites servermonitoringmode \
    serverselectiontimeoutms srvmaxhosts srvservicename ssl tls tlsallowinvalidcertificates tlscafile \
    tlscertificatekeyfile tlsinsecure w waitqueuetimeoutms wtimeoutms zlibcompressionlevel";

const COMPRESSORS: [&str; 3] = ["snappy", "zlib", "zstd"];

/// Parts of the names of options that bear on security, in any driver, and a common slip for `tls`.
const SECURITY: &str =
    "auth cert credential crypt gssapi kerberos key ocsp pass proxy sasl secret secur ssl tls token tsl user";

/// The query of a URI, sorted out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct UriOptions {
    /// Names and values for the driver.
    pub kept: Vec<(String, String)>,
    /// Names only, as they were spelt.
    pub dropped: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Unusable {
    /// No part of it is safe to print.
    Malformed,
    /// The name of an option that bears on security.
    Security(String),
}

impl UriOptions {
    /// `has_user` says whether an `@` comes before the query.
    pub fn sort(query: &str, has_user: bool) -> Result<Self, Unusable> {
        let mut sorted = Self::default();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(Unusable::Malformed)?;
            let lower = name.to_ascii_lowercase();
            let is_known = KNOWN.split(' ').any(|known| known == lower);
            // A `?` in a password makes the rest of it look like options. Some drivers put `;` between options, so
            // dropping this one could drop `tls=true`.
            let is_suspect = value.contains(['@', ';'])
                || !has_user && query.contains('@')
                || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.".contains(letter));
            match lower.as_str() {
                // Compass writes it for a mechanism that is to be negotiated.
                "authmechanism" if value == "DEFAULT" => {}
                "compressors" if value.contains(['@', ';']) => return Err(Unusable::Malformed),
                "compressors" => sorted.keep_compressors(value),
                _ if is_known => sorted.kept.push((name.into(), with_plain_boolean(&lower, value))),
                _ if is_suspect => return Err(Unusable::Malformed),
                // It says how a driver decodes UUIDs, and none is decoded here.
                "uuidrepresentation" => {}
                _ if SECURITY.split(' ').any(|word| lower.contains(word)) => {
                    return Err(Unusable::Security(name.into()));
                }
                _ => sorted.dropped.push(name.into()),
            }
        }
        Ok(sorted)
    }

    /// For the driver, without the kept option at this index.
    pub fn query_without(&self, left_out: Option<usize>) -> String {
        let kept = self.kept.iter().enumerate().filter(|(index, _)| Some(*index) != left_out);
        Vec::from_iter(kept.map(|(_, (name, value))| format!("{name}={value}"))).join("&")
    }

    /// Both sides skip the compressors that they lack, so a shorter list changes nothing else.
    fn keep_compressors(&mut self, list: &str) {
        let list = percent_decode_str(list).decode_utf8_lossy().to_ascii_lowercase();
        let known = Vec::from_iter(list.split(',').filter(|name| COMPRESSORS.contains(name)));
        match known.is_empty() {
            true => self.dropped.push("compressors".into()),
            false => self.kept.push(("compressors".into(), known.join(","))),
        }
    }
}

/// What to do instead of an option that bears on security.
pub fn remedy(name: &str) -> &'static str {
    let name = name.to_ascii_lowercase();
    if name.contains("proxy") {
        "connect directly, or through a tunnel with directConnection=true"
    } else if name.contains("hostname") {
        "connect by a name that the certificate has, or check no certificate with tlsAllowInvalidCertificates=true"
    } else if name.contains("keyfilepassword") {
        "give tlsCertificateKeyFile a copy of the file whose key is decrypted"
    } else {
        "remove it, or say the same with tls, tlsCAFile, tlsCertificateKeyFile, authSource or authMechanism"
    }
}

/// Python's and .NET's URIs often have `True`.
fn with_plain_boolean(name: &str, value: &str) -> String {
    let is_text = ["appname", "authsource", "replicaset", "w"].contains(&name);
    if !is_text && ["True", "False"].contains(&value) { value.to_ascii_lowercase() } else { value.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_drivers_options_are_dropped() {
        let query = "ssl=True&timeoutMS=5&compressors=lz4%2Czstd,zlib&uuidRepresentation=standard&appName=@a@\
                     &authMechanism=DEFAULT&socketTimeoutMS=0&";
        let sorted = UriOptions::sort(query, true).unwrap();
        assert_eq!(sorted.query_without(None), "ssl=true&compressors=zstd,zlib&appName=@a@");
        assert_eq!(sorted.dropped, ["timeoutMS", "socketTimeoutMS"]);
    }

    #[test]
    fn nothing_that_bears_on_security_is_dropped() {
        for name in
            ["tlsAllowInvalidHostnames", "ssl_ca_certs", "tsl", "proxyHost", "authMechansim", "tlsCRLFile"]
        {
            assert_eq!(UriOptions::sort(&format!("{name}=x"), true), Err(Unusable::Security(name.into())));
        }
        for query in ["safe=true;ssl=true", "w=1&amp;ssl=true", "compressors=zlib;ssl=true", "ssl"] {
            assert_eq!(UriOptions::sort(query, true), Err(Unusable::Malformed), "{query}");
        }
    }

    #[test]
    fn the_rest_of_a_password_is_not_taken_for_an_option() {
        assert_eq!(UriOptions::sort("hunter=2@host", true), Err(Unusable::Malformed));
        assert_eq!(UriOptions::sort("hunter=2&w=x@host", false), Err(Unusable::Malformed));
    }
}
