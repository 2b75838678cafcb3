//! A connection's settings, for `SET`, `RESET` and `SHOW`.

use std::collections::HashMap;
use std::time::Duration;

use weir_core::{Error, Result};

pub const SERVER_VERSION: &str = "16.0";
const TIMEOUT: &str = "statement_timeout";
const APPLICATION: &str = "application_name";

/// What Weir does anyway: each setting's name, its value, and the other spellings that ask for no more.
const FIXED: [(&str, &str, &[&str]); 17] = [
    ("server_version", SERVER_VERSION, &[]),
    ("server_encoding", "UTF8", &[]),
    ("client_encoding", "UTF8", &["utf-8", "unicode"]),
    ("DateStyle", "ISO, MDY", &["iso", "iso mdy", "iso ymd", "iso, ymd"]),
    ("IntervalStyle", "postgres", &[]),
    ("TimeZone", "UTC", &["etc/utc", "gmt", "0", "+00:00"]),
    ("integer_datetimes", "on", &[]),
    ("standard_conforming_strings", "on", &["true"]),
    ("server_version_num", "160000", &[]),
    ("bytea_output", "hex", &[]),
    ("extra_float_digits", "1", &["2", "3"]),
    ("search_path", "public", &[]),
    ("transaction_isolation", "read committed", &[]),
    ("default_transaction_isolation", "read committed", &[]),
    ("client_min_messages", "notice", &[]),
    ("max_identifier_length", "250", &[]),
    ("jit", "off", &["false"]),
];
/// So many of them are told at the login.
const TOLD: usize = 8;

pub fn told() -> HashMap<String, String> {
    FIXED[..TOLD].iter().map(|(name, value, _)| ((*name).into(), (*value).into())).collect()
}

pub fn fixed(name: &str) -> Option<&'static str> {
    FIXED.iter().find(|it| it.0.eq_ignore_ascii_case(name)).map(|it| it.1)
}

/// The setting that these words of a statement start with, and how many they are.
pub fn named(words: &[String]) -> Option<(&'static str, usize)> {
    let starts = |phrase: &str| {
        let parts: Vec<&str> = phrase.split(' ').collect();
        words
            .get(..parts.len())?
            .iter()
            .zip(&parts)
            .all(|(word, part)| word.eq_ignore_ascii_case(part))
            .then_some(parts.len())
    };
    let phrases = [
        ("time zone", "TimeZone"),
        ("names", "client_encoding"),
        ("transaction isolation level", "transaction_isolation"),
    ];
    let names = FIXED.iter().map(|it| it.0).chain([TIMEOUT, APPLICATION]).map(|name| (name, name));
    phrases.into_iter().chain(names).find_map(|(phrase, name)| Some((name, starts(phrase)?)))
}

#[derive(Clone, Default)]
pub struct Settings {
    pub timeout: Option<Duration>,
    application: String,
}

impl Settings {
    /// Drivers send much at the login that they go on to learn from the server, so what cannot be had is passed over.
    pub fn at_login(parameters: &HashMap<String, String>) -> Self {
        let options = parameters.get("options").into_iter().flat_map(|text| text.split_whitespace());
        let options = options
            .filter_map(|option| option.trim_start_matches("-c").trim_start_matches('-').split_once('='));
        let mut settings = Self::default();
        for (name, value) in
            parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(options)
        {
            let _ = named(&[name.to_owned()]).map(|(name, _)| settings.set(name, value));
        }
        settings
    }

    /// `name` is one that [`named`] gave.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let refuse = |fix: String| Error::new("bad-option", format!("{name} cannot be '{value}'")).fix(fix);
        match FIXED.iter().find(|it| it.0 == name) {
            Some((_, only, others))
                if !others.iter().chain([only]).any(|it| it.eq_ignore_ascii_case(value)) =>
            {
                return Err(refuse(format!("in Weir it is always '{only}'")));
            }
            Some(_) => {}
            None if name == APPLICATION => self.application = value.into(),
            None => {
                let timeout =
                    value.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(value));
                self.timeout =
                    Some(timeout.map_err(|_| refuse("give milliseconds, or a time such as '30s'".into()))?)
                        .filter(|it| !it.is_zero());
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> String {
        match name {
            APPLICATION => self.application.clone(),
            TIMEOUT => self.timeout.map_or("0".into(), |timeout| format!("{}ms", timeout.as_millis())),
            _ => fixed(name).unwrap_or_default().into(),
        }
    }
}
