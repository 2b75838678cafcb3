//! `weir plugin test`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use weir_engine::{Output, Project, Trial, Verdict};

use super::{Kind, locate};
use crate::output::{Format, Printer};

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// The sample: CSV, JSON Lines or Parquet
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// An option for the plugin; give any number
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = pair)]
    options: Vec<(String, String)>,
    /// Which of its exports to run [default: the first that it has]
    #[arg(long, value_enum)]
    kind: Option<Kind>,
    /// The sample's columns, as in CREATE SOURCE [default: inferred]
    #[arg(long, value_name = "NAME TYPE, …")]
    columns: Option<String>,
    /// Calls of its functions [default: each that suits the sample's first columns]
    #[arg(long, value_name = "f(a), …")]
    select: Option<String>,
    /// The most rows in a call
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = clap::value_parser!(u32).range(1..=65_536))]
    batch_rows: u32,
    /// Run the sample so often, and time the quickest
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    passes: u32,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("give it as key=value")
}

pub fn run(project: &Project, folder: &Path, arguments: Arguments) -> Result<ExitCode> {
    let Arguments { name, input, options, kind, columns, select, batch_rows, passes, format } = arguments;
    for (at, (key, _)) in options.iter().enumerate() {
        let is_first = options[..at].iter().all(|(other, _)| !other.eq_ignore_ascii_case(key));
        ensure!(is_first, "the option `{key}` is given twice\n  fix: remove one");
    }
    let Verdict { schema, rows, rows_read, rejected, failed, elapsed } = project.try_plugin(&Trial {
        plugin: name,
        role: kind.map(Into::into),
        options,
        input: locate(folder, &input),
        columns,
        select,
        batch_rows: batch_rows as usize,
        passes: passes as usize,
    })?;
    let rows_out: usize = rows.iter().map(|batch| batch.num_rows()).sum();
    Printer(format).rows(&schema, &mut rows.into_iter().map(Ok))?;
    rejected.iter().for_each(|(row, why)| tracing::info!("row {row} rejected: {why}"));
    failed.iter().for_each(|(row, why)| tracing::info!("row {row} failed: {why}"));
    let pace = match rows_read {
        0 => String::new(),
        _ => format!("; {:.1} ns per row", elapsed.as_nanos() as f64 / rows_read as f64),
    };
    tracing::info!(
        "{rows_read} rows in, {rows_out} out, {} rejected, {} failed{pace}",
        rejected.len(),
        failed.len()
    );
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
