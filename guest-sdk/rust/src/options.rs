//! The options that a user gave the plugin in SQL.

use std::fmt::Display;
use std::str::FromStr;

use crate::Result;

/// Holds only options that the plugin lists in its `OPTIONS`.
pub struct Options(Vec<(String, String)>);

impl Options {
    pub(crate) fn new(given: Vec<(String, String)>, declared: &[&str]) -> Result<Self> {
        let known: Vec<_> = declared.iter().map(|option| name_and_help(option).0).collect();
        match given.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Self(given)),
            Some((name, _)) if known.is_empty() => {
                Err(format!("unknown option '{name}'; the plugin has no options").into())
            }
            Some((name, _)) => {
                Err(format!("unknown option '{name}'; the options are: {}", known.join(", ")).into())
            }
        }
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.optional(name).ok_or_else(|| format!("the option '{name}' is required").into())
    }

    /// A required option as a number, a boolean or anything else that parses.
    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.required(name)?.trim().parse().map_err(|error| format!("option '{name}': {error}").into())
    }

    pub fn parse_optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.optional(name).map(|_| self.parse(name)).transpose()
    }

    /// A required option as one or more items between commas, trimmed.
    pub fn list(&self, name: &str) -> Result<Vec<&str>> {
        let items: Vec<_> = self.required(name)?.split(',').map(str::trim).collect();
        if items.contains(&"") {
            return Err(
                format!("option '{name}': expected items separated by commas, found an empty one").into()
            );
        }
        Ok(items)
    }

    pub fn list_optional(&self, name: &str) -> Result<Option<Vec<&str>>> {
        self.optional(name).map(|_| self.list(name)).transpose()
    }
}

/// Splits an entry of `OPTIONS`.
pub(crate) fn name_and_help(option: &str) -> (&str, &str) {
    option.split_once(": ").unwrap_or((option, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(name: &str, value: &str) -> Result<Options> {
        Options::new(vec![(name.into(), value.into())], &["max: At most: this many.", "columns"])
    }

    #[test]
    fn an_unknown_option_is_named() {
        let error = options("mxa", "1").err().unwrap();
        assert_eq!(error.to_string(), "unknown option 'mxa'; the options are: max, columns");
    }

    #[test]
    fn values_parse_or_name_their_option() {
        assert_eq!(options("max", " 7").unwrap().parse::<u8>("max").unwrap(), 7);
        let bad = options("max", "many").unwrap();
        assert!(bad.parse_optional::<u8>("max").unwrap_err().to_string().starts_with("option 'max': "));
        assert_eq!(bad.parse_optional::<u8>("columns").unwrap(), None);
        assert_eq!(bad.required("columns").unwrap_err().to_string(), "the option 'columns' is required");
    }

    #[test]
    fn a_list_is_trimmed_and_has_no_empty_item() {
        assert_eq!(options("columns", "a, b c ,d").unwrap().list("columns").unwrap(), ["a", "b c", "d"]);
        assert!(options("columns", "a,,b").unwrap().list("columns").is_err());
        assert!(options("columns", " ").unwrap().list_optional("columns").is_err());
    }
}
