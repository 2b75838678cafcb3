//! What goes to standard error: the log, and the progress of snapshots and backlogs.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use weir_engine::Report;

/// Between lines of progress where there is no terminal to draw on.
const LINE_EVERY: Duration = Duration::from_secs(2);

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct Log(Level);

impl<S: Subscriber> Layer<S> for Log {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        if level > self.0.max(Level::INFO) || !event.metadata().target().starts_with("weir") {
            return;
        }
        let mut line = String::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            _ = write!(line, "{value:?}")
        });
        if weir_server::notices::divert(level, &line) || level > self.0 {
            return;
        }
        line.insert_str(
            0,
            match level {
                Level::ERROR => "error: ",
                Level::WARN => "warning: ",
                _ => "",
            },
        );
        // Names and values from outside must not be able to steer the terminal.
        let line = line.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}") + "\n";
        let _ = BARS.suspend(|| std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()));
    }
}

/// `WEIR_LOG` names the least grave level to show.
pub fn start_logging() {
    let level = std::env::var("WEIR_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::registry().with(Log(level.unwrap_or(Level::INFO))).init();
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
                tracing::info!("{flow}: {percent}% of {text}");
            }
        }
    }
}

fn new_bar(flow: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:24}] {pos}% of {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    BARS.add(ProgressBar::new(100).with_style(style).with_prefix(flow.to_owned()))
}
