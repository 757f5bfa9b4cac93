//! Users, and how they prove who they are.

mod scram;
mod users;

pub use scram::{Challenge, Login, MECHANISM};
pub use users::{InvalidUser, Role, User, Users};

/// Bytes that nobody can predict, for salts, nonces and passwords. No seed may ever stand in for these.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
