//! A text file as UTF-8, whatever its compression and encoding, cut into chunks of whole records.

use std::io::{Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;
use weir_core::{Error, Result};

use crate::config::{Config, Format};
use crate::digest::{Digest, Digesting};
use crate::handle::{Handle, Stream};
use crate::listing::File;

const HEAD_BYTES: usize = 256 << 10;
const READ_BYTES: usize = 512 << 10;
/// A dialect is told from the first read.
const CSV_SAMPLE_BYTES: usize = 2 << 20;
pub const MAX_RECORD_BYTES: usize = 64 << 20;

pub struct Input {
    name: String,
    stream: Stream,
    pub buffer: Bytes,
    ended: bool,
    /// The number of the buffer's first line.
    pub line: u64,
    /// The buffer's place in the text, which is that in the file if it `is_plain`.
    pub offset: u64,
    pub is_plain: bool,
    /// No record is given that begins here or later.
    end: u64,
    carriage_returns_end_lines: bool,
    /// What was guessed, for a warning.
    pub guesses: Vec<String>,
    pub digest: Digest,
}

pub struct Chunk {
    bytes: Bytes,
    /// Each record's bytes, without its line end, and its first line's number.
    records: Vec<(Range<usize>, u64)>,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Each record that is not blank, with its line and whether it is UTF-8.
    pub fn records(&self) -> impl Iterator<Item = (&[u8], u64, bool)> {
        let all_utf8 = simdutf8::basic::from_utf8(&self.bytes).is_ok();
        let records = self.records.iter().map(|(range, line)| (&self.bytes[range.clone()], *line));
        let records = records.filter(|(record, _)| !matches!(record.trim_ascii(), b"" | b"\x1a"));
        records
            .map(move |(record, line)| (record, line, all_utf8 || simdutf8::basic::from_utf8(record).is_ok()))
    }
}

pub fn unreadable(name: &str, why: impl std::fmt::Display) -> Error {
    let why = why.to_string().replace(
        "Frame requires too much memory for decoding",
        "its zstd window is larger than 128 MiB; compress it without --long",
    );
    Error::new("bad-file", format!("cannot read {name}: {why}"))
        .fix("replace the file or move it away; none of it has been taken")
}

/// Whether a file stops in the middle of a line, or of a Parquet file.
pub fn looks_cut_off(path: &std::path::Path, size: u64, format: Format) -> bool {
    let (mut head, mut tail) = ([0; 2], [0; 4]);
    let read = |opened: std::fs::File| {
        opened
            .read_exact_at(&mut head, 0)
            .and_then(|()| opened.read_exact_at(&mut tail, size.saturating_sub(4)))
    };
    if std::fs::File::open(path).and_then(read).is_err() {
        return true;
    }
    match (format, head) {
        (Format::Parquet, _) => tail != *b"PAR1",
        (_, [0x1f, 0x8b] | [0x28, 0xb5]) => false,
        _ => !matches!(tail, [.., b'\n' | b'\r'] | [.., b'\n', 0]),
    }
}

fn guess_encoding(head: &[u8], format: Format) -> &'static Encoding {
    let zeros =
        |parity: usize| head.iter().take(200).skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
    let most = head.len().min(200) / 4;
    match (zeros(0), zeros(1)) {
        (0, odd) if odd > most => return UTF_16LE,
        (even, 0) if even > most => return UTF_16BE,
        _ => {}
    }
    // Text that is UTF-8 but for a damaged line has sound sequences too, or bytes that are no letters.
    let whole = &head[..if head.len() == HEAD_BYTES { head.len() - 3 } else { head.len() }];
    let mut chunks = whole.utf8_chunks();
    let western = chunks.clone().any(|chunk| !chunk.invalid().is_empty())
        && chunks.all(|chunk| chunk.valid().is_ascii())
        && !whole.iter().any(|byte| [0, 0x81, 0x8d, 0x8f, 0x90, 0x9d, 0xfe, 0xff].contains(byte));
    if western && format == Format::Csv { WINDOWS_1252 } else { UTF_8 }
}

