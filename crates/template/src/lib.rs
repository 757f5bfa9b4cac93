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
    /// An identity policy for every command.
    Iam,
    /// One for gateways and the application. It can neither delete nor restore a table.
    IamServing,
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
    render_with(tables, prefix, format, regions, &Settings::default())
}

/// As [`render_in`], with a user's tags and KMS key.
pub fn render_with(
    tables: &[Table],
    prefix: &Prefix,
    format: Format,
    regions: Option<&Regions>,
    settings: &Settings,
) -> Result<String, Error> {
    if settings.kms_key.is_some()
        && regions.is_some()
        && matches!(format, Format::CloudFormation | Format::Terraform)
    {
        return Err(Error::KeyInTwoRegions);
    }
    // CloudFormation would put a secret in its place.
    if settings.tags.iter().any(|(key, value)| key.contains("{{") || value.contains("{{")) {
        return Err(Error::BracesInTag);
    }
    let mut resources = resource::list(tables, prefix, regions.is_some())?;
    resources.iter_mut().for_each(|resource| resource.settings = settings.clone());
    match format {
        Format::CloudFormation => cloudformation::render(&resources, prefix, regions),
        Format::Terraform => Ok(terraform::render(&resources, prefix, regions)),
        Format::Iam | Format::IamServing => {
            let scope = iam::Scope { is_serving: format == Format::IamServing, is_global: regions.is_some() };
            iam::render(&resources, tables, prefix, scope, settings.kms_key.as_deref())
        }
    }
}

/// A user's own settings, for every table.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub tags: std::collections::BTreeMap<String, String>,
    /// Its ARN.
    pub kms_key: Option<String>,
}
