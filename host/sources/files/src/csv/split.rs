//! CSV's syntax. A quote is special only at the start of a field, and must be closed at its end.

use memchr::{memchr, memchr_iter, memchr2};

use crate::input::{MAX_RECORD_BYTES, split_line};

/// A spreadsheet may write 16,384, most of them empty.
const MOST_CELLS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Syntax {
    pub delimiter: u8,
    /// What stands before a quote within a quoted field, which is usually another. `None` if no field is quoted.
    pub escape: Option<u8>,
}

/// Where the quoted field that opens at `open` closes.
fn closing_quote(bytes: &[u8], open: usize, escape: u8) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr2(b'"', escape, &bytes[at..])?;
        match bytes[at..] {
            [first, second, ..] if first == escape && [b'"', escape].contains(&second) => at += 2,
            [b'"', ..] => return Some(at),
            _ => at += 1,
        }
    }
}

fn spaces(bytes: &[u8], delimiter: u8) -> usize {
    bytes.iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count()
}

/// The first record's length and the line feeds in it. If a quote is not closed as it should be,
/// the record is only its first line, so that a stray quote does not swallow the rows after it.
pub fn record(bytes: &[u8], ended: bool, Syntax { delimiter, escape }: Syntax) -> Option<(usize, u64)> {
    let Some(escape) = escape else { return split_line(bytes, ended) };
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
        match closing_quote(bytes, found, escape)
            .map(|close| close + 1 + spaces(&bytes[close + 1..], delimiter))
        {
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
    /// Of a quoted one.
    escape: Option<u8>,
}

impl<'a> Cell<'a> {
    pub fn is_quoted(&self) -> bool {
        self.escape.is_some()
    }

    /// `scratch` is used if there are escapes to undo.
    pub fn text<'b>(&self, scratch: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        let Some(escape) = self.escape.filter(|&it| memchr(it, self.bytes).is_some()) else {
            return self.bytes;
        };
        let mut rest = self.bytes.iter().copied().peekable();
        scratch.clear();
        while let Some(byte) = rest.next() {
            scratch
                .push(rest.next_if(|next| byte == escape && [b'"', escape].contains(next)).unwrap_or(byte));
        }
        scratch
    }

    /// As it is written, but for quotes, spaces and a byte order mark around it.
    pub fn is_name(&self, name: &str) -> bool {
        let bytes = self.bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.bytes).trim_ascii();
        bytes.strip_prefix(b"\"").and_then(|it| it.strip_suffix(b"\"")).unwrap_or(bytes) == name.as_bytes()
    }

    pub fn skip_spaces(&mut self) {
        if !self.is_quoted() {
            self.bytes = self.bytes.trim_ascii_start();
        }
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

pub fn cells<'a>(mut record: &'a [u8], syntax: Syntax, out: &mut Vec<Cell<'a>>) -> Result<(), &'static str> {
    let Syntax { delimiter, escape } = syntax;
    out.clear();
    loop {
        if out.len() == MOST_CELLS {
            return Err("it has more than 65536 fields");
        }
        let open = spaces(record, delimiter);
        let end = if let Some(mark) = escape.filter(|_| record.get(open) == Some(&b'"')) {
            let close = closing_quote(record, open, mark).ok_or("a quote is opened and not closed")?;
            out.push(Cell { bytes: &record[open + 1..close], escape });
            close + 1 + spaces(&record[close + 1..], delimiter)
        } else {
            let end = memchr(delimiter, record).unwrap_or(record.len());
            out.push(Cell { bytes: &record[..end], escape: None });
            end
        };
        match record.get(end) {
            None => return Ok(()),
            Some(&byte) if byte == delimiter => record = &record[end + 1..],
            Some(_) => {
                return Err(
                    "text follows a closing quote; a quote within a field is written twice, unless 'escape' or 'quote' say otherwise",
                );
            }
        }
    }
}
