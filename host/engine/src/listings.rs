//! What `SHOW` and `DESCRIBE` list.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::FieldRef;
use weir_core::source::{TableState, TableStatus};
use weir_core::{Result, names, types};
use weir_sql::{Body, Kind, Logic};

use crate::Project;
use crate::catalog::{Catalog, Entry, dataflows, secrets};
use crate::flow::history::PastSync;
use crate::flow::journal::statements::Journal;
use crate::flow::status::{State, TableReport};
use crate::flow::{self, Checkpoints, status};
use crate::tables::TableName;

/// All that is said of one object, in order.
#[derive(Default)]
pub struct Properties(pub Vec<(String, String)>);

impl Properties {
    pub fn add(&mut self, name: &str, value: impl ToString) {
        self.0.push((name.to_owned(), secrets::redact(&value.to_string())));
    }

    fn get(&self, name: &str) -> Option<String> {
        self.0.iter().find(|it| it.0 == name).map(|it| it.1.clone())
    }

    /// A rebuild's share that is done, the rows that it has read, and when it began; unless it has yet to.
    pub fn add_progress(&mut self, begun: Option<(f64, u64, i64)>) {
        let (done, read, _) = begun.unwrap_or_default();
        self.add("progress", (done * 1000.0).floor() / 1000.0);
        self.add("read", read);
        begun.iter().for_each(|(.., since)| self.add("seconds", seconds_since(*since)));
    }

    pub fn add_users<'a>(&mut self, flows: impl Iterator<Item = &'a Entry>) {
        self.add("used_by", names::list(&flows.map(|flow| &flow.definition.name.value).collect::<Vec<_>>()));
    }

    /// A flow's errors may quote a row.
    pub fn hide_errors(&mut self) {
        self.0.retain(|(name, _)| name != "error" && name != "last_error");
    }
}

fn seconds_since(micros: i64) -> f64 {
    ((chrono::Utc::now().timestamp_micros() - micros).max(0) / 1000) as f64 / 1000.0
}

