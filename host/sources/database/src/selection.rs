//! The tables that a flow names, by list, by pattern or by table mappings.

use regex::Regex;
use weir_core::{Error, Located, Options, Place, Result, names};
use weir_dms::mappings::{self, Mappings};

use crate::entries::whole;

const TABLE: &str = "source.table";
const TABLES: &str = "source.tables";
const PATTERN: &str = "source.tablePattern";
pub const OPTIONS: [&str; 4] = [TABLE, TABLES, PATTERN, mappings::OPTION];

pub enum Selection {
    /// Each is a schema and a table, perhaps after a database.
    Named(Vec<Located<Vec<String>>>),
    /// Over `database.schema.table`.
    Pattern(Regex, Place),
    /// In the database of the connection.
    Mapped(Mappings, Place),
}

/// Splits at `separator`, except within double quotes or brackets.
fn split_outside_quotes(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut close, mut characters) =
        (Vec::new(), 0, None, text.char_indices().peekable());
    while let Some((at, character)) = characters.next() {
        match (close, character) {
            (None, '"') => close = Some('"'),
            (None, '[')
                if text[..at].trim_end().is_empty() || text[..at].trim_end().ends_with(['.', ',']) =>
            {
                close = Some(']');
            }
            (None, _) if character == separator => {
                parts.push(text[std::mem::replace(&mut start, at + 1)..at].trim())
            }
            (Some(end), _) if character == end && characters.next_if(|(_, next)| *next == end).is_none() => {
                close = None
            }
            _ => {}
        }
    }
    parts.push(text[start..].trim());
    parts
}

/// The two or three parts of an object's name, with `schema` if it has none.
pub fn parse_name(text: &str, schema: &str) -> Result<Vec<String>> {
    let unquote = |part: &str| {
        let inner = |(open, close): (&str, &str)| {
            Some(part.strip_prefix(open)?.strip_suffix(close)?.replace(&close.repeat(2), close))
        };
        [("\"", "\""), ("[", "]")].into_iter().find_map(inner).unwrap_or_else(|| part.to_owned())
    };
    let mut parts: Vec<String> = split_outside_quotes(text, '.').into_iter().map(unquote).collect();
    if parts.len() > 3 || parts.iter().any(String::is_empty) {
        let error = Error::new("bad-option", format!("'{text}' is not the name of a table"));
        return Err(error.fix(
            "give schema.table or database.schema.table, with double quotes around a part that has a dot",
        ));
    }
    parts.splice(..0, (parts.len() == 1).then(|| schema.to_owned()));
    Ok(parts)
}

impl Selection {
    pub(crate) fn new(options: &Options, flow: &Place, schema: &str) -> Result<Self> {
        let named = |names: Vec<&str>, place: &Place| {
            let name = |text| Ok(Located { value: parse_name(text, schema)?, place: place.clone() });
            names
                .into_iter()
                .map(name)
                .collect::<Result<_>>()
                .map(Self::Named)
                .map_err(|error| error.at(place))
        };
        match (options.text(TABLE)?, options.text(TABLES)?, options.text(PATTERN)?, Mappings::of(options)?) {
            (Some(one), None, None, None) => named(vec![&one], &one.place),
            (None, Some(list), None, None) => named(split_outside_quotes(&list, ','), &list.place),
            (None, None, Some(pattern), None) => {
                Ok(Self::Pattern(whole(&pattern).map_err(|error| error.at(&pattern.place))?, pattern.place))
            }
            (None, None, None, Some(rules)) => Ok(Self::Mapped(
                rules,
                options.find(mappings::OPTION).map_or(flow, |it| &it.value.place).clone(),
            )),
            _ => {
                let message = format!(
                    "a flow from a database takes exactly one of '{TABLE}', '{TABLES}', '{PATTERN}' and '{}'",
                    mappings::OPTION
                );
                Err(Error::new("missing-option", message)
                    .at(flow)
                    .fix(format!("as in WITH '{TABLE}' = '{schema}.orders'")))
            }
        }
    }

    /// False if a pattern plainly starts with the name of another database, which then need not be opened.
    pub fn may_reach(&self, database: &str) -> bool {
        let Self::Pattern(pattern, _) = self else { return true };
        let text = pattern.as_str().trim_start_matches("^(?:").trim_start_matches('^');
        let mut depth = 0;
        let is_alternative = |c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == '|' && depth <= 0
        };
        let simple = !text.contains("\\(") && !text.contains('[') && !text.chars().any(is_alternative);
        match text.split_once("\\.").filter(|(_, rest)| simple && !rest.starts_with(['?', '*', '{'])) {
            Some((start, _)) if start.chars().all(|c| c.is_alphanumeric() || c == '_') => {
                names::same(start, database.split('.').next().unwrap_or_default())
            }
            _ => true,
        }
    }

    /// A table is known by its name with dots between the parts.
    pub fn refuse_twins(found: &[&[String; 3]]) -> Result<()> {
        let mut by_name = std::collections::HashMap::new();
        if let Some(twins) = found
            .iter()
            .find_map(|&it| Some([by_name.insert(it.join("."), it).filter(|other| *other != it)?, it]))
        {
            let [a, b] = twins.map(|path| path.each_ref().map(|part| names::quoted(part)).join("."));
            let error = Error::new("collision", format!("{a} and {b} read alike without their quotes"));
            return Err(error.fix("give each its own flow"));
        }
        Ok(())
    }

    /// Says what is amiss if it has found just these tables: a problem, or warnings.
    pub fn judge(&self, found: &[&[String; 3]]) -> Result<Vec<String>> {
        Self::refuse_twins(found)?;
        match self {
            Self::Pattern(_, place) if found.is_empty() => {
                let error = Error::new("unknown-name", "no table matches the pattern");
                Err(error.at(place).fix("it must match the whole of database.schema.table"))
            }
            Self::Mapped(rules, place) if found.is_empty() => {
                let message =
                    format!("the selection rules find no table: {}", names::list(&rules.fruitless(found)));
                let fix = "names in rules are case-sensitive, a view needs a \"table-type\" and a full load, and the user must see the tables";
                Err(Error::new("unknown-name", message).at(place).fix(fix))
            }
            Self::Mapped(rules, _) => Ok(rules
                .fruitless(found)
                .into_iter()
                .map(|it| format!("the selection rule for {it} finds no table"))
                .collect()),
            _ => Ok(Vec::new()),
        }
    }

    /// Whether it has that table. A name without a database is in `default`.
    pub fn includes(&self, path: &[String; 3], default: &str) -> bool {
        let table = &path.join(".");
        match self {
            Self::Pattern(pattern, _) => pattern.is_match(table),
            Self::Mapped(rules, _) => names::same(&path[0], default) && rules.selects(path, false),
            Self::Named(all) => all.iter().any(|name| match name.len() {
                3 => names::same(&name.join("."), table),
                _ => names::same(&format!("{default}.{}", name.join(".")), table),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_brackets_keep_separators_in_a_name() {
        assert_eq!(
            split_outside_quotes(r#"a.[b,]]c], "d,""e", f[1"#, ','),
            ["a.[b,]]c]", r#""d,""e""#, "f[1"]
        );
        assert_eq!(parse_name(r#"[a.b]."c""d".[e]]f]"#, "dbo").unwrap(), ["a.b", "c\"d", "e]f"]);
        assert_eq!(parse_name("orders", "dbo").unwrap(), ["dbo", "orders"]);
        assert!(parse_name("a..b", "dbo").is_err());
    }
}
