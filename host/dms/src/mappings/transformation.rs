//! Transformation rules, and what they make of names.

use weir_core::{Error, Place, Result};

use super::Mappings;
use super::rule::Locator;
use crate::node::Node;
use crate::sqlite::{self, Expression, Target, Value};
use crate::wildcards::Wildcards;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Schema,
    Table,
    Column,
}

pub enum Naming {
    Rename(Expression),
    Lower,
    Upper,
    /// What the name must start with, and what takes its place.
    Prefix(String, String),
    Suffix(String, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Images {
    Key,
    NonLob,
    All,
}

pub enum Action {
    Name(Naming),
    Remove,
    Include,
    Retype(Target),
    Add(String, Expression, Target),
    /// A function and the arguments that follow the column.
    Mask(&'static str, Vec<Expression>),
    Key(Vec<String>),
    /// With a prefix and a suffix.
    BeforeImages(Images, String, String),
}

pub struct Transformation {
    pub title: String,
    place: Place,
    pub level: Level,
    pub locator: Locator,
    pub action: Action,
}

const NAMINGS: [&str; 9] = [
    "rename",
    "convert-lowercase",
    "convert-uppercase",
    "add-prefix",
    "remove-prefix",
    "replace-prefix",
    "add-suffix",
    "remove-suffix",
    "replace-suffix",
];
const KEY: &str = "define-primary-key";
const OF_COLUMNS: [&str; 8] = [
    "add-column",
    "remove-column",
    "include-column",
    "change-data-type",
    "add-before-image-columns",
    "data-masking-digits-mask",
    "data-masking-digits-randomize",
    "data-masking-hash-mask",
];

fn expression(node: &Node) -> Result<Expression> {
    sqlite::parse(node.text()?).map_err(|error| node.blame(error))
}

fn before_images(rule: &Node) -> Result<Action> {
    let Some(node) = rule.get("before-image-def") else {
        return Ok(Action::BeforeImages(Images::Key, "BI_".into(), String::new()));
    };
    let choices = [("pk-only", Images::Key), ("non-lob", Images::NonLob), ("all", Images::All)];
    let images =
        node.get("column-filter").map_or(Ok(Images::Key), |it| it.choose("column filter", &choices))?;
    let (prefix, suffix) = (node.text_of("column-prefix")?, node.text_of("column-suffix")?);
    let prefix = prefix.unwrap_or(if suffix.is_some() { "" } else { "BI_" });
    Ok(Action::BeforeImages(images, prefix.into(), suffix.unwrap_or_default().into()))
}

fn action(name: &str, rule: &Node) -> Result<Action> {
    let text = |name| rule.require(name)?.text().map(str::to_owned);
    let affix = |old, new| {
        Action::Name(if name.ends_with("prefix") {
            Naming::Prefix(old, new)
        } else {
            Naming::Suffix(old, new)
        })
    };
    Ok(match name {
        "rename" if rule.text_of("expression")?.is_some() => {
            Action::Name(Naming::Rename(expression(rule.require("expression")?)?))
        }
        "rename" => Action::Name(Naming::Rename(Expression::text(&text("value")?))),
        "convert-lowercase" => Action::Name(Naming::Lower),
        "convert-uppercase" => Action::Name(Naming::Upper),
        "add-prefix" | "add-suffix" => affix(String::new(), text("value")?),
        "remove-prefix" | "remove-suffix" => affix(text("value")?, String::new()),
        "replace-prefix" | "replace-suffix" => affix(text("old-value")?, text("value")?),
        "add-column" => {
            let target = rule.get("data-type").map_or(Ok(Target::TEXT), Target::of)?;
            Action::Add(text("value")?, expression(rule.require("expression")?)?, target)
        }
        "remove-column" => Action::Remove,
        "include-column" => Action::Include,
        "change-data-type" => Action::Retype(Target::of(rule.require("data-type")?)?),
        "add-before-image-columns" => before_images(rule)?,
        "data-masking-digits-mask" => match text("value")? {
            mask if mask.chars().count() == 1 => {
                Action::Mask("replacechars", ["0123456789", &mask.repeat(10)].map(Expression::text).into())
            }
            _ => return Err(rule.require("value")?.error("a mask is one character")),
        },
        "data-masking-digits-randomize" => Action::Mask("RANDOM DIGITS", Vec::new()),
        "data-masking-hash-mask" => Action::Mask("hash_sha256", Vec::new()),
        _ => match rule.require("primary-key-def")?.require("columns")? {
            list if list.items()?.is_empty() => return Err(list.error("a key needs a column")),
            list => Action::Key(list.texts()?),
        },
    })
}

impl Transformation {
    /// `None` if it has no meaning here.
    pub fn parse(rule: &Node, title: &str, ignore: &mut dyn FnMut(&str)) -> Result<Option<Self>> {
        let actions: Vec<_> =
            NAMINGS.iter().chain(&OF_COLUMNS).chain(&[KEY]).map(|&name| (name, name)).collect();
        let (name, target) =
            (rule.require("rule-action")?.choose("action", &actions)?, rule.require("rule-target")?);
        let levels =
            [("schema", Some(Level::Schema)), ("table", Some(Level::Table)), ("column", Some(Level::Column))];
        let others = [("table-tablespace", None), ("index-tablespace", None)];
        let Some(level) = target.choose("rule target", &[&levels[..], &others].concat())? else {
            ignore(&format!("`{}` is ignored, since a lake has no tablespaces", target.text()?));
            return Ok(None);
        };
        let (locator, action) = (Locator::parse(rule, false)?, action(name, rule)?);
        let needed = match action {
            Action::Name(_) => level,
            Action::Key(_) => Level::Table,
            // Real files have either.
            Action::BeforeImages(..) | Action::Add(..) if level == Level::Table => level,
            _ => Level::Column,
        };
        if needed != level {
            return Err(target.error(format!(
                "`{name}` is for a {}",
                if needed == Level::Table { "table" } else { "column" }
            )));
        }
        if level == Level::Column
            && !locator.names_columns()
            && !matches!(action, Action::Add(..) | Action::BeforeImages(..))
        {
            rule.require("object-locator")?.require("column-name")?;
        }
        if let Action::Add(_, expression, _) = &action
            && expression.variables().contains(&"AR_H_USER")
        {
            ignore("$AR_H_USER is NULL, since the sources do not tell who made a change");
        }
        Ok(Some(Self { title: title.into(), place: rule.place.clone(), level, locator, action }))
    }

    pub fn blame(&self, error: Error) -> Error {
        error.within(&self.title).at(&self.place)
    }

    /// `column` is its name and DMS's type.
    pub fn rename(&self, name: &str, path: &[String; 3], column: Option<(&str, &str)>) -> Result<String> {
        let Action::Name(naming) = &self.action else { return Ok(name.into()) };
        let meaning = |variable: &str| {
            metadata(variable, path, column).ok_or_else(|| {
                let error = Error::new("bad-option", format!("a name cannot be made of ${variable}"));
                error.fix("use $AR_M_SOURCE_SCHEMA, $AR_M_SOURCE_TABLE_NAME, or for a column $AR_M_SOURCE_COLUMN_NAME")
            })
        };
        let renamed = match naming {
            Naming::Lower => name.to_lowercase(),
            Naming::Upper => name.to_uppercase(),
            Naming::Prefix(old, new) => {
                name.strip_prefix(old).map_or(name.into(), |rest| format!("{new}{rest}"))
            }
            Naming::Suffix(old, new) => {
                name.strip_suffix(old).map_or(name.into(), |rest| format!("{rest}{new}"))
            }
            Naming::Rename(expression) => {
                match expression.bind(&meaning).map_err(|error| self.blame(error))? {
                    Expression::Constant(value) if value != Value::Null => value.as_text().into_owned(),
                    _ => {
                        return Err(self.blame(Error::new(
                            "bad-option",
                            format!("its expression gives `{name}` no fixed name"),
                        )));
                    }
                }
            }
        };
        if renamed.is_empty() {
            Err(self.blame(Error::new("name", format!("it leaves `{name}` without a name"))))
        } else {
            Ok(renamed)
        }
    }
}

pub fn metadata(
    variable: &str,
    [_, schema, table]: &[String; 3],
    column: Option<(&str, &str)>,
) -> Option<Expression> {
    Some(Expression::text(&match variable.strip_prefix("AR_M_")?.trim_start_matches("SOURCE_") {
        "SCHEMA" => schema.clone(),
        "TABLE_NAME" => table.clone(),
        "COLUMN_NAME" => column?.0.into(),
        "COLUMN_DATATYPE" => column?.1.to_uppercase(),
        _ => return None,
    }))
}

impl Mappings {
    /// In the order of their ids.
    pub(super) fn rules_for<'a>(
        &'a self,
        path: &'a [String; 3],
    ) -> impl Iterator<Item = &'a Transformation> + Clone {
        self.transformations.iter().filter(|rule| rule.locator.has_table(path))
    }

    /// The schema and the table that a source table becomes.
    pub fn target(&self, path: &[String; 3]) -> Result<[String; 2]> {
        let renamed = |level: Level, name: &String| {
            let rule =
                self.rules_for(path).find(|it| it.level == level && matches!(it.action, Action::Name(_)));
            rule.map_or(Ok(name.clone()), |rule| rule.rename(name, path, None))
        };
        Ok([renamed(Level::Schema, &path[1])?, renamed(Level::Table, &path[2])?])
    }

    /// The source's columns that a rule makes the table's key.
    pub fn key<'a>(&'a self, path: &'a [String; 3]) -> Option<&'a [String]> {
        self.rules_for(path)
            .find_map(|rule| if let Action::Key(columns) = &rule.action { Some(&columns[..]) } else { None })
    }

    /// Whether the table's updates must come with the values from before them. `is_remembered`: the
    /// flow sees each row from its start and has a key, so it knows by itself which pass the filters.
    pub fn needs_before(&self, path: &[String; 3], is_remembered: bool) -> bool {
        self.rules_for(path).any(|rule| matches!(rule.action, Action::BeforeImages(..)))
            || (!is_remembered && !self.filters(path).is_empty())
    }
}

/// Which of a table's columns the rules leave out or mask, as far as their names say.
#[derive(Debug, Clone, Default)]
pub struct Hiding {
    hidden: Vec<Wildcards>,
    included: Vec<Wildcards>,
}

impl Hiding {
    pub fn hides(&self, column: &str) -> bool {
        let matches = |patterns: &[Wildcards]| patterns.iter().any(|it| it.matches(column));
        matches(&self.hidden) || !(self.included.is_empty() || matches(&self.included))
    }
}

impl Mappings {
    pub fn hiding(&self, path: &[String; 3]) -> Hiding {
        let of = |is: fn(&Action) -> bool| {
            self.rules_for(path)
                .filter(|it| is(&it.action))
                .filter_map(|it| it.locator.column_names())
                .collect()
        };
        Hiding {
            hidden: of(|it| matches!(it, Action::Remove | Action::Mask(..))),
            included: of(|it| matches!(it, Action::Include)),
        }
    }
}
