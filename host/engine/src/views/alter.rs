//! `ALTER` of views, sinks, tables and sources, and cancelling the rebuild of a view or sink.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrow::datatypes::{Field, Schema, SchemaRef};
use weir_core::{Error, Located, Place, Result, names, types};
use weir_lake::SyncNumber;
use weir_sql::{Body, ColumnChange, Definition, Kind, QueryDefinition, Statement};

use super::check::DROPS_COLUMN;
use super::status::Condition;
use super::{query_of, table_of};
use crate::Project;
use crate::catalog::{Adoption, Catalog, Entry, SWAP_WRITER};
use crate::check::Strictness;
use crate::tables::TableName;

/// A catalog as a statement would leave it.
pub struct Altered {
    pub catalog: Catalog,
    /// The entries that the statement names.
    pub ids: Vec<String>,
    pub answer: String,
}

impl Project {
    /// Changes nothing. Fails if the statement would break something.
    pub(crate) fn draft(&self, before: &Catalog, statement: &Statement) -> Result<Altered> {
        let mut catalog = before.clone();
        let (ids, answer) = match statement {
            Statement::AlterQuery { kind, name, definition } => {
                let id = set_query(&mut catalog, before.require(*kind, name)?, name, definition.clone())?;
                self.take_plugins_for(&mut catalog, &id);
                (
                    vec![id],
                    format!("altered {kind} {}; SHOW REBUILDS tells when its result follows", name.value),
                )
            }
            Statement::AlterColumns(kind, name, change) => {
                let entry = if *kind == Kind::Table {
                    self.require_table(before, name)
                } else {
                    before.require(*kind, name)
                }?;
                let id = catalog.put(with_column(entry, name, change)?).id.clone();
                (vec![id], format!("altered {kind} {}", name.value))
            }
            Statement::Swap(kind, a, b) => {
                let find = |name| {
                    if *kind == Kind::Table {
                        self.require_table(before, name)
                    } else {
                        before.require(*kind, name)
                    }
                };
                (
                    swap(&mut catalog, [find(a)?, find(b)?], &a.place)?,
                    format!("swapped {} and {}", a.value, b.value),
                )
            }
            _ => return Err(Error::bug("not an ALTER")),
        };
        super::refuse_moved_sinks(before, &catalog)?;
        let mut touched = [self.complete(&mut catalog, true)?, ids.clone()].concat();
        for id in ids.iter().filter(|_| matches!(statement, Statement::Swap(Kind::Sink, ..))) {
            touched.extend(self.make_room_for(&mut catalog, id, true)?);
        }
        self.refill_intakes(before, &mut catalog)?;
        let mut findings = self.examine(&catalog, &touched, Strictness::Lenient);
        findings.errors.retain(|error| error.code != DROPS_COLUMN);
        findings.into_result().map(|()| Altered { catalog, ids, answer })
    }

    pub(crate) fn alter_object(&self, statement: &Statement, cancelled: &AtomicBool) -> Result<String> {
        loop {
            let before = Catalog::load(&self.lake)?;
            let Altered { mut catalog, ids, answer } = self.draft(&before, statement)?;
            let mut tables: Vec<&String> =
                before.all(Kind::Table).map(|it| &it.id).filter(|id| ids.contains(id)).collect();
            tables.sort();
            // What an earlier statement left undone comes first, and no row is written in between.
            let locks = tables.iter().map(|id| self.lock_table(id)).collect::<Result<Vec<_>>>()?;
            let opened = tables.iter().zip(&locks).map(|(id, lock)| self.open_locked(id, lock, "statements"));
            if let [(a, first), (b, second)] = &mut opened.collect::<Result<Vec<_>>>()?[..] {
                let rows = [b.snapshot().clone(), a.snapshot().clone()];
                for ((table, entry), rows) in [(a, first), (b, second)].into_iter().zip(rows) {
                    let number = SyncNumber(table.published(SWAP_WRITER).0 + 1);
                    table.start_branch_as(&rows)?;
                    let branch = table.branch().unwrap_or_default().to_owned();
                    catalog.by_id_mut(&entry.id)?.notes.adopts = Some(Adoption { branch, number });
                }
            }
            if !catalog.commit()? {
                continue;
            }
            weir_core::fault::point("altered")?;
            tables
                .iter()
                .zip(locks)
                .try_for_each(|(id, lock)| self.open_locked(id, &lock, "statements").map(drop))?;
            self.put_into_effect(&before, &catalog)?;
            if let Statement::Swap(Kind::View | Kind::Sink, ..) = statement {
                let jobs: Vec<&Entry> =
                    ids.iter().filter_map(|id| catalog.job_of(catalog.by_id(id)?)).collect();
                self.flush(|job| jobs.iter().any(|own| own.id == job.id), cancelled)?;
            }
            return Ok(answer);
        }
    }

