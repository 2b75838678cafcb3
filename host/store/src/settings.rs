//! From a URL, the environment and a source's options to a client.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};
use weir_core::{Error, Options, Result, ResultExt};

const CONNECTION_STRING: &str = "azure_storage_connection_string";
/// For suggestions.
const USUAL: [&str; 11] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "aws_region",
    "aws_endpoint_url",
    "aws_profile",
    "azure_storage_account_name",
    "azure_storage_account_key",
    "azure_storage_sas_token",
    CONNECTION_STRING,
    "google_application_credentials",
];

/// In lower case. Of two with one name, the later counts.
type Pairs = Vec<(String, String)>;

/// What the names of a store's settings start with.
fn family(location: &str) -> Option<&'static str> {
    match &*location.split_once("://")?.0.to_lowercase() {
        "s3" | "s3a" => Some("aws_"),
        "az" | "azure" | "abfs" | "abfss" => Some("azure_"),
        "gs" => Some("google_"),
        _ => None,
    }
}

pub fn is_remote(location: &str) -> bool {
    family(location).is_some()
}

/// Whether an option, in lower case, is meant for a store.
pub fn is_setting(key: &str) -> bool {
    ["aws_", "azure_", "google_"].iter().any(|start| key.starts_with(start))
}

pub fn is_credential(key: &str) -> bool {
    is_setting(key) && ["key", "token", "secret", CONNECTION_STRING].iter().any(|word| key.contains(word))
}

/// Fails for a setting among the `options` that would have no effect at `location`.
pub fn check_settings(location: &str, options: &Options) -> Result<()> {
    for key in options.filter(is_setting).0.iter().map(|setting| &setting.key) {
        let name = key.to_lowercase();
        let is_known = match family(location).filter(|start| name.starts_with(start)) {
            Some("aws_") => name.parse::<AmazonS3ConfigKey>().is_ok(),
            Some("azure_") => name.parse::<AzureConfigKey>().is_ok(),
            Some(_) => name.parse::<GoogleConfigKey>().is_ok(),
            None => {
                let error =
                    Error::new("bad-option", format!("'{}' is for another kind of 'path'", key.value));
                return Err(error.at(&key.place).fix("remove it"));
            }
        };
        if !is_known && !USUAL.contains(&&*name) {
            return Err(Error::unknown("option", key, USUAL).at(&key.place));
        }
    }
    Ok(())
}

/// The URL of the bucket, and the path in it. No error quotes the URL, which may hold a secret.
pub fn split(location: &str) -> Result<(String, Path)> {
    let (scheme, rest) = location.split_once("://").unwrap_or_default();
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    let refuse = |why: &str| Error::new("lake", format!("the {scheme}:// URL {why}"));
    let has_user = bucket.contains('@') && family(location) != Some("azure_");
    if bucket.contains(':') || has_user || location.contains(['?', '#']) {
        return Err(refuse("has a password, a port or a query")
            .fix("give the bucket and a path alone; credentials and the endpoint are settings, such as AWS_ENDPOINT_URL"));
    }
    if bucket.is_empty() {
        return Err(refuse("names no bucket").fix(format!("write {scheme}://bucket/folder")));
    }
    let path = Path::parse(path.trim_end_matches('/'))
        .map_err(|_| refuse("has an empty part, a `.` or a `..` in its path").fix("remove that"))?;
    Ok((format!("{}://{bucket}", scheme.to_lowercase()), path))
}

fn value<'a>(pairs: &'a Pairs, key: &str) -> Option<&'a str> {
    pairs.iter().rfind(|pair| pair.0 == key).map(|pair| pair.1.as_str())
}

fn section(text: &str, title: &str) -> Option<Pairs> {
    let mut lines = text.lines().map(str::trim);
    lines.find(|line| {
        line.strip_prefix('[').and_then(|it| it.strip_suffix(']')).map(str::trim) == Some(title)
    })?;
    let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
    Some(pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned())).collect())
}

