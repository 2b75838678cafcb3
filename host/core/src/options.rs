//! `WITH` options: looked up without regard to case, typed on demand, `${NAME}` expanded at use.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{Error, Located, Place, Result, names};

#[derive(Debug, Clone)]
pub struct Setting {
    pub key: Located,
    pub value: Located,
}

#[derive(Debug, Clone, Default)]
pub struct Options(pub Vec<Setting>);

impl Options {
    pub fn find(&self, key: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.key.eq_ignore_ascii_case(key))
    }

    /// The options whose keys pass `wanted`, which sees them in lower case.
    pub fn filter(&self, wanted: impl Fn(&str) -> bool) -> Self {
        Self(self.0.iter().filter(|setting| wanted(&setting.key.to_lowercase())).cloned().collect())
    }

    /// An error for each key that is not among `known`.
    pub fn unknown(&self, known: &[&str]) -> impl Iterator<Item = Error> {
        let keys = self.0.iter().map(|setting| &setting.key);
        keys.filter(|key| !known.iter().any(|name| names::same(name, key)))
            .map(move |key| Error::unknown("option", key, known).at(&key.place))
    }

    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        self.unknown(known).next().map_or(Ok(()), Err)
    }

    pub fn text(&self, key: &str) -> Result<Option<Located>> {
        let Some(Setting { value, .. }) = self.find(key) else { return Ok(None) };
        let expanded = expand_environment(value).map_err(|error| error.at(&value.place))?;
        Ok(Some(Located { value: expanded, place: value.place.clone() }))
    }

    /// Fails unless the option is there. `owner` is the place of the statement that needs it.
    pub fn expect(&self, key: &str, example: &str, owner: &Place) -> Result<()> {
        if self.find(key).is_some() {
            return Ok(());
        }
        let error = Error::new("missing-option", format!("the option '{key}' is required"));
        Err(error.at(owner).fix(format!("add it, as in WITH '{key}' = '{example}'")))
    }

    pub fn required(&self, key: &str, example: &str, owner: &Place) -> Result<Located> {
        self.expect(key, example, owner)?;
        self.text(key)?.ok_or_else(|| Error::bug("a required option vanished"))
    }

    /// The option as `parse` reads it; `expected` describes what that accepts.
    pub fn parsed<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        parse(&text).map(Some).ok_or_else(|| {
            let error = Error::new("bad-option", format!("'{key}' cannot be '{}'", text.value));
            error.at(&text.place).fix(format!("give {expected}"))
        })
    }

    pub fn number(&self, key: &str, range: RangeInclusive<u64>) -> Result<Option<u64>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.parsed(key, &expected, |text| text.trim().parse().ok().filter(|number| range.contains(number)))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, "'true' or 'false'", |text| text.trim().to_lowercase().parse().ok())
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>> {
        const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
        self.parsed(key, "a length of time, such as '7 days' or '90 seconds'", |text| {
            humantime::parse_duration(text.trim()).ok().filter(|duration| *duration <= CENTURY)
        })
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.text(key)?.map(|text| text.choose(&format!("value of '{key}'"), choices)).transpose()
    }
}

impl Located {
    /// The choice that this text names, in any case.
    pub fn choose<T: Copy>(&self, what: &str, choices: &[(&str, T)]) -> Result<T> {
        let found = choices.iter().find(|(name, _)| names::same(name, self));
        let unknown = || Error::unknown(what, self, choices.iter().map(|(name, _)| name)).at(&self.place);
        found.map(|(_, choice)| *choice).ok_or_else(unknown)
    }
}

/// A size such as `256MB` or `1.5 GiB`. Both spellings count in powers of two.
pub fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(unit);
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    let bytes = number.trim().parse::<f64>().ok()? * (1u64 << (10 * power)) as f64;
    (0.0..1e18).contains(&bytes).then_some(bytes as u64)
}

pub fn unset_variable(name: &str) -> Error {
    Error::new("environment", format!("the environment variable {name} is not set"))
        .fix(format!("export {name}=… before starting Weir"))
}

/// The value of an option that is to be `text` and nothing else.
pub fn verbatim(text: &str) -> String {
    text.replace("${", "${$}{")
}

/// Replaces each `${NAME}` with that environment variable, and `${$}` with `$`.
pub fn expand_environment(text: &str) -> Result<String> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        let Some((name, tail)) = after.split_once('}') else { break };
        let value =
            if name == "$" { name.into() } else { std::env::var(name).map_err(|_| unset_variable(name))? };
        expanded.extend([before, &value]);
        rest = tail;
    }
    Ok(expanded + rest)
}
