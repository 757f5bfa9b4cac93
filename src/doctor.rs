//! `doctor`, and the same checks at the start of `migrate`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use dynaport_dynamo::{Capabilities, Target};
use dynaport_layout::plan::Plan;
use dynaport_mongo::Source;
use dynaport_transfer::{Check, Checkup, Context, Error, Verdict, check_target};

use crate::args::{Common, CopyArgs};
use crate::outcome::{Exit, Outcome};
use crate::progress::Progress;

#[derive(Debug, Args)]
pub struct DoctorArgs {
    /// The mongodb:// or mongodb+srv:// URI of a server that is to be migrated
    #[arg(env = "DYNAPORT_SOURCE", hide_env_values = true)]
    uri: Option<String>,

    /// Check for this plan's tables, and not for those that the target has
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    plan: Option<PathBuf>,

    /// Check what a live migration needs too
    #[arg(long)]
    follow: bool,
}

impl DoctorArgs {
    pub async fn run(
        &self,
        common: &Common,
        target: &Target,
        progress: &Arc<Progress>,
    ) -> Result<Outcome, Outcome> {
        let (plan, mut checkup) = (read(self.plan.as_deref())?, Checkup::default());
        if !target.is_absent() {
            checkup =
                check_target(&common.context(target, progress.clone()).await?, plan.as_ref(), self.follow)
                    .await;
        }
        if let Some(uri) = &self.uri {
            checkup.checks.extend(Checkup::of_source(uri, self.follow).await.checks);
        }
        let text = match checkup.checks.is_empty() {
            true => "There is nothing to check; give a source, or a --target.\n".into(),
            false => checkup.checks.iter().map(line).collect(),
        };
        let is_clean = checkup.with(Verdict::Fail).next().is_none();
        Ok(Outcome::finished(is_clean, &checkup, text))
    }
}

/// Fails before anything is created. An emulator has no account to check.
pub async fn before_migrating(
    context: &Context,
    source: &Source,
    args: &CopyArgs,
    follows: bool,
) -> Result<(), Outcome> {
    let mut checkup = Checkup::default();
    if source.is_live() {
        checkup = Checkup::of_source(&args.from.source, follows).await;
    }
    // An endpoint says what it is with its first reply. Any failure here shows again below.
    _ = context.dynamo.endpoint_time(&context.prefix.catalog()).await;
    if context.dynamo.capabilities() == Capabilities::AWS {
        checkup
            .checks
            .extend(check_target(context, read(args.plan.as_deref())?.as_ref(), follows).await.checks);
    }
    checkup.with(Verdict::Warn).for_each(|check| context.observer.warn(&described(check)));
    let failures = Vec::from_iter(checkup.with(Verdict::Fail).map(described));
    if failures.is_empty() {
        return Ok(());
    }
    // The target may answer later, and a source must be mended.
    let is_of_source = checkup.with(Verdict::Fail).all(|check| check.name.starts_with("source"));
    let exit = if is_of_source { Exit::Usage } else { Exit::Failed };
    Err(Outcome::failure(exit, format!("nothing was begun, because of\n  {}", failures.join("\n  "))))
}

fn read(plan: Option<&Path>) -> Result<Option<Plan>, Error> {
    Ok(plan.map(dynaport_planner::file::read).transpose()?)
}

fn described(Check { name, finding, remedy, .. }: &Check) -> String {
    format!("{name}: {finding}{}", remedy.as_ref().map(|remedy| format!("; {remedy}")).unwrap_or_default())
}

fn line(check: &Check) -> String {
    let verdict = match check.verdict {
        Verdict::Pass => "ok",
        Verdict::Warn => "warn",
        Verdict::Fail => "FAIL",
    };
    format!("{verdict:4}  {}\n", dynaport_gateway::name_flags(&described(check)))
}
