//! Query plans for MongoDB's statements on DynamoDB, without I/O.
//!
//! A statement flows one way: `Statement -> QueryPlan -> passes -> execution`. [`plan`] does the first two steps.
//! The store executes the plan, [`explain`] prints it, and the planner prices its [`AccessPlan`] with [`capacity`].
//!
//! ```
//! # use dynaport_layout::Table;
//! # use dynaport_mql::{Query, Scope, Statement, json, raw::DocBuf};
//! # use dynaport_query::{CollectionInfo, PlanContext};
//! let design = "namespace = 'shop.orders'\ntable = 'orders'\npartition_key = ['_id']";
//! let table = Table::new(&toml::from_str(design)?)?;
//! let context = PlanContext::of(CollectionInfo::designed(&table));
//! let find = Statement::Find(Query::matching(DocBuf::parse(json::parse_document("{_id: 7}")?)?));
//! let plan = dynaport_query::plan(&find, &context, &Scope::default())?;
//! assert_eq!(plan.to_string(), "Read shop.orders  filter {_id = ?}\n└─ GetItem table  _id = ?\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod capacity;
mod context;
pub mod explain;
pub mod in_place;
pub mod passes;
mod plan;
pub mod route;
mod shape;
mod tree;

use dynaport_mql::{Error, Scope, Statement};

pub use context::{CollectionInfo, PlanContext, View, statement_scope};
pub use plan::{
    AccessPlan, Combine, CountMethod, Hint, OrderSource, QueryPlan, ReadKey, ReadPlan, RowOrder, Sampling,
    Sorting,
};
pub use shape::{plan_shape, refusal_of_hint, shape_of};

/// Compiles a statement and runs every pass on it. Fails as MongoDB would, or with `NotImplemented`.
pub fn plan(statement: &Statement, context: &PlanContext<'_>, scope: &Scope) -> Result<QueryPlan, Error> {
    passes::run(QueryPlan::new(statement, context, scope)?, context)
}
