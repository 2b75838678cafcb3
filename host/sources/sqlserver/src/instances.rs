//! Capture instances: which one is read, and making and dropping them when a table gains a column.
//!
//! Each step follows from the catalog and the committed positions, so it can be cut short anywhere.

use weir_core::source::Peers;
use weir_core::{Class, Error, Result, fault, names};

use crate::catalog::{self, Instance, InstanceId, Table};
use crate::config::{Config, DROP_FOREIGN, INSTANCE};
use crate::connection::{Connection, LOCKED, text_parameter};
use crate::position::{Position, TableState};
use crate::reading::Reading;
use crate::script;

/// The code of an error that says that changes can no longer be read.
pub const LOST: &str = "changes-lost";
const PREFIX: &str = "weir_";
const LONGEST_NAME: usize = 100;

pub fn is_ours(instance: &InstanceId) -> bool {
    instance.name.starts_with(PREFIX)
}

/// `weir_`, the table, and a hash that keeps names apart.
pub fn name(schema: &str, table: &str, distinction: &str) -> String {
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{schema}\0{table}\0{distinction}").as_bytes()) as u32;
    let plain = format!("{PREFIX}{schema}_{table}").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{}_{hash:08x}", &plain[..plain.len().min(LONGEST_NAME - 9)])
}

/// The name of the table's next instance. Flows that race to make it choose the same.
pub fn name_for(table: &Table) -> String {
    let last = table.columns.last().zip(table.instances.last());
    name(
        &table.path[1],
        &table.path[2],
        &last.map_or(String::new(), |(column, _)| format!("{}/{}", table.id, column.id)),
    )
}

pub fn pinned<'a>(table: &'a Table, config: &Config) -> Option<&'a Instance> {
    table.instances.iter().find(|it| config.pinned.iter().any(|name| names::same(name, &it.id.name)))
}

/// The instance to read now, and the one to go on with from its start. Moves `state` on if it has come that far.
pub fn follow<'a>(
    state: &mut TableState,
    table: &'a Table,
    config: &Config,
) -> Result<(&'a Instance, Option<&'a Instance>)> {
    let own = table.instances.iter().find(|it| it.id == state.instance);
    let covers = |it: &&Instance| {
        state.columns.iter().all(|known| table.column(known.id).is_none() || it.column(known.id).is_some())
    };
    let next = match pinned(table, config) {
        Some(pinned) => Some(pinned).filter(|it| it.id != state.instance),
        None => table
            .instances
            .iter()
            .filter(covers)
            .rfind(|it| own.is_none_or(|own| it.id.created > own.id.created)),
    };
    let (name, instance) = (state.name(), &state.instance.name);
    match (own, next) {
        (_, Some(next)) if next.has_changes_after(state.lsn) => {
            if !covers(&next) {
                let message = format!(
                    "the capture instance {} lacks columns of {name} that are being read",
                    next.id.name
                );
                return Err(Error::new("setup", message)
                    .fix(format!("exclude them with 'source.columnFilter', or change '{INSTANCE}'")));
            }
            state.passed = Some(std::mem::replace(&mut state.instance, next.id.clone()));
            fault::point("instance-switched").map(|()| (next, None))
        }
        (Some(own), next) if own.has_changes_after(state.lsn) => Ok((own, next)),
        (Some(own), _) => {
            let (start, read) = (own.start.unwrap_or_default(), state.lsn);
            let why = format!(
                "retention has passed it: clean-up has removed the changes before {start}, and it has read up to {read}"
            );
            Err(Error::new(LOST, why))
        }
        (None, _) if table.instances.is_empty() => {
            Err(Error::new(LOST, format!("its capture instance {instance} is gone")))
        }
        (None, _) => Err(Error::new(
            LOST,
            format!("its capture instance {instance} is gone, and was replaced by one that starts later"),
        )),
    }
}

/// What [`Keeper::tend`] did or found.
pub enum Step {
    Nothing,
    /// The catalog must be read again.
    Changed,
    /// The old instance can go once this flow has committed.
    Commit,
    /// Columns stay uncaptured for now; this says why, and what a person can do.
    Blocked(String),
    /// A wrapper failed, with such a warning if columns stay uncaptured.
    Failed(Option<String>),
}

pub struct Keeper<'a> {
    pub connection: &'a mut Connection,
    pub config: &'a Config,
    pub wrappers: &'a [Option<String>; 2],
    /// That of the catalog that the readings come from.
    pub stamp: &'a str,
    pub peers: &'a Peers,
    /// This flow's last committed position.
    pub durable: Option<&'a serde_json::Value>,
}

