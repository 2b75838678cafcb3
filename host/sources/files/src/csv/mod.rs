//! CSV records as rows.

mod dialect;
pub mod split;

use std::borrow::Cow;

use arrow::datatypes::DataType;
use weir_core::builder::Unfit;
use weir_core::{Changes, Op, Result, pg_array};
use weir_records::infer::{Kind, Survey, is_code};
use weir_records::json::{NOT_UTF8, push_document};
use weir_records::{Batch, Origin, push_text};

pub use self::dialect::Dialect;
use self::split::Cell;
use crate::config::Config;
use crate::input::Chunk;

const NULL_WORDS: [&str; 7] = ["null", "\\N", "na", "n/a", "#n/a", "none", "nan"];
const SEPARATORS: &str =
    " ('decimalSeparator' says whether decimals follow '.' or ','; thousands separators are not read)";

impl Dialect {
    /// Splits a record. `Ok(false)` for an empty row.
    fn split<'a>(&self, record: &'a [u8], is_utf8: bool, cells: &mut Vec<Cell<'a>>) -> Result<bool, String> {
        if !is_utf8 {
            return Err(NOT_UTF8.into());
        }
        split::cells(record, self.syntax, cells)?;
        if self.spaced {
            cells.iter_mut().skip(1).for_each(Cell::skip_spaces);
        }
        let width = self.header.len();
        match cells.iter().rposition(|cell| !cell.is_blank()) {
            None => Ok(false),
            Some(_) if self.is_header(cells) => Err("it repeats the header".into()),
            Some(last) if last < width && cells.len() >= width => Ok(true),
            Some(_) => Err(format!("it has {} fields, and the header has {width}", cells.len())),
        }
    }

    /// As files have it that were joined into one. A single name may well be a value.
    fn is_header(&self, cells: &[Cell]) -> bool {
        self.has_header
            && (2..=cells.len()).contains(&self.header.len())
            && cells.iter().zip(&self.header).all(|(cell, name)| cell.is_name(name))
    }

    /// The text as a number is written, with a point. `None` where a point or comma may be marking thousands.
    fn number<'a>(&self, config: &Config, text: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let Some(mark) = memchr::memchr2(b',', b'.', text) else { return Some(text.into()) };
        let like_thousands = dialect::is_like_thousands(text, mark);
        let with_point = || [&text[..mark], b".", &text[mark + 1..]].concat().into();
        match (text[mark], config.decimal_comma) {
            (b'.', Some(false)) => Some(text.into()),
            (b'.', None) => (!(self.points_are_in_doubt && like_thousands)).then(|| text.into()),
            (b',', Some(true)) => Some(with_point()),
            (b',', None) => (self.syntax.delimiter == b';' && !like_thousands).then(with_point),
            _ => None,
        }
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
                let number = self.number(config, text).map(|number| Kind::of_field(&number));
                survey.see(column, number.unwrap_or_else(|| Kind::of_string(text)));
            }
        }
    }

    /// The way to read a text that did not fit.
    fn hint(&self, config: &Config, data_type: &DataType, text: &[u8]) -> &'static str {
        if NULL_WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text)) {
            " (if that stands for NULL, name it in 'nullValue')"
        } else if data_type.is_numeric() && (text.contains(&b',') || self.number(config, text).is_none()) {
            SEPARATORS
        } else if data_type.is_temporal() {
            "; for another spelling, declare the column TEXT and read it with parse_timestamp"
        } else {
            ""
        }
    }

    pub fn decode(
        &self,
        config: &Config,
        origin: &Origin,
        targets: &[Option<usize>],
        chunk: &Chunk,
    ) -> Result<Changes> {
        let mut batch = Batch::new(origin, chunk.len());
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
                    // `""` is empty text, unless the writer quotes everything and so has no other way
                    // to say NULL.
                    DataType::Utf8
                        if text.is_empty()
                            && (!cell.is_quoted() || cells.iter().all(|cell| cell.is_quoted())) =>
                    {
                        continue;
                    }
                    DataType::Utf8 => builder.push_bytes(text),
                    _ if cell.is_blank() => continue,
                    DataType::List(_) if text.starts_with(b"{") => {
                        builder.push_list(|items| pg_array::push(items, text, b','))
                    }
                    DataType::Binary if is_hex(text) => builder.push_text(&[b"\\", &text[1..]].concat()),
                    nested if nested.is_nested() => push_document(builder, text),
                    number if number.is_numeric() => {
                        let inferred = origin.columns.inferred;
                        let number = self
                            .number(config, text.trim_ascii())
                            .filter(|text| !(inferred && is_code(text)));
                        number.ok_or(Unfit).and_then(|number| push_text(builder, &number, inferred))
                    }
                    _ => builder.push_text(text.trim_ascii()),
                };
                if pushed.is_err() {
                    let hint = self.hint(config, builder.data_type(), text.trim_ascii());
                    batch.unfit(column, text, record, hint);
                }
            }
            batch.end_row(Op::Insert, line, origin.modified);
        }
        batch.finish()
    }
}

/// As SQL Server writes bytes.
fn is_hex(text: &[u8]) -> bool {
    text.strip_prefix(b"0x").is_some_and(|it| it.len() % 2 == 0 && it.iter().all(u8::is_ascii_hexdigit))
}

fn is_null_word(config: &Config, cell: &Cell) -> bool {
    config
        .null_value
        .as_ref()
        .is_some_and(|word| !cell.is_quoted() && cell.text(&mut Vec::new()) == word.as_bytes())
}
