//! Postgres's text form of an array, such as `{1,NULL,"a b"}`.

use crate::builder::{ColumnBuilder, Unfit};

/// An array with one dimension that starts at 1. Any other would lose its shape as a list.
pub fn push(items: &mut ColumnBuilder, text: &[u8], delimiter: u8) -> Result<(), Unfit> {
    let mut rest = text.strip_prefix(b"{").and_then(|text| text.strip_suffix(b"}")).ok_or(Unfit)?;
    let mut unescaped = Vec::new();
    while !rest.is_empty() {
        let end = match rest[0] {
            b'{' => return Err(Unfit),
            b'"' => {
                unescaped.clear();
                let mut at = 1;
                while *rest.get(at).ok_or(Unfit)? != b'"' {
                    at += usize::from(rest[at] == b'\\');
                    unescaped.push(*rest.get(at).ok_or(Unfit)?);
                    at += 1;
                }
                items.push_text(&unescaped)?;
                at + 1
            }
            _ => {
                let end = rest.iter().position(|&byte| byte == delimiter).unwrap_or(rest.len());
                match &rest[..end] {
                    b"NULL" => items.push_null(),
                    item => items.push_text(item)?,
                }
                end
            }
        };
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    Ok(())
}
