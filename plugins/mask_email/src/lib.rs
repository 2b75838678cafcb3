//! A transform that masks email addresses: `ada@example.com` becomes `a***@example.com`.

#![forbid(unsafe_code)]

use weir_plugin::{Batch, Options, Output, Reads, Result, Setup, Text, Transform, Writes};

struct MaskEmail {
    emails: Reads<Text>,
    masked: Writes<Text>,
}

impl Transform for MaskEmail {
    const OPTIONS: &[&str] = &["column"];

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
    let Some(at) = email.bytes().rposition(|byte| byte == b'@') else {
        return out.push_str("***");
    };
    let (local, domain) = email.split_at(at);
    if let Some(first) = local.chars().next() {
        out.push(first);
    }
    out.push_str("***");
    out.push_str(domain);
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
    fn the_column_is_replaced_whatever_its_case() {
        let table = Table::new().column("Contact", DataType::Text, ["a@b"]);
        let output = table.transform::<MaskEmail>(&[("column", "contact")]).unwrap();
        assert_eq!(output.fields, [Field::new("Contact", DataType::Text)]);
    }
}
