//! How the files differ from the catalog, as `plan` and `apply` show it.

use serde::Serialize;
use weir_core::names::literal;
use weir_core::{Options, Setting, types};
use weir_dms::mappings::{self, Mappings};
use weir_dms::resources::Resource;
use weir_sql::{Definition, Kind};

use super::{dataflows, secrets};
use crate::flow::Plan;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Create,
    Replace,
    /// Changed by a statement since it was applied, and left so.
    Drift,
    /// In the catalog and not in the files.
    Extra,
}

pub struct Difference {
    pub change: Change,
    /// `None` for a plugin.
    pub kind: Option<Kind>,
    pub name: String,
    pub resource: Option<Resource>,
    /// What goes, after `- `, and what comes, after `+ `.
    pub lines: Vec<String>,
    /// What it means: a rebuild, a restart, or a statement that is still to be run.
    pub notes: Vec<String>,
    /// Of a flow with table mappings.
    pub tables: Vec<MappedTable>,
}

#[derive(Serialize)]
pub struct MappedTable {
    pub source: String,
    pub target: String,
    pub columns: Vec<MappedColumn>,
}

#[derive(Serialize)]
pub struct MappedColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
}

impl Difference {
    pub(super) fn new(change: Change, kind: Option<Kind>, name: &str) -> Self {
        Self {
            change,
            kind,
            name: name.into(),
            resource: None,
            lines: Vec::new(),
            notes: Vec::new(),
            tables: Vec::new(),
        }
    }
}

impl MappedTable {
    pub(crate) fn of(plan: &Plan) -> Self {
        let columns = plan
            .stored
            .fields()
            .iter()
            .map(|it| MappedColumn { name: it.name().clone(), data_type: types::name(it.data_type()) });
        Self {
            source: plan.source.name.to_string(),
            target: plan.shape.destination.to_string(),
            columns: columns.collect(),
        }
    }
}

/// A line for each clause, option, rule and label. Its passwords must be sealed.
pub(super) fn outline(definition: &Definition, resource: Option<&Resource>) -> Vec<String> {
    let mut bare = definition.clone();
    let Options(options) = std::mem::take(bare.options_mut());
    let option = |Setting { key, value }: &Setting| match Mappings::lines(value)
        .filter(|_| key.eq_ignore_ascii_case(mappings::OPTION))
    {
        Some(rules) => rules.into_iter().map(|rule| format!("rule {rule}")).collect(),
        None => vec![format!("{} = {}", literal(key), literal(value))],
    };
    let labels =
        resource.into_iter().flat_map(dataflows::properties).map(|(name, value)| format!("{name}: {value}"));
    bare.to_string()
        .lines()
        .map(|line| line.trim().to_owned())
        .chain(options.iter().flat_map(option))
        .chain(labels)
        .collect()
}

pub(super) fn compare(old: &[String], new: &[String]) -> Vec<String> {
    let only_in = |own: &[String], other: &[String], sign: char| {
        own.iter()
            .filter(|line| !other.contains(line))
            .map(|line| format!("{sign} {}", secrets::redact(line)))
            .collect::<Vec<_>>()
    };
    [only_in(old, new, '-'), only_in(new, old, '+')].concat()
}
