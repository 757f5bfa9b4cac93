//! A password is never printed, in whichever option, argument or variable it is put.

use std::process::Command;

use crate::support::*;

const PASSWORD: &str = "S3cretPw";

/// None of them is a valid URI of a server, so nothing is connected to even where one is expected.
fn mistakes() -> [String; 4] {
    [
        format!("mongodb://app:{PASSWORD}@127.0.0.1:port/shop"),
        format!("mongodb://app:{PASSWORD},x@127.0.0.1:port/plan.toml"),
        format!("mongodb://127.0.0.1:port/?tlsCertificateKeyFilePassword={PASSWORD}"),
        format!("app:{PASSWORD}@127.0.0.1"),
    ]
}

#[track_caller]
fn assert_refused_discreetly(command: &mut Command) {
    let Run { code, stdout, stderr } = command.finish();
    assert!(
        code == Some(2) && !(stdout.clone() + &stderr).contains(PASSWORD),
        "{command:?}\n{stdout}{stderr}"
    );
}

#[test]
fn a_password_in_the_wrong_option_or_variable_is_not_printed() {
    let sandbox = Sandbox::with("shop.orders", &numbered(1), &[]);
    let help = sandbox.bare(&["migrate", "--help"]).finish().exits(0).stdout;
    let options = help.lines().filter_map(|line| line.trim_start().strip_prefix("--")?.split(' ').next());
    let options = Vec::from_iter(options);
    assert!(
        options.contains(&"plan") && options.contains(&"out") && options.contains(&"json"),
        "{options:?}"
    );
    for (option, mistake) in options.iter().flat_map(|option| mistakes().map(|mistake| (option, mistake))) {
        assert_refused_discreetly(&mut sandbox.bare(&[
            "migrate",
            "dump",
            &format!("--{option}={mistake}"),
            "--json",
        ]));
        let variable = format!("DYNAPORT_{}", option.to_uppercase().replace('-', "_"));
        assert_refused_discreetly(sandbox.bare(&["migrate", "dump", "--verbose"]).env(variable, &mistake));
    }
}

#[test]
fn a_password_in_the_wrong_argument_is_not_printed() {
    let sandbox = Sandbox::new();
    sandbox.write("plan.toml", "format = 1");
    for mistake in &mistakes() {
        let commands: [&[&str]; 7] = [
            &[mistake],
            &["status", mistake],
            &["completions", mistake],
            &["local", mistake],
            &["drain", "--redis", mistake],
            &["explain", "--plan", "plan.toml", mistake, "{}"],
            &["plan", "dump", "--log", "json", "--prices", mistake],
        ];
        commands.iter().for_each(|arguments| assert_refused_discreetly(&mut sandbox.bare(arguments)));
    }
    // As MongoDB's own tools take it, and as the shell splits a URI with a space in it.
    let (joined, short, split) =
        (format!("--password={PASSWORD}"), format!("-p{PASSWORD}"), format!("{PASSWORD}@host"));
    let commands: [&[&str]; 5] = [
        &["user", "ann", PASSWORD],
        &["plan", "dump", "--password", PASSWORD],
        &["plan", "dump", &joined],
        &["plan", "dump", &short],
        &["plan", "mongodb://app:one", &split],
    ];
    commands.iter().for_each(|arguments| assert_refused_discreetly(&mut sandbox.command(arguments)));
}
