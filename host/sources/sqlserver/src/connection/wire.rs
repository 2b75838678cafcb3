//! Packets over TCP, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustls::{ClientConnection, Stream};
use weir_database::Paced;

pub const HEADER: usize = 8;
pub const REPLY: u8 = 4;
const PRELOGIN: u8 = 0x12;
/// The size of a packet that any peer takes.
const PACKET_BYTES: usize = 4096;
/// Once a reply is this long, it is left to gather for a moment after any read that brings less.
const GATHERED_BYTES: usize = 384 << 10;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Wire {
    socket: Paced<TcpStream>,
    /// Since the last request.
    received: usize,
    tls: Option<ClientConnection>,
}

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

/// A message as packets of one `kind`.
pub fn packets(kind: u8, message: &[u8]) -> Vec<u8> {
    let (mut packets, mut rest) = (Vec::new(), message);
    loop {
        let (body, more) = rest.split_at(rest.len().min(PACKET_BYTES - HEADER));
        let [high, low] = ((HEADER + body.len()) as u16).to_be_bytes();
        packets.extend([kind, more.is_empty().into(), high, low, 0, 0, 0, 0]);
        packets.extend_from_slice(body);
        if more.is_empty() {
            return packets;
        }
        rest = more;
    }
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        Self { socket: Paced::new(socket, GATHERED_BYTES), received: 0, tls: None }
    }

    /// How long the server may be silent, or take nothing.
    pub fn wait_at_most(&self, limit: Option<Duration>) -> io::Result<()> {
        let socket = self.socket.socket();
        socket.set_read_timeout(limit).and(socket.set_write_timeout(limit))
    }

    /// SQL Server wants each packet in a TLS record of its own.
    pub fn send(&mut self, mut packets: &[u8]) -> io::Result<()> {
        (self.received, self.socket.pause) = (0, Duration::ZERO);
        while let [_, _, high, low, ..] = *packets {
            let length = usize::from(u16::from_be_bytes([high, low]));
            let (packet, rest) = packets.split_at(length.max(HEADER).min(packets.len()));
            match &mut self.tls {
                Some(tls) => {
                    let mut stream = Stream::new(tls, &mut self.socket);
                    stream.write_all(packet).and_then(|()| stream.flush())?;
                }
                None => self.socket.write_all(packet)?,
            }
            packets = rest;
        }
        Ok(())
    }

    fn read_exact(&mut self, out: &mut [u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.socket).read_exact(out),
            None => self.socket.read_exact(out),
        }
    }

    /// Adds the body of the next packet to `message`, and says whether it is the last.
    pub fn receive(&mut self, message: &mut Vec<u8>) -> io::Result<bool> {
        let mut header = [0; HEADER];
        self.read_exact(&mut header)?;
        let [kind, status, high, low, ..] = header;
        let length = usize::from(u16::from_be_bytes([high, low])).checked_sub(HEADER);
        let length = length.filter(|_| [REPLY, PRELOGIN].contains(&kind));
        let start = message.len();
        message.resize(start + length.ok_or_else(|| malformed("it does not answer as SQL Server does"))?, 0);
        self.read_exact(&mut message[start..])?;
        self.received += message.len() - start;
        if self.received >= GATHERED_BYTES {
            self.socket.pause = PAUSE;
        }
        Ok(status & 1 == 1)
    }

    pub fn receive_message(&mut self) -> io::Result<Vec<u8>> {
        let mut message = Vec::new();
        while !self.receive(&mut message)? {}
        Ok(message)
    }

    /// The handshake of TDS 8, which comes before anything else.
    pub fn start_tls(&mut self, mut tls: ClientConnection) -> io::Result<()> {
        while tls.is_handshaking() {
            tls.complete_io(&mut self.socket)?;
        }
        self.tls = Some(tls);
        Ok(())
    }

    /// The handshake of TDS 7, which travels in packets.
    pub fn start_tls_in_packets(&mut self, mut tls: ClientConnection) -> io::Result<()> {
        loop {
            let mut flight = Vec::new();
            while tls.wants_write() {
                tls.write_tls(&mut flight)?;
            }
            if !flight.is_empty() {
                self.send(&packets(PRELOGIN, &flight))?;
            }
            if !tls.is_handshaking() {
                self.tls = Some(tls);
                return Ok(());
            }
            let mut received = Vec::new();
            self.receive(&mut received)?;
            let mut unread = &received[..];
            while !unread.is_empty() {
                if tls.read_tls(&mut unread)? == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
                tls.process_new_packets().map_err(|why| io::Error::new(ErrorKind::InvalidData, why))?;
            }
        }
    }

    pub fn stop_tls(&mut self) {
        self.tls = None;
    }
}
