//! Where a server is and how to log in to it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustls::ClientConnection;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use tiberius::AuthMethod;
use weir_core::{Error, Options, Result, ResultExt};
use weir_database::tls::{self, Certificates, Check};

use super::entra::ServicePrincipal;
use super::string::{self, Key, mistake};

pub const SOURCE_OPTIONS: [&str; 7] =
    ["url", "user", "password", "token", "tokenFile", "tenantId", "rootCertificate"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub host: String,
    pub port: Option<u16>,
    pub instance: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encryption {
    /// Of the login if the server can, and of everything if it insists.
    Optional,
    Mandatory,
    /// TDS 8, in which TLS comes first.
    Strict,
}

#[derive(Clone)]
enum Credentials {
    Login(String, String),
    Token(String),
    TokenFile(PathBuf),
    ServicePrincipal(ServicePrincipal),
}

#[derive(Clone)]
pub struct Address {
    /// The server, and then perhaps its failover partner.
    pub endpoints: Vec<Endpoint>,
    pub database: Option<String>,
    pub encryption: Encryption,
    pub login_timeout: Duration,
    pub command_timeout: Option<Duration>,
    /// What is trusted beside the system's authorities, unless any certificate is.
    roots: Option<Certificates>,
    /// The name that the certificate must have, if not the host's.
    pub(super) certified_host: Option<String>,
    credentials: Credentials,
    /// All that does not differ between connections.
    common: tiberius::Config,
}

/// Where a login has ended up. It has no credentials.
#[derive(Serialize, Deserialize)]
pub struct Replica(Vec<Endpoint>, Option<String>, Option<String>);

struct Pairs(HashMap<Key, String>);

impl Pairs {
    fn choice<T: Copy>(&self, key: Key, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let choose = |text: &String| {
            let found = choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(&text.replace(' ', "")));
            let known = choices.iter().map(|(known, _)| *known).collect::<Vec<_>>().join(", ");
            let error = || mistake(format!("the connection string's {name} is not one that Weir supports"));
            found.map(|(_, choice)| *choice).ok_or_else(|| error().fix(format!("choose one of: {known}")))
        };
        self.0.get(&key).map(choose).transpose()
    }

    fn flag(&self, key: Key, name: &str) -> Result<bool> {
        Ok(self
            .choice(key, name, &[("true", true), ("yes", true), ("false", false), ("no", false)])?
            .unwrap_or(false))
    }

    fn number(&self, key: Key, name: &str) -> Result<Option<i32>> {
        self.0
            .get(&key)
            .map(|text| {
                text.parse().map_err(|_| mistake(format!("the connection string's {name} must be a number")))
            })
            .transpose()
    }
}

impl Endpoint {
    /// `[tcp:]host[\instance][,port]`
    fn parse(text: &str, port: Option<&String>) -> Result<Self> {
        let text = text.strip_prefix("tcp:").unwrap_or(text);
        let (rest, port) =
            text.split_once(',').map_or((text, port.map(String::as_str)), |(rest, port)| (rest, Some(port)));
        let (host, instance) =
            rest.split_once('\\').map_or((rest, None), |(host, instance)| (host, Some(instance.into())));
        let bad = || {
            mistake("the connection string's server is not a host with a TCP port")
                .fix("give host, host,1433 or host\\instance")
        };
        if host.matches(':').count() == 1 || host.contains(['@', '/']) {
            return Err(bad());
        }
        let host = if [".", "(local)"].contains(&host.trim()) { "localhost" } else { host.trim() };
        Ok(Self {
            host: host.into(),
            port: port.map(|port| port.trim().parse()).transpose().map_err(|_| bad())?,
            instance,
        })
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.port, &self.instance) {
            (None, Some(instance)) => write!(f, "{}\\{instance}", self.host),
            (port, _) => write!(f, "{}:{}", self.host, port.unwrap_or(1433)),
        }
    }
}

