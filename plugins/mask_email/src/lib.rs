//! A transform that masks email addresses: `ada@example.com` becomes `a***@example.com`.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Options, Output, Reads, Result, Setup, Text, Transform, Writes};

pub struct MaskEmail {
    emails: Reads<Text>,
    masked: Writes<Text>,
}

impl Transform for MaskEmail {
    const OPTIONS: &[&str] = &["column: The text column to mask. Default: email."];

    fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
        let column = options.optional("column").unwrap_or("email");
        Ok(Self { emails: setup.read(column)?, masked: setup.write(column)? })
    }

    fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
        let mut masked = output.column(self.masked);
        for email in batch.column(self.emails).iter() {
            match email {
                Some(email) => masked.push_with(|out| mask(email, out)),
                None => masked.push_null(),
            }
        }
        Ok(())
    }
}

weir_plugin::export_transform!(MaskEmail);

fn mask(email: &str, out: &mut String) {
    // The last `@`, because a quoted local part may hold others. Without one, nothing is known to be safe.
    let Some(at) = last_at(email.as_bytes()) else {
        return out.push_str("***");
    };
    let (local, domain) = email.split_at(at);
    if let Some(first) = local.chars().next() {
        out.push(first);
    }
    out.push_str("***");
    out.push_str(domain);
}

/// Looks at eight bytes a step, because in the sandbox each turn of a loop also checks the time limit.
fn last_at(mut bytes: &[u8]) -> Option<usize> {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    while let Some((rest, word)) = bytes.split_last_chunk() {
        let differences = u64::from_le_bytes(*word) ^ u64::from_le_bytes([b'@'; 8]);
        // The top bit of each byte that is zero.
        let matches = !(((differences & LOW_BITS) + LOW_BITS) | differences | LOW_BITS);
        if matches != 0 {
            return Some(rest.len() + matches.ilog2() as usize / 8);
        }
        bytes = rest;
    }
    bytes.iter().rposition(|&byte| byte == b'@')
}

#[cfg(test)]
mod tests {
    use weir_plugin::testing::Table;
    use weir_plugin::{DataType, Field, Value};

    use super::*;

    #[test]
    fn only_the_first_character_and_the_domain_show() {
        let cases = [
            (Some("ada@example.com"), Some("a***@example.com")),
            (None, None),
            (Some("émile@exämple.fr"), Some("é***@exämple.fr")),
            (Some("🦀rust@example.com"), Some("🦀***@example.com")),
            (Some("\"a@b\"@example.com"), Some("\"***@example.com")),
            (Some("@example.com"), Some("***@example.com")),
            (Some("ada@"), Some("a***@")),
            (Some("not an address"), Some("***")),
            (Some(""), Some("***")),
        ];
        let table = Table::new().column("email", DataType::Text, cases.map(|case| case.0));
        let output = table.transform::<MaskEmail>(&[]).unwrap();
        assert_eq!(output.columns, [cases.map(|case| Value::from(case.1))]);
    }

    #[test]
    fn the_last_at_is_found_at_any_place_among_any_bytes() {
        for filler in 0..=u8::MAX {
            for place in 0..=20 {
                let mut bytes = [filler; 21];
                assert_eq!(last_at(&bytes[..place]).is_some(), filler == b'@' && place > 0);
                bytes[place / 2] = b'@';
                bytes[place] = b'@';
                assert_eq!(last_at(&bytes), bytes.iter().rposition(|&byte| byte == b'@'));
            }
        }
    }

    #[test]
    fn the_column_is_replaced_whatever_its_case() {
        let table = Table::new().column("Contact", DataType::Text, ["a@b"]);
        let output = table.transform::<MaskEmail>(&[("column", "contact")]).unwrap();
        assert_eq!(output.fields, [Field::new("Contact", DataType::Text)]);
    }
}
