//! Connection URLs. No message here quotes one, because it may hold a password.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use weir_core::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct Address {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: SslMode,
    pub root_certificate: Option<PathBuf>,
    pub application: String,
    pub connect_timeout: Duration,
    /// The largest message that is taken.
    pub most_bytes: usize,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Postgres at {}:{}", self.host, self.port)
    }
}

fn invalid(why: impl fmt::Display) -> Error {
    Error::new("bad-option", format!("the 'url' is not usable: {why}")).fix(
        "write postgres://user:password@host:5432/database?sslmode=…, \
         with @ : / ? # % in a password percent-encoded",
    )
}

impl Address {
    /// `user` and `password` override the URL's. A relative certificate is in `project`.
    pub fn parse(text: &str, user: Option<String>, password: Option<String>, project: &Path) -> Result<Self> {
        weir_database::check_url_length(text)?;
        let url = url::Url::parse(text.trim().trim_start_matches("jdbc:")).map_err(invalid)?;
        if !["postgres", "postgresql"].contains(&url.scheme()) {
            return Err(invalid("it does not start with postgres://"));
        }
        if url.fragment().is_some()
            || url.path().contains('@')
            || (url.username().is_empty()
                && url.query().is_some_and(|it| it.contains('@') && !it.contains('=')))
        {
            return Err(invalid("it has a stray # or @"));
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut address = Self {
            host: decode(url.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: url.port().unwrap_or(5432),
            user: decode(url.username()),
            password: url.password().map(decode),
            database: decode(url.path().trim_start_matches('/')),
            ssl_mode: SslMode::Prefer,
            root_certificate: None,
            application: "weir".into(),
            connect_timeout: Duration::from_secs(10),
            most_bytes: 128 << 20,
        };
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| invalid("a parameter has no value"))?;
            address.set(name, decode(value), project)?;
        }
        address.user = user.unwrap_or(address.user);
        address.password = password.or(address.password);
        if address.user.is_empty() {
            return Err(invalid("it names no user"));
        }
        if address.database.is_empty() {
            address.database.clone_from(&address.user);
        }
        Ok(address)
    }

    fn set(&mut self, name: &str, value: String, project: &Path) -> Result<()> {
        const MODES: [(&str, SslMode); 6] = [
            ("disable", SslMode::Disable),
            ("allow", SslMode::Prefer),
            ("prefer", SslMode::Prefer),
            ("require", SslMode::Require),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
        ];
        let number = || {
            value
                .parse::<u16>()
                .ok()
                .filter(|&number| number > 0)
                .ok_or_else(|| invalid(format!("{name} is not a positive number")))
        };
        match name {
            "host" => self.host = value,
            "port" => self.port = number()?,
            "user" => self.user = value,
            "password" => self.password = Some(value),
            "dbname" => self.database = value,
            // JDBC's own spellings, and what only tunes its driver.
            "ssl" if value != "false" && self.ssl_mode == SslMode::Prefer => {
                self.ssl_mode = SslMode::VerifyFull
            }
            "sslfactory" if value.ends_with(".NonValidatingFactory") => self.ssl_mode = SslMode::Require,
            "ssl"
            | "currentSchema"
            | "tcpKeepAlive"
            | "socketTimeout"
            | "prepareThreshold"
            | "reWriteBatchedInserts"
            | "stringtype"
            | "defaultRowFetchSize" => {}
            "application_name" | "ApplicationName" => self.application = value,
            "connect_timeout" | "connectTimeout" | "loginTimeout" => {
                // Zero is no limit.
                self.connect_timeout =
                    Duration::from_secs(if value == "0" { u16::MAX } else { number()? }.into())
            }
            "sslrootcert" if value == "system" => self.ssl_mode = SslMode::VerifyFull,
            "sslrootcert" => self.root_certificate = Some(project.join(value)),
            "sslmode" => {
                let known = MODES.iter().find(|(name, _)| *name == value);
                self.ssl_mode =
                    known.ok_or_else(|| Error::unknown("sslmode", &value, MODES.map(|(name, _)| name)))?.1;
            }
            _ => {
                let known = [
                    "sslmode",
                    "sslrootcert",
                    "host",
                    "port",
                    "user",
                    "password",
                    "dbname",
                    "application_name",
                    "connect_timeout",
                ];
                return Err(Error::unknown("parameter of the 'url'", name, known));
            }
        }
        Ok(())
    }
}
