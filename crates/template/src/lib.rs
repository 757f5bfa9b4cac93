//! Infrastructure code for a plan: CloudFormation, Terraform and IAM.
//!
//! `resource` lists the tables that `copy` would create, and each format is one view of that list.
//! `docs/guides/templates.md` says how to deploy them.

mod cloudformation;
mod error;
mod hcl;
mod iam;
pub mod import;
mod json;
mod regions;
mod resource;
mod switch;
mod terraform;

use dynaport_layout::Table;
use dynaport_layout::names::Prefix;

pub use error::Error;
pub use regions::{InvalidRegions, Regions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A template, in JSON.
    CloudFormation,
    /// A module of one file.
    Terraform,
    /// An identity policy for dynaport and the application.
    Iam,
}

/// Describes the catalog, and each collection's table and side table.
pub fn render(tables: &[Table], prefix: &Prefix, format: Format) -> Result<String, Error> {
    render_in(tables, prefix, format, None)
}

/// As [`render`]. With Regions they are global tables, and the epoch table joins them.
pub fn render_in(
    tables: &[Table],
    prefix: &Prefix,
    format: Format,
    regions: Option<&Regions>,
) -> Result<String, Error> {
    let resources = resource::list(tables, prefix, regions.is_some())?;
    match format {
        Format::CloudFormation => cloudformation::render(&resources, prefix, regions),
        Format::Terraform => Ok(terraform::render(&resources, prefix, regions)),
        Format::Iam => iam::render(&resources, tables, prefix, regions.is_some()),
    }
}
