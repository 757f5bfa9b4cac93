//! From arguments to the function that does the work.

use std::cell::OnceCell;
use std::sync::Arc;

use clap::CommandFactory;
use dynaport_layout::Table;
use dynaport_local::Local;
use dynaport_mongo::{OpenOptions, Selection, Source};
use dynaport_transfer::{self as transfer, CopyOptions, Error, FollowOptions, Observer, OnDifference};
use serde_json::json;

use crate::args::{Cli, Command, Common, ExportArgs, Format, LocalArgs, SourceArg, TemplateArgs};
use crate::outcome::{Exit, Outcome};
use crate::progress::Progress;
use crate::summary::{Summary, rehearsal};
use crate::{answers, doctor, live};

/// `Err` is an outcome too, so that `?` can end a command.
pub async fn run(cli: &Cli, progress: &Arc<Progress>) -> Result<Outcome, Outcome> {
    let opened = OnceCell::new();
    let outcome = dispatch(cli, progress, &opened).await;
    let Some(source) = opened.get() else { return outcome };
    source.guesses().iter().for_each(|guess| progress.warn(guess));
    Ok(outcome?.with_unread(source.unread()))
}

/// Leaves the command's source in `opened`, if it has one.
async fn dispatch(
    cli: &Cli,
    progress: &Arc<Progress>,
    opened: &OnceCell<Source>,
) -> Result<Outcome, Outcome> {
    let common = &cli.common;
    let target = common.parse_target(common.target_name());
    let target = target.map_err(|error| Outcome::failure(Exit::Usage, format!("--target {error}")))?;
    let selection = Selection::new(&common.namespaces);
    let open = async |from: &SourceArg| {
        let options = OpenOptions {
            json_dialect: common.json_dialect.map(Into::into),
            output: Some(common.out.clone()),
            ..common.import.options()
        };
        let source = Source::open_with(&from.source, &selection, options).await?;
        common.max_reads.into_iter().for_each(|most| source.cap_reads(most));
        Ok::<_, Error>(opened.get_or_init(|| source).clone())
    };
    let connect = async || common.context(&target, progress.clone()).await;
    let summary = Summary::new(common, &target);

    let outcome = match &cli.command {
        Command::Rehearse(args) => {
            let (source, settings) = (open(&args.from).await?, args.study.settings());
            let report = dynaport_assess::rehearse(
                &source,
                &args.plan,
                args.versus.as_deref(),
                &settings,
                &common.out,
                &**progress,
            )
            .await?;
            return Ok(Outcome::finished(report.analysis.blockers.is_empty(), &report, rehearsal(&report)));
        }
        Command::Plan(args) => {
            return args.run(&open(&args.from).await?, common, &target, progress.clone(), &summary).await;
        }
        Command::Migrate { copy: args, study, follow: true, once, monitor } => {
            let (source, context) =
                (open(&args.from).await?, monitor.follow(connect().await?, progress).await?);
            doctor::before_migrating(&context, &source, args, true).await?;
            let copying = CopyOptions { study: Some(study.settings()), ..args.options() };
            let following = FollowOptions { selection, once: *once, ..FollowOptions::default() };
            let report =
                transfer::migrate_live(&context, &source, &copying, &following, live::signalled()?).await?;
            Outcome::finished(report.is_clean(), &report, summary.follow(&report))
        }
        Command::Migrate { copy: args, .. } | Command::Copy(args) => {
            let (source, context) = (open(&args.from).await?, connect().await?);
            let report = match &cli.command {
                Command::Migrate { study, monitor, .. } => {
                    let context = monitor.follow(context, progress).await?;
                    doctor::before_migrating(&context, &source, args, false).await?;
                    let options = CopyOptions { study: Some(study.settings()), ..args.options() };
                    transfer::migrate(&context, &source, &options).await?
                }
                _ => transfer::copy(&context, &source, &args.options()).await?,
            };
            Outcome::finished(report.is_clean() && report.blockers.is_empty(), &report, summary.copy(&report))
        }
        Command::Export(ExportArgs { format: Format::Dump, source: Some(_), .. }) => {
            return Err(Outcome::failure(
                Exit::Usage,
                "--format dump exports the target, and takes no source",
            ));
        }
        Command::Export(ExportArgs { format: Format::S3, source: Some(source), plan, follow }) => {
            let (source, plan) = (open(&SourceArg { source: source.clone() }).await?, plan.as_deref());
            let (following, Common { prefix, out, .. }) = (follow.then_some(&selection), common);
            let export =
                transfer::export_source_to_s3(&source, plan, following, prefix, out, &**progress).await?;
            return Ok(Outcome::finished(export.is_clean(), &export, summary.s3(&export, *follow)));
        }
        // Read-only commands must not create an empty embedded database.
        Command::Verify { .. }
        | Command::Export(_)
        | Command::Follow(_)
        | Command::Cutover(_)
        | Command::Repair(_)
        | Command::Rekey(_)
        | Command::Restore(_)
            if target.is_absent() =>
        {
            return Err(Error::NothingCopied.into());
        }
        Command::Follow(args) => {
            live::follow(args, common, &args.monitor.follow(connect().await?, progress).await?, &summary)
                .await?
        }
        Command::Cutover(args) => live::cutover(args, common, &connect().await?, &summary).await?,
        Command::Verify { from, repair, discard_writes, workloads } => {
            let (source, context) = (open(from).await?, connect().await?);
            source.unread().iter().for_each(|unread| progress.warn(unread));
            let answers = answers::WorkloadReplay::of(&source, &from.source, workloads)?;
            let on_difference = match (repair, discard_writes) {
                (false, _) => OnDifference::Report,
                (true, false) => OnDifference::Repair,
                (true, true) => OnDifference::RepairDiscardingWrites,
            };
            let report = transfer::verify(&context, &source, on_difference).await?;
            let answers = answers.run(&context).await?;
            let is_clean = report.is_clean() && answers.iter().all(|answers| answers.differences.count == 0);
            Outcome::finished(is_clean, &report, summary.verify(&report, answers.as_ref()))
                .with("answers", json!(answers))
        }
        Command::Repair(args) => args.run(&connect().await?, &selection, &summary).await?,
        Command::Rekey(args) => args.run(&connect().await?, &selection, &summary).await?,
        Command::Restore(args) => args.run(&connect().await?, &selection, &summary).await?,
        Command::Doctor(args) => args.run(common, &target, progress).await?,
        Command::Failover(args) => args.run(common, &connect().await?, &summary).await?,
        Command::Export(ExportArgs { format: Format::S3, .. }) => {
            let export = transfer::export_s3(&connect().await?, &selection).await?;
            Outcome::finished(export.is_clean(), &export, summary.s3(&export, false))
        }
        Command::Export(ExportArgs { format: Format::Dump, .. }) => {
            let export = transfer::export_dump(&connect().await?, &selection).await?;
            Outcome::finished(export.is_clean(), &export, summary.export(&export))
        }
        Command::Status(args) => return args.run(common, &target, progress).await,
        Command::Drain(args) => args.run(common, &target, progress).await?,
        Command::Explain(args) => return crate::explain::run(args, common),
        Command::Template(args) => return template(args, common, &selection),
        Command::Serve(args) => return args.run(common, &target, progress).await,
        Command::User(args) => return args.run(),
        Command::Local(args) => return serve_local(args, common, progress).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "dynaport", &mut script);
            let script = String::from_utf8_lossy(&script).into_owned();
            return Ok(Outcome::finished(true, &json!({ "script": script }), script));
        }
    };
    Ok(outcome.with("target", target.to_string()))
}

