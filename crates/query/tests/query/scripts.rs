//! Runs the goldenscripts in `tests/scripts`. `UPDATE_GOLDENFILES=1` rewrites their output.
//!
//! | Command | Output |
//! |---|---|
//! | `table NAME` | None. Later statements are on the collection that `tests/tables/NAME.toml` designs |
//! | `> view NAME PIPELINE` | None. Defines a view of the last view, or of the collection |
//! | `> route COMMAND` | The route, and its first keys |
//! | `> plan COMMAND` | The plan, or the error's code and message |
//! | `> pass COMMAND` | The plan before and after the pass that the script is named for |
//! | `> shape COMMAND` | The query shape that the planner counts |
//! | `> explain COMMAND` | What `dynaport explain` prints, less the program |

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};

use dynaport_layout::Table;
use dynaport_mql::pipeline::Pipeline;
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Namespace, Scope, json};
use dynaport_query::explain::explain;
use dynaport_query::passes::PASSES;
use dynaport_query::{
    AccessPlan, CollectionInfo, Hint, PlanContext, QueryPlan, View, plan_shape, shape_of, statement_scope,
};
use goldenscript::{Command, Context, Runner};

use crate::support::{bson, keys, planned, statement};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests");
const SHOWN_KEYS: usize = 4;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Default)]
struct ScriptRunner {
    script: String,
    table: Option<Table>,
    /// The last to be defined comes first.
    views: Vec<View>,
}

impl Runner for ScriptRunner {
    type Command = Command;

    fn run(&mut self, command: &Command, _: &Context) -> Outcome<String> {
        let (name, text) = command.name.split_once(' ').unwrap_or((command.name.as_str(), ""));
        match name {
            "table" => {
                let name = command.consume_args().next_pos().ok_or("which table?")?;
                self.table = Some(planned(&fs::read_to_string(format!("{TESTS}/tables/{name}.toml"))?));
                Ok(String::new())
            }
            "view" => self.define_view(text).map(|()| String::new()),
            "route" => {
                let plan = self.final_plan(text)?;
                let Some(access) = plan.access() else { return Ok(String::new()) };
                Ok(keys(&access.route)
                    .iter()
                    .take(SHOWN_KEYS)
                    .fold(access.to_string(), |all, key| all + key + "\n"))
            }
            "plan" => {
                Ok(self.final_plan(text).map_or_else(|error| error.to_string(), |plan| plan.to_string()))
            }
            "pass" => {
                self.final_plan(text)?;
                let at =
                    PASSES.iter().position(|pass| pass.name == self.script).ok_or("no pass has this name")?;
                let (before, after) =
                    (self.plan(text, at)?.to_string(), self.plan(text, at + 1)?.to_string());
                Ok(if before == after {
                    format!("{before}is unchanged")
                } else {
                    format!("{before}becomes\n{after}")
                })
            }
            "shape" => Ok(shape_of(&statement(text).1, false).to_string()),
            "explain" => {
                let explained = explain(
                    self.table()?,
                    Doc::parse(&bson(text))?,
                    &Default::default(),
                    Default::default(),
                )?;
                Ok(explained
                    .iter()
                    .map(|one| one.to_string().replace(&one.boto3, "").replace("\n\n", "\n"))
                    .collect())
            }
            _ => Err("unknown command".into()),
        }
    }
}

impl ScriptRunner {
    fn table(&self) -> Outcome<&Table> {
        Ok(self.table.as_ref().ok_or("no table")?)
    }

    fn define_view(&mut self, text: &str) -> Outcome<()> {
        let (name, pipeline) = text.split_once(' ').ok_or("a name and a pipeline")?;
        let pipeline = json::parse_value(pipeline)?;
        let stages =
            pipeline.as_value().as_array().ok_or("an array")?.values().filter_map(Value::as_document);
        let stages = Pipeline::parse(&Vec::from_iter(stages.map(DocBuf::from)), &Scope::default())?.stages;
        self.views.insert(0, View { namespace: Namespace::new("shop", name), stages });
        Ok(())
    }

    /// The whole plan. The planner must price the same route for the statement's shape.
    fn final_plan(&self, command: &str) -> Outcome<QueryPlan> {
        let (plan, (namespace, statement)) = (self.plan(command, PASSES.len())?, statement(command));
        if let Some(access) =
            plan.access().filter(|_| self.views.iter().all(|view| view.namespace != namespace))
        {
            let priced =
                plan_shape(self.table()?, &shape_of(&statement, false), Hint::of(&statement).as_ref());
            let has_variables = statement.query().is_some_and(|query| !query.variables.as_doc().is_empty());
            // A search is priced as one word, or one area of a usual size.
            let is_search = command.contains("$text") || command.contains("$near");
            let indexes = |plan: &AccessPlan| plan.route.accesses.first().map(|access| access.via.clone());
            assert!(
                priced == *access || has_variables || is_search && indexes(&priced) == indexes(access),
                "{command} runs\n{access}but is priced as\n{priced}"
            );
        }
        Ok(plan)
    }

    /// The plan after so many passes.
    fn plan(&self, command: &str, passes: usize) -> Outcome<QueryPlan> {
        let (table, (namespace, statement)) = (self.table()?, statement(command));
        let named =
            self.views.iter().position(|view| view.namespace == namespace).unwrap_or(self.views.len());
        let context =
            PlanContext { views: &self.views[named..], ..PlanContext::of(CollectionInfo::designed(table)) };
        let plan =
            statement_scope(&statement, Scope { collation: table.collation().clone(), ..Scope::default() })
                .and_then(|scope| QueryPlan::new(&statement, &context, &scope))
                .and_then(|plan| {
                    PASSES[..passes].iter().try_fold(plan, |plan, pass| (pass.rewrite)(plan, &context))
                });
        Ok(plan.map_err(|error| format!("{}: {}", error.code.0, error.message))?)
    }
}

fn run(script: &Path) {
    let name = script.file_stem().unwrap().to_string_lossy().into();
    goldenscript::run(&mut ScriptRunner { script: name, ..ScriptRunner::default() }, script)
        .unwrap_or_else(|error| panic!("{}: {error}", script.display()));
}

fn run_folder(folder: &str) {
    let scripts = fs::read_dir(format!("{TESTS}/scripts/{folder}")).unwrap();
    scripts.for_each(|script| run(&script.unwrap().path()));
}

#[test]
fn routes() {
    run_folder("routes");
}

#[test]
fn plans() {
    run_folder("plans");
}

/// Fails for a pass that has no script.
#[test]
fn passes() {
    PASSES.iter().for_each(|pass| run(&PathBuf::from(format!("{TESTS}/scripts/passes/{}.txt", pass.name))));
}
