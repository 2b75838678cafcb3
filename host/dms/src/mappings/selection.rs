//! Selection rules and table settings: what is read, in which order and in which parts.

use weir_core::source::SourceTable;
use weir_core::{Error, Result, types};

use super::Mappings;
use super::filter::Filter;
use super::rule::Locator;
use crate::node::Node;

/// A statement of SQL Server takes 2,100 parameters.
const MOST_BOUNDS: usize = 1000;
const MOST_BOUNDARIES: usize = 100;

pub struct Selection {
    locator: Locator,
    excludes: bool,
    tables: bool,
    views: bool,
    load_order: Option<i64>,
    filters: Vec<Filter>,
}

/// How a table's copy is shared among connections.
#[derive(Debug, Clone, PartialEq)]
pub enum Split {
    /// By its partitions, and within each by pages or keys.
    Own,
    None,
    /// Each boundary has a value for each column, and ends a segment.
    Ranges {
        columns: Vec<String>,
        boundaries: Vec<Vec<String>>,
    },
}

impl Selection {
    pub fn parse(rule: &Node) -> Result<Self> {
        let actions = [("include", (false, false)), ("exclude", (true, false)), ("explicit", (false, true))];
        let (excludes, is_exact) = rule.require("rule-action")?.choose("action", &actions)?;
        let node = rule.require("object-locator")?;
        if is_exact {
            node.require("table-name")?;
        }
        let kinds = [("table", (true, false)), ("view", (false, true)), ("all", (true, true))];
        let kind = node.get("table-type").filter(|it| !it.text().is_ok_and(str::is_empty));
        // What is excluded by name stays out, whatever it is.
        let (tables, views) = kind.map_or(Ok((true, excludes)), |it| it.choose("table type", &kinds))?;
        let filters: Vec<Filter> =
            rule.items_of("filters")?.iter().map(Filter::parse).collect::<Result<_>>()?;
        if excludes && !filters.is_empty() {
            let error =
                rule.require("filters")?.error("a rule that excludes takes whole tables, and no filters");
            return Err(error.fix("put the opposite filter on the rule that includes the table"));
        }
        if filters.iter().map(Filter::values).sum::<usize>() > MOST_BOUNDS {
            return Err(rule
                .require("filters")?
                .error(format!("a rule's filters take at most {MOST_BOUNDS} values")));
        }
        Ok(Self {
            locator: Locator::parse(rule, is_exact)?,
            load_order: rule.number_of("load-order")?,
            excludes,
            tables,
            views,
            filters,
        })
    }

    pub fn includes(&self) -> bool {
        !self.excludes
    }

    pub fn is_for_views_alone(&self) -> bool {
        self.includes() && !self.tables
    }

    fn has(&self, path: &[String; 3], is_view: bool) -> bool {
        self.locator.has_table(path) && if is_view { self.views } else { self.tables }
    }
}

impl Split {
    pub(super) fn parse(node: &Node, ignore: &mut dyn FnMut(&str)) -> Result<Self> {
        let kinds = ["none", "ranges", "partitions-auto", "subpartitions-auto", "partitions-list"];
        match node.require("type")?.choose("type of parallel load", &kinds.map(|kind| (kind, kind)))? {
            "none" => return Ok(Self::None),
            "ranges" => {}
            kind => {
                if kind == "partitions-list" {
                    ignore(
                        "the list of `partitions-list` is ignored, since every partition is loaded in parallel",
                    );
                }
                return Ok(Self::Own);
            }
        }
        let (columns, list) = (node.require("columns")?.texts()?, node.require("boundaries")?);
        let boundary = |it: &Node| match it.texts()? {
            values if values.len() == columns.len() => Ok(values),
            _ => Err(it.error("a boundary has one value for each of the \"columns\"")),
        };
        let boundaries: Vec<Vec<String>> = list.items()?.iter().map(boundary).collect::<Result<_>>()?;
        if !(1..=10).contains(&columns.len()) || boundaries.len() > MOST_BOUNDARIES {
            return Err(
                node.error(format!("ranges take 1 to 10 columns, and at most {MOST_BOUNDARIES} boundaries"))
            );
        }
        Ok(Self::Ranges { columns, boundaries })
    }
}

impl Mappings {
    fn including(&self, path: &[String; 3]) -> impl Iterator<Item = &Selection> {
        self.selections.iter().filter(|it| it.includes() && it.locator.has_table(path))
    }

    pub fn selects(&self, path: &[String; 3], is_view: bool) -> bool {
        let mut rules = self.selections.iter().filter(|rule| rule.has(path, is_view)).peekable();
        rules.peek().is_some() && rules.all(Selection::includes)
    }

    /// The locators of the rules that include none of these tables.
    pub fn fruitless(&self, paths: &[&[String; 3]]) -> Vec<&str> {
        let is_idle = |it: &&Selection| it.includes() && !paths.iter().any(|path| it.locator.has_table(path));
        self.selections.iter().filter(is_idle).map(|it| &*it.locator.shown).collect()
    }

    /// A higher one starts first.
    pub fn load_order(&self, path: &[String; 3]) -> i64 {
        self.including(path).filter_map(|it| it.load_order).max().unwrap_or(0)
    }

    /// Those of the first rule that includes the table and has any.
    pub fn filters(&self, path: &[String; 3]) -> &[Filter] {
        self.including(path).map(|it| &it.filters[..]).find(|filters| !filters.is_empty()).unwrap_or_default()
    }

    pub fn split(&self, path: &[String; 3]) -> &Split {
        self.splits
            .iter()
            .find(|(locator, _)| locator.has_table(path))
            .map_or(&Split::Own, |(_, split)| split)
    }
}

impl Split {
    /// With its columns as the table spells them, and its values as [`Filter::value`] gives them.
    pub fn fit(&self, table: &SourceTable) -> Result<Self> {
        let Self::Ranges { columns, boundaries } = self else { return Ok(self.clone()) };
        let column =
            |name: &String| Ok(table.schema.field(types::require(&table.schema, name)?).name().clone());
        let boundary = |values: &Vec<String>| {
            columns.iter().zip(values).map(|(name, it)| Filter::value(table, name, it)).collect()
        };
        let fitted = || {
            Ok::<_, Error>(Self::Ranges {
                columns: columns.iter().map(column).collect::<Result<_>>()?,
                boundaries: boundaries.iter().map(boundary).collect::<Result<_>>()?,
            })
        };
        fitted().map_err(|error| error.within("its `parallel-load`"))
    }
}
