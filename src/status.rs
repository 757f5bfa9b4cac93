//! `status`, once or again and again.

use std::io::{IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use clap::Args;
use dynaport_dynamo::Target;
use dynaport_mongo::Selection;
use dynaport_transfer::{self as transfer, Context, Error, Observer, Status};

use crate::args::Common;
use crate::live::signalled;
use crate::outcome::Outcome;
use crate::progress::Progress;
use crate::summary::Summary;

const INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, Args)]
pub struct StatusArgs {
    /// Show it anew whenever it changes, until signalled
    #[arg(long)]
    watch: bool,
}

impl StatusArgs {
    pub async fn run(
        &self,
        common: &Common,
        target: &Target,
        progress: &Progress,
    ) -> Result<Outcome, Outcome> {
        let mut context = None;
        let mut look = async || {
            let status = status(&mut context, common, target).await?;
            let outcome = Outcome::finished(true, &status, Summary::new(common, target).status(&status));
            Ok::<_, Error>(outcome.with("target", target.to_string()))
        };
        if !self.watch {
            return Ok(look().await?);
        }
        let (mut stop, mut shown) = (pin!(signalled()?), None);
        loop {
            let looked = tokio::select! {
                () = &mut stop => return Ok(Outcome::already_printed()),
                looked = async {
                    tokio::time::sleep(if shown.is_some() { INTERVAL } else { Duration::ZERO }).await;
                    look().await
                } => looked,
            };
            match looked.map(|outcome| outcome.result(common.json, &[])) {
                Ok(text) if shown.as_ref() == Some(&text) => {}
                // stdout is closed.
                Ok(text) if show(&text, common.json).is_err() => return Ok(Outcome::already_printed()),
                Ok(text) => shown = Some(text),
                Err(error) if shown.is_none() => return Err(error.into()),
                Err(error) => progress.warn(&format!("what is shown may be out of date: {error}")),
            }
        }
    }
}

/// Connects only once the target exists, so that `status` never creates an empty embedded database.
async fn status(context: &mut Option<Context>, common: &Common, target: &Target) -> Result<Status, Error> {
    let context = match context {
        Some(context) => context,
        None if target.is_absent() => return Ok(Status::default()),
        None => context.insert(common.context(target, std::sync::Arc::new(())).await?),
    };
    transfer::status(context, &Selection::new(&common.namespaces)).await
}

fn show(text: &str, is_json: bool) -> std::io::Result<()> {
    let mut out = std::io::stdout();
    match (is_json, out.is_terminal()) {
        (true, _) => write!(out, "{text}"),
        (false, true) => write!(out, "{CLEAR_SCREEN}{text}"),
        (false, false) => writeln!(out, "{text}"),
    }
}