    /// The entry of a table that statements may change.
    pub(crate) fn require_table<'a>(&self, catalog: &'a Catalog, name: &Located) -> Result<&'a Entry> {
        if let Some(entry) = catalog.find(Kind::Table, name) {
            return Ok(entry);
        }
        let (database, table) = name.split_once('.').map_or((None, name.as_str()), |(a, b)| (Some(a), b));
        let stored = TableName::resolve(&self.lake, database, table, true).ok();
        let error = match stored.as_ref().map(|table| (table, self.writer_of(catalog, table))) {
            Some((_, Some(own))) if own.definition.kind() == Kind::Table => return Ok(own),
            Some((table, Some(writer))) => Error::new(
                "read-only",
                format!("the table {table} is written only by the {}", writer.title()),
            )
            .fix("change its logic, or what it reads"),
            Some((table, None)) => {
                Error::new("read-only", format!("{table} was not made by CREATE TABLE or a sink"))
                    .fix("copy it into one that was, with INSERT INTO … SELECT")
            }
            None => return catalog.require(Kind::Table, name),
        };
        Err(error.at(&name.place))
    }

    /// Goes back to the query whose result the table shows.
    pub(crate) fn cancel_build(&self, name: &Located) -> Result<String> {
        loop {
            let before = Catalog::load(&self.lake)?;
            let (entry, mut catalog) = (before.require_logic(name)?, before.clone());
            let (record, kind) = (self.member_record(&before, entry)?, entry.definition.kind());
            let refuse = |why: &str| {
                Error::new("not-rebuilding", format!("the {} {why}", entry.title())).at(&name.place)
            };
            let then = match &record.live {
                None => {
                    return Err(refuse("has no earlier result to go back to").fix(format!("drop the {kind}")));
                }
                Some(_) if record.is_built(entry) => return Err(refuse("is not being rebuilt")),
                Some(live) if live.is_of(entry) => return Err(refuse("cannot go on without this rebuild")),
                Some(live) => live.entry(entry)?,
            };
            for origin in then.origins() {
                let gone = |error: Error| refuse(&format!("cannot go back: {}", error.message));
                self.open_input(&before, origin).map_err(gone)?;
            }
            catalog.put(then.definition).notes.bound = then.notes.bound;
            self.examine(&catalog, std::slice::from_ref(&entry.id), Strictness::Lenient).into_result()?;
            if catalog.commit()? {
                self.put_into_effect(&before, &catalog)?;
                return Ok(format!(
                    "cancelled the rebuild of {}, which has its earlier query again",
                    name.value
                ));
            }
        }
    }

    /// Before tables are defined anew: finishes what a killed statement left of an earlier change.
    pub(crate) fn finish_changes(&self, before: &Catalog, catalog: &Catalog) -> Result<()> {
        let is_changed = |old: &&Entry| catalog.by_id(&old.id).is_some_and(|new| old.version != new.version);
        before.all(Kind::Table).filter(is_changed).try_for_each(|table| {
            self.open_locked(&table.id, &self.lock_table(&table.id)?, "statements").map(drop)
        })
    }

    /// After a commit of the catalog: makes the tables that have changed, and waits for the jobs to follow.
    pub(crate) fn put_into_effect(&self, before: &Catalog, catalog: &Catalog) -> Result<()> {
        let is_new = |entry: &&Entry| {
            before.by_id(&entry.id).is_none_or(|old| before.fingerprint(old) != catalog.fingerprint(entry))
        };
        for table in catalog
            .all(Kind::Table)
            .filter(|it| before.by_id(&it.id).is_none_or(|old| old.version != it.version))
        {
            self.open_locked(&table.id, &self.lock_table(&table.id)?, "statements")?;
        }
        catalog.views_and_sinks().filter(is_new).try_for_each(|it| Condition::Sound.store(self, &it.id))?;
        self.await_flows(catalog.jobs().filter(is_new));
        Ok(())
    }
}

