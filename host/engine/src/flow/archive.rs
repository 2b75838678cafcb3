//! Archives: a table's rows as they were before something that would remove them.

use weir_core::{KeyHasher, Result, names};
use weir_lake::{Snapshot, Store, Table};

use super::checkpoint::TableRecord;
use super::outputs::open_table;
use super::shape::Shape;
use super::{Context, Flow};
use crate::tables::{MAX_FOLDER_BYTES, TableName};

/// A name that leaves no room for the rest is cut short, and told from its like by a hash.
fn prefix(table: &TableName) -> String {
    const SECONDS: usize = 10;
    let (mut name, mut tail) = (table.table.clone(), "_archive_".to_owned());
    let fits =
        |name: &str, tail: &str| names::to_folder(name).len() + tail.len() + SECONDS <= MAX_FOLDER_BYTES;
    if !fits(&name, &tail) {
        let hash = KeyHasher::new([0; 16]).bytes(name.to_lowercase().as_bytes());
        tail = format!("_{:08x}{tail}", hash.0 as u32);
    }
    while !fits(&name, &tail) {
        name.pop();
    }
    name + &tail
}

/// Named after `second`, or the first later one that is free. With the same `order` it is made once.
pub fn make(
    context: &Context,
    flow: &Flow,
    table: &Table,
    shape: &Shape,
    order: u64,
    mut second: i64,
) -> Result<TableName> {
    let name = &shape.destination;
    loop {
        let archive = TableName::destination(&name.database, &format!("{}{second}", prefix(name)))?;
        if table.archive(archive.store_as(&context.project.lake, shape.layout.format)?, &flow.id, order)? {
            return Ok(archive);
        }
        second += 1;
    }
}

/// A reload leaves only what the present source has.
pub fn before_reload(context: &Context, flow: &Flow, record: &mut TableRecord) -> Result<()> {
    if !(record.shape.is_replaceable() && std::mem::take(&mut record.has_former_rows)) {
        return Ok(());
    }
    let name = &record.shape.destination;
    let archive = make(
        context,
        flow,
        &open_table(context, flow, name, record.shape.layout.format)?,
        &record.shape,
        0,
        chrono::Utc::now().timestamp(),
    )?;
    tracing::warn!(
        "flow `{}`: reloading {name} removes the rows of its earlier source; {archive} keeps them",
        flow.name.value
    );
    Ok(())
}

/// Whichever flow made them.
pub fn all_of(lake: &Store, table: &TableName) -> Result<Vec<TableName>> {
    let (prefix, mut found) = (prefix(table).to_lowercase(), Vec::new());
    for other in TableName::all(lake)? {
        if names::same(&other.database, &table.database)
            && other.table.to_lowercase().starts_with(&prefix)
            && Snapshot::load(other.store(lake)?)?.is_archive()
        {
            found.push(other);
        }
    }
    Ok(found)
}
