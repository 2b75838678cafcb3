//! The collations that the simulation knows. Each orders text by code point, perhaps without case.

use encoding_rs::{Encoding, SHIFT_JIS, UTF_8, WINDOWS_1251, WINDOWS_1252, WINDOWS_1254};

use crate::error::{Outcome, fault};

#[derive(Debug, PartialEq)]
pub struct Collation {
    pub name: &'static str,
    /// `None` for the DOS code pages, of which only the letters that they share are known.
    encoding: Option<&'static Encoding>,
    pub wire: [u8; 5],
}

const DOS_LETTERS: &str = "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ";

static ALL: [Collation; 11] = {
    const fn known(name: &'static str, encoding: Option<&'static Encoding>, wire: [u8; 5]) -> Collation {
        Collation { name, encoding, wire }
    }
    [
        known("SQL_Latin1_General_CP1_CI_AS", Some(WINDOWS_1252), [9, 4, 0xD0, 0, 52]),
        known("SQL_Latin1_General_CP1_CS_AS", Some(WINDOWS_1252), [9, 4, 0xC0, 0, 51]),
        known("SQL_Latin1_General_CP437_CI_AS", None, [9, 4, 0xD0, 0, 32]),
        known("SQL_Latin1_General_CP850_CI_AS", None, [9, 4, 0xD0, 0, 42]),
        known("Latin1_General_CI_AS", Some(WINDOWS_1252), [9, 4, 0xD0, 0, 0]),
        known("Latin1_General_CS_AS", Some(WINDOWS_1252), [9, 4, 0xC0, 0, 0]),
        known("Latin1_General_BIN2", Some(WINDOWS_1252), [9, 4, 0, 2, 0]),
        known("Latin1_General_100_CI_AS_SC_UTF8", Some(UTF_8), [9, 4, 0xD0, 0x20, 0]),
        known("Cyrillic_General_CI_AS", Some(WINDOWS_1251), [0x19, 4, 0xD0, 0, 0]),
        known("Turkish_CI_AS", Some(WINDOWS_1254), [0x1F, 4, 0xD0, 0, 0]),
        known("Japanese_CI_AS", Some(SHIFT_JIS), [0x11, 4, 0xD0, 0, 0]),
    ]
};

pub static DEFAULT: &Collation = &ALL[0];

impl Collation {
    pub fn named(name: &str) -> Outcome<&'static Self> {
        let found = ALL.iter().find(|known| known.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| fault(448, format!("Invalid collation '{name}'.")))
    }

    pub fn ignores_case(&self) -> bool {
        self.wire[2] & 0x10 != 0
    }

    pub fn is_utf8(&self) -> bool {
        self.encoding == Some(UTF_8)
    }

    /// What the code page lacks becomes `?`.
    pub fn encode(&self, text: &[u16]) -> Vec<u8> {
        if text.iter().all(|&unit| unit < 0x80) {
            return text.iter().map(|&unit| unit as u8).collect();
        }
        let encode = |c: char| match self.encoding {
            _ if c.is_ascii() => vec![c as u8],
            None => vec![DOS_LETTERS.chars().position(|it| it == c).map_or(b'?', |at| 0x80 + at as u8)],
            Some(encoding) => match encoding.encode(&c.to_string()) {
                (bytes, _, false) => bytes.into_owned(),
                _ => vec![b'?'],
            },
        };
        String::from_utf16_lossy(text).chars().flat_map(encode).collect()
    }

    pub fn decode(&self, bytes: &[u8]) -> Vec<u16> {
        let dos = |&byte: &u8| match byte.checked_sub(0x80) {
            None => u16::from(byte),
            Some(at) => DOS_LETTERS.chars().nth(at.into()).unwrap_or('?') as u16,
        };
        match self.encoding {
            Some(encoding) => encoding.decode_without_bom_handling(bytes).0.encode_utf16().collect(),
            None => bytes.iter().map(dos).collect(),
        }
    }

    /// The units by which `text` compares. Trailing spaces do not count.
    pub fn weights<'a>(&self, text: &'a [u16]) -> impl Iterator<Item = u16> + 'a {
        let (end, folds) =
            (text.iter().rposition(|&unit| unit != 32).map_or(0, |at| at + 1), self.ignores_case());
        let lower = |unit: u16| char::from_u32(unit.into())?.to_lowercase().next().map(|c| c as u16);
        text[..end].iter().map(move |&unit| if folds { lower(unit).unwrap_or(unit) } else { unit })
    }
}
