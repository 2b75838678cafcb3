//! Keeps two jobs from writing one table.

use serde::{Deserialize, Serialize};
use weir_core::{Result, names};
use weir_sql::Kind;

use super::{Context, Flow, collision, destinations};
use crate::catalog::Catalog;
use crate::numbered::Numbered;
use crate::tables::TableName;

/// Keeps the other jobs of this process from a table. `title` is the claimant's kind and name.
pub fn claim(context: &Context, table: &TableName, title: &str) -> Result<()> {
    let mut claims = context.claims.lock();
    match claims.iter().find(|(claimed, _)| claimed == table) {
        Some((_, other)) if other != title => return Err(collision(table, &format!("the {other}"))),
        Some(_) => {}
        None => claims.push((table.clone(), title.into())),
    }
    Ok(())
}

/// A flow that has met a table, and may not have committed yet.
#[derive(Serialize, Deserialize, PartialEq)]
struct Intent {
    flow: String,
    version: u64,
}

/// The same among processes, for a table that a flow of many has just found. The catalog keeps apart all others.
pub fn claim_found(context: &Context, flow: &Flow, table: &TableName) -> Result<()> {
    let project = &context.project;
    if project.cluster.is_none() || flow.settings.single_table().is_some() {
        return Ok(());
    }
    let [database, name] = [&table.database, &table.table].map(|it| names::to_folder(&it.to_lowercase()));
    let intents = Numbered(project.lake.child(&format!("_weir/writers/{database}/{name}"))?);
    let own = Intent { flow: flow.id.clone(), version: flow.version };
    loop {
        let (last, catalog) = (intents.latest::<Intent>()?, Catalog::load(&project.lake)?);
        let mut others = catalog.all(Kind::Flow).filter(|other| other.id != flow.id).filter(|other| {
            last.as_ref().is_some_and(|(_, it)| (&it.flow, it.version) == (&other.id, other.version))
                || destinations(project, other).is_ok_and(|all| all.contains(table))
        });
        if let Some(other) = others.next().or(catalog.owner_of(table)) {
            return Err(collision(table, &format!("the {}", other.title())));
        }
        if last.as_ref().is_some_and(|it| it.1 == own) || intents.put(last.map_or(1, |it| it.0 + 1), &own)? {
            return Ok(());
        }
    }
}
