//! Postgres's binary `numeric`: digits to the base 10,000, between it and a decimal's text.

use bytes::{BufMut, BytesMut};

const NEGATIVE: u16 = 0x4000;

/// `text` has a sign, digits and a point at most.
pub fn encode(text: &str, out: &mut BytesMut) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let padded = format!("{whole:0>0$}{fraction:0<1$}", before * 4, after * 4);
    let group = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    let groups: Vec<u16> = padded.as_bytes().chunks(4).map(group).collect();
    let first = groups.iter().position(|&group| group != 0).unwrap_or(0);
    let end = groups.iter().rposition(|&group| group != 0).map_or(0, |last| last + 1);
    out.put_u16((end - first) as u16);
    out.put_i16(if end == 0 { 0 } else { before as i16 - 1 - first as i16 });
    out.put_u16(if text.starts_with('-') { NEGATIVE } else { 0 });
    out.put_u16(fraction.len() as u16);
    groups[first..end].iter().for_each(|&group| out.put_u16(group));
}

pub fn decode(bytes: &[u8]) -> Option<String> {
    let (words, []) = bytes.as_chunks() else { return None };
    let words: Vec<u16> = words.iter().copied().map(u16::from_be_bytes).collect();
    let [count, weight, sign @ (0 | NEGATIVE), scale, groups @ ..] = &words[..] else { return None };
    if groups.len() != usize::from(*count) || groups.iter().any(|&group| group > 9999) {
        return None;
    }
    let weight = i32::from(*weight as i16);
    let group = |power: i32| {
        format!("{:04}", usize::try_from(weight - power).ok().and_then(|at| groups.get(at)).unwrap_or(&0))
    };
    let whole: String = (0..=weight.max(0)).rev().map(group).collect();
    let whole = whole.trim_start_matches('0');
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|power| group(-power)).collect();
    let whole = if whole.is_empty() && *scale == 0 { "0" } else { whole };
    let point = if *scale == 0 { "" } else { "." };
    Some(format!(
        "{}{whole}{point}{}",
        if *sign == NEGATIVE { "-" } else { "" },
        &fraction[..usize::from(*scale)]
    ))
}