impl Keeper<'_> {
    /// Drops the instance that has been left behind, and makes one for the columns that have none.
    pub fn tend(&mut self, state: &TableState, reading: &Reading) -> Result<Step> {
        let (table, lacks) = (&reading.table, !reading.uncaptured.is_empty());
        let other = table.instances.iter().find(|it| it.id != state.instance);
        if reading.next.is_some() || !(lacks || other.is_some_and(|it| state.passed.as_ref() == Some(&it.id)))
        {
            return Ok(Step::Nothing);
        }
        let blocked = |why: String| if lacks { Step::Blocked(warning(reading, &why)) } else { Step::Nothing };
        let failure = match (obstacle(reading, self.config, self.wrappers), other) {
            (Some(why), _) => return Ok(blocked(why)),
            (None, None) => {
                self.call(0, table, &name_for(table), ["instance-creating", "instance-created"])?
            }
            (None, Some(old))
                if self.durable.is_none()
                    || Position::parse(self.durable)?
                        .needing(&table.path[0], &old.id)
                        .any(|it| it.path == state.path) =>
            {
                return Ok(Step::Commit);
            }
            (None, Some(old)) if self.is_needed(&table.path[0], &old.id)? => {
                return Ok(blocked(format!(
                    "another flow has yet to pass the capture instance {}",
                    old.id.name
                )));
            }
            (None, Some(old)) => {
                self.call(1, table, &old.id.name, ["instance-dropping", "instance-dropped"])?
            }
        };
        // Another flow may have been first, and a call that fails can still leave its instance behind.
        Ok(match failure {
            Some(why) if catalog::stamp(self.connection)? == self.stamp => {
                if !lacks {
                    tracing::warn!(
                        "flow `{}`: {} keeps its old capture instance: {why}",
                        self.config.choice.flow,
                        table.name()
                    );
                }
                Step::Failed(lacks.then(|| warning(reading, &why)))
            }
            _ => Step::Changed,
        })
    }

    fn is_needed(&self, database: &str, instance: &InstanceId) -> Result<bool> {
        let needs = |position: &Option<serde_json::Value>| {
            position.is_none()
                || Position::parse(position.as_ref())
                    .is_ok_and(|position| position.needing(database, instance).next().is_some())
        };
        Ok((self.peers)()?.iter().any(needs))
    }

    /// Gives why the call failed, if it did.
    fn call(
        &mut self,
        wrapper: usize,
        table: &Table,
        instance: &str,
        faults: [&str; 2],
    ) -> Result<Option<String>> {
        let procedure = self.wrappers[wrapper].as_deref().unwrap_or_default();
        let sql =
            format!("EXEC {procedure} @source_schema = @P1, @source_name = @P2, @capture_instance = @P3");
        fault::point(faults[0])?;
        match self.connection.execute(&sql, &[&table.path[1], &table.path[2], instance].map(text_parameter)) {
            Err(error) if error.class != Class::Retry || error.code == LOCKED => {
                Ok(Some(format!("{procedure} failed: {error}")))
            }
            outcome => {
                outcome?;
                let verb = ["made", "dropped"][wrapper];
                tracing::info!(
                    "flow `{}` has {verb} the capture instance {instance} of {}",
                    self.config.choice.flow,
                    table.name()
                );
                fault::point(faults[1]).map(|()| None)
            }
        }
    }
}

/// Why Weir cannot take the next step itself, if it cannot.
pub fn obstacle(reading: &Reading, config: &Config, wrappers: &[Option<String>; 2]) -> Option<String> {
    let other = reading.table.instances.iter().find(|it| it.id != reading.instance.id);
    let full = |other: &Instance| format!("the table has two capture instances, and {}", other.id.name);
    Some(match other {
        _ if pinned(&reading.table, config).is_some() => {
            format!("'{INSTANCE}' keeps it on {}", reading.instance.id.name)
        }
        Some(other) if other.id.created > reading.instance.id.created => {
            format!("{} is a newer one that lacks some of its columns", full(other))
        }
        Some(other) if !is_ours(&other.id) && !config.drops_foreign => {
            format!("{} is not Weir's to drop (see '{DROP_FOREIGN}')", full(other))
        }
        _ if wrappers[usize::from(other.is_some())].is_none() => {
            "the user can run no wrapper procedure (`weir setup sqlserver` makes them)".into()
        }
        _ => return None,
    })
}

pub fn warning(reading: &Reading, why: &str) -> String {
    let (table, [_, schema, name]) = (&reading.table, &reading.table.path);
    let other = table.instances.iter().filter(|it| it.id != reading.instance.id);
    let statements: Vec<String> = other
        .map(|it| script::disable_table(schema, name, &it.id.name))
        .chain([script::enable_table(schema, name, &name_for(table))])
        .collect();
    format!(
        "{} goes on without its new column(s) {}: {why}. It catches up by itself once a DBA has run:\n{}",
        reading.changes.name,
        names::list(&reading.uncaptured),
        statements.join("\n")
    )
}
