//! The options of a Postgres source and of the flows that read it.

use std::path::PathBuf;
use std::time::Duration;

use weir_core::source::{Binding, Declaration};
use weir_core::{Error, Options, Place, Result, expand_environment};
use weir_database::{Choice, POLL};

use crate::wire::{Address, Connection};

pub const MAX_ROW: &str = "source.maxRowBytes";
pub const PUBLICATION: &str = "source.publication";

pub struct Config {
    source: Options,
    place: Place,
    project: PathBuf,
    pub choice: Choice,
    pub poll: Option<Duration>,
    most_row_bytes: Option<u64>,
    /// Of the slot, and of the publication if Weir makes it.
    pub own_name: String,
    /// A publication of this name that someone else has made is used.
    pub offered_publication: String,
    pub publication_is_required: bool,
    pub flow: String,
    pub rebuild_advice: String,
}

pub fn validate(declaration: &Declaration) -> Result<()> {
    let (options, place) = (&declaration.options, &declaration.name.place);
    options.allow_only(&["url", "user", "password"])?;
    options.expect("url", "postgres://user:password@host:5432/database", place)?;
    if declaration.columns.is_some() {
        return Err(Error::new("bad-option", "a Postgres source takes its columns from the database")
            .at(place)
            .fix("remove the column list"));
    }
    match options.find("url").map(|url| &url.value).filter(|url| !url.contains("${")) {
        Some(url) => Address::parse(url, Some("user".into()), None, "".as_ref())
            .map(drop)
            .map_err(|error| error.at(&url.place)),
        None => Ok(()),
    }
}

impl Config {
    pub fn new(declaration: &Declaration, binding: &Binding) -> Result<Self> {
        let options = &binding.options;
        let choice = Choice::new(binding, &[PUBLICATION, MAX_ROW], "public")?;
        if let Some(earliest) = &choice.earliest {
            let error = Error::new(
                "bad-option",
                "Postgres keeps no changes from before a flow starts, so it has no 'earliest'",
            );
            return Err(error.at(&earliest.place).fix("use 'latest', or let the flow copy the tables"));
        }
        choice.refuse_without_changes(options, &[PUBLICATION])?;
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        let stem = format!("weir_{}", binding.flow.chars().take(40).map(plain).collect::<String>());
        let publication = options.text(PUBLICATION)?;
        Ok(Self {
            source: declaration.options.clone(),
            place: declaration.name.place.clone(),
            project: binding.project.to_owned(),
            choice,
            poll: options.number(POLL, 0..=5000)?.map(Duration::from_millis),
            most_row_bytes: options.number(MAX_ROW, 1 << 20..=1 << 30)?,
            own_name: format!("{stem}_{}", binding.flow_id.chars().take(8).collect::<String>()),
            publication_is_required: publication.is_some(),
            offered_publication: publication.map_or(stem, |name| name.value),
            flow: binding.flow.value.clone(),
            rebuild_advice: binding.rebuild_advice.clone(),
        })
    }

    /// For queries beside a copy. One that queues behind a statement that waits for the copy's locks
    /// would stop the flow, and so the copy, for ever; Postgres cannot see that circle.
    pub fn connect_impatiently(&self) -> Result<Connection> {
        let mut connection = Connection::open(&self.address()?, false)?;
        connection.query("SET lock_timeout = '5s'").map(|_| connection)
    }

    /// Reads the environment, so a flow can be checked in part where the variables are not set.
    pub fn address(&self) -> Result<Address> {
        let url = self
            .source
            .find("url")
            .ok_or_else(|| Error::new("missing-option", "the option 'url' is required").at(&self.place))?;
        let text = |key| self.source.text(key).map(|text| text.map(|text| text.value));
        let (user, password) = (text("user")?, text("password")?);
        expand_environment(&url.value)
            .and_then(|url| Address::parse(&url, user, password, &self.project))
            .map(|it| Address {
                most_bytes: self.most_row_bytes.map_or(it.most_bytes, |most| most as usize),
                ..it
            })
            .map_err(|error| error.at(&url.value.place))
    }
}
