//! CSV's syntax. A quote is special only at the start of a field, and must be closed at its end.

use memchr::{memchr, memchr_iter, memchr2};

use crate::input::{MAX_RECORD_BYTES, split_line};

/// Where the quoted field that opens at `open` closes.
fn closing_quote(bytes: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

fn spaces(bytes: &[u8], delimiter: u8) -> usize {
    bytes.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count()
}

/// The first record's length and the line feeds in it. If a quote is not closed as it should be,
/// the record is only its first line, so that a stray quote does not swallow the rows after it.
pub fn record(bytes: &[u8], ended: bool, delimiter: u8) -> Option<(usize, u64)> {
    let (mut at, mut quoted) = (0, false);
    loop {
        let found =
            memchr2(b'"', b'\n', &bytes[at..]).map(|found| at + found).or(ended.then_some(bytes.len()))?;
        if bytes.get(found) != Some(&b'"') {
            return Some((
                found,
                if quoted { memchr_iter(b'\n', &bytes[..found]).count() as u64 } else { 0 },
            ));
        }
        at = found + 1;
        if bytes[..found]
            .iter()
            .rfind(|&&byte| byte != b' ' || byte == delimiter)
            .is_some_and(|&byte| byte != delimiter)
        {
            continue;
        }
        match closing_quote(bytes, found).map(|close| close + 1 + spaces(&bytes[close + 1..], delimiter)) {
            Some(end) if bytes.get(end).is_none_or(|byte| [delimiter, b'\r', b'\n'].contains(byte)) => {
                (at, quoted) = (end, true)
            }
            None if !ended && bytes.len() < MAX_RECORD_BYTES / 4 => return None,
            _ => return split_line(bytes, ended),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    bytes: &'a [u8],
    pub quoted: bool,
}

impl<'a> Cell<'a> {
    /// `scratch` is used if there are doubled quotes to undo.
    pub fn text<'b>(&self, scratch: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        if !self.quoted || memchr(b'"', self.bytes).is_none() {
            return self.bytes;
        }
        let mut second = true;
        scratch.clear();
        scratch.extend(self.bytes.iter().filter(|&&byte| {
            second ^= byte == b'"';
            byte != b'"' || second
        }));
        scratch
    }

    pub fn skip_spaces(&mut self) {
        if !self.quoted {
            self.bytes = self.bytes.trim_ascii_start();
        }
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

pub fn cells<'a>(mut record: &'a [u8], delimiter: u8, out: &mut Vec<Cell<'a>>) -> Result<(), &'static str> {
    out.clear();
    loop {
        let open = spaces(record, delimiter);
        let end = if record.get(open) == Some(&b'"') {
            let close = closing_quote(record, open).ok_or("a quote is opened and not closed")?;
            out.push(Cell { bytes: &record[open + 1..close], quoted: true });
            close + 1 + spaces(&record[close + 1..], delimiter)
        } else {
            let end = memchr(delimiter, record).unwrap_or(record.len());
            out.push(Cell { bytes: &record[..end], quoted: false });
            end
        };
        match record.get(end) {
            None => return Ok(()),
            Some(&byte) if byte == delimiter => record = &record[end + 1..],
            Some(_) => return Err("text follows a closing quote; a quote within a field is written twice"),
        }
    }
}
