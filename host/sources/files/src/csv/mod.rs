//! CSV records as rows.

mod dialect;
pub mod split;

use arrow::datatypes::DataType;
use weir_core::{Changes, Op, Result};

pub use self::dialect::Dialect;
use self::split::Cell;
use crate::columns::{Batch, Origin, push_text};
use crate::config::Config;
use crate::infer::{Kind, Survey};
use crate::input::{Chunk, NOT_UTF8};

impl Dialect {
    /// Splits a record. `Ok(false)` for an empty row.
    fn split<'a>(&self, record: &'a [u8], is_utf8: bool, cells: &mut Vec<Cell<'a>>) -> Result<bool, String> {
        if !is_utf8 {
            return Err(NOT_UTF8.into());
        }
        split::cells(record, self.delimiter, cells)?;
        let width = self.header.len();
        match cells.iter().rposition(|cell| !cell.is_blank()) {
            None => Ok(false),
            Some(last) if last < width && cells.len() >= width => Ok(true),
            Some(_) => Err(format!("it has {} fields, and the header has {width}", cells.len())),
        }
    }

    /// A number with a decimal comma, written with a point. Unless the comma was declared, it is
    /// taken only between semicolons, and not before three digits, which may be thousands.
    fn with_point(&self, config: &Config, text: &[u8]) -> Option<Vec<u8>> {
        let comma = memchr::memchr(b',', text)?;
        let guessed = self.delimiter == b';' && (text.len() - comma != 4 || text.starts_with(b"0,"));
        config.decimal_comma.unwrap_or(guessed).then(|| [&text[..comma], b".", &text[comma + 1..]].concat())
    }

    pub fn survey(&self, config: &Config, chunk: &Chunk, survey: &mut Survey) {
        let columns: Vec<usize> = self.header.iter().map(|name| survey.column(name.as_bytes())).collect();
        let (mut cells, mut scratch) = (Vec::new(), Vec::new());
        for (record, _, is_utf8) in chunk.records() {
            if self.split(record, is_utf8, &mut cells) != Ok(true) {
                continue;
            }
            for (cell, &column) in
                cells.iter().zip(&columns).filter(|(cell, _)| !cell.is_blank() && !is_null_word(config, cell))
            {
                let text = cell.text(&mut scratch).trim_ascii();
                survey.see(column, Kind::of_field(self.with_point(config, text).as_deref().unwrap_or(text)));
            }
        }
    }

    pub fn decode(&self, origin: &Origin, targets: &[Option<usize>], chunk: &Chunk) -> Result<Changes> {
        let (config, mut batch) = (&origin.config, Batch::new(origin, chunk.len()));
        let (mut cells, mut scratch) = (Vec::new(), Vec::new());
        for (record, line, is_utf8) in chunk.records() {
            match self.split(record, is_utf8, &mut cells) {
                Ok(true) => {}
                Ok(false) => continue,
                Err(reason) => {
                    batch.malformed(batch.rows.rows(), record, line, &reason);
                    continue;
                }
            }
            for (cell, column) in
                cells.iter().zip(targets).filter_map(|(cell, column)| Some((cell, (*column)?)))
            {
                let (text, builder) = (cell.text(&mut scratch), &mut batch.rows.columns[column]);
                let pushed = match builder.data_type() {
                    _ if is_null_word(config, cell) => continue,
                    // `""` is empty text, unless the writer quotes everything and so has no other way to say NULL.
                    DataType::Utf8
                        if text.is_empty() && (!cell.quoted || cells.iter().all(|cell| cell.quoted)) =>
                    {
                        continue;
                    }
                    DataType::Utf8 => builder.push_bytes(text),
                    _ if cell.is_blank() => continue,
                    nested if nested.is_nested() => crate::json::push_document(builder, text),
                    number if number.is_numeric() => match self.with_point(config, text.trim_ascii()) {
                        None if config.decimal_comma == Some(true) && text.contains(&b'.') => {
                            Err(weir_core::builder::Unfit)
                        }
                        pointed => push_text(
                            builder,
                            pointed.as_deref().unwrap_or(text.trim_ascii()),
                            origin.columns.inferred,
                        ),
                    },
                    _ => builder.push_text(text.trim_ascii()),
                };
                if pushed.is_err() {
                    let comma = builder.data_type().is_numeric()
                        && text.contains(&b',')
                        && config.decimal_comma.is_none();
                    batch.unfit(
                        column,
                        text,
                        record,
                        if comma { " (for a decimal comma, set 'decimalSeparator' = ',')" } else { "" },
                    );
                }
            }
            batch.end_row(Op::Insert, line, origin.modified);
        }
        batch.finish()
    }
}

fn is_null_word(config: &Config, cell: &Cell) -> bool {
    config
        .null_value
        .as_ref()
        .is_some_and(|word| !cell.quoted && cell.text(&mut Vec::new()) == word.as_bytes())
}
