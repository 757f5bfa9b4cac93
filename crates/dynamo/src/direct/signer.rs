//! Signature Version 4 for requests that differ from one that the SDK has signed only in their operation and body.
//!
//! The SDK's signer derives its key and sorts the headers anew each time, which is a tenth of a gateway's work.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use aws_sdk_dynamodb::config::Credentials;
use aws_sigv4::sign::v4::generate_signing_key;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;

pub(super) struct Signer {
    key: hmac::Key,
    /// The signed headers in order, each with its value unless that differs between requests.
    headers: Vec<(String, Option<String>)>,
    header_names: String,
    /// The string to sign and the header `authorization`, each less its last part.
    to_sign: String,
    authorization: String,
}

impl Signer {
    /// `None` unless it gives that request the signature that the SDK gave it, as for an endpoint with a path.
    pub fn like(signed: &HttpRequest, body_hash: &str, credentials: &Credentials) -> Option<Self> {
        let (original, date) = (signed.headers().get("authorization")?, signed.headers().get("x-amz-date")?);
        // `AWS4-HMAC-SHA256 Credential=KEY/DAY/REGION/SERVICE/aws4_request, SignedHeaders=A;B, Signature=HEX`
        let (authorization, _) = original.rsplit_once('=')?;
        let (credential, header_names) =
            authorization.strip_suffix(", Signature")?.rsplit_once(", SignedHeaders=")?;
        let [_, service, region, day] = Vec::from_iter(credential.rsplit('/').take(4))[..] else {
            return None;
        };
        let time = date.parse::<jiff::Timestamp>().ok()?.try_into().ok()?;
        let key = generate_signing_key(credentials.secret_access_key(), time, region, service);
        let value = |name| match name {
            "content-length" | "x-amz-target" => None,
            "host" => signed.uri().split('/').nth(2),
            name => signed.headers().get(name),
        };
        let signer = Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()),
            headers: header_names
                .split(';')
                .map(|name| (name.into(), value(name).map(String::from)))
                .collect(),
            header_names: header_names.into(),
            to_sign: format!("AWS4-HMAC-SHA256\n{date}\n{day}/{region}/{service}/aws4_request\n"),
            authorization: format!("{authorization}="),
        };
        (signer.authorization(signed, body_hash) == original).then_some(signer)
    }

    pub fn authorization(&self, request: &HttpRequest, body_hash: &str) -> String {
        let mut canonical = String::with_capacity(1024);
        canonical.push_str("POST\n/\n\n");
        for (name, value) in &self.headers {
            let value = value.as_deref().or_else(|| request.headers().get(name)).unwrap_or_default();
            canonical.extend([name, ":", value, "\n"]);
        }
        canonical.extend(["\n", &self.header_names, "\n", body_hash]);
        let to_sign = [&*self.to_sign, &hex::encode(digest(&SHA256, canonical.as_bytes()))].concat();
        [&*self.authorization, &hex::encode(hmac::sign(&self.key, to_sign.as_bytes()))].concat()
    }
}
