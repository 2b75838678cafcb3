//! Finding mistakes before any data moves.

use weir_core::source::Inspection;
use weir_core::{Class, Error, Located, Result, names};
use weir_sandbox::Role;
use weir_sql::{Body, Kind, Logic};
use weir_stages::sql::Query;

use crate::catalog::difference::MappedTable;
use crate::catalog::order::Task;
use crate::catalog::{Catalog, Entry, secrets};
use crate::flow::{self, Flow, Plan, TableRecord, upstream};
use crate::tables::TableName;
use crate::views::binding::Origin;
use crate::{Project, cluster, connectors, views};

#[derive(Default)]
pub struct Findings {
    pub errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// What the table mappings of the flows that were checked come to, each with its flow's id.
    pub(crate) mapped: Vec<(String, MappedTable)>,
}

impl From<Error> for Findings {
    fn from(error: Error) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

impl Findings {
    /// Logs the warnings and every error but the last, which it returns.
    pub fn into_result(mut self) -> Result<()> {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let last = self.errors.pop();
        self.errors.iter().for_each(|error| tracing::error!("{error}"));
        last.map_or(Ok(()), Err)
    }

    /// One mistake shows in every flow and table that it touches, and is told once.
    fn add(&mut self, error: Error) {
        let same =
            |known: &Error| known.place == error.place && known.code == error.code && known.fix == error.fix;
        if !self.errors.iter().any(|known| same(known) && (error.message.ends_with(&known.message))) {
            self.errors.push(error);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// A source that cannot be reached from here is an error, and so is a table that would wait.
    Strict,
    /// It is a warning, because the machine that applies need not be the one that runs.
    Lenient,
}

impl Project {
    /// Checks the catalog as it would be after `apply`, with the sources. Returns the number of flows.
    pub fn check(&self) -> Result<(usize, Findings)> {
        self.lake.check()?;
        let mut proposal = self.propose(Catalog::load(&self.lake)?, false)?;
        proposal.touched = proposal.catalog.entries.iter().map(|entry| entry.id.clone()).collect();
        Ok((proposal.catalog.jobs().count(), proposal.examine(self, Strictness::Strict, false)))
    }

    /// Checks the entries with these ids, and the flows, views and sinks that use them.
    pub(crate) fn examine(&self, catalog: &Catalog, ids: &[String], strictness: Strictness) -> Findings {
        let mut findings = Findings::default();
        let touched: Vec<&Entry> = catalog.entries.iter().filter(|entry| ids.contains(&entry.id)).collect();
        touched
            .iter()
            .filter_map(|entry| self.examine_alone(catalog, entry).err())
            .for_each(|error| findings.add(error));
        let is_touched =
            |flow: &Entry| touched.iter().any(|entry| catalog.flows_of(entry).any(|user| user.id == flow.id));
        // These may lose a column.
        let is_reshaped = |it: &&&Entry| {
            it.definition.kind() == Kind::Table
                || it.orders.last().is_some_and(|order| matches!(order.task, Task::Rebuild(_)))
        };
        let reshaped: Vec<Origin> =
            touched.iter().filter(is_reshaped).flat_map(|it| self.origins_of(catalog, it)).collect();
        let joins_one = |flow: &Entry| {
            reshaped
                .iter()
                .any(|origin| matches!(origin, Origin::Table(table) if upstream::joins(catalog, flow, table)))
        };
        let (changed, unchanged): (Vec<&Entry>, Vec<&Entry>) =
            catalog.all(Kind::Flow).partition(|flow| is_touched(flow) || joins_one(flow));
        let mut claimed = Vec::new();
        for other in unchanged.iter().filter(|_| !changed.is_empty()) {
            let tables = flow::destinations(self, other).unwrap_or_default();
            claimed.extend(
                tables
                    .into_iter()
                    .map(|table| (table, format!("the flow `{}`", other.definition.name.value))),
            );
        }
        let owned =
            catalog.all(Kind::View).chain(catalog.all(Kind::Table)).filter(|it| !ids.contains(&it.id));
        claimed.extend(
            owned.filter_map(|it| Some((views::target(&it.definition)?, format!("the {}", it.title())))),
        );
        for entry in changed {
            let name = &entry.definition.name;
            let mut own = Findings::default();
            match self.examine_flow(catalog, entry, &mut claimed, &mut own, strictness) {
                Err(error)
                    if strictness == Strictness::Lenient
                        && (error.class == Class::Retry || error.code == "environment") =>
                {
                    own.warnings.push(format!("not checked against its source: {}", error.message));
                }
                outcome => own.errors.extend(outcome.err()),
            }
            findings.mapped.append(&mut own.mapped);
            let waiting =
                own.errors.extract_if(.., |error| error.can_wait && strictness == Strictness::Lenient);
            own.warnings.extend(waiting.map(|error| error.to_string()));
            own.errors.into_iter().for_each(|mut error| {
                if entry.notes.implied && error.fix.as_ref().is_some_and(|fix| fix.contains("DROP FLOW")) {
                    error = error
                        .fix("its rows cannot be read again; undo that, or use a source of another name");
                }
                findings.add(error.within(format!("flow `{}`", name.value)).at(&name.place))
            });
            findings
                .warnings
                .extend(own.warnings.iter().map(|warning| format!("flow `{}`: {warning}", name.value)));
        }
        if findings.errors.is_empty() {
            self.examine_views(catalog, &touched, &mut findings);
        }
        findings
    }

    fn examine_alone(&self, catalog: &Catalog, entry: &Entry) -> Result<()> {
        let (stage, is_query) = match &entry.definition.body {
            Body::Source(source) => {
                let mut declaration = source.declaration.clone();
                declaration.options = secrets::unseal(&declaration.options).unwrap_or(declaration.options);
                return (connectors::find(&source.connector)?.validate)(&declaration);
            }
            Body::Cluster(kind, options) => return cluster::validate(&entry.definition.name, *kind, options),
            Body::Tag(_)
            | Body::Dataset(_)
            | Body::Flow(_)
            | Body::Table(_)
            | Body::View(_)
            | Body::Sink(_) => return Ok(()),
            Body::Transformation(stage) => (stage, true),
            Body::Validation(stage, _) => (stage, false),
        };
        stage.for_tables.as_ref().map(flow::table_pattern).transpose()?;
        let parse = |sql: &Located| {
            if is_query { Query::parse(sql).map(drop) } else { Query::of_expression(sql).map(drop) }
        };
        match &stage.logic {
            Logic::Sql(sql) => parse(sql),
            Logic::Builtin(builtin) => match flow::shown_sql(*builtin, stage, &entry.definition.name.place) {
                Err(error) if error.code == "environment" => Ok(()),
                expanded => expanded?.iter().try_for_each(parse),
            },
            Logic::Plugin => {
                let name = stage.options.required("plugin", "mask_email", &entry.definition.name.place)?;
                self.plugin(catalog, &name, if is_query { Role::Transform } else { Role::Rule }).map(drop)
            }
        }
    }

    /// What keeps a flow's stages from filling its tables. A source that is away is taken to be as it was.
    pub(crate) fn stage_errors(&self, catalog: &Catalog, entry: &Entry) -> Vec<Error> {
        let find = || {
            let flow = Flow::resolve(self, catalog, entry)?;
            let mut checkpoint = flow::Checkpoints::new(self, &entry.id)?.load()?;
            checkpoint.anticipate(entry);
            let (known, position) = (&checkpoint.tables, checkpoint.position.as_ref());
            let mut tables = flow.source.inspect(position).map(|found| found.tables).unwrap_or_default();
            for record in known {
                let last_seen = record.source_table()?;
                tables.extend(last_seen.filter(|seen| tables.iter().all(|it| it.name != seen.name)));
            }
            let examine = |table| {
                self.check_fit(
                    &entry.id,
                    &flow.plan(table, known.iter().map(|it| &it.shape), None)?,
                    known,
                    &checkpoint.cleaned,
                )
            };
            Ok(tables.iter().filter_map(|table| examine(table).err()).collect())
        };
        find().unwrap_or_else(|error| vec![error])
    }

    fn check_fit(
        &self,
        flow_id: &str,
        plan: &Plan,
        known: &[TableRecord],
        cleaned: &[TableName],
    ) -> Result<()> {
        let record = known.iter().find(|record| record.shape.is_for(&plan.shape));
        // A table that is being reloaded is about to be replaced.
        if record.is_some_and(|record| record.standing.branch.is_some() && !record.shape.yields)
            || cleaned.contains(&plan.shape.destination)
        {
            return Ok(());
        }
        let stored = weir_lake::Snapshot::load(plan.shape.destination.store(&self.lake)?)?;
        // A running flow may have written its first rows since `known` was read.
        let later = match record {
            None if stored.has_rows() => flow::Checkpoints::new(self, flow_id)?.load()?.tables,
            _ => Vec::new(),
        };
        let record = record.or_else(|| later.iter().find(|record| record.shape.is_for(&plan.shape)));
        plan.check_fit(&stored, record.map(|record| &record.shape))?;
        record.map_or_else(
            || plan.shape.destination.refuse_foreign_files(&self.lake, plan.shape.layout.format),
            |_| Ok(()),
        )
    }

    fn examine_flow(
        &self,
        catalog: &Catalog,
        entry: &Entry,
        claimed: &mut Vec<(TableName, String)>,
        findings: &mut Findings,
        strictness: Strictness,
    ) -> Result<()> {
        let mut claim = |table: &TableName, by: String| match claimed.iter().find(|(other, _)| other == table)
        {
            Some((_, first)) => Err(flow::collision(table, first)),
            None => {
                claimed.push((table.clone(), by));
                Ok(())
            }
        };
        let flow = Flow::resolve(self, catalog, entry)?;
        findings.warnings.extend(flow.settings.warnings.iter().cloned());
        let single = flow.settings.single_table();
        single.map(|table| claim(table, format!("the flow `{}`", flow.name.value))).transpose()?;
        let mut checkpoint = flow::Checkpoints::new(self, &entry.id)?.load()?;
        checkpoint.anticipate(entry);
        let Inspection { tables, mut problems, warnings } = flow.inspect(&checkpoint, entry)?;
        // A running flow tells its source how far it is, and may be past the position that was asked about.
        if problems.iter().any(|problem| problem.code == "slot-lost") {
            let mut now = flow::Checkpoints::new(self, &entry.id)?.load()?;
            now.anticipate(entry);
            problems.retain(|problem| problem.code != "slot-lost" || now.position == checkpoint.position);
        }
        let known = checkpoint.tables;
        findings.errors.extend(problems);
        findings.warnings.extend(warnings);
        findings.warnings.extend(flow.settings.mappings.iter().flat_map(|rules| rules.idle_guards(&tables)));
        for table in tables {
            let mut examine = || {
                let plan = flow.plan(&table, known.iter().map(|record| &record.shape), None)?;
                if single.is_none() {
                    claim(
                        &plan.shape.destination,
                        format!("the flow `{}` for {}", flow.name.value, table.name),
                    )
                    .map_err(|error| error.within(&table.name))?;
                }
                if plan.shape.mutable && table.path.is_some() && !plan.distinct_like_source {
                    let (name, key) = (&table.name, plan.shape.key.join(", "));
                    let risk = "if two rows share it, deleting either deletes the key";
                    findings
                        .warnings
                        .push(format!("the record key ({key}) is not the key of {name}; {risk}"));
                }
                findings.warnings.extend(plan.mapping.warnings.iter().cloned());
                findings.mapped.extend(
                    flow.settings.mappings.is_some().then(|| (entry.id.clone(), MappedTable::of(&plan))),
                );
                let passes = |column: usize| plan.pipeline.lineage.contains(&Some(column));
                let masked =
                    plan.pipeline.input.fields().iter().enumerate().filter(|(column, _)| !passes(*column));
                let masked: Vec<&String> = masked.map(|(_, field)| field.name()).collect();
                if flow.settings.journal && !masked.is_empty() && strictness == Strictness::Strict {
                    findings.warnings.push(format!(
                        "the journal of {} keeps the raw values of columns that the flow masks, changes or leaves out: {}; \
                         restrict access to _journal/, exclude them with 'source.columnFilter', or set JOURNAL_ENABLED = 'false'",
                        table.name,
                        names::list(&masked)
                    ));
                }
                self.check_fit(&entry.id, &plan, &known, &checkpoint.cleaned)
            };
            let outcome = examine();
            findings.errors.extend(outcome.err());
        }
        Ok(())
    }
}
