//! The server's side of SCRAM-SHA-256 (RFC 5802 and 7677). The password never reaches the gateway.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::{User, Users};

pub const MECHANISM: &str = "SCRAM-SHA-256";

/// MongoDB's default.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(15_000).unwrap();
/// Drivers refuse fewer.
const MIN_ITERATIONS: u32 = 4096;
/// The length that MongoDB uses, and the only one that its C driver takes.
pub const SALT_BYTES: usize = 28;

type ScramKey = [u8; 32];

/// Enough to check a password, but not to log in. It is written as in RFC 5803.
#[derive(Clone)]
pub struct Verifier {
    iterations: u32,
    salt: Vec<u8>,
    stored_key: ScramKey,
    server_key: ScramKey,
}

/// An exchange that waits for the client's next message.
pub enum Login {
    Challenged(Box<Challenge>),
    /// The client has proved itself, and has only to acknowledge the server's proof.
    Proved,
}

pub struct Challenge {
    pub skips_empty_exchange: bool,
    /// Unset if there is no such user. The exchange goes on alike, so as not to give away who exists.
    user: Option<Arc<User>>,
    verifier: Verifier,
    /// What the client's second message must start with.
    expected: String,
    transcript: String,
}

impl Verifier {
    /// The password must have been through SASLprep.
    pub fn new(password: &str, salt: &[u8]) -> Self {
        Self::derive(password, salt, ITERATIONS)
    }

    fn derive(password: &str, salt: &[u8], iterations: NonZeroU32) -> Self {
        let mut salted = ScramKey::default();
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, iterations, salt, password.as_bytes(), &mut salted);
        let (stored_key, server_key) = (hash(&sign(&salted, "Client Key")), sign(&salted, "Server Key"));
        Self { iterations: iterations.get(), salt: salt.into(), stored_key, server_key }
    }

    /// One that no password matches, with a salt that is the same each time the name is tried.
    fn decoy(secret: &ScramKey, name: &str) -> Self {
        let salt = sign(secret, name)[..SALT_BYTES].into();
        Self {
            iterations: ITERATIONS.get(),
            salt,
            stored_key: ScramKey::default(),
            server_key: ScramKey::default(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (parameters, keys) = text.strip_prefix(MECHANISM)?.strip_prefix('$')?.split_once('$')?;
        let ((iterations, salt), (stored_key, server_key)) =
            (parameters.split_once(':')?, keys.split_once(':')?);
        Some(Self {
            iterations: iterations.parse().ok().filter(|&count| count >= MIN_ITERATIONS)?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: decode_key(stored_key)?,
            server_key: decode_key(server_key)?,
        })
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored_key, server_key] =
            [&self.salt[..], &self.stored_key, &self.server_key].map(|bytes| BASE64.encode(bytes));
        write!(f, "{MECHANISM}${}:{salt}${stored_key}:{server_key}", self.iterations)
    }
}

impl Challenge {
    /// Reads the client's first message, and gives the server's.
    pub fn new(users: &Users, message: &str, server_nonce: &str) -> Option<(Self, String)> {
        // Neither channel binding nor acting as another user is offered.
        let (header, bare) =
            message.split_at_checked(3).filter(|(header, _)| matches!(*header, "n,," | "y,,"))?;
        let mut attributes = bare.split(',');
        let name = attributes.next()?.strip_prefix("n=")?.replace("=2C", ",").replace("=3D", "=");
        let nonce = format!("{}{server_nonce}", attributes.next()?.strip_prefix("r=")?);

        let user = users.named(&name);
        let decoy = Verifier::decoy(users.secret(), &name);
        let verifier = user.as_ref().map_or(decoy, |user| user.verifier.clone());
        let reply = format!("r={nonce},s={},i={}", BASE64.encode(&verifier.salt), verifier.iterations);
        let expected = format!("c={},r={nonce}", BASE64.encode(header));
        let transcript = format!("{bare},{reply},{expected}");
        Some((Self { skips_empty_exchange: false, user, verifier, expected, transcript }, reply))
    }

    /// Checks the client's proof, and gives the server's own.
    pub fn verify(&self, message: &str) -> Option<(Arc<User>, String)> {
        let proof = decode_key(message.strip_prefix(&self.expected)?.strip_prefix(",p=")?)?;
        let signature = sign(&self.verifier.stored_key, &self.transcript);
        let client_key: ScramKey = std::array::from_fn(|at| proof[at] ^ signature[at]);
        verify_slices_are_equal(&hash(&client_key), &self.verifier.stored_key).ok()?;
        let reply = format!("v={}", BASE64.encode(sign(&self.verifier.server_key, &self.transcript)));
        Some((self.user.clone()?, reply))
    }
}

pub fn hash(bytes: &[u8]) -> ScramKey {
    digest::digest(&digest::SHA256, bytes).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

fn sign(key: &ScramKey, text: &str) -> ScramKey {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes());
    tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

fn decode_key(text: &str) -> Option<ScramKey> {
    BASE64.decode(text).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    const NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const FINAL: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn users(password: &str) -> Users {
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let verifier = Verifier::derive(password, &salt, MIN_ITERATIONS.try_into().unwrap());
        Users::parse(&format!("user read-only {verifier}")).unwrap()
    }

    #[test]
    fn follows_the_example_of_rfc_7677() {
        let (challenge, _) = Challenge::new(&users("pencil"), FIRST, NONCE).unwrap();
        assert_eq!(challenge.verify(FINAL).unwrap().1, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    }

    #[test]
    fn refuses_a_wrong_password_and_a_replayed_proof() {
        assert!(Challenge::new(&users("pen"), FIRST, NONCE).unwrap().0.verify(FINAL).is_none());
        assert!(Challenge::new(&users("pencil"), FIRST, "fresh").unwrap().0.verify(FINAL).is_none());
    }

    #[test]
    fn challenges_an_unknown_user_the_same_way_each_time() {
        let challenge = |message| Challenge::new(&users("pencil"), message, NONCE).unwrap().1;
        assert_eq!(challenge("n,,n=nobody,r=a"), challenge("n,,n=nobody,r=a"));
        assert_ne!(challenge("n,,n=nobody,r=a"), challenge("n,,n=no-one,r=a"));
    }
}
