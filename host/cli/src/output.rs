//! What goes to standard output: results as a table, CSV or JSON.

use std::fmt::Display;
use std::io::{BufWriter, ErrorKind, Write};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow::util::pretty::pretty_format_batches_with_options;
use weir_core::{Error, Result, json};
use weir_engine::Output;

pub const CLOSED_PIPE: &str = "closed-pipe";

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    /// One object a line
    Json,
}

pub struct Printer(pub Format);

fn unwritable(error: std::io::Error) -> Error {
    Error::new(
        if error.kind() == ErrorKind::BrokenPipe { CLOSED_PIPE } else { "output" },
        format!("cannot write the results: {error}"),
    )
}

/// As with `weir sql … | head`, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Error>().is_some_and(|error| error.code == CLOSED_PIPE)
}

pub fn print(line: impl Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").map_err(unwritable)
}

pub fn say(line: impl Display) -> anyhow::Result<()> {
    Ok(print(line)?)
}

/// Quotes where needed, and always for empty text, which so differs from NULL.
fn csv_line(fields: impl Iterator<Item = Option<String>>) -> String {
    let quote = |text: String| {
        if text.is_empty() || text.contains([',', '"', '\n', '\r']) {
            format!("\"{}\"", text.replace('"', "\"\""))
        } else {
            text
        }
    };
    fields.map(|field| field.map(quote).unwrap_or_default()).collect::<Vec<_>>().join(",") + "\n"
}

impl Output for Printer {
    fn rows(
        &mut self,
        schema: &SchemaRef,
        batches: &mut dyn Iterator<Item = Result<RecordBatch>>,
    ) -> Result<()> {
        let mut out = BufWriter::new(std::io::stdout().lock());
        let mut write = |text: &str| out.write_all(text.as_bytes()).map_err(unwritable);
        let options = FormatOptions::new().with_null("NULL");
        match self.0 {
            Format::Table => {
                let mut all = batches.collect::<Result<Vec<_>>>()?;
                all.push(RecordBatch::new_empty(schema.clone()));
                write(&format!("{}\n", pretty_format_batches_with_options(&all, &options)?))?;
            }
            Format::Csv => {
                write(&csv_line(schema.fields().iter().map(|field| Some(field.name().clone()))))?;
                for rows in batches {
                    let rows = rows?;
                    let columns = rows.columns().iter().map(|column| {
                        Ok((ArrayFormatter::try_new(column, &options)?, column.logical_nulls()))
                    });
                    let columns = columns.collect::<Result<Vec<_>>>()?;
                    for row in 0..rows.num_rows() {
                        let fields = columns.iter().map(|(values, nulls)| {
                            nulls
                                .as_ref()
                                .is_none_or(|it| it.is_valid(row))
                                .then(|| values.value(row).to_string())
                        });
                        write(&csv_line(fields))?;
                    }
                }
            }
            Format::Json => {
                for rows in batches {
                    let mut lines = String::new();
                    json::for_each_row(&rows?, |line| lines.extend([line, "\n"]))?;
                    write(&lines)?;
                }
            }
        }
        out.flush().map_err(unwritable)
    }

    fn done(&mut self, message: &str) -> Result<()> {
        match self.0 {
            Format::Table => writeln!(std::io::stdout(), "{message}").map_err(unwritable),
            // Standard output holds nothing but rows for a program that reads it.
            Format::Csv | Format::Json => {
                tracing::info!("{message}");
                Ok(())
            }
        }
    }
}
