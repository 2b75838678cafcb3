//! A TLS client that checks as much of a server's certificate as the user has asked for.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use weir_core::{Result, ResultExt};

pub type Certificates = Vec<CertificateDer<'static>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Certificates,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn system_roots() -> Certificates {
    rustls_native_certs::load_native_certs().certs
}

/// `protocol` is the name to announce by ALPN.
pub fn client(
    host: &str,
    check: Check,
    trusted: Certificates,
    versions: &[&'static SupportedProtocolVersion],
    protocol: Option<&str>,
) -> Result<ClientConnection> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier =
        Arc::new(Verifier { check, trusted, algorithms: provider.signature_verification_algorithms });
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(versions).or_bug()?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols.extend(protocol.map(Vec::from));
    let name = match ServerName::try_from(host.to_owned()) {
        // An address is not announced, and here nothing is compared with it.
        Err(_) if check < Check::IssuerAndName => std::net::Ipv4Addr::UNSPECIFIED.into(),
        name => name.or_fail("tls", || format!("cannot use TLS with the host {host}"))?,
    };
    ClientConnection::new(Arc::new(config), name).or_bug()
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // A certificate that is itself among the trusted needs no chain.
        if self.check >= Check::Issuer && !self.trusted.contains(own) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(self.trusted.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(own)?,
                &roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.check == Check::IssuerAndName {
            verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_unverified(|| verify_tls12_signature(message, own, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.unless_unverified(|| verify_tls13_signature(message, own, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Verifier {
    /// Where any certificate is accepted its signature proves nothing, and old ones cannot be parsed.
    fn unless_unverified(
        &self,
        verify: impl FnOnce() -> Result<HandshakeSignatureValid, rustls::Error>,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.check >= Check::Issuer { verify() } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}
