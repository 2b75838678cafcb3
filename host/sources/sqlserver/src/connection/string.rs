//! JDBC and ADO.NET connection strings. tiberius's own parser passes over the keys that it does not know.

use std::collections::HashMap;

use weir_core::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Server,
    Port,
    Instance,
    Partner,
    Database,
    User,
    Password,
    Token,
    Authentication,
    Integrated,
    Encrypt,
    TrustAny,
    CertificateHost,
    Certificate,
    Intent,
    MultiSubnet,
    Application,
    Workstation,
    PacketSize,
    LoginSeconds,
    CommandSeconds,
    SocketMillis,
}

const KEYS: &[(Key, &[&str])] = &[
    (Key::Server, &["Server", "Data Source", "Address", "Addr", "Network Address", "serverName"]),
    (Key::Port, &["portNumber", "port"]),
    (Key::Instance, &["instanceName"]),
    (Key::Partner, &["Failover Partner"]),
    (Key::Database, &["Database", "Initial Catalog", "databaseName"]),
    (Key::User, &["User ID", "UID", "User", "userName", "AADSecurePrincipalId"]),
    (Key::Password, &["Password", "PWD", "AADSecurePrincipalSecret"]),
    (Key::Token, &["accessToken"]),
    (Key::Authentication, &["Authentication"]),
    (Key::Integrated, &["Integrated Security", "Trusted_Connection"]),
    (Key::Encrypt, &["Encrypt"]),
    (Key::TrustAny, &["TrustServerCertificate"]),
    (Key::CertificateHost, &["HostNameInCertificate"]),
    (Key::Certificate, &["ServerCertificate", "TrustServerCertificateCA"]),
    (Key::Intent, &["ApplicationIntent"]),
    (Key::MultiSubnet, &["MultiSubnetFailover"]),
    (Key::Application, &["Application Name", "App"]),
    (Key::Workstation, &["Workstation ID", "WSID"]),
    (Key::PacketSize, &["Packet Size"]),
    (Key::LoginSeconds, &["Connect Timeout", "Connection Timeout", "Timeout", "loginTimeout"]),
    (Key::CommandSeconds, &["Command Timeout", "queryTimeout"]),
    (Key::SocketMillis, &["socketTimeout"]),
];

/// They tune a driver's pool, cursors or retries, and mean nothing to the server or to Weir.
const DRIVERS_OWN: &[&str] = &[
    "ConnectRetryCount",
    "ConnectRetryInterval",
    "Connection Lifetime",
    "Driver",
    "Enlist",
    "Load Balance Timeout",
    "Max Pool Size",
    "Min Pool Size",
    "MultipleActiveResultSets",
    "Persist Security Info",
    "Pooling",
    "responseBuffering",
    "selectMethod",
    "sendStringParametersAsUnicode",
];

pub fn mistake(message: impl Into<String>) -> Error {
    Error::new("bad-option", message)
}

fn key(name: &str) -> Result<Option<Key>> {
    let plain = |name: &str| name.to_lowercase().replace([' ', '_'], "");
    let is_meant = |known: &&str| plain(known) == plain(name);
    match KEYS.iter().find(|(_, spellings)| spellings.iter().any(is_meant)) {
        Some((key, _)) => Ok(Some(*key)),
        None if DRIVERS_OWN.iter().any(is_meant) => Ok(None),
        None if plain(name).starts_with("truststore") => {
            let error = mistake(format!(
                "the connection string's key `{name}` is for a Java key store, which Weir cannot read"
            ));
            Err(error
                .fix("export the certificate as PEM, and name that file in the option 'rootCertificate'"))
        }
        None => Err(Error::unknown(
            "connection string key",
            name,
            KEYS.iter().flat_map(|(_, spellings)| *spellings),
        )),
    }
}

/// The value at the start of `text`, and what follows its `;`. Within `{…}`, or in ADO.NET within
/// quotes, the closing character stands for itself when it is doubled.
fn value(text: &str, jdbc: bool) -> Option<(String, &str)> {
    let close = match text.chars().next() {
        Some('{') => '}',
        Some(quote @ ('"' | '\'')) if !jdbc => quote,
        _ => {
            return Some(
                text.split_once(';')
                    .map_or((text.trim().into(), ""), |(value, rest)| (value.trim().into(), rest)),
            );
        }
    };
    let (mut value, mut rest) = (String::new(), &text[1..]);
    loop {
        let (part, after) = rest.split_once(close)?;
        value += part;
        match after.strip_prefix(close) {
            Some(more) => (value, rest) = (format!("{value}{close}"), more),
            None => {
                return Some(after.trim_start())
                    .filter(|it| it.is_empty() || it.starts_with(';'))
                    .map(|rest| (value, rest));
            }
        }
    }
}

/// Of a key that is given twice, the last counts. No error repeats a value.
pub fn parse(text: &str) -> Result<HashMap<Key, String>> {
    const JDBC: &str = "jdbc:sqlserver://";
    weir_database::check_url_length(text)?;
    let (mut pairs, mut rest) = (HashMap::new(), text.trim());
    let jdbc = rest.get(..JDBC.len()).is_some_and(|start| start.eq_ignore_ascii_case(JDBC));
    if jdbc {
        let (server, more) = rest[JDBC.len()..].split_once(';').unwrap_or((&rest[JDBC.len()..], ""));
        let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
        pairs.extend(
            [(Key::Server, host), (Key::Port, port)].map(|(key, value)| (key, value.trim().to_owned())),
        );
        rest = more;
    }
    let malformed = || {
        mistake("the connection string is not a list of key=value with `;` between them").fix(
            "give Server=host,1433;Database=erp;User Id=weir;Password=… or jdbc:sqlserver://host:1433;databaseName=erp;…,\n\
             with {braces} around a value that has a `;`",
        )
    };
    loop {
        rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
        if rest.is_empty() {
            break;
        }
        let (name, after) =
            rest.split_once('=').filter(|(name, _)| !name.contains([';', ':', '/'])).ok_or_else(malformed)?;
        let (value, more) = value(after.trim_start(), jdbc).ok_or_else(malformed)?;
        pairs.extend(key(name.trim())?.map(|key| (key, value)));
        rest = more;
    }
    pairs.retain(|_, value| !value.is_empty());
    if pairs.contains_key(&Key::Server) {
        Ok(pairs)
    } else {
        Err(mistake("the connection string names no server").fix("add Server=host"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_string_keep_awkward_values_whole() {
        let jdbc =
            parse("jdbc:sqlserver://db\\one:1500;databaseName=größe;password={a;}}b} ;user='u").unwrap();
        let given = [Key::Server, Key::Port, Key::Database, Key::Password, Key::User].map(|key| &*jdbc[&key]);
        assert_eq!(given, ["db\\one", "1500", "größe", "a;}b", "'u"]);
        let ado = parse(" Data Source = tcp:db,1500 ; PWD=\"a;\"\"b\";Pooling=false;User ID=a=b c").unwrap();
        assert_eq!(
            [Key::Server, Key::Password, Key::User].map(|key| &*ado[&key]),
            ["tcp:db,1500", "a;\"b", "a=b c"]
        );
    }

    #[test]
    fn an_error_names_a_key_and_never_a_value() {
        assert!(parse("Server=db;Databse=erp").unwrap_err().to_string().contains("`Databse`"));
        for text in
            ["Server=db;Password=a;hunter2", "Server=db;Password={hunter2", "mssql://u:hunter2@db/x?a=b"]
        {
            assert!(!parse(text).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
