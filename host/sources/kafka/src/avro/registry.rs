//! A Confluent schema registry.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use url::Url;
use weir_core::{Error, Located, Options, Place, Result, ResultExt};

use super::schema::{Parser, Type};
use crate::config::Config;

pub const URL: &str = "schema.registry.url";
const LOGIN: &str = "schema.registry.basic.auth.user.info";
const TOKEN: &str = "schema.registry.bearer.auth.token";
const ROOTS: &str = "schema.registry.ssl.ca.location";
pub const OPTIONS: [&str; 4] = [URL, LOGIN, TOKEN, ROOTS];

const TIMEOUT: Duration = Duration::from_secs(10);
const MOST_REFERENCES: usize = 200;

pub struct Registry {
    agent: ureq::Agent,
    /// Without a user and password.
    base: String,
    authorization: Option<String>,
    subject: Located,
    /// The flow named it, so it must exist.
    is_named: bool,
}

pub fn is_option(key: &str) -> bool {
    OPTIONS.contains(&key)
}

fn parse_url(text: &Located) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.ok_or_else(|| {
        Error::new("bad-option", format!("'{URL}' is not an http:// or https:// URL")).at(&text.place)
    })
}

pub fn validate(options: &Options, place: &Place) -> Result<()> {
    if OPTIONS.iter().any(|key| options.find(key).is_some()) {
        options.expect(URL, "https://registry:8081", place)?;
    }
    if let Some(token) = options.find(TOKEN).filter(|_| options.find(LOGIN).is_some()) {
        let error = Error::new("bad-option", format!("'{TOKEN}' and '{LOGIN}' exclude each other"));
        return Err(error.at(&token.key.place));
    }
    options
        .find(URL)
        .filter(|url| !url.value.contains("${"))
        .map_or(Ok(()), |url| parse_url(&url.value).map(drop))
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Registry {
    pub fn new(config: &Config) -> Result<Self> {
        let options = &config.source.options;
        let mut url =
            parse_url(&options.required(URL, "https://registry:8081", &config.source.name.place)?)?;
        let in_url = url.password().map(|password| format!("{}:{password}", url.username()));
        let in_url = in_url.map(|login| percent_decode_str(&login).decode_utf8_lossy().into_owned());
        let _ = (url.set_username(""), url.set_password(None));
        let basic = options
            .text(LOGIN)?
            .map(|it| it.value)
            .or(in_url)
            .map(|it| format!("Basic {}", STANDARD.encode(it)));
        let roots = match options.text(ROOTS)? {
            _ if url.scheme() == "http" => Vec::new(),
            None => weir_database::tls::system_roots()
                .iter()
                .map(|it| Certificate::from_der(it).to_owned())
                .collect(),
            Some(file) => {
                let pem = std::fs::read(config.project.join(&file.value))
                    .or_fail("tls", || format!("cannot read {}", file.value))
                    .map_err(|error| error.at(&file.place))?;
                let certificate =
                    |item| if let Ok(PemItem::Certificate(it)) = item { Some(it) } else { None };
                ureq::tls::parse_pem(&pem).filter_map(certificate).collect()
            }
        };
        let settings = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&roots)).build())
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .max_redirects(0);
        let usual =
            Located { value: format!("{}-value", config.topic.value), place: config.topic.place.clone() };
        Ok(Self {
            agent: settings.build().new_agent(),
            base: url.as_str().trim_end_matches('/').to_owned(),
            authorization: options.text(TOKEN)?.map(|token| format!("Bearer {}", token.value)).or(basic),
            is_named: config.subject.is_some(),
            subject: config.subject.clone().unwrap_or(usual),
        })
    }

    /// `None` if the registry itself says that there is no such subject, version or schema.
    fn get(&self, path: &str) -> Result<Option<Value>> {
        let doing = || format!("cannot ask the schema registry at {}", self.base);
        let request = self.agent.get(format!("{}/{path}", self.base));
        let request = self.authorization.iter().fold(request, |it, value| it.header("Authorization", value));
        let mut response = request.call().or_retry("registry", doing)?;
        let body = response.body_mut().read_to_vec().or_retry("registry", doing)?;
        let (status, answer) =
            (response.status().as_u16(), serde_json::from_slice(&body).unwrap_or(Value::Null));
        let message = format!("{}: its answer, with the status {status}, has no schema", doing());
        match (status, answer["error_code"].as_u64()) {
            (200, _) if answer["schema"].is_string() => Ok(Some(answer)),
            (404, Some(40401..=40403)) => Ok(None),
            (401 | 403, _) => {
                Err(Error::new("registry", message).fix(format!("check '{LOGIN}' or '{TOKEN}'")))
            }
            _ => {
                Err(Error::retry("registry", message)
                    .fix(format!("check '{URL}', and that the registry is up")))
            }
        }
    }

    /// Such as `:.prod-us:`, or empty.
    fn context(&self) -> &str {
        self.subject
            .strip_prefix(":.")
            .and_then(|rest| rest.find(':'))
            .map_or("", |end| &self.subject[..end + 3])
    }

    /// The id of the subject's newest schema.
    pub fn latest(&self) -> Result<Option<u32>> {
        let found = self.get(&format!("subjects/{}/versions/latest", escaped(&self.subject)))?;
        if found.is_none() && self.is_named {
            let error =
                Error::new("unknown-name", format!("the registry has no subject `{}`", self.subject.value));
            return Err(error.at(&self.subject.place).fix("correct 'kafka.topic.schema.name'"));
        }
        Ok(found.and_then(|answer| answer["id"].as_u64()?.try_into().ok()))
    }

    /// The inner error is why messages of this id cannot be read.
    pub fn schema(&self, id: u32) -> Result<Result<Type, String>> {
        let hint = if self.context().is_empty() {
            String::new()
        } else {
            format!("?subject={}", escaped(&self.subject))
        };
        let Some(answer) = self.get(&format!("schemas/ids/{id}{hint}"))? else {
            return Ok(Err(format!("the registry does not know its schema {id}")));
        };
        let parsed = self.parse(&answer, &mut Parser::default(), &mut Vec::new())?;
        Ok(parsed.map_err(|why| format!("its schema {id} cannot be used: {why}")))
    }

    fn parse(
        &self,
        answer: &Value,
        parser: &mut Parser,
        seen: &mut Vec<String>,
    ) -> Result<Result<Type, String>> {
        if let Some(other) = answer["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Ok(Err(format!("it is {other}, not Avro")));
        }
        for reference in answer["references"].as_array().into_iter().flatten() {
            let subject = reference["subject"].as_str().unwrap_or_default();
            let subject = format!("{}{subject}", if subject.starts_with(":.") { "" } else { self.context() });
            let version = reference["version"].as_i64().unwrap_or(-1);
            let path = format!("subjects/{}/versions/{version}?deleted=true", escaped(&subject));
            if seen.contains(&path) || seen.len() > MOST_REFERENCES {
                continue;
            }
            seen.push(path.clone());
            let Some(referred) = self.get(&path)? else { return Ok(Err(format!("`{subject}` is missing"))) };
            if let failure @ Err(_) = self.parse(&referred, parser, seen)? {
                return Ok(failure);
            }
        }
        Ok(parser.parse(answer["schema"].as_str().unwrap_or_default()))
    }
}
