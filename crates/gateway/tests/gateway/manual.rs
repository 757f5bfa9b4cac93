//! The table of commands in docs/gateway.md. `UPDATE_GOLDEN=1` rewrites it.

use std::fs;

use dynaport_gateway::{Access, COMMANDS, Options};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/gateway.md");
const HEAD: &str = "| Command | Needs | Honoured | Ignored | Refused |\n|---|---|---|---|---|\n";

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

fn table() -> String {
    let mut table =
        format!("| every command | | {} |\n{}", cells(&Options::COMMON), nested_rows(&Options::COMMON));
    let facts = |command: &dynaport_gateway::Command| {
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

#[test]
fn the_manual_lists_every_command_and_option() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEAD).unwrap();
    let expected = format!("{before}{HEAD}{}{}", table(), &rest[rest.find("\n## ").unwrap()..]);
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        fs::write(PAGE, &expected).unwrap();
    } else {
        assert!(page == expected, "docs/gateway.md is out of date; run this test with UPDATE_GOLDEN=1");
    }
}
