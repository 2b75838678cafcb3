//! Finds a CSV file's delimiter and header, and matches the header to the source's columns.

use weir_core::{Error, Result, names, text, types};

use super::split::{self, Cell, Syntax};
use weir_records::{Columns, fold};

use crate::config::Config;
use crate::input::{Input, unreadable};

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 50;

#[derive(Clone)]
pub struct Dialect {
    pub syntax: Syntax,
    /// The name of each field. Trailing ones without a name are left out.
    pub header: Vec<String>,
    pub has_header: bool,
    /// A space follows each delimiter of the header, and so is no part of a value.
    pub spaced: bool,
    /// Nothing says that the point of `1.234` is a decimal one, and something says that it may not be.
    pub points_are_in_doubt: bool,
}

struct Line {
    cells: Vec<String>,
    filled: usize,
    spaced: bool,
    /// Where the next record starts.
    end: usize,
}

fn sample(bytes: &[u8], syntax: Syntax) -> Vec<Line> {
    let (mut lines, mut start, mut cells, mut scratch) = (Vec::new(), 0, Vec::<Cell>::new(), Vec::new());
    while let Some((length, _)) = split::record(&bytes[start..], true, syntax)
        .filter(|_| start < bytes.len() && lines.len() < SAMPLE_RECORDS)
    {
        let record = &bytes[start..start + length];
        start = bytes.len().min(start + length + 1);
        if split::cells(record.strip_suffix(b"\r").unwrap_or(record), syntax, &mut cells).is_err() {
            lines.push(Line {
                cells: vec![String::from_utf8_lossy(record).into_owned()],
                filled: 1,
                spaced: false,
                end: start,
            });
        } else if let filled @ 1.. = cells.iter().filter(|cell| !cell.is_blank()).count() {
            let texts =
                cells.iter().map(|cell| String::from_utf8_lossy(cell.text(&mut scratch)).trim().to_owned());
            let spaced =
                record.split(|&byte| byte == syntax.delimiter).skip(1).all(|cell| cell.starts_with(b" "));
            lines.push(Line { cells: texts.collect(), filled, spaced, end: start });
        }
    }
    lines
}

/// The commonest number of fields, and the number of lines that have it.
fn usual_width(lines: &[Line]) -> (usize, usize) {
    let count = |width| lines.iter().filter(|line| line.cells.len() == width).count();
    lines
        .iter()
        .map(|line| (count(line.cells.len()), line.cells.len()))
        .max()
        .map_or((0, 0), |(count, width)| (width, count))
}

/// A declared column is also found under `Order ID` or `orderId` if it is `order_id`.
fn find_column(columns: &Columns, name: &str) -> Option<usize> {
    let bare = |name: &str| fold(name).replace(|c: char| !c.is_alphanumeric(), "");
    let loosely = || columns.schema.fields().iter().position(|field| bare(field.name()) == bare(name));
    columns.find(name).or_else(|| loosely().filter(|_| !columns.inferred && !bare(name).is_empty()))
}

/// A field that only resembles a column gives way to one that has its very name.
fn columns_of(columns: &Columns, header: &[String]) -> Vec<Option<usize>> {
    let exact: Vec<Option<usize>> = header.iter().map(|name| columns.find(name)).collect();
    let loose = |name: &String| find_column(columns, name).filter(|it| !exact.contains(&Some(*it)));
    header.iter().zip(&exact).map(|(name, column)| column.or_else(|| loose(name))).collect()
}

/// Whether the point or comma at `mark` could separate thousands.
pub fn is_like_thousands(number: &[u8], mark: usize) -> bool {
    let whole = number[..mark].strip_prefix(b"-").unwrap_or(&number[..mark]);
    number.len() - mark == 4 && matches!(whole, [b'1'..=b'9', ..]) && whole.len() <= 3
}

fn doubts_points(lines: &[Line], delimiter: u8) -> bool {
    let is_decimal = |cell: &String, mark: char| {
        cell.find(mark).is_some_and(|at| !is_like_thousands(cell.as_bytes(), at))
            && text::number(cell.replacen(mark, ".", 1).as_bytes()).is_some()
    };
    let has_decimals = |mark| lines.iter().flat_map(|line| &line.cells).any(|cell| is_decimal(cell, mark));
    match (has_decimals(','), has_decimals('.')) {
        (commas, true) => commas && delimiter == b';',
        (commas, false) => commas || delimiter == b';',
    }
}

