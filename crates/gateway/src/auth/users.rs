//! The users file: on each line a name, a role and a verifier. It holds no passwords.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::random;
use super::scram::{SALT_BYTES, Verifier, hash};

/// Either role covers every database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    ReadOnly,
    ReadWrite,
}

/// It displays as its line in the file.
pub struct User {
    pub name: Arc<str>,
    pub role: Role,
    pub(super) verifier: Verifier,
}

#[derive(Clone)]
pub struct Users {
    by_name: HashMap<Arc<str>, Arc<User>>,
    /// Unknown to clients, yet the same on every gateway that has this file.
    secret: [u8; 32],
}

/// None of these quotes the file, where someone may have put a password by mistake.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidUser {
    #[error("a user's name must not be empty, start with # or hold spaces")]
    Name,
    #[error("the password is empty, or holds characters that SCRAM forbids")]
    Password,
    #[error("line {0} is not a name, a role and a verifier; `dynaport user` writes such lines")]
    Line(usize),
    #[error("line {0} repeats the name of an earlier user")]
    Repeated(usize),
    #[error("there are no users; `dynaport user` writes a line for each")]
    Nobody,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::ReadWrite => "read-write",
        }
    }
}

impl User {
    pub fn new(name: &str, role: Role, password: &str) -> Result<Self, InvalidUser> {
        if name.is_empty()
            || name.starts_with('#')
            || name.contains(|c: char| c.is_whitespace() || c.is_control())
        {
            return Err(InvalidUser::Name);
        }
        let password = stringprep::saslprep(password).ok().filter(|password| !password.is_empty());
        let verifier = Verifier::new(&password.ok_or(InvalidUser::Password)?, &random::<SALT_BYTES>());
        Ok(Self { name: name.into(), role, verifier })
    }

    fn parse(line: &str) -> Option<Self> {
        let [name, role, verifier] = Vec::from_iter(line.split_whitespace()).try_into().ok()?;
        let role = [Role::ReadOnly, Role::ReadWrite]
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(role))?;
        Some(Self { name: name.into(), role, verifier: Verifier::parse(verifier)? })
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.role.name(), self.verifier)
    }
}

impl Users {
    /// Blank lines, and those that start with `#`, are skipped.
    pub fn parse(text: &str) -> Result<Self, InvalidUser> {
        let mut by_name = HashMap::new();
        let lines = (1..).zip(text.trim_start_matches('\u{FEFF}').lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let user = User::parse(line).ok_or(InvalidUser::Line(number))?;
            if by_name.insert(user.name.clone(), Arc::new(user)).is_some() {
                return Err(InvalidUser::Repeated(number));
            }
        }
        if by_name.is_empty() {
            Err(InvalidUser::Nobody)
        } else {
            Ok(Self { by_name, secret: hash(text.as_bytes()) })
        }
    }

    /// A read-only user with a random password, and the two as a URI spells them.
    pub fn one_reader() -> (Self, String) {
        let password = format!("{:x}", u128::from_le_bytes(random()));
        let user = User::new("reader", Role::ReadOnly, &password).expect("both are valid");
        (Self::parse(&user.to_string()).expect("it is a user's line"), format!("reader:{password}"))
    }

    pub(super) fn named(&self, name: &str) -> Option<Arc<User>> {
        self.by_name.get(name).cloned()
    }

    pub(super) fn secret(&self) -> &[u8; 32] {
        &self.secret
    }
}
