//! Passwords typed into options: sealed before they reach the lake, and never shown.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use regex::Regex;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{hmac, rand};
use weir_core::{Error, Options, Result, ResultExt};

const VARIABLE: &str = "WEIR_SECRET_KEY";
const OPENING: &str = "${sealed:";
const SECRET_KEYS: [&str; 7] = ["password", "secret", "token", "user.info", "key.pem", "jaas", "passphrase"];

/// In a URL's authority, or as a parameter of a URL or connection string.
static PASSWORD: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r"(?is)^\s*[a-z][a-z0-9+:]*://[^:/]*:(.+)@|(?:password|pwd)\s*=\s*('(?:\\.|[^'])*'|[^\s;&]+)")
});

/// A JDBC or ADO.NET string, whose values end only at a `;` outside quotes and braces.
static CONNECTION_STRING: LazyLock<Result<[Regex; 2], regex::Error>> = LazyLock::new(|| {
    Ok([
        Regex::new(r"(?i)^\s*jdbc:|(?:^|;)\s*(?:server|data\s*source|addr|(?:network\s*)?address)\s*=")?,
        Regex::new(
            r#"(?is)^\s*jdbc:postgres\w*://[^:/?]*:([^/?]*)@|(?:password|pwd|secret|token)\s*=\s*(\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*)"#,
        )?,
    ])
});

struct Keys {
    cipher: LessSafeKey,
    nonces: hmac::Key,
}

/// Without `create`, a missing key is made up and not kept.
fn keys(create: bool) -> Result<Keys> {
    let secret = match std::env::var(VARIABLE) {
        Ok(secret) if !secret.is_empty() => secret,
        _ => stored_secret(create)?,
    };
    let derive = |purpose: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.trim().as_bytes()), purpose.as_bytes())
    };
    let cipher = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, derive("cipher").as_ref()).or_bug()?);
    Ok(Keys { cipher, nonces: hmac::Key::new(hmac::HMAC_SHA256, derive("nonces").as_ref()) })
}

fn stored_secret(create: bool) -> Result<String> {
    let no_home =
        || Error::new("secret", "there is no folder for a secret key").fix(format!("set {VARIABLE}"));
    let folder = dirs::config_dir().ok_or_else(no_home)?.join("weir");
    let path = folder.join("secret.key");
    if let Ok(secret) = std::fs::read_to_string(&path) {
        return Ok(secret);
    }
    let secret = hex::encode(rand::generate::<[u8; 32]>(&rand::SystemRandom::new()).or_bug()?.expose());
    if !create {
        return Ok(secret);
    }
    let staged = folder.join(uuid::Uuid::new_v4().to_string());
    let store = || {
        std::fs::create_dir_all(&folder)?;
        let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&staged)?;
        file.write_all(secret.as_bytes()).and_then(|()| file.sync_all())?;
        // If another process was first, its key stands.
        let _ = std::fs::hard_link(&staged, &path);
        std::fs::remove_file(&staged)?;
        std::fs::File::open(&folder)?.sync_all()?;
        std::fs::read_to_string(&path)
    };
    store()
        .or_fail("secret", || format!("cannot write {}", path.display()))
        .map_err(|e| e.fix(format!("set {VARIABLE}")))
}

/// Whether the option of this key, in lower case, is a secret as a whole.
pub fn is_secret(key: &str) -> bool {
    SECRET_KEYS.iter().any(|word| key.contains(word)) || weir_store::is_credential(key)
}

/// Equal passwords seal alike, so that an unchanged file is seen to be unchanged.
pub fn seal(options: &mut Options, create_key: bool) -> Result<()> {
    let [is_connection_string, in_connection_string] = CONNECTION_STRING.as_ref().or_bug()?;
    // An expression may well compare a column called `password`.
    for setting in options.0.iter_mut().filter(|it| !it.key.eq_ignore_ascii_case(weir_dms::mappings::OPTION))
    {
        let (key, value) = (setting.key.to_lowercase(), &mut setting.value.value);
        let pattern = if is_connection_string.is_match(value) {
            in_connection_string
        } else {
            PASSWORD.as_ref().or_bug()?
        };
        let mut ranges: Vec<_> = pattern
            .captures_iter(value)
            .filter_map(|found| Some(found.get(1).or(found.get(2))?.range()))
            .collect();
        if is_secret(&key) {
            ranges = std::iter::once(0..value.len()).collect();
        }
        if key == "flow.notifyurl" {
            // A webhook's token is its query, or a long path.
            let path = value.match_indices('/').nth(2).map(|(at, _)| at + 1..value.len());
            let is_token =
                |path: &std::ops::Range<usize>| path.len() > 20 || value[path.clone()].contains('?');
            if let Some(path) = path.filter(is_token) {
                ranges.retain(|range| range.end < path.start);
                ranges.push(path);
            }
        }
        for range in ranges.into_iter().rev() {
            let password = &value[range.clone()];
            if password.is_empty()
                || (password.starts_with("${") && password.find('}') == Some(password.len() - 1))
            {
                continue;
            }
            let keys = keys(create_key)?;
            let nonce = &hmac::sign(&keys.nonces, password.as_bytes()).as_ref()[..NONCE_LEN].to_vec();
            let mut sealed = password.as_bytes().to_vec();
            keys.cipher
                .seal_in_place_append_tag(
                    Nonce::try_assume_unique_for_key(nonce).or_bug()?,
                    Aad::empty(),
                    &mut sealed,
                )
                .or_bug()?;
            value.replace_range(
                range,
                &format!("{OPENING}{}}}", URL_SAFE_NO_PAD.encode([nonce, &sealed[..]].concat())),
            );
        }
    }
    Ok(())
}

fn replace_sealed(text: &str, with: impl Fn(&str) -> Result<String>) -> Result<String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, (sealed, after))) =
        rest.split_once(OPENING).and_then(|(a, b)| Some((a, b.split_once('}')?)))
    {
        done += before;
        done += &with(sealed)?;
        rest = after;
    }
    Ok(done + rest)
}

pub fn unseal(options: &Options) -> Result<Options> {
    let open = |sealed: &str| {
        let (keys, mut bytes) = (keys(false)?, URL_SAFE_NO_PAD.decode(sealed).unwrap_or_default());
        let opened = bytes.split_at_mut_checked(NONCE_LEN).and_then(|(nonce, sealed)| {
            let password = keys
                .cipher
                .open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::empty(), sealed)
                .ok()?;
            String::from_utf8(password.to_vec()).ok()
        });
        opened.ok_or_else(|| {
            Error::new("secret", "a stored password was encrypted under another key")
                .fix(format!("set {VARIABLE} to that key, or apply the definition again from this machine"))
        })
    };
    let mut options = options.clone();
    for setting in &mut options.0 {
        setting.value.value = replace_sealed(&setting.value, open)?;
    }
    Ok(options)
}

pub fn redact(text: &str) -> String {
    replace_sealed(text, |_| Ok("***".into())).unwrap_or_default()
}
