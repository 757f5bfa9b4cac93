//! The store's and the client's advice, in terms of the `dynaport` program's flags.

use dynaport_dynamo::Remedy;

/// Rewords the advice in an error's message, if it has any.
pub fn name_flags(message: &str) -> String {
    Remedy::reword(message, |remedy| match remedy {
        Remedy::NameRegion => "name one, as in --target aws:eu-west-1",
        Remedy::CheckEndpoint => "check --target",
        Remedy::CheckNetwork => "check --target and the network, then run the same command again",
        Remedy::ChoosePrefix => "choose other names with --prefix",
        Remedy::ReplaceTable => "copy with --start-over to replace it",
        Remedy::Unprotect => "switch that off, or use --prefix",
        Remedy::ApplyRegionsTemplate => "apply `dynaport template --regions`",
        Remedy::ForceFailover => "if it is lost, run `dynaport failover --force`",
        Remedy::AllowDrop => "start the gateway with --allow-drop",
    })
}
