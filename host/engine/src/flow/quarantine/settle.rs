//! Picking held entries, giving them another state, and removing those that are settled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, TimestampMicrosecondType};
use weir_core::{Error, Key, Located, Result};
use weir_lake::Scan;
use weir_stages::Rejection;
use weir_stages::sql::{Program, Scope};

use super::{HELD, OWN_COLUMNS, Quarantine, SCHEMA, SUPERSEDED, keyed, texts, with_columns};

const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub enum Fate {
    Replayed,
    /// Replayed under a key by which it was not followed, and which may be given as JSON.
    Moved(Option<String>),
    Superseded,
    Discarded,
    /// It stays held, because a stage has rejected it again.
    Rejected(Rejection),
    /// It stays held, for this reason, without having reached a stage.
    Stuck(String),
    /// It stays held, and has this key from now on.
    Followed(Key),
}

/// Held entries of one file.
pub struct Picked {
    pub entries: RecordBatch,
    scan: Scan,
    numbers: Vec<u32>,
}

impl Picked {
    pub fn filter(&self, wanted: &BooleanArray) -> Result<Self> {
        let numbers =
            self.numbers.iter().zip(wanted).filter(|(_, it)| *it == Some(true)).map(|(number, _)| *number);
        Ok(Self {
            entries: filter_record_batch(&self.entries, wanted)?,
            scan: self.scan.clone(),
            numbers: numbers.collect(),
        })
    }

    pub fn of_tables(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Self> {
        self.filter(&texts(&self.entries, "source_table")?.iter().map(|table| table.map(wanted)).collect())
    }

    /// The key by which each is followed.
    pub fn keys(&self) -> Result<Vec<Option<Key>>> {
        Ok(Key::from_column(self.entries.column(SCHEMA.index_of(Key::COLUMN)?)))
    }
}

/// Compiles the `WHERE` of a statement about entries.
pub fn condition(sql: &Located, scope: &dyn Scope) -> Result<Program> {
    let visible = SCHEMA.fields().iter().filter(|field| !OWN_COLUMNS.contains(&field.name().as_str()));
    Program::check(sql, &Schema::new(visible.cloned().collect::<Vec<_>>()), &[], scope)
}

fn pick(scan: Scan, condition: Option<&Program>) -> impl Iterator<Item = Result<Picked>> {
    let mut numbers = scan.numbers();
    scan.clone().read(SCHEMA.clone()).map(move |entries| {
        let entries = entries?;
        let is_held = texts(&entries, "state")?.iter().map(|state| Some(state == Some(HELD))).collect();
        let numbers = numbers.by_ref().take(entries.num_rows()).collect();
        let held = Picked { entries, scan: scan.clone(), numbers }.filter(&is_held)?;
        let Some(condition) = condition else { return Ok(held) };
        let visible = held.entries.project(&Vec::from_iter(0..condition.input.fields().len()))?;
        let mut parts = Vec::new();
        condition.run_in_parts(&visible, |_, outcome| parts.push(outcome))?;
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>();
        let parts = parts.map_err(|why| Error::new("sql", format!("the WHERE failed: {why}")))?;
        held.filter(&parts.iter().flat_map(|(verdicts, _)| verdicts.column(0).as_boolean()).collect())
    })
}

impl Quarantine {
    /// The entries that are held now and meet the condition.
    pub fn pick<'a>(
        &mut self,
        condition: Option<&'a Program>,
    ) -> Result<impl Iterator<Item = Result<Picked>> + use<'a>> {
        let all = self.table.scans()?.into_iter().flat_map(move |scan| pick(scan, condition));
        Ok(all.filter(|picked| !picked.as_ref().is_ok_and(|it| it.numbers.is_empty())))
    }

    /// `marks`: the source may leave values out of a later change, which must then not be taken from the table.
    pub fn settle(&mut self, picked: &Picked, fates: &[Fate], marks: bool) -> Result<()> {
        let column = |name: &'static str, new: &dyn Fn(&Fate) -> Option<Option<String>>| {
            let old = texts(&picked.entries, name)?.iter().zip(fates);
            let values: StringArray =
                old.map(|(old, fate)| new(fate).unwrap_or_else(|| old.map(str::to_owned))).collect();
            Ok::<_, Error>((name, Arc::new(values) as ArrayRef))
        };
        let rejection = |fate: &Fate, text: fn(&Rejection) -> String| match fate {
            Fate::Rejected(rejection) => Some(Some(text(rejection)).filter(|text| !text.is_empty())),
            _ => None,
        };
        let mut keys = picked.keys()?;
        for (key, fate) in keys.iter_mut().zip(fates) {
            match (fate, key.take()) {
                (Fate::Rejected(_) | Fate::Stuck(_), old) => *key = old,
                (Fate::Followed(new), _) => *key = Some(*new),
                (Fate::Moved(_) | Fate::Superseded | Fate::Discarded, Some(old)) if marks => {
                    self.give_up(old)?
                }
                _ => {}
            }
        }
        let columns = vec![
            column("state", &|fate| match fate {
                Fate::Replayed | Fate::Moved(_) => Some(Some("replayed".into())),
                Fate::Superseded => Some(Some(SUPERSEDED.into())),
                Fate::Discarded => Some(Some("discarded".into())),
                Fate::Rejected(_) | Fate::Stuck(_) | Fate::Followed(_) => None,
            })?,
            column("key", &|fate| {
                if let Fate::Moved(Some(key)) = fate { Some(Some(key.clone())) } else { None }
            })?,
            column("stage", &|fate| rejection(fate, |it| it.step.name().into()))?,
            column("rule", &|fate| rejection(fate, |it| it.rules.join(", ")))?,
            column("reason", &|fate| match fate {
                Fate::Stuck(reason) => Some(Some(reason.clone())),
                _ => rejection(fate, |it| it.reasons.join("; ")),
            })?,
            (Key::COLUMN, Key::column(keys.iter().copied())),
        ];
        self.table.mask(&picked.scan, picked.numbers.iter().copied());
        self.table.write(keyed(with_columns(&picked.entries, columns)?, keys))
    }

    /// Removes the entries that are no longer held and older than `age`. Call between syncs.
    pub fn remove_settled(&mut self, age: Duration) -> Result<()> {
        let is_due = self.swept.is_none_or(|last| last.elapsed() >= (age / 4).min(LONGEST_BETWEEN_SWEEPS));
        if !is_due || self.table.schema() != self.table.snapshot().schema() {
            return Ok(());
        }
        self.swept = Some(Instant::now());
        let cutoff = chrono::Utc::now()
            .timestamp_micros()
            .saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
        let columns =
            Arc::new(SCHEMA.project(&[SCHEMA.index_of("quarantined_at")?, SCHEMA.index_of("state")?])?);
        let is_over = |entries: &RecordBatch| {
            let times = entries.column(0).as_primitive::<TimestampMicrosecondType>().values().iter();
            Ok(times
                .zip(texts(entries, "state")?)
                .map(|(&time, state)| time < cutoff && state != Some(HELD))
                .collect())
        };
        self.table.erase(&columns, is_over).map(drop)
    }
}
