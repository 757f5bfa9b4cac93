//! The choices that are left to whoever deploys a template.

/// A parameter in CloudFormation, a variable in Terraform.
#[derive(PartialEq, Eq)]
pub(crate) struct Switch {
    pub parameter: &'static str,
    pub variable: &'static str,
    pub default: bool,
    pub description: &'static str,
}

pub(crate) const AUTO_SCALING: Switch = Switch {
    parameter: "AutoScaling",
    variable: "auto_scaling",
    default: false,
    description: "Provisioned capacity with auto scaling, instead of on-demand. Leave it off for the copy.",
};

/// While this is off a template says nothing about TTL. To say "disabled" would undo `verify`, which
/// switches TTL on by itself.
pub(crate) const DECLARE_TTL: Switch = Switch {
    parameter: "DeclareTtl",
    variable: "declare_ttl",
    default: false,
    description: "Turn on only after dynaport verify has started TTL, to record that. Off leaves TTL alone.",
};

pub(crate) const CREATE_CATALOG: Switch = Switch {
    parameter: "CreateCatalog",
    variable: "create_catalog",
    default: true,
    description: "Turn off where another deployment with the same prefix has created the catalog.",
};
