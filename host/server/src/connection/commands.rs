//! The statements that are about a connection: transactions and settings.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use weir_core::{Error, Result};
use weir_engine::Rows;

use super::settings;
use super::{Connection, Outcome, Transaction};

fn has(words: &[String], phrase: &[&str]) -> bool {
    words
        .windows(phrase.len())
        .any(|run| run.iter().zip(phrase).all(|(word, part)| word.eq_ignore_ascii_case(part)))
}

/// Whether a statement with these first words is one of them.
pub fn is_command(words: &[String]) -> bool {
    match words.first().map(|verb| verb.to_uppercase()).as_deref() {
        Some("BEGIN" | "START" | "COMMIT" | "END" | "ROLLBACK" | "ABORT" | "SAVEPOINT" | "RELEASE") => true,
        Some("SET" | "RESET" | "DEALLOCATE" | "UNLISTEN") => true,
        Some("DISCARD" | "CLOSE") => words.len() == 2 && has(words, &["ALL"]),
        Some("SHOW") => settings::named(&words[1..]).is_some(),
        _ => false,
    }
}

pub fn gives_rows(words: &[String]) -> bool {
    has(&words[..1], &["SHOW"])
}

impl Connection {
    pub(super) fn command(&mut self, words: &[String]) -> Result<Outcome> {
        let (verb, rest) = (words[0].to_uppercase(), &words[1..]);
        let tag = match verb.as_str() {
            "BEGIN" | "START" => {
                self.transaction.get_or_insert_default();
                self.set_mode(rest).map(|()| "BEGIN")?
            }
            "COMMIT" | "END" => self.end_transaction("COMMIT"),
            "ROLLBACK" | "ABORT" => {
                if self.transaction.as_ref().is_some_and(|it| it.has_changed) {
                    tracing::warn!("ROLLBACK undoes nothing: each statement took effect at once");
                }
                if has(rest, &["TO"]) { "ROLLBACK" } else { self.end_transaction("ROLLBACK") }
            }
            "SAVEPOINT" => "SAVEPOINT",
            "RELEASE" => "RELEASE",
            "UNLISTEN" => "UNLISTEN",
            "CLOSE" => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            "DISCARD" => {
                (self.settings, self.statements, self.portals) =
                    (self.defaults.clone(), Default::default(), Default::default());
                "DISCARD ALL"
            }
            "DEALLOCATE" if has(rest, &["ALL"]) => {
                self.statements.clear();
                "DEALLOCATE ALL"
            }
            "DEALLOCATE" => {
                let name = rest.last().map_or("", String::as_str);
                self.statements
                    .remove(name)
                    .map(|_| "DEALLOCATE")
                    .ok_or_else(|| super::extended::no_statement(name))?
            }
            "RESET" if has(rest, &["ALL"]) => {
                self.settings = self.defaults.clone();
                "RESET"
            }
            "SET"
                if has(rest, &["TRANSACTION"])
                    && !has(rest, &["CHARACTERISTICS", "AS", "TRANSACTION", "READ", "ONLY"]) =>
            {
                self.set_mode(rest).map(|()| "SET")?
            }
            _ => return self.setting(&verb, rest),
        };
        Ok(Outcome::Done(tag.into()))
    }

    fn set_mode(&mut self, words: &[String]) -> Result<()> {
        if has(words, &["SERIALIZABLE"]) || has(words, &["REPEATABLE"]) {
            let error = Error::new("unsupported", "each query sees the tables as they are when it starts");
            return Err(error.fix("use the isolation level READ COMMITTED"));
        }
        self.transaction.iter_mut().for_each(|it| it.is_read_only |= has(words, &["READ", "ONLY"]));
        Ok(())
    }

    fn end_transaction(&mut self, tag: &'static str) -> &'static str {
        if let Some(Transaction { settings_after: Some(settings), .. }) = self.transaction.take() {
            self.settings = settings;
        }
        self.portals.clear();
        tag
    }

    fn setting(&mut self, verb: &str, words: &[String]) -> Result<Outcome> {
        let scope =
            words.first().map(|word| word.to_uppercase()).filter(|word| word == "SESSION" || word == "LOCAL");
        let words = &words[usize::from(scope.is_some())..];
        let unknown = || {
            Error::new(
                "unknown-name",
                format!("Weir has no setting `{}`", words.first().map_or("", String::as_str)),
            )
        };
        let (name, length) = settings::named(words).ok_or_else(unknown)?;
        if verb == "SHOW" {
            let value: ArrayRef = Arc::new(StringArray::from(vec![self.settings.get(name)]));
            return Ok(Outcome::Rows(Rows::of(RecordBatch::try_from_iter([(name, value)])?), "SHOW"));
        }
        let value = words[length..]
            .iter()
            .skip_while(|word| word.eq_ignore_ascii_case("TO"))
            .cloned()
            .collect::<Vec<_>>()
            .join(" ");
        let value = if verb == "RESET" || value.eq_ignore_ascii_case("DEFAULT") {
            self.defaults.get(name)
        } else {
            value
        };
        match (&mut self.transaction, scope.as_deref()) {
            (None, Some("LOCAL")) => tracing::warn!("SET LOCAL has no effect outside a transaction"),
            (Some(transaction), Some("LOCAL")) => {
                transaction.settings_after.get_or_insert_with(|| self.settings.clone());
                self.settings.set(name, &value)?;
            }
            _ => self.settings.set(name, &value)?,
        }
        Ok(Outcome::Done(verb.into()))
    }
}
