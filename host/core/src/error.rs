//! The one error type: a stable code, a class, the place and what to do.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::{names, packet};

const LONGEST_MESSAGE: usize = 4000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// May pass by itself: a lost connection, a full disk.
    Retry,
    /// Needs a person.
    Person,
    Bug,
}

/// A spot in a definition's text. Lines and columns count from 1.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: Arc<str>,
    pub line: u64,
    pub column: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// Something that a user wrote, and where.
#[derive(Debug, Clone)]
pub struct Located<T = String> {
    pub value: T,
    pub place: Place,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Details {
    #[serde(deserialize_with = "packet::word")]
    pub code: packet::Word,
    pub class: Class,
    pub message: String,
    pub place: Option<Place>,
    pub fix: Option<String>,
    /// The one source table that it concerns, so that a flow's others may go on.
    pub table: Option<Arc<str>>,
    /// It is no reason to refuse a definition, and a table that has not started waits until it is mended.
    pub can_wait: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error(Box<Details>);

impl Error {
    fn of(class: Class, code: &'static str, mut message: String) -> Self {
        // A message may quote an input of any size.
        if message.len() > LONGEST_MESSAGE {
            let start = message.floor_char_boundary(LONGEST_MESSAGE / 2);
            message
                .replace_range(start..message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 4), " … ");
        }
        Self(Box::new(Details { code, class, message, place: None, fix: None, table: None, can_wait: false }))
    }

    /// An error that needs a person.
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self::of(Class::Person, code, message.into())
    }

    pub fn retry(code: &'static str, message: impl Into<String>) -> Self {
        Self::of(Class::Retry, code, message.into())
    }

    pub fn bug(message: impl Into<String>) -> Self {
        Self::of(Class::Bug, "internal", message.into()).fix("this is a bug in Weir; please report it")
    }

    /// `name` is no known `what`; the fix offers the nearest of `known`.
    pub fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        let mut seen = std::collections::HashSet::new();
        let known = known.into_iter().map(|name| name.as_ref().to_owned());
        let known: Vec<String> = known.filter(|name| seen.insert(name.clone())).collect();
        let error = Self::new("unknown-name", format!("unknown {what} `{name}`"));
        match names::nearest(name, &known) {
            Some(nearest) => error.fix(format!("did you mean `{nearest}`?")),
            None if known.is_empty() => error,
            None => error.fix(format!("choose one of: {}", names::list(&known))),
        }
    }

    /// Sets the place, unless a more exact one is set.
    pub fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    pub fn of_table(mut self, table: impl Into<Arc<str>>) -> Self {
        self.0.table = Some(table.into());
        self
    }

    pub fn waiting(mut self) -> Self {
        self.0.can_wait = true;
        self
    }

    /// Says what the error happened in, such as a flow or a file.
    pub fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    /// How long to wait after the `failures`-th failure in a row. `None` means give up, which a
    /// `patient` caller never does: a person may mend the cause while it waits.
    pub fn retry_after(&self, failures: u32, patient: bool) -> Option<Duration> {
        let backoff = |first_ms: u64| Duration::from_millis((first_ms << failures.min(8)).min(60_000));
        match self.class {
            Class::Retry if patient || failures < 3 => Some(backoff(100)),
            Class::Person | Class::Bug if patient => Some(backoff(2_500)),
            _ => None,
        }
    }
}

impl Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(f, "{place}: ")?;
        }
        write!(f, "{} [{}]", self.message, self.code)?;
        match &self.fix {
            Some(fix) => write!(f, "\n  fix: {}", fix.replace('\n', "\n       ")),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::bug(error.to_string())
    }
}

pub trait ResultExt<T> {
    /// Turns a foreign error into one worth retrying.
    fn or_retry(self, code: &'static str, doing: impl FnOnce() -> String) -> Result<T>;
    /// Turns a foreign error into one that needs a person.
    fn or_fail(self, code: &'static str, doing: impl FnOnce() -> String) -> Result<T>;
    fn or_bug(self) -> Result<T>;
}

impl<T, E: fmt::Display> ResultExt<T> for Result<T, E> {
    fn or_retry(self, code: &'static str, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| Error::retry(code, format!("{}: {error}", doing())))
    }

    fn or_fail(self, code: &'static str, doing: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| Error::new(code, format!("{}: {error}", doing())))
    }

    fn or_bug(self) -> Result<T> {
        self.map_err(|error| Error::bug(error.to_string()))
    }
}
