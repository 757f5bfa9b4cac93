//! Secrets at rest: AES-256-GCM, with a random nonce before the ciphertext.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use bson::Binary;
use bson::spec::BinarySubtype;
use serde_json::json;

use crate::Failure;
use crate::http::{Object, Problem, Result};

const DEVELOPMENT_KEY: &[u8; 32] = b"for development on loopback only";

pub struct Vault(RandomizedNonceKey);

impl Vault {
    /// The key is 64 hex digits. Only on loopback may it be left out.
    pub fn new(key: Option<&str>, is_loopback: bool) -> std::result::Result<Self, Failure> {
        let key = match key {
            Some(digits) => hex::decode(digits.trim()).unwrap_or_default(),
            None if is_loopback => {
                tracing::warn!(
                    "WEBTASKS_KEY is not set, so secrets are encrypted with a key that everyone knows"
                );
                DEVELOPMENT_KEY.into()
            }
            None => Vec::new(),
        };
        let key = RandomizedNonceKey::new(&AES_256_GCM, &key);
        Ok(Self(key.map_err(|_| "WEBTASKS_KEY must be 64 hex digits, as from `openssl rand -hex 32`")?))
    }

    /// `owner` is authenticated too, so secrets that are copied into another's item do not open there.
    pub fn seal(&self, owner: [&str; 4], secrets: &Object) -> Result<Binary> {
        let mut text = json!(secrets).to_string().into_bytes();
        let nonce = self.0.seal_in_place_append_tag(aad(owner), &mut text).map_err(Problem::internal)?;
        Ok(Binary { subtype: BinarySubtype::Generic, bytes: [&nonce.as_ref()[..], &text].concat() })
    }

    pub fn open(&self, owner: [&str; 4], sealed: &Binary) -> Result<Object> {
        let open = || {
            let (nonce, text) = sealed.bytes.split_first_chunk::<NONCE_LEN>()?;
            serde_json::from_slice(
                self.0.open_in_place(Nonce::from(nonce), aad(owner), &mut text.to_vec()).ok()?,
            )
            .ok()
        };
        open().ok_or_else(|| {
            Problem::internal("the secrets were altered, or encrypted under another WEBTASKS_KEY")
        })
    }
}

fn aad(owner: [&str; 4]) -> Aad<String> {
    Aad::from(json!(owner).to_string())
}
