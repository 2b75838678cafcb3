//! The catalog's record of each plugin: its versions and limits, and who uses it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use weir_core::{Error, Located, Options, Place, Result, Setting, names};
use weir_sandbox::{Limits, Manifest};
use weir_sql::{Body, Kind, Logic, StageDefinition};
use weir_stages::sql::Query;

use super::{Catalog, Entry};
use crate::flow::{self, settings};

/// `ROLLBACK` goes no further back.
const KEPT_VERSIONS: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub hash: String,
    /// In seconds.
    pub taken_at: i64,
    pub manifest: Manifest,
    /// Its file, until that is in the lake.
    #[serde(skip)]
    pub file: Option<Bytes>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    /// Oldest first. The last is in force.
    pub versions: Vec<Version>,
    /// The hash of the file that was last taken, which a rollback leaves as it is.
    pub taken: Option<String>,
    /// Why the file that was last seen is not in force.
    pub refusal: Option<String>,
    pub limits: BTreeMap<String, String>,
    /// Its file was renamed, so another plugin's functions go before its own.
    #[serde(default)]
    pub gives_way: bool,
}

/// Those whose function a name calls. More than one is an error.
pub fn owners<'a>(records: &'a [Record], function: &str) -> Vec<&'a Record> {
    let all = records.iter().filter(|record| record.functions().any(|name| name == function));
    let (yielding, first): (Vec<_>, Vec<_>) = all.partition(|record| record.gives_way);
    if first.is_empty() { yielding } else { first }
}

impl Version {
    /// As it is shown in the log.
    pub fn short_hash(&self) -> &str {
        self.hash.get(..12).unwrap_or_default()
    }

    pub fn read(&self, files: &weir_lake::Store) -> Result<Bytes> {
        let name = format!("{}.wasm", self.hash);
        let bytes = self.file.clone().map_or_else(|| files.require(&name), Ok)?;
        if weir_sandbox::hash(&bytes) == self.hash {
            Ok(bytes)
        } else {
            Err(files.damaged(&name, "its hash is wrong"))
        }
    }
}

impl Record {
    pub fn current(&self) -> Option<&Version> {
        self.versions.last()
    }

    pub fn take(&mut self, version: Version) {
        (self.taken, self.refusal, self.gives_way) = (Some(version.hash.clone()), None, false);
        if self.current().is_none_or(|current| current.hash != version.hash) {
            self.versions.drain(..self.versions.len().saturating_sub(KEPT_VERSIONS - 1));
            self.versions.push(version);
        }
    }

    pub fn is_rolled_back(&self) -> bool {
        self.current().is_some_and(|current| self.taken.as_ref() != Some(&current.hash))
    }

    pub fn limits(&self) -> Result<Limits> {
        let place = Place { file: "catalog".into(), line: 1, column: 1 };
        let located = |text: &String| Located { value: text.clone(), place: place.clone() };
        let setting = |(key, value)| Setting { key: located(key), value: located(value) };
        Limits::parse(&Options(self.limits.iter().map(setting).collect()))
    }

    pub fn functions(&self) -> impl Iterator<Item = &String> {
        self.current().into_iter().flat_map(|it| &it.manifest.functions).map(|it| &it.name)
    }

    /// Changes with the code in force and with the limits.
    pub fn fingerprint(&self) -> String {
        format!("{}{:?} ", self.current().map_or("", |it| &it.hash), self.limits)
    }
}

fn stage_of(entry: &Entry) -> Option<&StageDefinition> {
    match &entry.definition.body {
        Body::Transformation(stage) | Body::Validation(stage, _) => Some(stage),
        _ => None,
    }
}

/// The SQL of a stage, a view or a sink, as far as it parses.
fn queries(entry: &Entry) -> Vec<Query> {
    if let Some(own) = entry.definition.query() {
        return Query::parse(&own.query).into_iter().collect();
    }
    let texts = match stage_of(entry).map(|stage| (stage, &stage.logic)) {
        Some((_, Logic::Sql(text))) => vec![text.clone()],
        Some((stage, Logic::Builtin(builtin))) => {
            flow::shown_sql(*builtin, stage, &entry.definition.name.place).unwrap_or_default()
        }
        _ => Vec::new(),
    };
    let parse =
        if entry.definition.kind() == Kind::Transformation { Query::parse } else { Query::of_expression };
    texts.iter().flat_map(parse).collect()
}

/// The plugin that a stage is, or that deduplicates a flow.
fn named_plugin(entry: &Entry) -> Option<String> {
    match (&entry.definition.body, stage_of(entry)) {
        (Body::Flow(flow), _) => Some(settings::policy_plugin(&flow.options)?.value),
        (_, Some(StageDefinition { logic: Logic::Plugin, options, .. })) => {
            Some(options.text("plugin").ok()??.value)
        }
        _ => None,
    }
}

