//! The ways to misbehave, and the options that choose one and its rows.

use std::hint::black_box;

use weir_plugin::bindings::types::{Batch, Kind, Rejection, Setup};
use weir_plugin::{log, state};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum How {
    Loop,
    Memory,
    Panic,
    Error,
    Reject,
    BadOffsets,
    BadUtf8,
    ShortColumn,
    MissingColumn,
    BadRows,
    DescendingRows,
    BadDecimal,
    BadRejection,
    StateUndeclared,
    StackOverflow,
}

pub struct Fault {
    pub column: String,
    /// `None` is every row.
    when: Option<i64>,
    pub how: How,
}

impl Fault {
    pub fn init(setup: &Setup) -> Result<Self, String> {
        log::report_panics();
        if let Some((name, _)) = setup.options.iter().find(|it| !["column", "when", "how"].contains(&&*it.0))
        {
            return Err(format!("unknown option '{name}'"));
        }
        let option = |name: &str| match setup.options.iter().find(|option| option.0 == name) {
            Some((_, value)) => Ok(value.as_str()),
            None => Err(format!("the option '{name}' is required")),
        };
        let how = match option("how")? {
            "init_loop" => spin(),
            "init_panic" => panic!("asked to panic in init"),
            "loop" => How::Loop,
            "memory" => How::Memory,
            "panic" => How::Panic,
            "error" => How::Error,
            "reject" => How::Reject,
            "bad_offsets" => How::BadOffsets,
            "bad_utf8" => How::BadUtf8,
            "short_column" => How::ShortColumn,
            "missing_column" => How::MissingColumn,
            "bad_rows" => How::BadRows,
            "descending_rows" => How::DescendingRows,
            "bad_decimal" => How::BadDecimal,
            "bad_rejection" => How::BadRejection,
            "state_undeclared" => How::StateUndeclared,
            "stack_overflow" => How::StackOverflow,
            other => return Err(format!("option 'how': unknown value '{other}'")),
        };
        let when = match option("when")? {
            "always" => None,
            value => Some(value.parse().map_err(|error| format!("option 'when': {error}"))?),
        };
        let column = option("column")?;
        match setup.input.iter().find(|field| field.name.eq_ignore_ascii_case(column)) {
            Some(field) if matches!(field.data_type[0].kind, Kind::Int64) => {
                Ok(Self { column: field.name.clone(), when, how })
            }
            _ => Err(format!("there is no int64 column '{column}'")),
        }
    }

    /// The rows that hold the value.
    pub fn hits(&self, batch: &Batch) -> Vec<u32> {
        let array = &batch.columns[0][0];
        let value = |row: usize| {
            let valid = array.validity.is_empty() || array.validity[row / 8] & (1 << (row % 8)) != 0;
            valid.then(|| i64::from_le_bytes(array.data.as_chunks().0[row]))
        };
        (0..batch.rows).filter(|&row| self.when.is_none() || value(row as usize) == self.when).collect()
    }

    /// Does what a transform and a rule both can, and returns the rows to reject.
    pub fn strike(&self, batch: &Batch, hits: &[u32]) -> Result<Vec<Rejection>, String> {
        let reject = |&row: &u32| Rejection { row, reason: "asked to reject".into() };
        match self.how {
            _ if hits.is_empty() => {}
            How::Loop => spin(),
            How::Memory => hoard(),
            How::Panic => panic!("asked to panic"),
            How::Error => return Err("asked to fail".into()),
            How::Reject => return Ok(hits.iter().map(reject).collect()),
            How::BadRejection => return Ok(vec![reject(&batch.rows)]),
            How::StateUndeclared => state::put("key", "value"),
            How::StackOverflow => recurse(0),
            _ => {}
        }
        Ok(Vec::new())
    }
}

impl How {
    pub fn spoils_output(self) -> bool {
        matches!(
            self,
            Self::BadOffsets
                | Self::BadUtf8
                | Self::ShortColumn
                | Self::MissingColumn
                | Self::BadRows
                | Self::DescendingRows
                | Self::BadDecimal
        )
    }
}

fn spin() -> ! {
    loop {
        black_box(());
    }
}

fn hoard() -> ! {
    loop {
        black_box(Vec::<u8>::with_capacity(16 << 20)).leak();
    }
}

fn recurse(depth: u64) {
    if black_box(true) {
        recurse(depth + 1);
    }
    // Keeps the call from becoming a loop.
    black_box(depth);
}