impl Dialect {
    /// Reads `input` up to its first row. `None` if it has nothing but blank lines.
    pub fn detect(config: &Config, columns: &Columns, name: &str, input: &mut Input) -> Result<Option<Self>> {
        let line_length = |bytes: &[u8]| memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1);
        let mut given = config.delimiter;
        if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = input.buffer[..] {
            given = given.or(Some(delimiter));
            input.skip(line_length(&input.buffer));
        }
        (0..config.skip_rows.unwrap_or(0)).for_each(|_| input.skip(line_length(&input.buffer)));
        let searched = if config.skip_rows.is_some() { 1 } else { SAMPLE_RECORDS };
        let mut best = None;
        for delimiter in given.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]).into_iter().rev() {
            let lines = sample(&input.buffer, Syntax { delimiter, escape: config.escape });
            let (width, regular) = usual_width(&lines);
            let matches =
                |line: &Line| line.cells.iter().filter(|cell| find_column(columns, cell).is_some()).count();
            let by_names = lines
                .iter()
                .take(searched)
                .enumerate()
                .rev()
                .map(|(index, line)| (matches(line), index))
                .max_by_key(|it| it.0);
            // A title above the header has fewer cells than a row does, not counting those that rows
            // leave empty at the end.
            let used =
                |line: &Line| line.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
            let needed = lines.iter().filter(|line| line.cells.len() == width).map(used).max().unwrap_or(0);
            let by_shape = lines.iter().take(searched).position(|line| {
                line.filled >= width.min(2) && line.filled * 2 > width && line.cells.len() >= needed
            });
            let (matched, header) =
                by_names.filter(|it| it.0 > 0 && config.header).unwrap_or((0, by_shape.unwrap_or(0)));
            let splits = lines.get(header).is_some_and(|line| line.cells.len() > 1);
            let score =
                (matched, !config.header && width == columns.schema.fields().len(), splits, regular, width);
            if best.as_ref().is_none_or(|(best, _, _, _)| score >= *best) {
                best = Some((score, delimiter, header, lines));
            }
        }
        let Some((_, delimiter, header, mut lines)) = best.filter(|best| !best.3.is_empty()) else {
            return Ok(None);
        };
        let (syntax, points_are_in_doubt) =
            (Syntax { delimiter, escape: config.escape }, doubts_points(&lines, delimiter));
        let spaced = config.header && lines[header].spaced;
        if !config.header {
            return Ok(Some(Self {
                syntax,
                header: types::column_names(&columns.schema),
                has_header: false,
                spaced,
                points_are_in_doubt,
            }));
        }
        input.skip(lines[header].end);
        if header > 0 {
            input.guesses.push(format!(
                "{header} line(s) above the header are skipped, from {}",
                names::excerpt(lines[0].cells[0].as_bytes())
            ));
        }
        let mut header = lines.swap_remove(header).cells;
        header.truncate(header.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        for (index, unnamed) in header.iter_mut().enumerate().filter(|(_, name)| name.is_empty()) {
            *unnamed = format!("column_{}", index + 1);
        }
        let mut seen = std::collections::HashSet::new();
        let mut named = header.iter().zip(columns_of(columns, &header));
        if let Some((twice, _)) = named.find(|(name, column)| !seen.insert(column.ok_or_else(|| fold(name))))
        {
            return Err(unreadable(name, format!("its header names the column `{twice}` twice")));
        }
        if let Some(number) =
            header.iter().find(|name| columns.inferred && text::number(name.as_bytes()).is_some())
        {
            let advice = "if the file has none, declare the columns and set 'header' = 'false'";
            input.guesses.push(format!(
                "its first row is taken as the header, though `{number}` looks like a value; {advice}"
            ));
        }
        Ok(Some(Self { syntax, header, has_header: true, spaced, points_are_in_doubt }))
    }

    /// The column of each field. Says in `guesses` what the header lacks.
    pub fn targets(
        &self,
        columns: &Columns,
        name: &str,
        guesses: &mut Vec<String>,
    ) -> Result<Vec<Option<usize>>> {
        let targets = columns_of(columns, &self.header);
        let known = types::column_names(&columns.schema);
        let missing: Vec<&String> = known
            .iter()
            .enumerate()
            .filter(|(index, _)| !targets.contains(&Some(*index)))
            .map(|it| it.1)
            .collect();
        if missing.len() == known.len() {
            let message =
                format!("cannot read {name}: no header names any of the columns ({})", names::list(&known));
            return Err(Error::new("bad-file", message)
                .fix("add a header; or set 'header' = 'false' or 'delimiter' on the source"));
        }
        if !missing.is_empty() && !columns.inferred {
            guesses.push(format!(
                "its header ({}) lacks these columns, which are NULL: {}",
                names::list(&self.header),
                names::list(&missing)
            ));
        }
        Ok(targets)
    }
}
