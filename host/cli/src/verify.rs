//! `weir verify`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};
use weir_engine::Project;
use weir_engine::verify::{Finding, Request, Verdict};

use crate::output::{CLOSED_PIPE, print};

const DIFFERS: u8 = 3;
/// For each table, in text.
const MOST_RANGES: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    /// Ranges of keys, the first hundred of each table
    #[default]
    Text,
    /// One object a line: each key that differs, then each table's counts
    Json,
}

#[derive(clap::Args)]
pub struct Arguments {
    flow: String,
    /// Only this table, by its name in the source or the lake; give any number
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<String>,
    /// Leave out a column whose value does not follow from the source's row; give any number
    #[arg(long = "ignore", value_name = "COLUMN")]
    ignored: Vec<String>,
    /// If keys differ, give the flow so long to catch up and compare again; 0 compares once
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    wait: u32,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn as_json(finding: Finding) -> Option<String> {
    Some(match finding {
        Finding::Waiting { .. } => return None,
        Finding::Skipped { table, why } => json!({"table": table, "skipped": why}).to_string(),
        Finding::Range { table, verdict, first, .. } => {
            format!(r#"{{"table":{},"verdict":"{}","key":{first}}}"#, json!(table), verdict.name())
        }
        Finding::Compared { table, keys } => {
            let counts = Verdict::ALL.into_iter().zip(keys).map(|(it, keys)| (it.name(), keys));
            json!({"table": table, "keys": Value::from_iter(counts)}).to_string()
        }
    })
}

/// `ranges` counts those of the present table.
fn as_text(finding: Finding, ranges: &mut usize) -> Option<String> {
    Some(match finding {
        Finding::Waiting { .. } => return None,
        Finding::Skipped { table, why } => format!("{table}: not compared, since {why}"),
        Finding::Range { table, verdict, first, last, keys } => {
            *ranges += 1;
            match (*ranges, keys) {
                (..=MOST_RANGES, 1) => format!("{table}: {} {first}", verdict.name()),
                (..=MOST_RANGES, _) => format!("{table}: {} {first} to {last} ({keys} keys)", verdict.name()),
                _ if *ranges == MOST_RANGES + 1 => format!("{table}: and more, which --format json lists"),
                _ => return None,
            }
        }
        Finding::Compared { table, keys } => {
            *ranges = 0;
            let counts =
                Verdict::ALL.into_iter().zip(keys).filter(|(it, keys)| *keys > 0 || *it == Verdict::Same);
            let counts: Vec<String> = counts.map(|(it, keys)| format!("{keys} {}", it.name())).collect();
            format!("{table}: {} key(s): {}", keys.iter().sum::<u64>(), counts.join(", "))
        }
    })
}

pub fn verify(
    project: &Project,
    Arguments { flow, tables, ignored, wait, format }: Arguments,
) -> anyhow::Result<ExitCode> {
    let (in_ranges, mut ranges) = (format == Format::Text, 0);
    let request =
        Request { flow, tables, ignored_columns: ignored, wait: Duration::from_secs(wait.into()), in_ranges };
    let differs = project.verify(&request, &mut |finding| {
        if let Finding::Waiting { keys } = finding {
            tracing::info!(
                "{keys} key(s) differ so far; comparing again in {wait} s, in case the flow is only behind"
            );
        }
        let line = if in_ranges { as_text(finding, &mut ranges) } else { as_json(finding) };
        // The status must be true even if no one reads on.
        line.map_or(Ok(()), print)
            .or_else(|error| if error.code == CLOSED_PIPE { Ok(()) } else { Err(error) })
    })?;
    Ok(if differs { DIFFERS.into() } else { ExitCode::SUCCESS })
}