fn template(args: &TemplateArgs, common: &Common, selection: &Selection) -> Result<Outcome, Outcome> {
    let plan = dynaport_planner::file::read(&args.plan).map_err(Error::from)?;
    let mut problems = dynaport_planner::review(&plan, &[]).blockers;
    let selected = plan.collections.iter().filter(|planned| selection.includes(&planned.namespace));
    let tables: Vec<_> = selected
        .filter_map(|planned| Table::new(planned).map_err(|invalid| problems.push(invalid.to_string())).ok())
        .collect();
    if !problems.is_empty() {
        return Err(Error::InvalidPlan { origin: args.plan.display().to_string(), problems }.into());
    }
    if tables.is_empty() && !common.namespaces.is_empty() {
        return Err(Outcome::failure(Exit::Usage, "--ns selects none of the plan's collections"));
    }
    let settings = dynaport_template::Settings {
        tags: common.tags.iter().cloned().collect(),
        kms_key: common.kms_key.clone(),
    };
    let text = dynaport_template::render_with(
        &tables,
        &common.prefix,
        args.format.into(),
        args.regions.as_ref(),
        &settings,
    )
    .map_err(|error| Outcome::failure(Exit::Usage, error))?;
    Ok(Outcome::finished(true, &json!({ "template": text }), text))
}

/// Prints its result, the address, as soon as it is ready, and then serves until it is interrupted.
async fn serve_local(args: &LocalArgs, common: &Common, progress: &Progress) -> Result<Outcome, Outcome> {
    let failed = |error: std::io::Error| {
        Outcome::failure(Exit::Failed, format!("cannot listen on {}: {error}", args.listen))
    };
    let listener = tokio::net::TcpListener::bind(args.listen).await.map_err(failed)?;
    let local = args
        .path
        .as_deref()
        .map_or_else(Local::in_memory, Local::open)
        .map_err(|error| Outcome::failure(Exit::Failed, error))?;
    local.set_faults(args.faults.clone().unwrap_or_default());
    local.set_conditions(args.conditions()).map_err(|error| Outcome::failure(Exit::Failed, error))?;
    if !args.listen.ip().is_loopback() {
        progress.warn("the embedded DynamoDB checks no credentials: anyone who can reach this address can read and change it");
    }

    let address = format!("http://{}", listener.local_addr().map_err(failed)?);
    let announcement = format!("The embedded DynamoDB is listening on {address}\n");
    let _ = Outcome::finished(true, &json!({ "address": address, "path": args.path }), announcement).print(
        common.json,
        common.log,
        &progress.finish(),
    );
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    local.serve(listener, interrupted).await.map_err(failed)?;
    Ok(Outcome::already_printed())
}
