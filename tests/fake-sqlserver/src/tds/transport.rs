//! Packets over TCP, with or without TLS.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, ServerConnection, Stream};

use crate::Options;

const HEADER: usize = 8;
pub const PRELOGIN: u8 = 0x12;
pub const REPLY: u8 = 4;

pub fn configure(options: &Options) -> anyhow::Result<Arc<ServerConfig>> {
    let (chain, key) = match options.tls_cert.as_ref().zip(options.tls_key.as_ref()) {
        Some((chain, key)) => (
            CertificateDer::pem_file_iter(chain)?.collect::<Result<_, _>>()?,
            PrivateKeyDer::from_pem_file(key)?,
        ),
        None => {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
            (vec![made.cert.der().clone()], PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()))
        }
    };
    // TLS 1.3 came with TDS 8.
    let versions = if options.strict { &[&TLS12, &TLS13][..] } else { &[&TLS12] };
    let builder =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config =
        builder.with_protocol_versions(versions)?.with_no_client_auth().with_single_cert(chain, key)?;
    config.alpn_protocols.extend(options.strict.then(|| b"tds/8.0".to_vec()));
    Ok(Arc::new(config))
}

pub struct Transport {
    pub socket: TcpStream,
    pub tls: Option<ServerConnection>,
    pub packet_size: usize,
}

impl Transport {
    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.socket).read_exact(buffer),
            None => self.socket.read_exact(buffer),
        }
    }

    /// The type and the bytes of the next message.
    pub fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let (mut header, mut message) = ([0; HEADER], Vec::new());
        while header[1] & 1 == 0 {
            self.read_exact(&mut header)?;
            let (start, length) = (message.len(), usize::from(u16::from_be_bytes([header[2], header[3]])));
            if ![1, 3, 6, 0x0E, 0x10, PRELOGIN].contains(&header[0]) || length < HEADER {
                return Err(io::ErrorKind::InvalidData.into());
            }
            message.resize(start + length - HEADER, 0);
            self.read_exact(&mut message[start..])?;
        }
        Ok((header[0], message))
    }

    /// Sends and removes the whole packets at the start of `bytes`; all of it if the message `ends`.
    pub fn send(&mut self, kind: u8, bytes: &mut Vec<u8>, ends: bool) -> io::Result<()> {
        let room = self.packet_size - HEADER;
        let sent = if ends { bytes.len() } else { bytes.len().saturating_sub(1) / room * room };
        let count = sent.div_ceil(room);
        for (index, body) in bytes[..sent].chunks(room).enumerate() {
            let [high, low] = ((body.len() + HEADER) as u16).to_be_bytes();
            let packet =
                [&[kind, u8::from(ends && index + 1 == count), high, low, 0, 0, index as u8, 0], body]
                    .concat();
            match &mut self.tls {
                Some(tls) => Stream::new(tls, &mut self.socket).write_all(&packet)?,
                None => self.socket.write_all(&packet)?,
            }
        }
        bytes.drain(..sent);
        Ok(())
    }

    /// The handshake of TDS 7, which travels in packets.
    pub fn start_tls(&mut self, config: &Arc<ServerConfig>) -> io::Result<()> {
        let mut tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        while tls.is_handshaking() {
            let (received, mut answer) = (self.receive()?.1, Vec::new());
            let mut unread = &received[..];
            while !unread.is_empty() {
                tls.read_tls(&mut unread)?;
                tls.process_new_packets().map_err(io::Error::other)?;
            }
            while tls.wants_write() {
                tls.write_tls(&mut answer)?;
            }
            self.send(PRELOGIN, &mut answer, true)?;
        }
        self.tls = Some(tls);
        Ok(())
    }
}
