//! The versions of a flow's logic, and which changes each has handled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_dms::mappings;
use weir_sql::Kind;

use super::journal::record::Record;
use crate::catalog::{Catalog, Entry};

/// Older changes are traced without a version.
const KEPT: usize = 100;

/// A flow's stages, plugins and deduplication.
#[derive(Clone, Serialize, Deserialize)]
pub struct Logic {
    pub signature: String,
    pub description: String,
}

impl Logic {
    pub fn of(catalog: &Catalog, flow: &Entry) -> Self {
        let named =
            flow.definition.references().into_iter().filter_map(|(kind, name)| catalog.find(kind, name));
        let stages =
            named.filter(|it| matches!(it.definition.kind(), Kind::Transformation | Kind::Validation));
        let (mut parts, mut texts): (Vec<_>, String) = stages
            .map(|it| (format!("{} v{}", it.definition.name.value, it.version), it.definition.to_string()))
            .unzip();
        for (record, version) in
            catalog.plugins_of(flow).into_iter().filter_map(|it| Some((it, it.current()?)))
        {
            parts.push(format!("plugin {} {}", record.name, version.short_hash()));
            texts += &version.hash;
        }
        let settings = super::flow_of(flow).into_iter().flat_map(|flow| &flow.options.0);
        let is_logic = |key: &str| {
            key.to_lowercase().starts_with("flow.deduplication") || key.eq_ignore_ascii_case(mappings::OPTION)
        };
        parts.splice(
            ..0,
            settings
                .clone()
                .any(|it| it.key.eq_ignore_ascii_case(mappings::OPTION))
                .then(|| super::mapped::STAGE.into()),
        );
        for setting in settings.filter(|it| is_logic(&it.key)) {
            texts += &format!("{}={:?}", setting.key.to_lowercase(), setting.value.value);
        }
        let description = if parts.is_empty() { "no stages".into() } else { parts.join(", ") };
        Self { signature: hex::encode(catalog.hasher().bytes(texts.as_bytes()).to_bytes()), description }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Version {
    pub number: u64,
    pub logic: Logic,
    /// When it came into force: how far each journal was merged, and the quarantine's last id.
    merged: BTreeMap<String, i64>,
    last_quarantine_id: i64,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Versions(Vec<Version>);

impl Versions {
    fn push(&mut self, logic: &Logic, merged: BTreeMap<String, i64>, last_quarantine_id: i64) {
        let number =
            self.0.last().map_or(1, |last| last.number + u64::from(last.logic.signature != logic.signature));
        self.0.drain(..self.0.len().saturating_sub(KEPT - 1));
        self.0.push(Version { number, logic: logic.clone(), merged, last_quarantine_id });
    }

    /// Notes that `logic` handles the changes from now on.
    pub fn follow(&mut self, logic: &Logic, journals: &[Record], last_quarantine_id: i64) {
        if self.0.last().is_none_or(|last| last.logic.signature != logic.signature) {
            self.push(
                logic,
                journals.iter().map(|it| (it.stem.clone(), it.merged)).collect(),
                last_quarantine_id,
            );
        }
    }

    /// Notes that `logic` handles all changes again.
    pub fn begin_again(&mut self, logic: &Logic, last_quarantine_id: i64) {
        self.push(logic, BTreeMap::new(), last_quarantine_id);
    }

    pub fn of_change(&self, journal: &Record, sequence: i64) -> Option<&Version> {
        let has_handled =
            |it: &&Version| it.merged.get(&journal.stem).is_none_or(|&merged| merged < sequence);
        self.0.iter().rfind(has_handled).filter(|_| sequence <= journal.merged)
    }

    pub fn of_entry(&self, id: i64) -> Option<&Version> {
        self.0.iter().rfind(|version| version.last_quarantine_id < id)
    }
}
