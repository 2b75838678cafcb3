//! A query as operators that turn changes of its inputs into changes of its result.
//!
//! A change is a row with a weight: the number of its copies that come, or go. Every operator keeps its
//! state in one [`Tally`], under a prefix of its own. A row on which an expression fails is left out
//! and reported with its weight, so that the report too is taken back when the row goes.

mod aggregate;
mod codec;
mod compile;
mod exact_sum;
mod join;
mod refusals;
mod top;
mod totals;

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use weir_core::tally::{Entries, Tally};
use weir_core::{Error, Result, json, types};

use self::aggregate::Aggregate;
pub use self::codec::Codec;
pub use self::compile::Relation;
use self::join::Join;
use self::top::Top;
use super::Program;

/// The code of the error that says that the state does not have a row which is taken back.
pub const INCONSISTENT: &str = "inconsistent";
/// State is in Arrow's row format and follows DataFusion's plan, so only the same versions can use it.
pub const STATE_FORMAT: [&str; 3] = ["1", arrow::ARROW_VERSION, datafusion::DATAFUSION_VERSION];
const BATCH_ROWS: usize = 8192;

#[derive(Clone)]
pub struct Delta {
    pub rows: RecordBatch,
    pub weights: Vec<i64>,
}

pub struct Rejected {
    /// The columns that the failing step was given, as JSON.
    pub record: String,
    pub reason: String,
    pub weight: i64,
}

/// What a circuit works with.
pub struct Workspace<'a> {
    pub tally: &'a dyn Tally,
    /// An operator that has gathered this many bytes passes them on.
    pub memory: usize,
    pub rejected: RefCell<Vec<Rejected>>,
}

pub type Emit<'a> = &'a mut dyn FnMut(Delta) -> Result<()>;

/// What the keys of one part of an operator's state start with.
type Tag = [u8; 2];

enum Node {
    /// With the columns that it takes.
    Input(usize, SchemaRef),
    /// One row without columns.
    Unit(Tag),
    Steps(Box<Node>, Box<Program>),
    Union(Vec<Node>),
    Aggregate(Box<Node>, Box<Aggregate>),
    Top(Box<Node>, Box<Top>),
    Join(Box<[Node; 2]>, Box<Join>),
}

#[derive(Clone, Copy)]
enum Event<'a> {
    Change(usize, &'a Delta),
    Flush,
}

pub struct Circuit {
    root: Node,
    /// Makes the rows that are stored.
    last: Program,
    /// For each input, the columns that are read.
    pub inputs: Vec<SchemaRef>,
    /// Columns that tell the result's rows apart, if some are known to.
    pub key: Option<Vec<usize>>,
}

pub fn inconsistent() -> Error {
    Error::new(INCONSISTENT, "a row is taken back that was never there")
        .fix("a function in a view must always give the same value for the same arguments")
}

impl Workspace<'_> {
    pub fn reject(&self, row: &RecordBatch, reason: String, weight: i64) -> Result<()> {
        let mut record = "{}".to_owned();
        if row.num_columns() > 0 {
            json::for_each_row(row, |text| text.clone_into(&mut record))?;
        }
        self.rejected.borrow_mut().push(Rejected { record, reason, weight });
        Ok(())
    }

    /// What `program` makes of `delta`, and the input row of each row.
    fn run(&self, program: &Program, delta: &Delta) -> Result<(Delta, Vec<u32>)> {
        let (mut parts, mut origins, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        program.run_in_parts(&delta.rows, |rows, outcome| match outcome {
            Ok((output, picked)) => {
                origins.extend(picked.iter().map(|row| rows.start as u32 + row));
                parts.push(output);
            }
            Err(reason) => failed.push((rows.start, reason)),
        })?;
        for (row, reason) in failed {
            self.reject(&delta.rows.slice(row, 1), reason, delta.weights[row])?;
        }
        let rows = arrow::compute::concat_batches(&program.output, &parts)?;
        Ok((
            Delta { rows, weights: origins.iter().map(|&row| delta.weights[row as usize]).collect() },
            origins,
        ))
    }

    fn pass(&self, program: &Program, delta: &Delta, emit: Emit) -> Result<()> {
        let (output, _) = self.run(program, delta)?;
        if output.weights.is_empty() { Ok(()) } else { emit(output) }
    }
}

impl Node {
    fn take(&mut self, event: Event, space: &Workspace, emit: Emit) -> Result<()> {
        let flushes = matches!(event, Event::Flush);
        match self {
            Self::Input(own, columns) => match event {
                Event::Change(input, Delta { rows, weights }) if input == *own => {
                    emit(Delta { rows: types::conform(rows, columns)?, weights: weights.clone() })
                }
                _ => Ok(()),
            },
            Self::Unit(tag) if flushes && space.tally.cursor().weight(tag)? == 0 => {
                let mut mark = Entries::default();
                mark.push(&[tag], 1);
                space.tally.add(mark)?;
                emit(Delta {
                    rows: types::batch(Arc::new(Schema::empty()), Vec::new(), 1)?,
                    weights: vec![1],
                })
            }
            Self::Unit(_) => Ok(()),
            Self::Steps(input, program) => {
                input.take(event, space, &mut |delta| space.pass(program, &delta, emit))
            }
            Self::Union(inputs) => inputs.iter_mut().try_for_each(|input| input.take(event, space, emit)),
            Self::Aggregate(input, aggregate) => {
                input.take(event, space, &mut |delta| aggregate.add(&delta, space, emit))?;
                if flushes { aggregate.flush(space, emit) } else { Ok(()) }
            }
            Self::Top(input, top) => {
                input.take(event, space, &mut |delta| top.add(&delta, space, emit))?;
                if flushes { top.flush(space, emit) } else { Ok(()) }
            }
            Self::Join(inputs, join) => inputs.iter_mut().enumerate().try_for_each(|(side, input)| {
                input.take(event, space, &mut |delta| join.add(side, &delta, space, emit))
            }),
        }
    }
}

impl Circuit {
    pub fn output(&self) -> &SchemaRef {
        &self.last.output
    }

    /// Gives the result's columns other names and types. A row whose values would change is rejected.
    pub fn store_as(&mut self, columns: SchemaRef) {
        self.last.output = columns;
    }

    /// A row must have come before it goes. Operators may hold changes back until [`Self::flush`].
    pub fn push(&mut self, input: usize, delta: &Delta, space: &Workspace, emit: Emit) -> Result<()> {
        self.take(Event::Change(input, delta), space, emit)
    }

    /// Afterwards all that was pushed has been emitted, and the tally is the whole state.
    pub fn flush(&mut self, space: &Workspace, emit: Emit) -> Result<()> {
        self.take(Event::Flush, space, emit)
    }

    fn take(&mut self, event: Event, space: &Workspace, emit: Emit) -> Result<()> {
        self.root.take(event, space, &mut |delta| space.pass(&self.last, &delta, emit))
    }
}