impl Input {
    pub fn open(config: &Config, file: &File, handle: &Handle) -> Result<Self> {
        let failed = |error| unreadable(&file.name, error);
        let mut magic = Vec::new();
        handle.stream(0).and_then(|raw| raw.take(4).read_to_end(&mut magic)).map_err(failed)?;
        let (digest, mut is_plain) = (Digest::default(), false);
        let raw = Digesting(handle.stream(0).map_err(failed)?, digest.clone());
        let mut stream: Stream = match &magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                Box::new(zstd::Decoder::new(raw).map_err(failed)?)
            }
            _ => {
                is_plain = true;
                Box::new(raw)
            }
        };
        let mut head = Vec::new();
        (&mut stream).take(HEAD_BYTES as u64).read_to_end(&mut head).map_err(failed)?;
        let foreign: [(&[u8], &str); 5] = [
            (b"PK\x03\x04", "a zip archive or an Excel workbook"),
            (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
            (b"PAR1\x15", "Parquet"),
            (b"\xff\xfe\0\0", "UTF-32"),
            (b"\0\0\xfe\xff", "UTF-32"),
        ];
        if let Some((_, what)) = foreign.iter().find(|(magic, _)| head.starts_with(magic)) {
            return Err(unreadable(&file.name, format!("it is {what}, not text that Weir reads")));
        }
        let mut guesses = Vec::new();
        let (encoding, mark) = Encoding::for_bom(&head).unwrap_or_else(|| {
            let guess = config.encoding.unwrap_or_else(|| guess_encoding(&head, config.format));
            if config.encoding.is_none() && guess == WINDOWS_1252 {
                guesses.push("it is not UTF-8 and is read as Windows-1252; set 'encoding' to be sure".into());
            }
            (guess, 0)
        });
        let carriage_returns_end_lines = head.contains(&b'\r') && !head.contains(&b'\n');
        let mut stream: Stream = Box::new(Cursor::new(head.split_off(mark)).chain(stream));
        if encoding != UTF_8 {
            stream = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(stream));
        }
        let mut input = Self {
            name: file.name.clone(),
            buffer: Bytes::new(),
            ended: false,
            line: 1,
            offset: mark as u64,
            is_plain: is_plain && encoding == UTF_8,
            end: u64::MAX,
            stream,
            carriage_returns_end_lines,
            guesses,
            digest,
        };
        input
            .read_more(if config.format == Format::Csv { CSV_SAMPLE_BYTES } else { READ_BYTES })
            .map(|()| input)
    }

    /// Goes on with the records that begin among these bytes of a plain file, the first on this line.
    pub fn confine(&mut self, handle: &Handle, bytes: Range<u64>, line: u64) -> Result<()> {
        self.stream = handle.stream(bytes.start).map_err(|error| unreadable(&self.name, error))?;
        (self.buffer, self.ended, self.line) = (Bytes::new(), false, line);
        (self.offset, self.end) = (bytes.start, bytes.end);
        Ok(())
    }

    fn read_more(&mut self, bytes: usize) -> Result<()> {
        let wanted = bytes.max(self.buffer.len());
        let mut bytes = Vec::with_capacity(self.buffer.len() + wanted);
        bytes.extend_from_slice(&self.buffer);
        let read = (&mut self.stream)
            .take(wanted as u64)
            .read_to_end(&mut bytes)
            .map_err(|error| unreadable(&self.name, error))?;
        if self.carriage_returns_end_lines {
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        (self.ended, self.buffer) = (read < wanted, bytes.into());
        Ok(())
    }

    /// Drops the buffer's first `bytes`, which are whole lines.
    pub fn skip(&mut self, bytes: usize) {
        self.offset += bytes as u64;
        self.line += memchr::memchr_iter(b'\n', &self.buffer.split_to(bytes)).count() as u64;
    }

    /// Up to `most` records. `split` is given the unread bytes and whether no more will come, and
    /// gives the first record's length without its line feed and the line feeds within it, if it is whole.
    pub fn next_chunk(
        &mut self,
        most: usize,
        split: impl Fn(&[u8], bool) -> Option<(usize, u64)>,
    ) -> Result<Option<Chunk>> {
        loop {
            let (mut records, mut start) = (Vec::new(), 0);
            let room = self.buffer.len().min(self.end.saturating_sub(self.offset) as usize);
            while records.len() < most && start < room {
                let Some((length, inner_lines)) = split(&self.buffer[start..], self.ended) else { break };
                let carriage_return = usize::from(self.buffer[start..start + length].ends_with(b"\r"));
                records.push((start..start + length - carriage_return, self.line));
                self.line += inner_lines + 1;
                start = self.buffer.len().min(start + length + 1);
            }
            if !records.is_empty() {
                self.offset += start as u64;
                return Ok(Some(Chunk { bytes: self.buffer.split_to(start), records }));
            }
            if self.ended || self.offset >= self.end {
                return Ok(None);
            }
            if self.buffer.len() >= MAX_RECORD_BYTES {
                return Err(unreadable(
                    &self.name,
                    format!("line {} is longer than {} MiB", self.line, MAX_RECORD_BYTES >> 20),
                ));
            }
            self.read_more(READ_BYTES)?;
        }
    }
}

pub fn split_line(bytes: &[u8], ended: bool) -> Option<(usize, u64)> {
    memchr::memchr(b'\n', bytes).or(ended.then_some(bytes.len())).map(|length| (length, 0))
}
