//! Progress on stderr: a bar on a terminal, and a line now and then in a log.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dynaport_transfer::Observer;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::log::LogFormat;
use crate::outcome::printable;

const WITH_TOTAL: &str = "{prefix:>19.bold} {bar:24} {human_pos}/{human_len} | {rate} | ETA {eta} {msg}";
const WITHOUT_TOTAL: &str = "{prefix:>19.bold} {spinner} {human_pos} | {rate} {msg}";
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Progress {
    format: LogFormat,
    state: Mutex<ProgressState>,
}

#[derive(Default)]
struct ProgressState {
    phase: Option<PhaseProgress>,
    warnings: Vec<String>,
    totals: BTreeMap<&'static str, u64>,
    lag: Option<(Duration, Instant)>,
}

struct PhaseProgress {
    name: &'static str,
    bar: ProgressBar,
    last_logged: Instant,
}

impl Progress {
    pub fn new(format: LogFormat) -> Self {
        Self { format, state: Mutex::default() }
    }

    /// Says what a long-running command is about to do.
    pub fn note(&self, message: &str) {
        match self.format {
            LogFormat::Text => _ = writeln!(std::io::stderr(), "{}", printable(message)),
            LogFormat::Json => tracing::info!("{message}"),
        }
    }

    /// What this process has done in each phase.
    pub fn totals(&self) -> BTreeMap<&'static str, u64> {
        self.state().totals.clone()
    }

    /// The lag that was last reported, and how long ago that was.
    pub fn last_lag(&self) -> Option<(Duration, Duration)> {
        self.state().lag.map(|(lag, reported_at)| (lag, reported_at.elapsed()))
    }

    /// Clears the bar, and gives every warning so far.
    pub fn finish(&self) -> Vec<String> {
        let mut state = self.state();
        state.phase = None;
        state.warnings.clone()
    }

    fn state(&self) -> MutexGuard<'_, ProgressState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Progress {
    fn begin(&self, phase: &'static str, total: Option<u64>, done_before: u64) {
        let mut state = self.state();
        state.phase = None;
        let style = ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL })
            .expect("the templates are valid")
            .with_key("rate", |state: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
                let _ = write!(out, "{}/s", HumanCount(state.per_sec() as u64));
            });
        let bar = total.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_prefix(phase).with_position(done_before);
        bar.reset_eta();
        if self.format == LogFormat::Json {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        state.phase = Some(PhaseProgress { name: phase, bar, last_logged: Instant::now() });
    }

    fn advance(&self, count: u64) {
        if let ProgressState { phase: Some(phase), totals, .. } = &mut *self.state() {
            *totals.entry(phase.name).or_default() += count;
            phase.bar.inc(count);
            phase.log(self.format);
        }
    }

    fn throttle_reason(&self, reason: &str) {
        if let Some(phase) = &mut self.state().phase {
            phase.bar.set_message(if reason.is_empty() { String::new() } else { format!("| {reason}") });
            phase.log(self.format);
        }
    }

    fn lag(&self, lag: Duration) {
        self.state().lag = Some((lag, Instant::now()));
    }

    fn warn(&self, warning: &str) {
        let mut state = self.state();
        let print = || drop(writeln!(std::io::stderr(), "warning: {}", printable(warning)));
        match &state.phase {
            _ if self.format == LogFormat::Json => tracing::warn!("{warning}"),
            Some(phase) => phase.bar.suspend(print),
            None => print(),
        }
        state.warnings.push(warning.into());
    }
}

impl PhaseProgress {
    fn log(&mut self, format: LogFormat) {
        if !self.bar.is_hidden() || self.last_logged.elapsed() < LOG_INTERVAL {
            return;
        }
        self.last_logged = Instant::now();
        let (phase, done, total, remark) =
            (self.name, self.bar.position(), self.bar.length(), self.bar.message());
        if format == LogFormat::Json {
            return tracing::info!(phase, done, total, remark = remark.trim_start_matches("| "), "progress");
        }
        let total = total.map(|total| format!("/{}", HumanCount(total))).unwrap_or_default();
        let _ = writeln!(std::io::stderr(), "{phase} {}{total} {remark}", HumanCount(done));
    }
}

impl Drop for PhaseProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
