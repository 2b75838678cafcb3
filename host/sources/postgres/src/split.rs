//! One query of a copy, as an executor runs it in the flow's snapshot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_core::split::{Executors, Reading, Staged, Take};
use weir_core::{Class, Result};

use crate::config::Config;
use crate::decode::Shape;
use crate::snapshot::{Select, begin, decode};
use crate::wire::Connection;

#[derive(Serialize, Deserialize)]
pub struct Split {
    pub snapshot: String,
    /// The table or partition, unless it has no pages.
    pub locks: Option<String>,
    pub select: Select,
    pub shape: Arc<Shape>,
    pub new_keys: bool,
    pub time: i64,
    pub batch_rows: usize,
}

impl Split {
    pub fn read(self, config: &Config, take: Take) -> Result<()> {
        let mut connection = Connection::open(&config.address()?, false)?;
        // The snapshot can be joined only while the flow holds its own lock, so no rewrite gets in between.
        connection.query(&begin(&self.snapshot, self.locks.as_deref())).map_err(|mut error| {
            error.class = Class::Retry;
            error.within("cannot join the flow's snapshot")
        })?;
        self.select.copy(&mut connection, self.batch_rows, &mut true, |piece| {
            take(decode(&self.shape, &piece, (0, 0), self.time, self.new_keys)?)
        })
    }
}

/// The splits of a snapshot, of which only so many are read at once.
pub struct Splits {
    pub executors: Arc<dyn Executors>,
    pub snapshot: String,
    pub at_once: usize,
    pub waiting: VecDeque<Split>,
    pub begun: VecDeque<Reading<()>>,
    /// The rows of the first have been given, and its end has not.
    pub has_given: bool,
}

impl Splits {
    /// The rows of the first split and then, as `Some(None)`, its end. `None` if it needs longer.
    pub fn next(&mut self, wait: Duration) -> Result<Option<Option<Vec<Staged>>>> {
        if std::mem::take(&mut self.has_given) {
            return Ok(Some(None));
        }
        while let Some(split) = self.waiting.pop_front_if(|_| self.begun.len() < self.at_once) {
            self.begun.push_back(self.executors.read(&split)?);
        }
        let Some(haul) = self.begun.front().map(|it| it.wait(wait)).transpose()?.flatten() else {
            return Ok(None);
        };
        self.begun.pop_front();
        self.has_given = true;
        Ok(Some(Some(haul.batches)))
    }
}
