//! Every option is also an environment variable: `--max-wcu` is `DYNAPORT_MAX_WCU`.

use std::env::var_os;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command};

const FALSE: [&str; 6] = ["0", "f", "false", "n", "no", "off"];

/// Makes each option that the command line leaves out take its variable.
pub fn with_env_fallbacks(command: Command) -> Command {
    command.mut_args(with_env_fallback).mut_subcommands(with_env_fallbacks)
}

/// The variables that are set for a command's options, for the message about a bad one.
pub fn variables_of(command: &Command) -> Vec<String> {
    let arguments = command.get_arguments().chain(command.get_subcommands().flat_map(Command::get_arguments));
    let mut names =
        Vec::from_iter(arguments.filter_map(Arg::get_env).map(|name| name.to_string_lossy().into_owned()));
    names.sort();
    names.dedup();
    names
}

fn with_env_fallback(arg: Arg) -> Arg {
    let name = match (arg.get_long(), arg.get_id().as_str()) {
        (Some(long), _) => format!("DYNAPORT_{}", long.to_uppercase().replace('-', "_")),
        // A URI may hold a password, which others could read on the command line.
        (None, "source" | "uri") if arg.is_required_set() => "DYNAPORT_SOURCE".into(),
        (None, _) => return arg,
    };
    // To clap, a flag that is set to false is present, and so requires and excludes other options.
    let Some(value) = var_os(&name).filter(|value| !value.is_empty()) else { return arg };
    let arg = match arg.get_action() {
        ArgAction::SetTrue if FALSE.iter().any(|word| value.eq_ignore_ascii_case(word)) => return arg,
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        ArgAction::Append if arg.get_value_delimiter().is_none() => arg.value_delimiter('\n'),
        _ => arg,
    };
    arg.env(name).hide_env_values(true)
}
