//! Progress on stderr: a bar on a terminal, and a line now and then in a log.

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use dynaport_transfer::Observer;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};

use crate::outcome::printable;

const WITH_TOTAL: &str = "{prefix:>19.bold} {bar:24} {human_pos}/{human_len} | {rate} | ETA {eta} {msg}";
const WITHOUT_TOTAL: &str = "{prefix:>19.bold} {spinner} {human_pos} | {rate} {msg}";
const LOG_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    phase: Option<Phase>,
    warnings: Vec<String>,
}

struct Phase {
    bar: ProgressBar,
    last_logged: Instant,
}

impl Progress {
    /// Clears the bar, and gives every warning so far.
    pub fn finish(&self) -> Vec<String> {
        let mut state = self.state();
        state.phase = None;
        state.warnings.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(200));
        }
        state.phase = Some(Phase { bar, last_logged: Instant::now() });
    }

    fn advance(&self, count: u64) {
        if let Some(phase) = &mut self.state().phase {
            phase.bar.inc(count);
            phase.log();
        }
    }

    fn hindrance(&self, reason: &str) {
        if let Some(phase) = &mut self.state().phase {
            phase.bar.set_message(if reason.is_empty() { String::new() } else { format!("| {reason}") });
            phase.log();
        }
    }

    fn warn(&self, warning: &str) {
        let mut state = self.state();
        let print = || drop(writeln!(std::io::stderr(), "warning: {}", printable(warning)));
        match &state.phase {
            Some(phase) => phase.bar.suspend(print),
            None => print(),
        }
        state.warnings.push(warning.into());
    }
}

impl Phase {
    fn log(&mut self) {
        let bar = &self.bar;
        if bar.is_hidden() && self.last_logged.elapsed() >= LOG_INTERVAL {
            self.last_logged = Instant::now();
            let total = bar.length().map(|total| format!("/{}", HumanCount(total))).unwrap_or_default();
            let _ = writeln!(
                std::io::stderr(),
                "{} {}{total} {}",
                bar.prefix(),
                HumanCount(bar.position()),
                bar.message()
            );
        }
    }
}

impl Drop for Phase {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
