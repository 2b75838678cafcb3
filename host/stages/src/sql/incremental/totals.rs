//! What an aggregate keeps of one group, and how that is stored.

use arrow::datatypes::i256;

use super::exact_sum::ExactSum;

#[derive(Clone)]
pub enum Total {
    /// The number of values, and their sum.
    Exact(i64, i256),
    Float(i64, Box<ExactSum>),
    /// The first value in the aggregate's order, encoded; or empty.
    First(Vec<u8>),
}

/// A length, then the number without the bytes that only repeat its sign.
pub fn write_number(number: i256, out: &mut Vec<u8>) {
    let (bytes, sign) = (number.to_le_bytes(), if number.is_negative() { 0xff } else { 0 });
    let length = bytes.iter().rposition(|&byte| byte != sign).map_or(0, |last| last + 1);
    out.push(length as u8 | (sign & 0x80));
    out.extend(&bytes[..length]);
}

fn read_number(bytes: &mut &[u8]) -> Option<i256> {
    let head = *bytes.split_off_first()?;
    let (mut whole, length) = ([if head & 0x80 == 0 { 0 } else { 0xff }; 32], usize::from(head & 0x7f));
    whole.get_mut(..length)?.copy_from_slice(bytes.split_off(..length)?);
    Some(i256::from_le_bytes(whole))
}

pub fn read_count(bytes: &mut &[u8]) -> Option<i64> {
    read_number(bytes).map(|number| number.as_i128() as i64)
}

impl Total {
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Exact(count, sum) => {
                [(*count).into(), *sum].into_iter().for_each(|it| write_number(it, out))
            }
            Self::Float(count, sum) => {
                [*count].iter().chain(&sum.special).for_each(|&count| write_number(count.into(), out));
                for parts in &sum.parts {
                    write_number((parts.len() as i64).into(), out);
                    out.extend(parts.iter().flat_map(|part| part.to_le_bytes()));
                }
            }
            Self::First(value) => {
                write_number((value.len() as i64).into(), out);
                out.extend(value);
            }
        }
    }

    /// Reads one of the same kind.
    pub fn read(&self, bytes: &mut &[u8]) -> Option<Self> {
        let count = read_count(bytes)?;
        Some(match self {
            Self::Exact(..) => Self::Exact(count, read_number(bytes)?),
            Self::First(_) => Self::First(bytes.split_off(..count as usize)?.to_vec()),
            Self::Float(..) => {
                let special = [read_count(bytes)?, read_count(bytes)?, read_count(bytes)?];
                let mut parts = || {
                    let length = read_count(bytes)? as usize * 8;
                    Some(
                        bytes
                            .split_off(..length)?
                            .as_chunks()
                            .0
                            .iter()
                            .copied()
                            .map(f64::from_le_bytes)
                            .collect(),
                    )
                };
                Self::Float(count, Box::new(ExactSum { special, parts: [parts()?, parts()?] }))
            }
        })
    }

    /// Of two firsts the earlier stays, which may have been taken back.
    pub fn absorb(&mut self, other: &Self) {
        match (self, other) {
            (Self::Exact(count, sum), Self::Exact(more, added)) => {
                (*count, *sum) = (*count + more, *sum + *added)
            }
            (Self::Float(count, sum), Self::Float(more, added)) => {
                *count += more;
                sum.absorb(added);
            }
            (own, Self::First(value)) if !value.is_empty() => own.lower_to(value),
            _ => {}
        }
    }

    #[inline]
    pub fn lower_to(&mut self, value: &[u8]) {
        if let Self::First(own) = self
            && (own.is_empty() || value < &own[..])
        {
            value.clone_into(own);
        }
    }
}
