//! What a running Weir knows of its flows, views and sinks, for the console and the metrics.
//!
//! It is kept in memory and never locked during I/O, so it answers at once when the lake does not.

mod flows;
mod held;
pub mod meter;
pub mod model;
mod outline;
mod plugins;
mod series;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use weir_core::{Error, Result};

use self::meter::Meter;
use self::outline::Outline;
pub use self::series::LONGEST_SECONDS;
use crate::catalog::Catalog;
use crate::{Project, Session};

/// A lake that has not answered for this long counts as away.
const SILENCE: Duration = Duration::from_secs(30);
const LAKE_IS_AWAY: &str = "the lake does not answer";

pub struct Monitor {
    /// In microseconds.
    started_at: i64,
    /// Of the catalog that the runner follows.
    outline: Mutex<Arc<Outline>>,
    /// By the ids of flows, views and sinks.
    meters: Mutex<HashMap<String, Arc<Meter>>>,
    held: held::Cache,
    /// When the lake last answered, or why no work is being taken.
    pulse: Mutex<Result<Instant, &'static str>>,
    has_told_of_lake: AtomicBool,
}

fn now() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

impl Monitor {
    pub(crate) fn new(catalog: &Arc<Catalog>) -> Self {
        Self {
            started_at: now(),
            outline: Mutex::new(Outline::of(catalog)),
            meters: Mutex::default(),
            held: held::Cache::default(),
            pulse: Mutex::new(Ok(Instant::now())),
            has_told_of_lake: AtomicBool::new(false),
        }
    }

    pub(crate) fn follow(&self, catalog: &Arc<Catalog>) {
        *self.outline.lock() = Outline::of(catalog);
        self.meters.lock().retain(|id, _| catalog.by_id(id).is_some());
        self.held.lock().retain(|id, _| catalog.by_id(id).is_some());
    }

    pub(crate) fn meter(&self, id: &str) -> Arc<Meter> {
        self.meters.lock().entry(id.to_owned()).or_default().clone()
    }

    /// Adds the present to every chart.
    pub(crate) fn sample(&self) {
        let now = now();
        self.meters.lock().values().for_each(|meter| meter.lock().sample(now));
    }

    /// Logs when it has been away for long, and when it is back.
    pub(crate) fn hear_lake(&self, outcome: Result<()>) {
        let is_away = self.hindrance().is_some();
        let was_told = self.has_told_of_lake.swap(is_away && outcome.is_err(), Ordering::Relaxed);
        match outcome {
            Err(error) if is_away && !was_told => tracing::error!("{LAKE_IS_AWAY}: {error}"),
            Err(_) => {}
            Ok(()) => {
                *self.pulse.lock() = Ok(Instant::now());
                if is_away {
                    tracing::info!("the lake answers again");
                }
            }
        }
    }

    fn hindrance(&self) -> Option<&'static str> {
        self.pulse.lock().map_or_else(Some, |heard| (heard.elapsed() > SILENCE).then_some(LAKE_IS_AWAY))
    }

    pub(crate) fn stop(&self) {
        *self.pulse.lock() = Err("stopping");
    }

    fn outline(&self) -> Arc<Outline> {
        self.outline.lock().clone()
    }
}

impl Project {
    /// Why its flows cannot work, if they cannot. One that fails by itself is no such reason.
    pub fn hindrance(&self) -> Option<&'static str> {
        self.link.as_ref().map_or(Some("not running"), |link| link.monitor.hindrance())
    }
}

impl Session {
    fn monitor(&self) -> Result<&Monitor> {
        self.project.link.as_ref().map(|link| &*link.monitor).ok_or_else(|| Error::bug("no flows run here"))
    }

    /// `what` may show rows as they were before masking.
    fn refuse_reader(&self, what: &str) -> Result<()> {
        if self.is_reader {
            Err(Error::new("permission", format!("this user cannot see {what}")))
        } else {
            Ok(())
        }
    }
}
