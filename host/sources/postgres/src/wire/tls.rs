//! TLS, with libpq's meaning of each `sslmode`.

use rustls::ClientConnection;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use weir_core::{Result, ResultExt};
use weir_database::tls::{self, Check};

use super::address::{Address, SslMode};

pub fn client(address: &Address) -> Result<ClientConnection> {
    let check = match address.ssl_mode {
        SslMode::VerifyFull => Check::IssuerAndName,
        // As in libpq, naming a root certificate makes `require` check it.
        mode if mode == SslMode::VerifyCa || address.root_certificate.is_some() => Check::Issuer,
        _ => Check::Nothing,
    };
    let trusted = match &address.root_certificate {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .or_fail("tls", || format!("cannot read {}", path.display()))?,
        None if check == Check::Nothing => Vec::new(),
        None => tls::system_roots(),
    };
    tls::client(&address.host, check, trusted, rustls::DEFAULT_VERSIONS, None)
}
