//! A transform and a rule that break the contract on request. They use the raw bindings, because the
//! typed layer would not let them.

#![forbid(unsafe_code)]

mod fault;

use std::sync::OnceLock;

use weir_plugin::bindings::types::{Array, Batch, DecimalType, Field, Kind, Rejection, Setup, TypeNode};
use weir_plugin::bindings::{rule, transform};

use crate::fault::{Fault, How};

static TRANSFORM: OnceLock<Fault> = OnceLock::new();
static RULE: OnceLock<Fault> = OnceLock::new();

struct Misbehave;

impl transform::Guest for Misbehave {
    fn init(setup: Setup) -> Result<transform::Plan, String> {
        let fault = Fault::init(&setup)?;
        let mut writes = vec![field("note", Kind::Text)];
        if fault.how == How::BadDecimal {
            writes.push(field("price", Kind::Decimal(DecimalType { precision: 5, scale: 2 })));
        }
        let plan = transform::Plan { reads: vec![fault.column.clone()], writes, stateful: false };
        TRANSFORM.set(fault).map_err(|_| "`init` ran twice")?;
        Ok(plan)
    }

    fn apply(input: Batch) -> Result<transform::Output, String> {
        let fault = TRANSFORM.get().ok_or("`init` has not run")?;
        let hits = fault.hits(&input);
        let rejected = fault.strike(&input, &hits)?;
        let mut output = transform::Output { rows: None, columns: vec![vec![notes(input.rows)]], rejected };
        if fault.how == How::BadDecimal {
            output.columns.push(vec![prices(input.rows, &hits)]);
        }
        if let Some(&hit) = hits.first() {
            spoil(&mut output, fault.how, input.rows, hit as usize);
        }
        Ok(output)
    }
}

impl rule::Guest for Misbehave {
    fn init(setup: Setup) -> Result<rule::Plan, String> {
        let fault = Fault::init(&setup)?;
        if fault.how.spoils_output() {
            return Err("option 'how': only a transform can misbehave in that way".into());
        }
        let plan = rule::Plan { reads: vec![fault.column.clone()], stateful: false };
        RULE.set(fault).map_err(|_| "`init` ran twice")?;
        Ok(plan)
    }

    fn check(input: Batch) -> Result<Vec<Rejection>, String> {
        let fault = RULE.get().ok_or("`init` has not run")?;
        fault.strike(&input, &fault.hits(&input))
    }
}

transform::export!(Misbehave with_types_in transform);
rule::export!(Misbehave with_types_in rule);

/// Each of these is wrong in a batch of one row too, so it survives the host's splitting.
fn spoil(output: &mut transform::Output, how: How, rows: u32, hit: usize) {
    let note = &mut output.columns[0][0];
    match how {
        How::BadOffsets => note.offsets.as_chunks_mut().0[hit + 1] = (2 * rows + 1000).to_le_bytes(),
        How::BadUtf8 => note.data[2 * hit] = 0xff,
        How::ShortColumn => *note = notes(rows - 1),
        How::MissingColumn => output.columns.clear(),
        How::BadRows => output.rows = Some((0..rows - 1).chain([rows]).collect()),
        How::DescendingRows => {
            // One row cannot descend within range, so it gets the rows 1 and 0.
            *note = notes(rows.max(2));
            output.rows = Some((0..rows.max(2)).rev().collect());
        }
        _ => {}
    }
}

fn field(name: &str, kind: Kind) -> Field {
    Field { name: name.into(), data_type: vec![TypeNode { name: String::new(), kind }] }
}

fn notes(rows: u32) -> Array {
    let offsets = (0..=rows).flat_map(|row| (2 * row).to_le_bytes()).collect();
    Array { length: rows, validity: Vec::new(), offsets, data: b"ok".repeat(rows as usize) }
}

/// 1.00 in each row, but 1000.00 in the hits: one digit too many.
fn prices(rows: u32, hits: &[u32]) -> Array {
    let price = |row| if hits.binary_search(&row).is_ok() { 100_000_i128 } else { 100 };
    let data = (0..rows).flat_map(|row| price(row).to_le_bytes()).collect();
    Array { length: rows, validity: Vec::new(), offsets: Vec::new(), data }
}
