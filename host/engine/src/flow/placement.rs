//! Which steps of a flow executors can take, and `EXPLAIN FLOW`.

use weir_core::Result;
use weir_stages::Step;

use super::orders::known::Known;
use super::{Checkpoints, Flow, Plan, connector_of};
use crate::catalog::{Catalog, Entry};
use crate::listings::{Columns, texts};
use crate::{Project, cluster};

type Why = Option<&'static str>;

impl Plan {
    /// The steps from the first stage to the files, each with what makes it need the order of changes or the table.
    fn steps(&self) -> Vec<(String, Why)> {
        let mappings = self.mapping.needs_order().then_some("they follow the order of changes");
        let stages =
            self.pipeline.outline().map(|(step, name, why)| (format!("{} {name}", step.name()), why));
        let reads_table = [
            (self.precombine.is_some(), "precombine compares each change with the table"),
            (
                self.shape.soft_deletes || self.mapping.flags.is_some(),
                "a delete takes its row from the table",
            ),
            (!self.shape.layout.format.is_delta(), "plain files are numbered in order"),
        ];
        let write = if self.shape.layout.format.is_delta() { "write Parquet" } else { "write files" };
        let mut all = Vec::from_iter(mappings.map(|why| ("table mappings".into(), Some(why))));
        all.extend(stages);
        all.extend(self.dedup.as_ref().map(|_| (Step::Deduplication.name().into(), Some("it keeps state"))));
        all.push((write.into(), reads_table.into_iter().find(|it| it.0).map(|it| it.1)));
        all
    }

    /// Whether executors can take a batch all the way into files.
    pub fn writes_afar(&self) -> bool {
        self.steps().iter().all(|(_, why)| why.is_none())
    }

    /// Whether there is a stage for them to begin with.
    pub fn begins_afar(&self) -> bool {
        !self.mapping.needs_order() && self.pipeline.outline().next().is_some_and(|(.., why)| why.is_none())
    }
}

pub struct Placement {
    table: Option<String>,
    step: String,
    is_afar: bool,
    why: Why,
}

pub fn columns(all: &[Placement]) -> Columns {
    vec![
        ("table", texts(all, |it| it.table.clone())),
        ("step", texts(all, |it| Some(it.step.clone()))),
        ("runs_on", texts(all, |it| Some(if it.is_afar { "executors" } else { "process" }.into()))),
        ("why", texts(all, |it| it.why.map(str::to_owned))),
    ]
}

impl Project {
    pub(crate) fn explain_flow(&self, catalog: &Catalog, entry: &Entry) -> Result<Vec<Placement>> {
        let (flow, checkpoint) =
            (Flow::resolve(self, catalog, entry)?, Checkpoints::new(self, &entry.id)?.load()?);
        let known = Known::find(&flow, &checkpoint.tables, checkpoint.position.as_ref())?;
        if let Some(trouble) = known.trouble.filter(|_| known.tables.is_empty()) {
            return Err(trouble);
        }
        let (is_remote, mut all) =
            (cluster::of_flow(catalog, entry).is_some_and(cluster::is_remote), Vec::new());
        let mut add = |table: Option<&Plan>, step: &str, is_afar: bool, why: Why| {
            let table = table.map(|plan| plan.shape.destination.to_string());
            all.push(Placement {
                table,
                step: step.into(),
                is_afar: is_afar && is_remote,
                why: why.filter(|_| is_remote),
            });
        };
        let (has_splits, is_database) = (flow.source.has_splits(), connector_of(catalog, entry)?.is_database);
        let has_log = !has_splits || (is_database && flow.source.has_changes());
        let has_splits = has_splits && (!is_database || flow.settings.snapshot);
        if has_splits {
            add(None, if is_database { "read the snapshot" } else { "read" }, true, None);
        }
        if has_log {
            add(None, "read the log", false, Some("a log is read in order"));
        }
        if known.tables.is_empty() {
            add(None, "stages and writing", true, Some("where each runs shows once the source has columns"));
        }
        for table in &known.tables {
            let plan = flow.plan(&table.source, [&table.shape].into_iter(), None)?;
            let (steps, mut is_afar) = (plan.steps(), true);
            if flow.settings.journal {
                let is_afar = has_splits && (plan.writes_afar() || flow.settings.schedule.is_some());
                add(Some(&plan), "journal", is_afar, (!is_afar).then_some("the rows are here"));
            }
            for (place, (step, why)) in steps.iter().enumerate() {
                let is_of_log = place + 1 == steps.len() && !has_splits && flow.settings.schedule.is_none();
                let why = why.or((!is_afar).then_some("it follows a step that runs here"));
                let why = why.or(is_of_log.then_some("the rows are here"));
                is_afar = why.is_none();
                add(Some(&plan), step, is_afar, why);
            }
            if has_log && is_afar && flow.settings.schedule.is_none() {
                add(
                    Some(&plan),
                    "write the log's rows",
                    false,
                    Some("the rows are here, and gather for a sync"),
                );
            }
            if plan.shape.mutable {
                add(Some(&plan), "key index", false, Some("it is this process's, and is given only keys"));
            }
            if plan.shape.layout.format.is_delta() {
                add(Some(&plan), "compaction", true, None);
            }
        }
        if flow.settings.journal {
            add(None, "read the journal for a rebuild", true, None);
        }
        if flow.settings.quarantine {
            add(None, "quarantine", false, Some("entries are numbered in order"));
        }
        add(None, "commit", false, Some("it keeps the order"));
        Ok(all)
    }
}
