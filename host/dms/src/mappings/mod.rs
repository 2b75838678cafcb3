//! Table mappings: which tables a flow reads, which of their rows, and what becomes of names and columns.

mod filter;
mod query;
mod rule;
mod selection;
mod transformation;

use weir_core::{Options, Result};

pub use self::filter::{Filter, Span};
pub use self::query::{BEFORE, CHANGE_SEQUENCE, HAS_BEFORE, Mapped};
use self::rule::Locator;
use self::selection::Selection;
pub use self::selection::Split;
pub use self::transformation::Hiding;
use self::transformation::Transformation;
use crate::node::Node;

pub const OPTION: &str = "source.tableMappings";

pub struct Mappings {
    /// These are in the order of their ids.
    selections: Vec<Selection>,
    transformations: Vec<Transformation>,
    splits: Vec<(Locator, Split)>,
    ignored: Vec<String>,
}

#[derive(Clone, Copy)]
enum RuleType {
    Selection,
    Transformation,
    TableSettings,
    /// For other targets, or for DMS's validation.
    Foreign,
}

impl Mappings {
    /// Those of a flow with these options.
    pub fn of(options: &Options) -> Result<Option<Self>> {
        let Some(text) = options.text(OPTION)? else { return Ok(None) };
        let parsed = Node::of_text(&text, "$", &text.place).and_then(|node| Self::parse(&node));
        parsed.map(Some).map_err(|error| error.within(format!("'{OPTION}'")))
    }

    pub(crate) fn parse(node: &Node) -> Result<Self> {
        let types = [
            ("selection", RuleType::Selection),
            ("transformation", RuleType::Transformation),
            ("table-settings", RuleType::TableSettings),
            ("post-processing", RuleType::Foreign),
            ("object-mapping", RuleType::Foreign),
            ("validation", RuleType::Foreign),
        ];
        let numbered = |rule| Ok((Node::number_of(rule, "rule-id")?, rule));
        let mut rules = node.require("rules")?.items()?.iter().map(numbered).collect::<Result<Vec<_>>>()?;
        rules.sort_by_key(|(id, _)| id.unwrap_or(i64::MAX));
        let (selections, transformations, splits, ignored) = Default::default();
        let mut all = Self { selections, transformations, splits, ignored };
        for (id, rule) in rules {
            let title = id.map_or_else(|| format!("the rule {}", rule.path), |id| format!("rule {id}"));
            let mut ignore = |what: &str| all.ignored.push(format!("{title}: {what}"));
            rule.refuse_slips(&[
                "filters",
                "load-order",
                "parallel-load",
                "expression",
                "data-type",
                "before-image-def",
            ])?;
            let kind = rule.require("rule-type")?;
            match kind.choose("rule type", &types)? {
                RuleType::Selection => all.selections.push(Selection::parse(rule)?),
                RuleType::Transformation => {
                    all.transformations.extend(Transformation::parse(rule, &title, &mut ignore)?)
                }
                RuleType::TableSettings => {
                    rule.get("lob-settings").inspect(|_| {
                        ignore("`lob-settings` is ignored, since large values are always copied whole")
                    });
                    let split =
                        rule.get("parallel-load").map(|it| Split::parse(it, &mut ignore)).transpose()?;
                    all.splits.extend(
                        split
                            .map(|split| Ok::<_, weir_core::Error>((Locator::parse(rule, false)?, split)))
                            .transpose()?,
                    );
                }
                RuleType::Foreign => {
                    ignore(&format!("`{}` is ignored, since it is for another target", kind.text()?))
                }
            }
        }
        if !all.selections.iter().any(Selection::includes) {
            let error = node.require("rules")?.error("there is no selection rule that includes a table");
            return Err(error.fix(r#"add one with "rule-type": "selection" and "rule-action": "include""#));
        }
        Ok(all)
    }

    /// What has no meaning here.
    pub fn remarks(&self, is_full_load: bool) -> impl Iterator<Item = String> {
        let views = self.selections.iter().any(Selection::is_for_views_alone) && !is_full_load;
        self.ignored
            .iter()
            .cloned()
            .chain(views.then(|| "only a full load reads views, so a rule for them is ignored".into()))
    }

    /// The rules of the option's text, a line each.
    pub fn lines(text: &weir_core::Located) -> Option<Vec<String>> {
        let node = Node::of_text(text, "$", &text.place).ok()?;
        Some(node.get("rules")?.items().ok()?.iter().map(Node::canonical).collect())
    }
}
