//! The options of a Kafka source and of the flows that read it.

use std::path::{Path, PathBuf};

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;
use weir_core::source::{Binding, Declaration};
use weir_core::{Error, Located, Options, Result, Setting, names};
use weir_records::Hints;

use crate::avro::registry;
use crate::messages::HIDDEN;

const SERVERS: &str = "bootstrap.servers";
const TOPIC: &str = "kafka.topic.name";
const FORMAT: &str = "kafka.format";
const START: &str = "kafka.startingOffsets";
const SUBJECT: &str = "kafka.topic.schema.name";
const GROUP: &str = "kafka.group.id";
const POLL: &str = "source.pollIntervalMs";

const OF_DEBEZIUM: [&str; 2] = ["kafka.decimals", "kafka.timestampUnit"];
/// On a source, each is the default for its flows, by either name. A view's source needs its topic.
const OF_FLOWS: [(&str, &str); 6] = [
    (TOPIC, "topic"),
    (FORMAT, "format"),
    (START, START),
    (SUBJECT, SUBJECT),
    (OF_DEBEZIUM[0], "decimals"),
    (OF_DEBEZIUM[1], "timestampUnit"),
];

fn flow_option(key: &str) -> Option<&'static str> {
    OF_FLOWS.iter().find(|(own, short)| names::same(own, key) || names::same(short, key)).map(|(own, _)| *own)
}

/// What Weir's promises rest on.
const FIXED: [(&str, &str); 6] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
];
/// They would have the client run other programs' code.
const REFUSED: [&str; 4] =
    ["plugin.library.paths", "sasl.kerberos.kinit.cmd", "ssl.engine.location", "ssl.providers"];
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "weir"),
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.queue.backoff.ms", "10"),
    // A broker answers as soon as it has a message, so this only sets what idling costs.
    ("fetch.wait.max.ms", "1000"),
    ("socket.keepalive.enable", "true"),
    ("enable.metrics.push", "false"),
];
/// To suggest in place of an unknown one.
const COMMON: [&str; 12] = [
    SERVERS,
    "security.protocol",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "group.id",
    "client.id",
    "client.rack",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Debezium,
    Avro,
}

pub struct Config {
    pub source: Declaration,
    pub project: PathBuf,
    pub flow: String,
    pub topic: Located,
    pub format: Format,
    pub latest: bool,
    /// The source or the flow names the record key.
    pub has_key: bool,
    pub subject: Option<Located>,
    pub hints: Hints,
    rebuild_advice: String,
    group: Option<Located>,
    pub fetch_wait: Option<u64>,
}

pub fn validate(declaration: &Declaration) -> Result<()> {
    let (options, place) = (&declaration.options, &declaration.name.place);
    client_options(options, Path::new(""), false)?;
    options.expect(SERVERS, "localhost:9092", place)?;
    registry::validate(options, place)?;
    let declared = declaration.columns.iter().flat_map(|schema| schema.fields());
    match declared.map(|field| field.name()).find(|name| HIDDEN.iter().any(|own| names::same(own, name))) {
        Some(name) => {
            Err(Error::new("column-name", format!("a Kafka source always has the column `{name}`"))
                .at(place)
                .fix("remove it from the list"))
        }
        None => Ok(()),
    }
}

/// Without `expand`, values from the environment are left out.
fn client_options(options: &Options, project: &Path, expand: bool) -> Result<ClientConfig> {
    let mut client = ClientConfig::new();
    DEFAULTS.iter().chain(&FIXED).for_each(|(key, value)| _ = client.set(*key, *value));
    // An OpenSSL that is linked in knows only where the system that built it keeps its roots.
    if ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|name| std::env::var_os(name).is_none()) {
        client.set("ssl.ca.location", "probe");
    }
    for Setting { key, value } in
        &options.filter(|key| !registry::is_option(key) && flow_option(key).is_none()).0
    {
        let name = key.to_lowercase();
        let bare = name.trim_start_matches("topic.");
        let fixed = FIXED.iter().find(|(own, _)| *own == bare);
        if REFUSED.contains(&bare) || fixed.is_some_and(|(_, own)| !value.eq_ignore_ascii_case(own)) {
            let error = Error::new("bad-option", format!("'{}' cannot be set", key.value)).at(&key.place);
            return Err(error.fix(match bare {
                "auto.offset.reset" => format!("say where a flow starts with its '{START}'"),
                _ => "remove it; Weir keeps its own offsets, and loads no other code".into(),
            }));
        }
        let unexpanded = !expand && value.contains("${");
        let mut text = if unexpanded { String::new() } else { options.required(key, "", &key.place)?.value };
        if name.starts_with("sasl.mechanism") && !unexpanded {
            let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|it| (it, it));
            text = options.choice(key, &mechanisms)?.unwrap_or_default().into();
        }
        if name.ends_with(".location") && !["", "probe"].contains(&&*text) {
            text = project.join(text).to_string_lossy().into_owned();
        }
        match ClientConfig::new().set(&name, &text).create_native_config() {
            Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
                return Err(unknown(key));
            }
            Err(error) if !unexpanded => {
                let why =
                    if let KafkaError::ClientConfig(_, why, ..) = error { why } else { error.to_string() };
                return Err(Error::new("bad-option", format!("'{}': {why}", key.value)).at(&value.place));
            }
            _ => drop(client.set(name, text)),
        }
    }
    Ok(client)
}

