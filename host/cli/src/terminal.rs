//! Standard error, which the log shares with the progress of snapshots and backlogs.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use weir_engine::Report;

/// Between lines of progress where there is no terminal to draw on.
const LINE_EVERY: Duration = Duration::from_secs(2);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn write_line(line: &str) {
    // Names and values from outside must not be able to steer the terminal.
    let line = line.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}") + "\n";
    let _ = BARS.suspend(|| std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()));
}

/// Progress then comes as lines of the log.
pub fn draw_nothing() {
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

#[derive(Default)]
pub struct Progress {
    bars: HashMap<String, ProgressBar>,
    last_line: HashMap<String, Instant>,
}

impl Progress {
    pub fn show(&mut self, reports: &[Report]) {
        self.bars
            .retain(|flow, _| reports.iter().any(|report| report.flow == *flow && report.backlog.is_some()));
        for report in reports {
            let Some(backlog) = &report.backlog else { continue };
            let (flow, percent) = (&report.flow, (backlog.done * 100.0) as u64);
            let text = format!("{}, {} rows read", backlog.what, report.committed.read + report.uncommitted);
            if !BARS.is_hidden() {
                let bar = self.bars.entry(flow.clone()).or_insert_with(|| new_bar(flow));
                bar.set_position(percent);
                bar.set_message(text);
            } else if self.last_line.get(flow).is_none_or(|last| last.elapsed() >= LINE_EVERY) {
                self.last_line.insert(flow.clone(), Instant::now());
                tracing::info!(flow, "{flow}: {percent}% of {text}");
            }
        }
    }
}

fn new_bar(flow: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}% of {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    BARS.add(ProgressBar::new(100).with_style(style).with_prefix(flow.to_owned()))
}
