//! A batch of changes on its way through the stages.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};
use weir_core::{Changes, Key, Metadata, Result, types};

use crate::streak::Streak;

/// Where in a flow a change was rejected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Decode,
    Transformation,
    Validation,
    Deduplication,
    Write,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Decode => "decode",
            Self::Transformation => "transformation",
            Self::Validation => "validation",
            Self::Deduplication => "deduplication",
            Self::Write => "write",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rejection {
    pub step: Step,
    pub rules: Vec<String>,
    pub reasons: Vec<String>,
    /// The flow must stop here, quarantine or not.
    pub fatal: bool,
}

/// Rows that broke a validation whose action is `WARN`.
#[derive(Serialize, Deserialize)]
pub struct Warning {
    pub rule: String,
    pub rows: usize,
    /// The position of the first.
    pub first: String,
}

/// The time that one stage took for a batch.
#[derive(Serialize, Deserialize)]
pub struct Spent {
    pub step: Step,
    /// Empty, unless it is a transformation or a validation.
    pub stage: String,
    pub rows: usize,
    pub time: Duration,
}

pub struct Work {
    pub changes: Changes,
    /// The record key of each change, if the source's columns give one; else empty.
    pub keys: Vec<Option<Key>>,
    /// If transformations make the record key: each change with each key that they made of it.
    pub made_keys: Vec<(u32, Key)>,
    /// Hidden columns that the flow has worked out, with a value for each change.
    pub derived: Vec<(&'static str, ArrayRef)>,
    /// What the stages so far have made of the changes.
    pub rows: RecordBatch,
    /// For each row its change, never descending.
    pub origins: Vec<u32>,
    /// By change.
    pub rejected: BTreeMap<u32, Rejection>,
    pub warnings: Vec<Warning>,
    /// For each validation, the changes that broke it.
    pub breaches: Vec<(String, usize)>,
    pub spent: Vec<Spent>,
    /// For each place at which a plugin was called.
    pub(crate) streaks: Vec<(String, Streak)>,
    pub(crate) stages_done: usize,
}

impl Work {
    pub fn new(changes: Changes, keys: Vec<Option<Key>>) -> Self {
        let (rows, origins) = (changes.rows.clone(), (0..changes.len() as u32).collect());
        Self {
            changes,
            keys,
            made_keys: Vec::new(),
            derived: Vec::new(),
            rows,
            origins,
            rejected: BTreeMap::new(),
            warnings: Vec::new(),
            breaches: Vec::new(),
            spent: Vec::new(),
            streaks: Vec::new(),
            stages_done: 0,
        }
    }

    /// Runs a stage, and notes its time.
    pub fn timed<T>(&mut self, step: Step, stage: &str, run: impl FnOnce(&mut Self) -> T) -> T {
        let (began, rows) = (Instant::now(), self.origins.len());
        let outcome = run(self);
        self.spent.push(Spent { step, stage: stage.into(), rows, time: began.elapsed() });
        outcome
    }

    /// Marks a change. Its rows stay until the next [`Self::retain`].
    pub fn reject(&mut self, change: u32, step: Step, rule: Option<&str>, reason: String) -> &mut Rejection {
        let blank = || Rejection { step, rules: Vec::new(), reasons: Vec::new(), fatal: false };
        let rejection = self.rejected.entry(change).or_insert_with(blank);
        if rule.is_none_or(|rule| rejection.rules.iter().all(|known| known != rule)) {
            rejection.rules.extend(rule.map(str::to_owned));
            rejection.reasons.push(reason);
        }
        rejection
    }

    /// Keeps the rows that pass `keep`, which is given a row and its change, and are not rejected.
    pub fn retain(&mut self, keep: impl Fn(usize, u32) -> bool) -> Result<()> {
        let mut rejected = self.rejected.keys().copied().peekable();
        let kept = |(row, &change): (usize, &u32)| {
            while rejected.next_if(|&other| other < change).is_some() {}
            rejected.peek() != Some(&change) && keep(row, change)
        };
        let kept: Vec<bool> = self.origins.iter().enumerate().map(kept).collect();
        if kept.contains(&false) {
            let mut flags = kept.iter();
            self.origins.retain(|_| flags.next() == Some(&true));
            self.rows = filter_record_batch(&self.rows, &BooleanArray::from(kept))?;
        }
        Ok(())
    }

    pub fn metadata(&self, which: Metadata) -> Result<ArrayRef> {
        self.changes.metadata(which, &UInt32Array::from(self.origins.clone()))
    }

    /// The columns of `wanted`, each one of the rows' own or else a hidden one.
    pub fn view(&self, wanted: &Arc<Schema>) -> Result<RecordBatch> {
        let column = |field: &Arc<Field>| match self.rows.column_by_name(field.name()) {
            Some(own) => Ok(own.clone()),
            None => match Metadata::ALL.into_iter().find(|which| which.name() == field.name()) {
                Some(which) => self.metadata(which),
                None if field.name() == Key::COLUMN => {
                    Ok(Key::column(self.origins.iter().map(|&change| *self.keys.get(change as usize)?)))
                }
                None => {
                    let own = match self.derived.iter().find(|(name, _)| name == field.name()) {
                        Some((_, derived)) => derived,
                        None => {
                            self.changes.rows.column(self.changes.rows.schema_ref().index_of(field.name())?)
                        }
                    };
                    Ok(take(own, &UInt32Array::from(self.origins.clone()), None)?)
                }
            },
        };
        types::batch(
            wanted.clone(),
            wanted.fields().iter().map(column).collect::<Result<_>>()?,
            self.origins.len(),
        )
    }
}

/// What a stage may name beside the columns of its rows.
#[derive(Clone)]
pub struct Hidden {
    /// Changes come with their record keys.
    pub keyed: bool,
    /// The source's columns that are about a message or a change, then those that the flow derives.
    pub of_source: Vec<Field>,
}

impl Hidden {
    /// Those that no column of `own` hides. Only a plugin sees the key.
    pub fn beside(&self, own: &Schema, for_plugin: bool) -> Vec<Field> {
        let key = (self.keyed && for_plugin).then(|| Field::new(Key::COLUMN, DataType::Binary, true));
        let all =
            Metadata::ALL.map(Metadata::field).into_iter().chain(key).chain(self.of_source.iter().cloned());
        all.filter(|field| types::find(own, field.name()).is_none()).collect()
    }
}