impl Catalog {
    pub fn plugin(&self, name: &str) -> Option<&Record> {
        self.plugins.iter().find(|record| names::same(&record.name, name))
    }

    pub fn require_plugin(&self, name: &Located) -> Result<&Record> {
        let unknown =
            || Error::unknown("plugin", name, self.plugins.iter().map(|it| &it.name)).at(&name.place);
        self.plugin(name).ok_or_else(unknown)
    }

    /// Makes an empty record if there is none.
    pub fn plugin_mut(&mut self, name: &str) -> &mut Record {
        let known = self.plugins.iter().position(|record| names::same(&record.name, name));
        let index = known.unwrap_or(self.plugins.len());
        self.plugins.extend(known.is_none().then(|| Record { name: name.to_owned(), ..Record::default() }));
        &mut self.plugins[index]
    }

    /// Of plugins that share a function, those with a file get it. Says whether that changed anything.
    pub fn follow_renames(&mut self, has_file: impl Fn(&str) -> bool) -> bool {
        let gives_way = |record: &Record| {
            let is_rival = |other: &Record| {
                has_file(&other.name) != has_file(&record.name)
                    && other.functions().any(|name| record.functions().any(|own| own == name))
            };
            if self.plugins.iter().any(is_rival) { !has_file(&record.name) } else { record.gives_way }
        };
        let (now, mut changed) = (self.plugins.iter().map(gives_way).collect::<Vec<_>>(), false);
        for (record, now) in self.plugins.iter_mut().zip(now) {
            changed |= std::mem::replace(&mut record.gives_way, now) != now;
        }
        changed
    }

    /// `entry`, and what it names.
    pub(super) fn with_parts<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let parts =
            entry.definition.references().into_iter().filter_map(|(kind, name)| self.find(kind, name));
        [entry].into_iter().chain(parts)
    }

    /// Of a stage, or of all the stages of a flow.
    pub fn queries_of(&self, entry: &Entry) -> Vec<Query> {
        self.with_parts(entry).flat_map(queries).collect()
    }

    /// Those that a stage or a flow names, or whose functions it calls.
    pub fn plugins_of(&self, entry: &Entry) -> Vec<&Record> {
        let mut named: Vec<String> = self.with_parts(entry).filter_map(named_plugin).collect();
        let has_functions = self.plugins.iter().any(|record| record.functions().next().is_some());
        let queries = if has_functions { self.queries_of(entry) } else { Vec::new() };
        let called = queries.iter().flat_map(Query::foreign_functions);
        named.extend(called.flat_map(|name| owners(&self.plugins, &name)).map(|record| record.name.clone()));
        let is_used = |record: &&Record| named.iter().any(|name| names::same(name, &record.name));
        self.plugins.iter().filter(is_used).collect()
    }

    /// The flows and stages that use a plugin.
    pub fn users_of<'a>(&'a self, plugin: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.entries
            .iter()
            .filter(move |entry| self.plugins_of(entry).iter().any(|it| names::same(&it.name, plugin)))
    }

    /// Refused while a stage or flow names it, or calls a function that no other has.
    pub fn remove_plugin(&mut self, name: &str) -> Result<()> {
        let (gone, others): (Vec<Record>, Vec<Record>) =
            self.plugins.iter().cloned().partition(|it| names::same(&it.name, name));
        let has = |records: &[Record], function: &str| {
            records.iter().flat_map(Record::functions).any(|it| it == function)
        };
        let needs_it = |entry: &&Entry| {
            let mut called = self.queries_of(entry).into_iter().flat_map(|query| query.foreign_functions());
            self.with_parts(entry).filter_map(named_plugin).any(|it| names::same(&it, name))
                || called.any(|function| has(&gone, &function) && !has(&others, &function))
        };
        let users: Vec<&str> =
            self.entries.iter().filter(needs_it).map(|it| it.definition.name.as_str()).collect();
        if !users.is_empty() {
            let error =
                Error::new("in-use", format!("the plugin `{name}` is used by: {}", names::list(&users)));
            return Err(error.fix("drop or change them first"));
        }
        self.plugins = others;
        Ok(())
    }

    pub(super) fn store_new_plugins(&mut self) -> Result<()> {
        for version in self.plugins.iter_mut().flat_map(|record| &mut record.versions) {
            if let Some(bytes) = version.file.take() {
                self.files.put(&format!("{}.wasm", version.hash), bytes)?;
            }
        }
        Ok(())
    }
}
