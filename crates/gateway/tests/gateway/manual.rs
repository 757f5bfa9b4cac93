//! The tables of commands and operators in docs/reference/compatibility.md. `UPDATE_GOLDENFILES=1` rewrites them.

use std::fs;

use dynaport_mql::command::{Access, COMMANDS, CommandSpec, Options, REPORT_STAGES};
use dynaport_mql::pipeline::{ACCUMULATORS, Pipeline, REFUSED_STAGES, STAGES, WINDOW_FUNCTIONS};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, Error, Expression, Scope, Update, json, operators};
use goldenfile::Mint;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference");
const PAGE: &str = "compatibility.md";
const OPERATORS_HEAD: &str = "| Kind | Supported | Refused |\n|---|---|---|\n";
const COMMANDS_HEAD: &str = "| Command | Needs | Honoured | Ignored | Refused |\n|---|---|---|---|---|\n";

fn listed(names: &[&str]) -> String {
    let show = |name: &&str| if *name == "*" { "any other".into() } else { format!("`{name}`") };
    Vec::from_iter(names.iter().map(show)).join(" ")
}

fn cells(options: &Options) -> String {
    [options.honoured, options.ignored, options.refused].map(listed).join(" | ")
}

fn nested_rows(options: &Options) -> String {
    String::from_iter(
        options.nested.iter().map(|(name, inner)| format!("| … in `{name}` | | {} |\n", cells(inner))),
    )
}

fn commands() -> String {
    let mut table =
        format!("| every command | | {} |\n{}", cells(&Options::COMMON), nested_rows(&Options::COMMON));
    let facts = |command: &CommandSpec| {
        let needs = match command.access {
            Access::Anyone => "",
            Access::Read => "read",
            Access::Write => "write",
        };
        format!("{needs} | {} |\n{}", cells(&command.options), nested_rows(&command.options))
    };
    for alike in COMMANDS.chunk_by(|a, b| facts(a) == facts(b)) {
        let names = Vec::from_iter(alike.iter().flat_map(|command| command.names).copied());
        table += &format!("| {} | {}", listed(&names), facts(alike[0]));
    }
    table
}

fn parse_stage(stage: &str) -> Result<(), Error> {
    let stage = json::parse_document(stage).unwrap();
    Pipeline::parse(&[Doc::parse(&stage).unwrap().into()], &Scope::default()).map(drop)
}

fn parse_update(update: &str) -> Result<(), Error> {
    Update::parse(json::parse_value(update).unwrap().as_value(), None, &Scope::default()).map(drop)
}

/// Each name goes in the column that the parser puts it in, when it stands for `@` in the example.
fn row(kind: &str, names: &[&[&str]], example: &str, parse: fn(&str) -> Result<(), Error>) -> String {
    let mut names = names.concat();
    names.sort_unstable();
    let (refused, supported): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| {
        parse(&example.replace('@', name))
            .is_err_and(|error| error.code == Code::NotImplemented && error.message.contains(name))
    });
    format!("| {kind} | {} | {} |\n", listed(&supported), listed(&refused))
}

fn operators() -> String {
    let expressions = Vec::from_iter(Expression::operators());
    [
        row("Filter", &[operators::FILTER], "{$match: {@: {}}}", parse_stage),
        row("Filter on a field", &[operators::FIELD], "{$match: {a: {@: {}}}}", parse_stage),
        row("Update", &[operators::UPDATE], "{@: {}}", parse_update),
        row("Stage", &[STAGES, REFUSED_STAGES], "{@: {}}", parse_stage),
        row("Accumulator", &[ACCUMULATORS], "{$group: {_id: 1, a: {@: {}}}}", parse_stage),
        row(
            "Window function",
            &[WINDOW_FUNCTIONS],
            "{$setWindowFields: {output: {a: {@: {}}}}}",
            parse_stage,
        ),
        format!("| Stage that reports | {} | |\n", listed(REPORT_STAGES)),
        row("Expression", &[&expressions, Expression::REFUSED], "{$set: {a: {@: {}}}}", parse_stage),
    ]
    .concat()
}

#[test]
fn the_manual_lists_every_command_option_and_operator() {
    let page = fs::read_to_string(format!("{FOLDER}/{PAGE}")).unwrap();
    let mut expected = page.clone();
    for (head, rows) in [(COMMANDS_HEAD, commands()), (OPERATORS_HEAD, operators())] {
        let (before, rest) = expected.split_once(head).unwrap();
        let after = String::from_iter(rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')));
        expected = format!("{before}{head}{rows}{after}");
    }
    let mut mint = Mint::new(FOLDER);
    fs::write(mint.new_goldenpath(PAGE).unwrap(), expected).unwrap();
}
