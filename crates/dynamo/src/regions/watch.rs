//! Keeps a view fresh: reads the epoch in every Region, and notices which of them answer.

use std::sync::Weak;

use aws_sdk_dynamodb::error::SdkError;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep, timeout};

use super::epoch::EpochTable;
use super::view::{RegionView, WritePermission};

/// In the length of one lease.
const READINGS: u32 = 20;
/// A Region that has failed for this part of a lease does not answer.
const SILENT_SHARE: f64 = 0.2;

/// Ends with the last connection that uses the view.
pub(super) async fn watch(region: usize, table: EpochTable, view: Weak<Sender<RegionView>>) {
    let mut failing_since = None;
    while let Some(view) = view.upgrade() {
        let lease = view.borrow().epoch.lease();
        let (asked_at, max_silence) = (Instant::now(), lease.mul_f64(SILENT_SHARE));
        let reply = timeout(max_silence, table.get_once(true)).await;
        let has_answered = match &reply {
            // One that is cut off from the others fails consistent reads of the epoch, but serves all else.
            Ok(Err(SdkError::ServiceError(_))) => {
                timeout(max_silence, table.get_once(false)).await.is_ok_and(|reply| is_alive(&reply))
            }
            Ok(reply) => is_alive(reply),
            Err(_) => false,
        };
        let epoch = reply.ok().and_then(Result::ok).and_then(|reply| table.epoch_in(reply).ok()?);
        // One timeout may be this process's own stall, so it takes a second failure.
        let is_silent =
            !has_answered && failing_since.is_some_and(|since: Instant| since.elapsed() >= max_silence);
        failing_since = if has_answered { None } else { failing_since.or(Some(asked_at)) };
        view.send_modify(|view| {
            view.is_answering[region] = has_answered || view.is_answering[region] && !is_silent;
            epoch.into_iter().for_each(|epoch| view.learn(epoch, asked_at));
        });
        drop(view);
        sleep(lease / READINGS).await;
    }
}

/// Logs each change in where requests go and in what they may do.
pub(super) async fn log_changes(mut view: tokio::sync::watch::Receiver<RegionView>) {
    let tell = |view: &RegionView| match (view.write_permission(), &view.names[view.route()]) {
        (WritePermission::Given, region) => format!("reads and writes go to {region}"),
        (_, region) => {
            format!("writes have stopped, and reads from {region} are possibly stale: {}", view.obstacle())
        }
    };
    let mut told =
        Some(&*view.borrow()).filter(|view| view.write_permission() == WritePermission::Given).map(tell);
    while view.changed().await.is_ok() {
        let news = tell(&view.borrow());
        if told.as_ref() != Some(&news) {
            tracing::warn!("{news}");
            told = Some(news);
        }
    }
}

/// Throttling and refusals come from a Region that is there.
fn is_alive<T, E>(reply: &Result<T, SdkError<E>>) -> bool {
    reply
        .as_ref()
        .err()
        .is_none_or(|error| error.raw_response().is_some_and(|it| !it.status().is_server_error()))
}
