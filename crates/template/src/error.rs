//! Why a plan has no template.

use dynaport_mql::Namespace;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a KMS key belongs to one Region; leave it out, and name each Region's in the template")]
    KeyInTwoRegions,

    #[error("a tag cannot hold braces")]
    BracesInTag,

    #[error("the plan uses table {0} twice")]
    SharedTable(String),

    #[error("{namespace}: `sizing.{setting}` is {bounds:?}; give the least units first, and at most {limit}")]
    Bounds { namespace: Namespace, setting: String, bounds: [u64; 2], limit: u64 },

    #[error(
        "table {table}: index {index} projects {attribute:?}, which CloudFormation would replace with a stored \
         parameter or secret; remove the index's `projection`, or use --format terraform"
    )]
    DynamicReference { table: String, index: String, attribute: String },

    #[error(
        "the template needs {needed} {unit}, and CloudFormation allows {limit}; make several stacks with --ns, \
         and set CreateCatalog to false in all but one"
    )]
    StackTooLarge { needed: usize, limit: usize, unit: &'static str },

    #[error(
        "the policy needs {needed} characters, and IAM allows a managed policy {limit}; make several with --ns, \
         and attach them all"
    )]
    PolicyTooLarge { needed: usize, limit: usize },
}