/// What the files of AWS's tools say beneath the settings that are `given`.
fn aws_profile(given: &Pairs) -> Result<Pairs> {
    let (named, home) = (value(given, "aws_profile"), dirs::home_dir().unwrap_or_default());
    let name = named.unwrap_or("default");
    let read = |key: &str, usual: &str, title: &str| {
        let path = value(given, key).map_or_else(|| home.join(".aws").join(usual), PathBuf::from);
        section(&std::fs::read_to_string(path).ok()?, title)
    };
    let title = if name == "default" { name.into() } else { format!("profile {name}") };
    let sections =
        [read("aws_config_file", "config", &title), read("aws_shared_credentials_file", "credentials", name)];
    let found: Pairs = sections.into_iter().flatten().flatten().collect();
    let has_own =
        ["aws_access_key_id", "aws_web_identity_token_file"].iter().any(|key| value(given, key).is_some());
    if named.is_some() && !has_own && value(&found, "aws_access_key_id").is_none() {
        let error = Error::new("lake", format!("there is no AWS profile `{name}` with an access key"));
        return Err(error
            .fix("for SSO or a role, run first: eval \"$(aws configure export-credentials --format env)\""));
    }
    let usable = |(key, text): (String, String)| match &*key {
        "region" => Some(("aws_default_region".into(), text)),
        "endpoint_url" => Some(("aws_endpoint_url".into(), text)),
        "aws_access_key_id" | "aws_secret_access_key" | "aws_session_token" if !has_own => Some((key, text)),
        _ => None,
    };
    Ok(found.into_iter().filter_map(usable).collect())
}

fn azure_connection(text: &str) -> Pairs {
    let parts: Pairs = text
        .split(';')
        .filter_map(|part| part.split_once('='))
        .map(|(a, b)| (a.trim().to_lowercase(), b.trim().into()))
        .collect();
    let names = [
        ("accountname", "account_name"),
        ("accountkey", "account_key"),
        ("sharedaccesssignature", "sas_token"),
        ("usedevelopmentstorage", "use_emulator"),
        ("blobendpoint", "endpoint"),
    ];
    let of_suffix = value(&parts, "accountname").zip(value(&parts, "endpointsuffix"));
    let endpoint = of_suffix.map(|(account, suffix)| {
        ("azure_storage_endpoint".into(), format!("https://{account}.blob.{suffix}"))
    });
    let given = names
        .iter()
        .filter_map(|(own, key)| Some((format!("azure_storage_{key}"), value(&parts, own)?.into())));
    endpoint.into_iter().chain(given).collect()
}

fn settings(family: &str, options: &Options) -> Result<Pairs> {
    let variables = std::env::vars_os()
        .filter_map(|(key, value)| Some((key.to_str()?.to_lowercase(), value.into_string().ok()?)));
    let mut pairs: Pairs =
        variables.filter(|(key, value)| key.starts_with(family) && !value.is_empty()).collect();
    let mut own = Pairs::new();
    for setting in &options.filter(|key| key.starts_with(family)).0 {
        own.extend(options.text(&setting.key)?.map(|text| (setting.key.to_lowercase(), text.value)));
    }
    // Another's token or endpoint must not go with a source's own key.
    let identifies = |key: &str| {
        is_credential(key)
            || key.ends_with("_profile")
            || key.ends_with("_credentials")
            || key.contains("service_account")
    };
    if own.iter().any(|(key, _)| identifies(key)) {
        pairs.retain(|(key, _)| !identifies(key));
    }
    if own.iter().any(|(key, _)| key.contains("endpoint") || key == CONNECTION_STRING) {
        pairs.retain(|(key, _)| !key.contains("endpoint"));
    }
    pairs.extend(own);
    let beneath = match family {
        "aws_" => aws_profile(&pairs)?,
        _ => value(&pairs, CONNECTION_STRING).map(azure_connection).unwrap_or_default(),
    };
    let all = [beneath, pairs].concat();
    let is_plain = all.iter().any(|(key, url)| {
        (key.contains("endpoint") || key.ends_with("base_url")) && url.starts_with("http://")
    });
    Ok(is_plain.then(|| (format!("{family}allow_http"), "true".into())).into_iter().chain(all).collect())
}

pub fn connect(bucket: &str, options: &Options) -> Result<Arc<dyn ObjectStore>> {
    let family = family(bucket).unwrap_or_default();
    let pairs = settings(family, options)?;
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(3),
        base: 2.0,
    };
    let retry = RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(60) };
    macro_rules! build {
        ($builder:expr) => {{
            let known = pairs.iter().filter_map(|(key, value)| Some((key.parse().ok()?, value)));
            let builder = known.fold($builder, |builder, (key, value)| builder.with_config(key, value));
            builder
                .with_url(bucket)
                .with_retry(retry)
                .build()
                .map(|store| Arc::new(store) as Arc<dyn ObjectStore>)
        }};
    }
    let built = match family {
        "aws_" => build!(AmazonS3Builder::new()),
        // App Service names its identity's endpoint in a variable of its own.
        "azure_" => build!(
            std::env::var("IDENTITY_ENDPOINT")
                .into_iter()
                .fold(MicrosoftAzureBuilder::new(), |it, url| it.with_msi_endpoint(url))
        ),
        _ => build!(GoogleCloudStorageBuilder::new()),
    };
    let fix = format!("check the {}… settings", family.to_uppercase());
    built.or_fail("lake", || format!("cannot use {bucket}")).map_err(|error| error.fix(fix))
}
