//! As much of Thrift's compact protocol as it takes to look at a footer or a page's header before the
//! library does, which would recurse and allocate as the file says.

use std::io::{BufRead, Read};

const STRUCT: u8 = 12;
/// Parquet's own structures nest far less.
const MOST_DEPTH: usize = 16;

pub struct Reader<R> {
    pub bytes: R,
    pub consumed: u64,
}

impl<R: BufRead> Reader<R> {
    fn byte(&mut self) -> Option<u8> {
        let mut byte = [0];
        self.consumed += 1;
        self.bytes.read_exact(&mut byte).ok().map(|()| byte[0])
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn skip(&mut self, bytes: u64) -> Option<()> {
        self.consumed = self.consumed.checked_add(bytes)?;
        (std::io::copy(&mut (&mut self.bytes).take(bytes), &mut std::io::sink()).ok()? == bytes).then_some(())
    }

    /// Reads a struct, and tells `visit` each integer with the numbers of the fields that lead to it. The
    /// end of a struct is told as its field 0. Stops without a result if `visit` says false.
    pub fn walk(&mut self, visit: &mut dyn FnMut(&[i64], i64) -> bool) -> Option<()> {
        self.value(STRUCT, &mut Vec::new(), visit, 0)
    }

    fn value(
        &mut self,
        kind: u8,
        path: &mut Vec<i64>,
        visit: &mut dyn FnMut(&[i64], i64) -> bool,
        depth: usize,
    ) -> Option<()> {
        match kind {
            _ if depth > MOST_DEPTH => None,
            1..=3 => self.skip(1),
            4..=6 => self.signed().filter(|&value| visit(path, value)).map(drop),
            7 => self.skip(8),
            8 => self.unsigned().and_then(|length| self.skip(length)),
            9 | 10 => {
                let header = self.byte()?;
                let length = if header >> 4 == 15 { self.unsigned()? } else { u64::from(header >> 4) };
                (0..length).try_for_each(|_| self.value(header & 15, path, visit, depth + 1))
            }
            STRUCT => {
                let mut field = 0i64;
                loop {
                    let header = self.byte()?;
                    field = match (header, header >> 4) {
                        (0, _) => 0,
                        (_, 0) => self.signed()?,
                        (_, step) => field.checked_add(step.into())?,
                    };
                    path.push(field);
                    match header & 15 {
                        0 => visit(path, 0).then_some(())?,
                        // A field's boolean is in its header.
                        1 | 2 => {}
                        kind => self.value(kind, path, visit, depth + 1)?,
                    }
                    path.pop();
                    if header == 0 {
                        return Some(());
                    }
                }
            }
            _ => None,
        }
    }
}
