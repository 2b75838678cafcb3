//! Validations: every rule sees every row, and the gravest action decides.

use std::ops::Range;

use arrow::array::{Array, AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use weir_core::{Action, Op, Result};

use crate::plugin::PluginStage;
use crate::sql::Program;
use crate::streak::Streak;
use crate::work::{Step, Warning, Work};

pub enum Rule {
    /// Each with its text.
    Checks(Vec<(Program, String)>),
    Plugin(Box<PluginStage>),
}

pub struct Validation {
    pub name: String,
    pub rule: Rule,
    pub action: Action,
}

struct Breach<'a> {
    row: usize,
    rule: &'a str,
    action: Action,
    reason: String,
}

impl Validation {
    pub fn is_stateful(&self) -> bool {
        matches!(&self.rule, Rule::Plugin(plugin) if plugin.stage.is_stateful())
    }

    /// `checked` are the numbers of the rows to look at. Gives a streak for each place that calls a plugin.
    fn breaches<'a>(
        &'a self,
        work: &Work,
        checked: &[usize],
        mask: &BooleanArray,
        out: &mut Vec<Breach<'a>>,
    ) -> Result<Vec<Streak>> {
        let mut breach = |row: usize, action, reason| {
            out.push(Breach { row: checked[row], rule: &self.name, action, reason })
        };
        // A rule that cannot be evaluated has said nothing about the row, which must not be lost.
        let on_error = self.action.max(Action::Quarantine);
        match &self.rule {
            Rule::Checks(checks) => checks
                .iter()
                .map(|(program, text)| {
                    let input = filter_record_batch(&work.view(&program.input)?, mask)?;
                    program.run_in_parts(&input, |rows, outcome| match outcome {
                        Err(reason) => breach(rows.start, on_error, reason),
                        Ok((verdicts, _)) => {
                            let verdicts = verdicts.column(0).as_boolean();
                            let broken = (0..verdicts.len())
                                .filter(|&row| !verdicts.value(row) && verdicts.is_valid(row));
                            broken.for_each(|row| {
                                breach(rows.start + row, self.action, format!("CHECK ({text}) is false"))
                            });
                        }
                    })
                })
                .filter_map(Result::transpose)
                .collect(),
            Rule::Plugin(plugin) => {
                let input = filter_record_batch(&plugin.input(work)?, mask)?;
                let attempt = |rows: Range<usize>| {
                    plugin.stage.check(&input.slice(rows.start, rows.len()), plugin.state.as_ref())
                };
                let mut streak = Streak::default();
                plugin.run(0..checked.len(), &mut streak, attempt, |rows, outcome| {
                    match outcome {
                        Err(reason) => breach(rows.start, on_error, reason),
                        Ok(rejected) => rejected
                            .into_iter()
                            .for_each(|it| breach(rows.start + it.row as usize, self.action, it.reason)),
                    }
                    Ok(())
                })?;
                Ok(vec![streak])
            }
        }
    }
}

pub fn validate(validations: &[Validation], work: &mut Work) -> Result<()> {
    if validations.is_empty() {
        return Ok(());
    }
    let mask: Vec<bool> =
        work.origins.iter().map(|&change| work.changes.ops[change as usize] != Op::Delete).collect();
    let checked: Vec<usize> = (0..mask.len()).filter(|&row| mask[row]).collect();
    let (mask, mut breaches) = (BooleanArray::from(mask), Vec::new());
    for validation in validations {
        let before = breaches.len();
        let check = |work: &mut Work| validation.breaches(work, &checked, &mask, &mut breaches);
        let streaks = work.timed(Step::Validation, &validation.name, check)?.into_iter().enumerate();
        work.streaks.extend(streaks.map(|(nth, streak)| (format!("rule/{nth}/{}", validation.name), streak)));
        breaches[before..].sort_by_key(|breach| breach.row);
        let changes = breaches[before..].chunk_by(|a, b| work.origins[a.row] == work.origins[b.row]).count();
        work.breaches.extend((changes > 0).then(|| (validation.name.clone(), changes)));
        let of_each_row = breaches[before..].chunk_by(|a, b| a.row == b.row).map(|same| &same[0]);
        let mut warned = of_each_row.filter(|breach| breach.action == Action::Warn);
        if let Some(first) = warned.next() {
            let (rule, first) =
                (validation.name.clone(), work.changes.positions.text(work.origins[first.row] as usize));
            work.warnings.push(Warning { rule, rows: 1 + warned.count(), first });
        }
    }
    let (mut gravest, mut dropped) = (vec![Action::Warn; work.changes.len()], vec![false; mask.len()]);
    for breach in &breaches {
        let change = work.origins[breach.row] as usize;
        gravest[change] = gravest[change].max(breach.action);
        dropped[breach.row] |= breach.action == Action::Drop;
    }
    for Breach { row, rule, reason, .. } in breaches {
        let change = work.origins[row];
        if gravest[change as usize] >= Action::Quarantine {
            work.reject(change, Step::Validation, Some(rule), reason).fatal =
                gravest[change as usize] == Action::Fail;
        }
    }
    work.retain(|row, _| !dropped[row])
}
