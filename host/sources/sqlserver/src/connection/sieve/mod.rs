//! Takes the rows out of a reply as it arrives, and leaves its other tokens.

use std::io;
use std::ops::Range;

use weir_core::Error;

use super::failure::CHANGED;
use super::row::{Field, Row, id, unsigned};

const COLUMNS: u8 = 0x81;
const ROW: u8 = 0xD1;
/// A row that starts with a map of its NULLs, and leaves them out.
const MAPPED_ROW: u8 = 0xD2;
/// What has been read is let go once it is this much.
const SPENT_BYTES: usize = 64 << 10;

pub enum Item<'a> {
    /// The rows that follow are those of a new result.
    Result {
        names: Vec<String>,
    },
    Row(Row<'a>),
}

/// Why a reply was not read to its end.
#[derive(Debug)]
pub enum Stop {
    Io(io::Error),
    Malformed(String),
    Refused(Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

type Result<T> = std::result::Result<T, Stop>;

/// How a column's values tell their length.
#[derive(Clone, Copy)]
enum Length {
    Fixed(usize),
    /// One byte, and 0 is NULL.
    Byte,
    /// Two bytes, and all ones are NULL.
    Short,
    /// Four bytes, and 0 is NULL.
    Long,
    /// Eight bytes, of which all ones are NULL, and then pieces that each tell their own.
    Pieces,
}

struct Reply<R> {
    receive: R,
    ended: bool,
    bytes: Vec<u8>,
    at: usize,
}

impl<R: FnMut(&mut Vec<u8>) -> io::Result<bool>> Reply<R> {
    /// Whether the reply reaches as far as `end`.
    #[cold]
    fn wait_for(&mut self, end: usize) -> Result<bool> {
        while self.bytes.len() < end && !self.ended {
            self.ended = (self.receive)(&mut self.bytes)?;
        }
        Ok(end <= self.bytes.len())
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> Result<Range<usize>> {
        let place = self.at..self.at + count;
        if place.end > self.bytes.len() && !self.wait_for(place.end)? {
            return Err(Stop::Malformed("it ends in the middle of a value".into()));
        }
        self.at = place.end;
        Ok(place)
    }

    #[inline(always)]
    fn number(&mut self, width: usize) -> Result<u64> {
        self.take(width).map(|place| unsigned(&self.bytes[place]))
    }

    /// Passes a length of `width` bytes and what it counts.
    fn counted(&mut self, width: usize) -> Result<Range<usize>> {
        self.number(width).and_then(|count| self.take(count as usize))
    }

    fn column(&mut self) -> Result<(Length, Field, String)> {
        use id::*;
        // After the user's type and the flags.
        let id = self.take(6).and_then(|_| self.number(1))? as u8;
        let (length, scale) = match id {
            TINYINT | BIT => (Length::Fixed(1), 0),
            SMALLINT => (Length::Fixed(2), 0),
            INT | REAL | SMALLDATETIME => (Length::Fixed(4), 0),
            BIGINT | FLOAT | DATETIME => (Length::Fixed(8), 0),
            DATE => (Length::Byte, 0),
            GUID | INT_N | BIT_N | FLOAT_N | DATETIME_N => self.take(1).map(|_| (Length::Byte, 0))?,
            TIME | DATETIME2 | DATETIMEOFFSET => (Length::Byte, self.number(1)?),
            DECIMAL | NUMERIC => (Length::Byte, self.take(2).and_then(|_| self.number(1))?),
            VARBINARY | BINARY if self.number(2)? == 0xFFFF => (Length::Pieces, 0),
            VARBINARY | BINARY => (Length::Short, 0),
            VARIANT => self.take(4).map(|_| (Length::Long, 0))?,
            _ => {
                let message = format!("a column's type changed while it was read (to TDS type {id:#04X})");
                return Err(Stop::Refused(Error::new(CHANGED, message)));
            }
        };
        let name = self.number(1).and_then(|units| self.take(2 * units as usize))?;
        let name = encoding_rs::UTF_16LE.decode_without_bom_handling(&self.bytes[name]).0.into_owned();
        Ok((length, Field { id, scale: scale as u8, place: None }, name))
    }

    /// Joins the pieces of a large value where they lie.
    fn pieces(&mut self) -> Result<Option<Range<usize>>> {
        const UNTOLD: u64 = u64::MAX - 1;
        let told = self.number(8)?;
        if told == u64::MAX {
            return Ok(None);
        }
        let mut value = self.counted(4)?;
        let mut piece = value.clone();
        while !piece.is_empty() {
            piece = self.counted(4)?;
            self.bytes.copy_within(piece.clone(), value.end);
            value.end += piece.len();
        }
        if told != UNTOLD && told != value.len() as u64 {
            return Err(Stop::Malformed(format!("a value of {told} bytes has {}", value.len())));
        }
        Ok(Some(value))
    }

    #[inline(always)]
    fn value(&mut self, length: Length) -> Result<Option<Range<usize>>> {
        let count = match length {
            Length::Fixed(count) => Some(count as u64),
            Length::Byte => Some(self.number(1)?).filter(|&count| count != 0),
            Length::Short => Some(self.number(2)?).filter(|&count| count != 0xFFFF),
            Length::Long => Some(self.number(4)?).filter(|&count| count != 0),
            Length::Pieces => return self.pieces(),
        };
        count.map(|count| self.take(count as usize)).transpose()
    }

    fn row<'a>(&'a mut self, mapped: bool, lengths: &[Length], fields: &'a mut [Field]) -> Result<Row<'a>> {
        let start = self.take(if mapped { fields.len().div_ceil(8) } else { 0 })?.start;
        for (index, (field, &length)) in fields.iter_mut().zip(lengths).enumerate() {
            let is_null = mapped && self.bytes[start + index / 8] >> (index % 8) & 1 == 1;
            let place = if is_null { None } else { self.value(length)? };
            field.place = place.map(|place| place.start - start..place.end - start);
        }
        Ok(Row { fields, bytes: &self.bytes[start..self.at] })
    }

    /// Passes the body of any other token.
    fn pass(&mut self, token: u8) -> Result<Range<usize>> {
        match token {
            // The ends of statements, and a procedure's status.
            0xFD..=0xFF => self.take(12),
            0x79 => self.take(4),
            // Names of tables and columns, the order, errors, notices and changes of the environment.
            0xA4 | 0xA5 | 0xA9 | 0xAA | 0xAB | 0xE3 => self.counted(2),
            // The session's state.
            0xE4 => self.counted(4),
            _ => Err(Stop::Malformed(format!("it has the unknown token {token:#04X}"))),
        }
    }
}

/// `receive` adds a packet's body to its argument, and says whether that was the last. Returns the reply
/// without its results, which go to `each`.
pub fn sift(
    receive: impl FnMut(&mut Vec<u8>) -> io::Result<bool>,
    mut each: impl FnMut(Item) -> weir_core::Result<()>,
) -> Result<Vec<u8>> {
    let mut reply = Reply { receive, ended: false, bytes: Vec::new(), at: 0 };
    let (mut lengths, mut fields, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    while reply.at < reply.bytes.len() || reply.wait_for(reply.at + 1)? {
        if reply.at >= SPENT_BYTES {
            reply.bytes.drain(..std::mem::take(&mut reply.at));
        }
        let start = reply.at;
        let item = match reply.number(1)? as u8 {
            COLUMNS => {
                let names;
                (lengths, fields, names) =
                    (0..reply.number(2)?).map(|_| reply.column()).collect::<Result<_>>()?;
                Item::Result { names }
            }
            token @ (ROW | MAPPED_ROW) if !fields.is_empty() => {
                Item::Row(reply.row(token == MAPPED_ROW, &lengths, &mut fields)?)
            }
            token => {
                let end = reply.pass(token)?.end;
                rest.extend_from_slice(&reply.bytes[start..end]);
                continue;
            }
        };
        each(item).map_err(Stop::Refused)?;
    }
    Ok(rest)
}

#[cfg(test)]
mod tests;
