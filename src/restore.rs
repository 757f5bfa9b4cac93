//! `restore`.

use std::time::SystemTime;

use clap::Args;
use dynaport_layout::names::Prefix;
use dynaport_mongo::Selection;
use dynaport_transfer::{self as transfer, Context};

use crate::outcome::Outcome;
use crate::summary::Summary;

#[derive(Debug, Args)]
pub struct RestoreArgs {
    /// A time with its offset, such as 2026-03-01T09:30:00Z; or how long ago, such as 90m; or `latest`
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Moment,

    /// The prefix of the tables to restore. --prefix is that of the new ones
    #[arg(long, value_name = "PREFIX", default_value = "", hide_default_value = true)]
    from_prefix: Prefix,
}

/// Unset for the latest.
#[derive(Clone, Copy, Debug)]
struct Moment(Option<SystemTime>);

impl RestoreArgs {
    pub async fn run(
        &self,
        context: &Context,
        selection: &Selection,
        summary: &Summary<'_>,
    ) -> Result<Outcome, Outcome> {
        let restore = transfer::restore(context, &self.from_prefix, self.to.0, selection).await?;
        Ok(Outcome::finished(
            restore.repair.is_clean() && restore.lost.is_empty(),
            &restore,
            summary.restore(&restore),
        ))
    }
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("latest") {
        return Ok(Moment(None));
    }
    let ago = || jiff::Timestamp::now().checked_sub(text.parse::<jiff::SignedDuration>().ok()?.abs()).ok();
    match text.parse::<jiff::Timestamp>().ok().or_else(ago) {
        Some(time) => Ok(Moment(Some(time.try_into().map_err(|_| "it is out of range")?))),
        None if text.parse::<jiff::civil::DateTime>().is_ok() => {
            Err("it names no time zone; end it with Z for UTC, or with an offset")
        }
        None => Err("write a time such as 2026-03-01T09:30:00Z, or how long ago such as 90m, or `latest`"),
    }
}
