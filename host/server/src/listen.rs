//! Addresses, and the certificate.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pgwire::tokio::TlsAcceptor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use weir_core::{Error, Result, ResultExt};

pub struct Service {
    option: &'static str,
    port: u16,
}

impl Service {
    pub const SQL: Self = Self { option: "--sql-listen", port: 5470 };
    pub const HTTP: Self = Self { option: "--http-listen", port: 8470 };

    pub fn bind(&self, given: Option<SocketAddr>, has_tls: bool) -> Result<TcpListener> {
        let (option, address) = (self.option, given.unwrap_or((Ipv4Addr::LOCALHOST, self.port).into()));
        if !address.ip().to_canonical().is_loopback() && !has_tls {
            let error = Error::new(
                "listen",
                format!("{option} {address} can be reached from other machines, so it needs TLS"),
            );
            return Err(error.fix("give --tls-cert and --tls-key, or a loopback address"));
        }
        let bound = match TcpListener::bind(address) {
            Err(error) if given.is_none() && error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!("{address} is in use, so a free port is taken; {option} chooses one");
                TcpListener::bind((address.ip(), 0))
            }
            bound => bound,
        };
        bound
            .or_fail("listen", || format!("cannot listen at {address}"))
            .map_err(|error| error.fix(format!("choose another address with {option}")))
    }
}

/// With the server's own certificate.
pub fn tls(certificate: &Path, key: &Path) -> Result<(TlsAcceptor, CertificateDer<'static>)> {
    let (in_certificate, in_key) = (certificate.display(), key.display());
    let build = || {
        let chain =
            CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.or_fail("tls", || format!("cannot read the certificate {in_certificate}"))?;
        let none = || Error::new("tls", format!("{in_certificate} holds no certificate"));
        let own = chain.first().ok_or_else(none)?.clone();
        let key = PrivateKeyDer::from_pem_file(key)
            .or_fail("tls", || format!("cannot read a private key from {in_key}"))?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .or_bug()?;
        config.with_no_client_auth().with_single_cert(chain, key).map(|it| (it, own)).map_err(|error| {
            match error {
                rustls::Error::InconsistentKeys(_) => Error::new(
                    "tls",
                    format!("the key {in_key} does not match the certificate {in_certificate}"),
                ),
                other => {
                    Error::new("tls", format!("the certificate {in_certificate} cannot be used: {other}"))
                }
            }
        })
    };
    let (mut config, own) = build().map_err(|error| {
        error.fix("give PEM files: the certificate with its chain, and its key without a password")
    })?;
    config.alpn_protocols = vec![b"postgresql".to_vec(), b"http/1.1".to_vec()];
    Ok((Arc::new(config).into(), own))
}

pub async fn next(listener: &tokio::net::TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            // Such as no file descriptors being left.
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
