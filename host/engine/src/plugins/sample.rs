//! Reads one file as a flow would, for trying a plugin on it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::source::{Binding, Declaration, Event, ReadRequest, SourceTable};
use weir_core::{Changes, Error, Located, Options, Place, Result, ResultExt, Setting, State};

/// All of it is held in memory.
const MAX_BYTES: u64 = 1 << 30;

/// State that lasts as long as the process.
#[derive(Default)]
pub struct Scratch(Mutex<HashMap<Vec<u8>, Vec<u8>>>, Mutex<u64>);

impl Scratch {
    pub fn clear(&self) {
        self.0.lock().clear();
        *self.1.lock() = 0;
    }
}

impl State for Scratch {
    fn get(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let entries = self.0.lock();
        Ok(keys.iter().map(|key| entries.get(*key).cloned()).collect())
    }

    fn put_until(&self, key: &[u8], value: Option<&[u8]>, _: Option<i64>) -> Result<()> {
        match value {
            Some(value) => self.0.lock().insert(key.to_vec(), value.to_vec()),
            None => self.0.lock().remove(key),
        };
        Ok(())
    }

    fn tally(&self, change: i64) -> Result<u64> {
        let mut sum = self.1.lock();
        *sum = sum.saturating_add_signed(change);
        Ok(*sum)
    }
}

/// Text from the command line, where errors name its flag.
pub fn given(flag: &str, text: &str) -> Located {
    Located { value: text.to_owned(), place: Place { file: flag.into(), line: 1, column: 1 } }
}

fn format_of(path: &Path) -> Result<&'static str> {
    let name = path.to_string_lossy().to_lowercase();
    match name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next() {
        Some("csv" | "tsv" | "psv") => Ok("csv"),
        Some("jsonl" | "ndjson" | "json") => Ok("jsonl"),
        Some("parquet") => Ok("parquet"),
        _ => Err(Error::new("files", format!("the format of {} is not known", path.display()))
            .fix("give a file that ends in .csv, .jsonl or .parquet")),
    }
}

/// `columns` are as in `CREATE SOURCE`; without them they are inferred.
pub fn read(path: &Path, columns: Option<&str>, batch_rows: usize) -> Result<(SourceTable, Vec<Changes>)> {
    let about = path.metadata().or_fail("files", || format!("cannot read {}", path.display()))?;
    if !about.is_file() || about.len() > MAX_BYTES {
        return Err(Error::new("limit", format!("{} is not a file of up to 1 GiB", path.display())));
    }
    let (columns, key) =
        columns.map(|text| weir_sql::parse_columns(&given("--columns", text))).transpose()?.unzip();
    let literal = path.to_string_lossy();
    if literal.contains("${") {
        return Err(Error::new(
            "files",
            format!("in {literal}, `${{` would stand for an environment variable"),
        )
        .fix("rename the sample"));
    }
    let options = [("path", &*literal), ("format", format_of(path)?), ("settleMs", "0")];
    let options =
        options.map(|(key, value)| Setting { key: given("--input", key), value: given("--input", value) });
    let name = given("--input", "sample");
    let declaration = Declaration {
        name: name.clone(),
        columns,
        key: key.unwrap_or_default(),
        options: Options(options.into()),
    };
    let binding = Binding {
        project: Path::new("."),
        flow: &name,
        flow_id: "",
        options: Options::default(),
        place: &name.place,
        rebuild_advice: String::new(),
        record_key: Vec::new(),
        restarts: Default::default(),
    };
    let table = Arc::new(Mutex::new(None));
    let announced = table.clone();
    let mut reader = (weir_files::CONNECTOR.bind)(&declaration, &binding)?.open(ReadRequest {
        position: None,
        state: Arc::new(Scratch::default()),
        announce: Arc::new(move |table| {
            *announced.lock() = Some(table.clone());
            Ok(Vec::new())
        }),
        paused: Vec::new(),
        batch_rows,
        gather: Duration::ZERO,
        from_start: true,
        peers: Arc::new(|| Ok(Vec::new())),
        executors: None,
        once: true,
    })?;
    let mut batches = Vec::new();
    loop {
        match reader.next(Duration::from_millis(10))? {
            Event::Job(job) => batches.extend((job.decode)()?.into_iter().filter(|it| !it.is_empty())),
            Event::Staged(_) | Event::Nothing => {}
            Event::Boundary(_) | Event::CaughtUp => break,
        }
    }
    let table = table.lock().take().ok_or_else(|| {
        Error::new("files", format!("{} has no rows to take columns from", path.display()))
            .fix("add some, or name the columns: --columns 'id BIGINT, name TEXT'")
    })?;
    Ok((table, batches))
}