pub type Columns = Vec<(&'static str, ArrayRef)>;

pub fn texts<T>(items: &[T], text: impl Fn(&T) -> Option<String>) -> ArrayRef {
    Arc::new(items.iter().map(text).collect::<StringArray>())
}

pub fn flow_tables(tables: &[TableReport]) -> Columns {
    let numbers = |number: &dyn Fn(&TableStatus) -> Option<f64>| {
        let rounded = |it: &TableReport| number(&it.status).map(|number| (number * 1000.0).round() / 1000.0);
        Arc::new(tables.iter().map(rounded).collect::<Float64Array>()) as ArrayRef
    };
    let lag = |it: &TableStatus| {
        it.behind_since.map(seconds_since).or((it.state == TableState::Incremental).then_some(0.0))
    };
    vec![
        ("table", texts(tables, |it| Some(it.status.name.to_string()))),
        ("state", texts(tables, |it| Some(it.status.state.name().into()))),
        ("progress", numbers(&|it| it.progress)),
        ("lag", numbers(&lag)),
        ("error", texts(tables, |it| it.status.error.clone())),
        ("warning", texts(tables, |it| Some(it.status.warnings.join("\n")).filter(|text| !text.is_empty()))),
        ("destination", texts(tables, |it| it.destination.as_ref().map(TableName::to_string))),
    ]
}

pub fn journals(journals: &[Journal]) -> Columns {
    let numbers = |number: fn(&Journal) -> Option<i64>| {
        Arc::new(journals.iter().map(number).collect::<Int64Array>()) as ArrayRef
    };
    let history = |it: &Journal| {
        if it.origin.as_ref().is_some_and(|origin| origin.complete) { "complete" } else { "incomplete" }
    };
    vec![
        ("name", texts(journals, |it| Some(it.name.table.clone()))),
        ("flow", texts(journals, |it| Some(it.origin.as_ref()?.flow.clone()))),
        ("source_table", texts(journals, |it| Some(it.origin.as_ref()?.source_table.to_string()))),
        ("generation", numbers(|it| it.generation)),
        ("rows", numbers(|it| Some(it.rows))),
        ("unmerged", numbers(|it| Some(it.unmerged))),
        (
            "safe_to_drop",
            Arc::new(journals.iter().map(|it| Some(it.is_safe_to_drop())).collect::<BooleanArray>()),
        ),
        ("history", texts(journals, |it| Some(history(it).into()))),
    ]
}

pub fn syncs(syncs: &[PastSync]) -> Columns {
    let numbers = |number: fn(&PastSync) -> u64| {
        Arc::new(syncs.iter().map(|it| number(it) as i64).collect::<Int64Array>()) as ArrayRef
    };
    let times = TimestampMicrosecondArray::from_iter_values(syncs.iter().map(|it| it.at));
    vec![
        ("sync", numbers(|it| it.sync)),
        ("committed_at", Arc::new(times.with_data_type(types::timestamp_tz()))),
        ("duration_ms", numbers(|it| it.duration_ms)),
        ("read", numbers(|it| it.counts.read)),
        ("written", numbers(|it| it.counts.written)),
        ("quarantined", numbers(|it| it.counts.quarantined)),
        ("dropped", numbers(|it| it.counts.dropped)),
        ("rules", texts(syncs, |it| serde_json::to_string(&it.rules).ok())),
        ("note", texts(syncs, |it| it.note.clone())),
        ("plugins", texts(syncs, |it| serde_json::to_string(&it.plugins).ok())),
    ]
}

pub fn tables(project: &Project, tables: &[TableName]) -> Columns {
    vec![
        ("database", texts(tables, |name| Some(name.database.clone()))),
        ("name", texts(tables, |name| Some(name.table.clone()))),
        ("path", texts(tables, |name| name.location(&project.lake).ok())),
    ]
}

pub fn columns(fields: &[FieldRef]) -> Columns {
    vec![
        ("column", texts(fields, |it| Some(it.name().clone()))),
        ("type", texts(fields, |it| Some(types::name(it.data_type())))),
    ]
}

pub fn statements(entries: &[&Entry]) -> Columns {
    vec![("statement", texts(entries, |entry| Some(secrets::redact(&entry.definition.to_string()))))]
}

pub fn properties(Properties(all): &Properties) -> Columns {
    vec![("property", texts(all, |it| Some(it.0.clone()))), ("value", texts(all, |it| Some(it.1.clone())))]
}

pub fn objects(kind: Kind, described: &[Properties]) -> Columns {
    let shown: &[&'static str] = match kind {
        Kind::Cluster => &[
            "name",
            "type",
            "threads",
            "memory",
            "used_by",
            "flows",
            "executors",
            "executor_threads",
            "health",
            "error",
        ],
        Kind::Source => &["name", "type", "used_by"],
        Kind::Tag => &["name", "key", "value", "description", "id", "used_by"],
        Kind::Dataset => &["name", "id", "domain", "description", "tables", "used_by"],
        Kind::Transformation => &["name", "type", "logic", "used_by"],
        Kind::Validation => &["name", "type", "logic", "on_violation", "used_by"],
        Kind::Table => &["name"],
        Kind::View | Kind::Sink => {
            &["name", "state", "table", "inputs", "read", "written", "quarantined", "error"]
        }
        Kind::Flow => &[
            "name",
            "state",
            "source",
            "tables",
            "syncs",
            "read",
            "written",
            "quarantined",
            "dropped",
            "error",
            "lag",
            "last_error",
        ],
    };
    chosen(shown, described)
}

pub fn rebuilds(described: &[Properties]) -> Columns {
    chosen(&["name", "kind", "from", "progress", "read", "seconds", "error"], described)
}

fn chosen(shown: &[&'static str], described: &[Properties]) -> Columns {
    let column = |name: &str| -> ArrayRef {
        let values = described.iter().map(|it| it.get(name));
        match name {
            "threads" | "flows" | "executors" | "executor_threads" | "syncs" | "read" | "written"
            | "quarantined" | "dropped" => {
                Arc::new(values.map(|it| it?.parse().ok()).collect::<Int64Array>())
            }
            "lag" | "progress" | "seconds" => {
                Arc::new(values.map(|it| it?.parse().ok()).collect::<Float64Array>())
            }
            _ => Arc::new(values.collect::<StringArray>()),
        }
    };
    shown.iter().map(|&name| (name, column(name))).collect()
}

pub fn plugins(described: &[Properties]) -> Columns {
    let shown = ["name", "exports", "options", "functions", "hash", "used_by", "problem"];
    shown.into_iter().map(|name| (name, texts(described, |it| it.get(name)))).collect()
}

impl Project {
    pub(crate) fn describe_all(&self, catalog: &Catalog, kind: Kind) -> Result<Vec<Properties>> {
        let mut all =
            catalog.all(kind).map(|entry| self.describe(catalog, entry)).collect::<Result<Vec<_>>>()?;
        all.extend((kind == Kind::Cluster).then(|| self.describe_default_cluster(catalog)));
        all.sort_by_key(|it| it.get("name").map(|name| name.to_lowercase()));
        Ok(all)
    }

    pub(crate) fn describe(&self, catalog: &Catalog, entry: &Entry) -> Result<Properties> {
        let (mut all, mut definition) = (Properties::default(), entry.definition.clone());
        all.add("name", &definition.name.value);
        match &definition.body {
            Body::Cluster(kind, options) => {
                self.describe_cluster(catalog, (&definition.name, *kind, options), &mut all)
            }
            Body::Source(source) => {
                all.add("type", source.connector.to_lowercase());
                for field in source.declaration.columns.iter().flat_map(|schema| schema.fields()) {
                    all.add(&format!("column {}", field.name()), types::name(field.data_type()));
                }
            }
            Body::Transformation(stage) | Body::Validation(stage, _) => {
                let (kind, logic) = match &stage.logic {
                    Logic::Sql(text) => ("sql", text.value.clone()),
                    Logic::Plugin => (
                        "plugin",
                        stage.options.find("plugin").map(|it| it.value.value.clone()).unwrap_or_default(),
                    ),
                    Logic::Builtin(builtin) => {
                        let texts = flow::shown_sql(*builtin, stage, &definition.name.place);
                        let join = |texts: Vec<weir_core::Located>| {
                            texts.into_iter().map(|it| it.value).collect::<Vec<_>>().join(" AND ")
                        };
                        (builtin.name(), texts.map_or_else(|error| format!("-- {}", error.message), join))
                    }
                };
                all.add("type", kind.to_lowercase());
                all.add("logic", logic);
                stage.for_tables.iter().for_each(|pattern| all.add("for_tables", &pattern.value));
                if let Body::Validation(_, action) = &definition.body {
                    all.add("on_violation", action.name());
                }
            }
            Body::Flow(_) => self.describe_flow(entry, &mut all)?,
            Body::View(_) | Body::Sink(_) => self.describe_view(catalog, entry, &mut all)?,
            Body::Dataset(_) => all.add("tables", names::list(&catalog.tables_of_dataset(entry))),
            Body::Table(_) | Body::Tag(_) => {}
        }
        definition.options_mut().0.iter().for_each(|setting| all.add(&setting.key, &setting.value.value));
        for (name, value) in entry.notes.resource.iter().flat_map(dataflows::properties) {
            all.add(&name, value);
        }
        if matches!(definition.kind(), Kind::Tag | Kind::Dataset) {
            all.add_users(catalog.dependents(entry).map(|(user, _)| user));
        } else if definition.kind() < Kind::Flow {
            all.add_users(catalog.flows_of(entry));
        }
        all.add("version", entry.version);
        Ok(all)
    }

    pub(crate) fn describe_rebuilds(&self, catalog: &Catalog) -> Result<Vec<Properties>> {
        let mut all = Vec::new();
        for entry in catalog.all(Kind::Flow).chain(catalog.views_and_sinks()) {
            let kind = entry.definition.kind();
            let own = if kind == Kind::Flow {
                self.describe_rebuild(entry)
            } else {
                self.describe_build(catalog, entry)
            };
            let Some(mut own) = own? else { continue };
            own.add("name", &entry.definition.name.value);
            own.add("kind", kind);
            all.push(own);
        }
        Ok(all)
    }

    fn describe_flow(&self, entry: &Entry, all: &mut Properties) -> Result<()> {
        // One flow's damage must not hide the others.
        let (checkpoint, damage) = match Checkpoints::new(self, &entry.id)?.load() {
            Err(error) if error.code == "damaged" => (None, Some(error.to_string())),
            loaded => (Some(loaded?), None),
        };
        let (failure, shown) =
            (status::failure(self, &entry.id)?.or(damage), status::shown(self, &entry.id)?);
        let reports = status::tables(self, &entry.id)?;
        let state = State::of(entry.paused, failure.is_some(), shown.state == State::Delayed, &reports);
        all.add("state", state);
        for (clause, values) in &flow::flow_of(entry)?.clauses {
            all.add(
                &clause.name().to_lowercase(),
                values.iter().map(|value| value.as_str()).collect::<Vec<_>>().join(", "),
            );
        }
        let tables = flow::destinations(self, entry).unwrap_or_default();
        all.add("tables", names::list(&tables.iter().map(TableName::to_string).collect::<Vec<_>>()));
        if let Some((sync, counts)) = checkpoint.as_ref().map(|it| (it.sync, it.counts)) {
            all.add("syncs", sync.0);
            all.add("read", counts.read);
            all.add("written", counts.written);
            all.add("quarantined", counts.quarantined);
            all.add("dropped", counts.dropped);
        }
        failure.iter().for_each(|failure| all.add("error", failure));
        entry.notes.awaits_restart.iter().for_each(|_| all.add("pending", dataflows::restart_note(entry)));
        let since = reports
            .iter()
            .filter_map(|it| it.status.behind_since)
            .chain(self.uncommitted_since(&entry.id))
            .min();
        let is_reading = matches!(state, State::Running | State::Delayed)
            && checkpoint.is_some_and(|it| it.position.is_some());
        since.map(seconds_since).or(is_reading.then_some(0.0)).iter().for_each(|lag| all.add("lag", lag));
        failure.or(shown.last_error).iter().for_each(|error| all.add("last_error", error));
        Ok(())
    }
}