/// UTF-8, or what a byte order mark says, as PowerShell writes one.
fn read_token(file: &Path) -> Result<String> {
    let bytes = std::fs::read(file).or_fail("login", || format!("cannot read {}", file.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// PEM, or one certificate in binary, as Windows exports it.
fn read_certificates(file: &Path) -> Result<Certificates> {
    let unreadable = || format!("cannot read {}", file.display());
    let found = match std::fs::read(file).or_fail("tls", unreadable)? {
        binary if binary.starts_with(&[0x30, 0x82]) => vec![binary.into()],
        text => CertificateDer::pem_slice_iter(encoding_rs::UTF_8.decode(&text).0.as_bytes())
            .collect::<Result<_, _>>()
            .or_fail("tls", unreadable)?,
    };
    if found.is_empty() {
        let error = Error::new("tls", format!("{} holds no certificate", file.display()));
        return Err(error.fix("give a file with a line '-----BEGIN CERTIFICATE-----', or a binary .cer file"));
    }
    Ok(found)
}

fn credentials(pairs: &Pairs, options: &Options, project: &Path) -> Result<Credentials> {
    let option = |name| options.text(name).map(|text| text.map(|text| text.value));
    let given = |name, key| Ok::<_, Error>(option(name)?.or_else(|| pairs.0.get(&key).cloned()));
    let methods =
        [("SqlPassword", false), ("NotSpecified", false), ("ActiveDirectoryServicePrincipal", true)];
    let by_principal = pairs.choice(Key::Authentication, "Authentication", &methods).map_err(|error| {
        let fix = format!(
            "{}; for any other Entra identity, keep its access token in the file that 'tokenFile' names",
            error.fix.as_deref().unwrap_or("")
        );
        error.fix(fix)
    })?;
    if pairs.0.get(&Key::Integrated).is_some_and(|it| !["false", "no"].contains(&&*it.to_lowercase())) {
        return Err(mistake("Integrated Security (Windows authentication) is not supported")
            .fix("use a SQL login or an Entra token"));
    }
    match (
        given("user", Key::User)?,
        given("password", Key::Password)?,
        given("token", Key::Token)?,
        option("tokenFile")?,
    ) {
        (Some(client), Some(secret), None, None) if by_principal == Some(true) => {
            let tenant = option("tenantId")?
                .ok_or_else(|| mistake("a service principal needs the option 'tenantId'"))?;
            Ok(Credentials::ServicePrincipal(ServicePrincipal { tenant, client, secret }))
        }
        _ if options.find("tenantId").is_some() => Err(mistake(
            "'tenantId' is for Authentication=ActiveDirectoryServicePrincipal, with a user and a password",
        )),
        (Some(user), password, None, None) => Ok(Credentials::Login(user, password.unwrap_or_default())),
        (None, None, Some(token), None) => Ok(Credentials::Token(token)),
        (None, None, None, Some(file)) => Ok(Credentials::TokenFile(project.join(file))),
        _ => Err(mistake("the source needs exactly one way to log in")
            .fix("give a user and a password, or 'token', or 'tokenFile'")),
    }
}

impl Address {
    pub fn replica(&self) -> Replica {
        Replica(self.endpoints.clone(), self.database.clone(), self.certified_host.clone())
    }

    pub fn of_replica(self, Replica(endpoints, database, certified_host): Replica) -> Self {
        Self { endpoints, database, certified_host, ..self }
    }

    pub fn new(url: &str, options: &Options, project: &Path) -> Result<Self> {
        use Encryption::{Mandatory, Optional, Strict};
        let (pairs, mut common) = (Pairs(string::parse(url)?), tiberius::Config::new());
        let text = |key| pairs.0.get(&key);
        let mut server = Endpoint::parse(&pairs.0[&Key::Server], text(Key::Port))?;
        server.instance = server.instance.or(text(Key::Instance).cloned());
        let partner = text(Key::Partner).map(|partner| Endpoint::parse(partner, None)).transpose()?;
        let levels = [
            ("true", Mandatory),
            ("yes", Mandatory),
            ("mandatory", Mandatory),
            ("false", Optional),
            ("no", Optional),
            ("optional", Optional),
            ("strict", Strict),
        ];
        let credentials = credentials(&pairs, options, project)?;
        let encryption = match pairs.choice(Key::Encrypt, "Encrypt", &levels)?.unwrap_or(Mandatory) {
            // A token opens other servers too, to whoever reads it.
            Optional if !matches!(credentials, Credentials::Login(..)) => Mandatory,
            chosen => chosen,
        };
        // As in Microsoft's drivers, `strict` always checks the certificate and `false` never does.
        let trusts_any = encryption == Optional
            || (pairs.flag(Key::TrustAny, "TrustServerCertificate")? && encryption != Strict);
        let roots = match options
            .text("rootCertificate")?
            .map(|it| it.value)
            .or(text(Key::Certificate).cloned())
            .map(|it| project.join(it))
        {
            Some(_) if trusts_any => {
                let error = mistake("the root certificate would not be checked");
                return Err(
                    error.fix("remove TrustServerCertificate=true and Encrypt=false, or the certificate")
                );
            }
            Some(file) => Some(read_certificates(&file)?),
            None if trusts_any => None,
            None => Some(Vec::new()),
        };
        common.readonly(
            pairs.choice(Key::Intent, "ApplicationIntent", &[("ReadOnly", true), ("ReadWrite", false)])?
                == Some(true),
        );
        common.multi_subnet_failover(pairs.flag(Key::MultiSubnet, "MultiSubnetFailover")?);
        common.application_name(text(Key::Application).map_or("Weir", String::as_str));
        text(Key::Workstation).inspect(|name| common.client_name(name));
        common.packet_size(
            pairs
                .number(Key::PacketSize, "Packet Size")?
                .filter(|&it| it > 0)
                .map_or(16_000, |it| it.clamp(512, 32_767) as u32),
        );
        common.lossy_utf16_decoding(true);
        let limit = |millis: i64| Some(Duration::from_millis(millis as u64)).filter(|_| millis > 0);
        let seconds = |key, name| Ok::<_, Error>(pairs.number(key, name)?.map(|it| i64::from(it) * 1000));
        let command = seconds(Key::CommandSeconds, "Command Timeout")?
            .or(pairs.number(Key::SocketMillis, "socketTimeout")?.map(i64::from));
        // The socket keeps the time.
        common.command_timeout(None);
        common.handshake_timeout(None);
        Ok(Self {
            endpoints: [server].into_iter().chain(partner).collect(),
            database: text(Key::Database).cloned(),
            login_timeout: limit(seconds(Key::LoginSeconds, "Connect Timeout")?.unwrap_or(15_000))
                .unwrap_or(Duration::from_secs(600)),
            command_timeout: limit(command.unwrap_or(600_000)),
            roots,
            certified_host: text(Key::CertificateHost).cloned(),
            credentials,
            encryption,
            common,
        })
    }

    pub(super) fn tls(&self, endpoint: &Endpoint) -> Result<ClientConnection> {
        let (check, trusted) = match &self.roots {
            Some(roots) => (Check::IssuerAndName, [tls::system_roots(), roots.clone()].concat()),
            None => (Check::Nothing, Vec::new()),
        };
        // Any name under a wildcard matches the certificate that has that wildcard.
        let host = self.certified_host.as_ref().unwrap_or(&endpoint.host).replacen("*.", "any.", 1);
        match self.encryption {
            Encryption::Strict => {
                tls::client(&host, check, trusted, rustls::DEFAULT_VERSIONS, Some("tds/8.0"))
            }
            // A server may agree to TLS 1.3 here too, and then fail: it came with TDS 8.
            _ => tls::client(&host, check, trusted, &[&rustls::version::TLS12], None),
        }
    }

    /// The settings of one connection, with a token that is fresh.
    pub(super) fn settings(&self, endpoint: &Endpoint) -> Result<tiberius::Config> {
        let mut config = self.common.clone();
        config.host(&endpoint.host);
        match (endpoint.port, &endpoint.instance) {
            (None, Some(instance)) => config.instance_name(instance),
            (port, _) => config.port(port.unwrap_or(1433)),
        }
        self.database.as_ref().inspect(|database| config.database(database));
        config.authentication(match &self.credentials {
            Credentials::Login(user, password) => AuthMethod::sql_server(user, password),
            Credentials::Token(token) => AuthMethod::aad_token(token.trim()),
            Credentials::TokenFile(file) => AuthMethod::aad_token(read_token(file)?.trim()),
            Credentials::ServicePrincipal(principal) => {
                AuthMethod::aad_token(principal.token(self.login_timeout)?)
            }
        });
        Ok(config)
    }
}