/// Its names and its `*` are looked up anew.
fn set_query(
    catalog: &mut Catalog,
    entry: &Entry,
    name: &Located,
    mut query: QueryDefinition,
) -> Result<String> {
    let kept = query_of(&entry.definition)?.options.filter(|key| query.options.find(key).is_none());
    query.options.0.splice(..0, kept.0);
    let name = Located { value: entry.definition.name.value.clone(), place: name.place.clone() };
    let body = if entry.definition.kind() == Kind::View { Body::View(query) } else { Body::Sink(query) };
    catalog.put(Definition { name, body }).notes.bound = None;
    Ok(entry.id.clone())
}

fn with_column(entry: &Entry, name: &Located, change: &ColumnChange) -> Result<Definition> {
    let mut definition = entry.definition.clone();
    definition.name.place = name.place.clone();
    match &mut definition.body {
        Body::Table(table) => table.columns = changed_columns(&table.columns, &table.key, change)?,
        Body::Source(source) => {
            let declaration = &mut source.declaration;
            let inferred = || {
                Error::new("unsupported", format!("the source `{}` has no column list", name.value))
                    .fix("it takes new columns as they come")
            };
            let columns = declaration.columns.as_ref().ok_or_else(inferred)?;
            declaration.columns = Some(changed_columns(columns, &declaration.key, change)?);
        }
        _ => return Err(Error::bug("it has no columns")),
    }
    Ok(definition)
}

fn changed_columns(columns: &SchemaRef, key: &[String], change: &ColumnChange) -> Result<SchemaRef> {
    let (ColumnChange { column, added, quietly }, mut fields) = (change, columns.fields().to_vec());
    let refuse = |code, why: &str| {
        Err(Error::new(code, format!("the column `{}` {why}", column.value)).at(&column.place))
    };
    match (added, types::require(columns, column)) {
        (Some(_), Ok(_)) | (None, Err(_)) if *quietly => {}
        (Some(_), Ok(_)) => return refuse("exists", "already exists"),
        (Some(own), Err(_)) => fields.push(Arc::new(Field::new(&column.value, own.clone(), true))),
        (None, Err(error)) => return Err(error.at(&column.place)),
        (None, Ok(_)) if key.iter().any(|name| names::same(name, column)) => {
            return refuse("key", "is part of the primary key");
        }
        (None, Ok(_)) if fields.len() == 1 => return refuse("in-use", "is the only one"),
        (None, Ok(index)) => drop(fields.remove(index)),
    }
    let columns = Arc::new(Schema::new(fields));
    weir_lake::merge_schemas(&Schema::empty(), &columns).map(|_| columns)
}

/// A view or sink gets the other's query and keeps its table, so both are rebuilt.
fn swap(catalog: &mut Catalog, [a, b]: [&Entry; 2], place: &Place) -> Result<Vec<String>> {
    if a.id == b.id {
        return Err(Error::new("syntax", format!("the {} cannot be swapped with itself", a.title())));
    }
    for (own, other) in [(a, b), (b, a)] {
        let mut definition = own.definition.clone();
        definition.name.place = place.clone();
        match &mut definition.body {
            Body::View(query) | Body::Sink(query) => query.query = query_of(&other.definition)?.query.clone(),
            Body::Table(_) if let Some(sink) = catalog.members_of(own).first() => {
                let error =
                    Error::new("in-use", format!("the {} is written by the {}", own.title(), sink.title()));
                return Err(error.fix("swap the sinks instead, or drop them first"));
            }
            Body::Table(table) => {
                (table.columns, table.key) = table_of(other).map(|it| (it.columns.clone(), it.key.clone()))?
            }
            _ => return Err(Error::bug("it cannot be swapped")),
        }
        let notes = &mut catalog.put(definition).notes;
        notes.bound.clone_from(&other.notes.bound);
        // The rows that it has now are no guide to what it may become.
        let is_table = own.definition.kind() == Kind::Table;
        notes.adopts = is_table.then(|| Adoption { branch: String::new(), number: SyncNumber(u64::MAX) });
    }
    Ok(vec![a.id.clone(), b.id.clone()])
}
