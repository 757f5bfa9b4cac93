//! Keeps a password out of all output, in whichever option, argument or variable it was put by mistake.
//!
//! Where no URI belongs, a value with credentials is refused before anything can log it or name a file
//! after it. The options that do take one describe it without its credentials. Beyond that, each error
//! message is searched for such values.

use std::path::Path;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, ArgMatches, Command};

/// By their ids. A `command` is the JSON that `explain` reads, and may hold any text.
const MAY_HOLD_CREDENTIALS: [&str; 7] =
    ["source", "uri", "workloads", "redis", "target", "standby", "command"];

/// Parts of the names of URI options that hold secrets.
const SECRET_OPTIONS: [&str; 4] = ["pass", "pwd", "secret", "token"];

const HIDDEN: &str = "…";

/// Fails with the first option or argument that holds credentials and has no use for them.
pub fn refuse_misplaced(command: &Command, matches: &ArgMatches) -> Result<(), clap::Error> {
    let is_misplaced = |arg: &&Arg| {
        let id = arg.get_id().as_str();
        let mut values = matches.try_get_raw(id).ok().flatten().into_iter().flatten();
        !MAY_HOLD_CREDENTIALS.contains(&id)
            && values.any(|value| has_credentials(&value.to_string_lossy()) && !Path::new(value).exists())
    };
    if let Some(arg) = command.get_arguments().find(is_misplaced) {
        let name =
            arg.get_long().map_or_else(|| arg.get_id().as_str().to_uppercase(), |long| format!("--{long}"));
        let problem = format!("{name} was given what looks like a URI with a password, and takes none\n");
        return Err(clap::Error::raw(ErrorKind::InvalidValue, problem));
    }
    let inner =
        matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)));
    inner.map_or(Ok(()), |(command, matches)| refuse_misplaced(command, matches))
}

/// The text without any value of the command line or the environment that holds credentials.
pub fn hide(text: String) -> String {
    hide_where(text, &['\n'], has_credentials)
}

/// clap quotes what it did not understand. A stray word may be a password, or the end of one that the shell
/// has split, so only an option's name is repeated.
pub fn hide_in_usage(mut error: clap::Error) -> String {
    if error.kind() == ErrorKind::UnknownArgument
        && matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(word)) if !word.starts_with('-'))
    {
        error.insert(ContextKind::InvalidArg, ContextValue::String(HIDDEN.into()));
    }
    hide_where(error.render().to_string(), &['\n', ','], |value| {
        value.contains("://") || has_credentials(value)
    })
}

/// A list is quoted an element at a time, so what lies between `separators` is hidden too.
fn hide_where(text: String, separators: &[char], is_secret: impl Fn(&str) -> bool) -> String {
    let variables = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DYNAPORT_"));
    let mut secrets = Vec::new();
    for given in std::env::args_os().skip(1).chain(variables.map(|(_, value)| value)) {
        let given = given.to_string_lossy();
        let value =
            given.split_once('=').filter(|_| given.starts_with("--")).map_or(&*given, |(_, value)| value);
        if is_secret(value) {
            let elements = value.split(separators).chain([value]);
            secrets
                .extend(elements.map(|part| without_scheme(part).to_owned()).filter(|part| !part.is_empty()));
        }
    }
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(text, |text, secret| text.replace(secret, HIDDEN))
}

fn without_scheme(uri: &str) -> &str {
    uri.split_once("://").map_or(uri, |(_, rest)| rest)
}

/// Whether it has `USER:PASSWORD@`, or an option that is named like a secret. It need not be a valid URI.
fn has_credentials(value: &str) -> bool {
    let rest = without_scheme(value).to_ascii_lowercase();
    let has_login = rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
    let options = rest.split_once('?').map_or("", |(_, options)| options);
    has_login || options.contains('=') && SECRET_OPTIONS.iter().any(|name| options.contains(name))
}
