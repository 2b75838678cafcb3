//! Prints the nanoseconds a row that the plugin takes outside the sandbox, for the benchmark.

#[path = "../src/lib.rs"]
mod plugin;

use std::hint::black_box;
use std::time::Duration;

use weir_plugin::testing::Table;
use weir_plugin::{DataType, Result};

const BATCH_ROWS: usize = 8192;
const PASSES: usize = 15;

fn main() -> Result<()> {
    let file = std::env::args().nth(1).ok_or("usage: native FILE, with an address on each line")?;
    let addresses = std::fs::read_to_string(&file).map_err(|error| format!("cannot read {file}: {error}"))?;
    let rows = addresses.lines().count();
    if rows == 0 {
        return Err(format!("{file} is empty").into());
    }
    let table = Table::new().column("email", DataType::Text, addresses.lines());
    // Once it has freed a block this large, glibc keeps its memory between batches, as a guest does.
    // Otherwise page faults would double the time, and flatter the sandbox.
    drop(black_box(vec![0_u8; 16 << 20]));
    let mut best = Duration::MAX;
    for _ in 0..PASSES {
        best = best.min(table.time::<plugin::MaskEmail>(&[], BATCH_ROWS)?);
    }
    println!("{:.2}", best.as_nanos() as f64 / rows as f64);
    Ok(())
}