fn unknown(key: &Located) -> Error {
    let error = Error::unknown("option", key, COMMON.iter().chain(&registry::OPTIONS)).at(&key.place);
    match &*key.to_lowercase() {
        "sasl.jaas.config" => error.fix("give 'sasl.username' and 'sasl.password'"),
        "ssl.truststore.location" => error.fix("give a PEM file as 'ssl.ca.location'"),
        name if name.starts_with("kafka.") => error.fix("it belongs to the flow"),
        _ => error,
    }
}

impl Config {
    pub fn new(declaration: &Declaration, binding: &Binding) -> Result<Self> {
        let default = |setting: &Setting| {
            let key = Located { value: flow_option(&setting.key)?.into(), ..setting.key.clone() };
            Some(Setting { key, value: setting.value.clone() })
        };
        let defaults = declaration.options.0.iter().filter_map(default);
        let options = &Options(binding.options.0.iter().cloned().chain(defaults).collect());
        let known = [TOPIC, FORMAT, START, SUBJECT, GROUP, POLL, "source.maxRowsPerSecond"];
        options.allow_only(&[&known[..], &OF_DEBEZIUM].concat())?;
        let has_registry = declaration.options.find(registry::URL).is_some();
        let formats = [("json", Format::Json), ("debezium-json", Format::Debezium), ("avro", Format::Avro)];
        let usual = if has_registry || options.find(SUBJECT).is_some() { Format::Avro } else { Format::Json };
        let format = options.choice(FORMAT, &formats)?.unwrap_or(usual);
        if format == Format::Avro && !has_registry {
            let error = Error::new("missing-option", "Avro needs a schema registry").at(binding.place);
            return Err(error.fix(format!("give the source a '{}'", registry::URL)));
        }
        let only =
            OF_DEBEZIUM.map(|key| (key, Format::Debezium)).into_iter().chain([(SUBJECT, Format::Avro)]);
        if let Some(setting) = only.filter(|it| it.1 != format).find_map(|(key, _)| options.find(key)) {
            let error =
                Error::new("bad-option", format!("'{}' is for another '{FORMAT}'", setting.key.value));
            return Err(error.at(&setting.key.place));
        }
        let topic = options.required(TOPIC, "orders", binding.place)?;
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if !(1..250).contains(&topic.len()) || !topic.chars().all(is_legal) {
            let error = Error::new("bad-option", format!("'{TOPIC}' cannot be '{}'", topic.value));
            return Err(error.at(&topic.place).fix("name one topic, in letters, digits, `.`, `_` and `-`"));
        }
        Ok(Self {
            source: declaration.clone(),
            project: binding.project.to_owned(),
            flow: binding.flow.value.clone(),
            topic,
            format,
            latest: options.choice(START, &[("earliest", false), ("latest", true)])?.unwrap_or(false),
            has_key: !(declaration.key.is_empty() && binding.record_key.is_empty()),
            subject: options.text(SUBJECT)?,
            hints: Hints::parse(options, "kafka.")?,
            rebuild_advice: binding.rebuild_advice.clone(),
            group: options.text(GROUP)?,
            fetch_wait: options.number(POLL, 0..=5000)?,
        })
    }

    /// Reads the environment, so a flow can be checked in part where the variables are not set.
    pub fn client(&self) -> Result<ClientConfig> {
        let mut client = client_options(&self.source.options, &self.project, true)?;
        let group = self.group.as_ref().map(|it| it.as_str()).or(client.get("group.id"));
        client.set("group.id", group.map_or_else(|| format!("weir-{}", self.flow), str::to_owned));
        self.fetch_wait.iter().for_each(|wait| _ = client.set("fetch.wait.max.ms", wait.to_string()));
        Ok(client)
    }

    pub fn lost(&self, why: impl std::fmt::Display) -> Error {
        Error::new("offset-lost", format!("messages of `{}` are lost to this flow: {why}", self.topic.value))
            .fix(&self.rebuild_advice)
    }
}
