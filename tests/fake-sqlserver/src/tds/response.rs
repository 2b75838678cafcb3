//! The tokens of a response.

use super::transport::{REPLY, Transport};
use super::values;
use crate::data::types::Type;
use crate::data::value::Value;
use crate::database::Database;
use crate::error::{Fault, HANG_UP, Outcome};

const MORE: u16 = 1;
const FAILED: u16 = 2;
const COUNTED: u16 = 0x10;
const ATTENTION: u16 = 0x20;

pub struct Response {
    pub transport: Transport,
    pub in_procedure: bool,
    /// The value of a procedure's first parameter.
    pub returned: Option<i32>,
    bytes: Vec<u8>,
    /// The end of a statement, which is sent once it is known whether more follows.
    ended: Option<(usize, bool)>,
}

fn wide(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// Text after its length, which takes `width` bytes.
pub fn counted(text: &str, width: usize) -> Vec<u8> {
    [&text.encode_utf16().count().to_le_bytes()[..width], &wide(text)].concat()
}

impl Response {
    pub fn new(transport: Transport) -> Self {
        Self { transport, in_procedure: false, returned: None, bytes: Vec::new(), ended: None }
    }

    fn write_done(&mut self, token: u8, status: u16, (count, is_query): (usize, bool)) {
        self.bytes.push(token);
        self.bytes.extend(status.to_le_bytes().into_iter().chain([if is_query { 0xC1 } else { 0xC3 }, 0]));
        self.bytes.extend((count as u64).to_le_bytes());
    }

    fn token(&mut self, token: u8) {
        if let Some(ended) = self.ended.take() {
            self.write_done(if self.in_procedure { 0xFF } else { 0xFD }, MORE | COUNTED, ended);
        }
        self.bytes.push(token);
    }

    fn sized_token(&mut self, token: u8, parts: &[&[u8]]) {
        let body = parts.concat();
        self.token(token);
        self.bytes.extend((body.len() as u16).to_le_bytes().into_iter().chain(body));
    }

    pub fn done(&mut self, count: usize, is_query: bool) {
        if let Some(ended) = self.ended.replace((count, is_query)) {
            self.write_done(if self.in_procedure { 0xFF } else { 0xFD }, MORE | COUNTED, ended);
        }
    }

    pub fn columns(&mut self, columns: &[(String, Type)]) {
        self.token(0x81);
        self.bytes.extend((columns.len() as u16).to_le_bytes());
        for (name, kind) in columns {
            self.bytes.extend([0, 0, 0, 0, 1, 0]);
            values::write_type(kind, &mut self.bytes);
            self.bytes.extend(counted(name, 1));
        }
    }

    /// A row with several NULLs starts with a map of them.
    pub fn row(&mut self, columns: &[(String, Type)], row: &[Value]) -> Outcome {
        let mapped = row.iter().filter(|value| value.is_null()).count() > 1;
        self.token(if mapped { 0xD2 } else { 0xD1 });
        if mapped {
            let bits =
                |values: &[Value]| values.iter().rev().fold(0, |bits, it| bits << 1 | u8::from(it.is_null()));
            self.bytes.extend(row.chunks(8).map(bits));
        }
        for (value, (_, kind)) in row.iter().zip(columns).filter(|(value, _)| !(mapped && value.is_null())) {
            values::write(value, kind, &mut self.bytes);
        }
        if self.bytes.len() > 1 << 16 {
            self.transport.send(REPLY, &mut self.bytes, false)?;
        }
        Ok(())
    }

    /// An error, or with the number 0 a notice.
    pub fn message(&mut self, Fault { number, message }: &Fault) {
        let (token, class) = if *number == 0 { (0xAB, 0) } else { (0xAA, 16) };
        let text = counted(&message.chars().take(2000).collect::<String>(), 2);
        self.sized_token(
            token,
            &[&number.to_le_bytes(), &[1, class], &text, &counted("fake", 1), &[0, 1, 0, 0, 0]],
        );
    }

    pub fn entered(&mut self, database: &Database) {
        self.sized_token(0xE3, &[&[1], &counted(&database.name, 1), &counted("master", 1)]);
        self.sized_token(0xE3, &[&[7, 5], &database.collation.wire, &[0]]);
    }

    /// `event` is 8 for a beginning, 9 for a commit and 10 for a rollback.
    pub fn transaction(&mut self, event: u8) {
        let (descriptor, none) = (&[8, 1, 0, 0, 0, 0, 0, 0, 0][..], &[0][..]);
        self.sized_token(
            0xE3,
            &if event == 8 {
                [&[8], descriptor, none]
            } else {
                [std::slice::from_ref(&event), none, descriptor]
            },
        );
    }

    pub fn logged_in(&mut self, version: usize, packet_size: usize, by_token: bool) {
        let version = (version as u32).min(0x7400_0004).to_be_bytes();
        self.sized_token(0xE3, &[&[2], &counted("us_english", 1), &[0]]);
        self.sized_token(0xAD, &[&[1], &version, &counted("Microsoft SQL Server", 1), &[16, 0, 3, 0xE8]]);
        self.sized_token(0xE3, &[&[4], &counted(&packet_size.to_string(), 1), &counted("4096", 1)]);
        if by_token {
            self.bytes.extend([0xAE, 2, 0, 0, 0, 0, 0xFF]);
        }
    }

    pub fn route(&mut self, host: &str, port: u16) {
        let target = [&[0], &port.to_le_bytes()[..], &counted(host, 2)].concat();
        self.sized_token(0xE3, &[&[20], &(target.len() as u16).to_le_bytes(), &target, &[0, 0]]);
    }

    pub fn acknowledge_attention(&mut self) -> Outcome {
        self.write_done(0xFD, ATTENTION, (0, false));
        Ok(self.transport.send(REPLY, &mut self.bytes, true)?)
    }

    /// Ends the response to a request.
    pub fn finish(&mut self, outcome: Outcome) -> Outcome {
        match &outcome {
            Err(fault) if fault.number == HANG_UP => {
                self.transport.send(REPLY, &mut self.bytes, false)?;
                return outcome;
            }
            Err(fault) => self.message(fault),
            Ok(()) if self.in_procedure => {
                self.token(0x79);
                self.bytes.extend([0; 4]);
            }
            Ok(()) => {}
        }
        if let Some(value) = self.returned.take() {
            self.token(0xAC);
            self.bytes
                .extend([0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0x26, 4, 4].into_iter().chain(value.to_le_bytes()));
        }
        let ended = self.ended.take();
        let status = if outcome.is_err() { FAILED } else { ended.map_or(0, |_| COUNTED) };
        self.write_done(if self.in_procedure { 0xFE } else { 0xFD }, status, ended.unwrap_or_default());
        Ok(self.transport.send(REPLY, &mut self.bytes, true)?)
    }
}
