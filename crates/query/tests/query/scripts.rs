//! Runs the goldenscripts in `tests/scripts`. `UPDATE_GOLDENFILES=1` rewrites their output.

use std::error::Error;
use std::fs;
use std::path::Path;

use dynaport_layout::Table;
use dynaport_query::route::Route;
use goldenscript::{Command, Context, Runner};

use crate::support::{keys, operation, planned};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const SHOWN_KEYS: usize = 4;

#[derive(Default)]
struct ScriptRunner {
    table: Option<Table>,
}

impl Runner for ScriptRunner {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &Context) -> Result<String, Box<dyn Error>> {
        let Some((_, text)) = command.name.split_once(' ') else {
            let settings = fs::read_to_string(format!(
                "{TESTS}/tables/{}.toml",
                command.consume_args().next_pos().ok_or("which table?")?
            ))?;
            self.table = Some(planned(&settings));
            return Ok(String::new());
        };
        let route = Route::new(self.table.as_ref().ok_or("no table")?, &operation(text));
        Ok(keys(&route).iter().take(SHOWN_KEYS).fold(route.to_string(), |text, key| text + key + "\n"))
    }
}

#[test]
fn routes() {
    for script in fs::read_dir(Path::new(TESTS).join("scripts/routes")).unwrap() {
        goldenscript::run(&mut ScriptRunner::default(), script.unwrap().path()).unwrap();
    }
}
