//! Weir's errors and notices as Postgres's.

use pgwire::messages::PgWireBackendMessage as Message;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use weir_core::{Class, Error};

/// Names the text of a client's message in the places of errors.
pub const ORIGIN: &str = "statement";

fn sqlstate(error: &Error) -> &'static str {
    let is_unknown = |what: &str| error.message.starts_with(&format!("unknown {what} "));
    match error.code {
        "unknown-name" if is_unknown("table") => "42P01",
        "unknown-name" if is_unknown("column") => "42703",
        "unknown-name" if is_unknown("function") => "42883",
        "unknown-name" if is_unknown("statement") || is_unknown("kind of") || is_unknown("list") => "42601",
        "unknown-name" => "42704",
        "syntax" => "42601",
        "sql" | "not-row-wise" => "42000",
        "exists" | "duplicate" | "table-exists" => "42710",
        "permission" => "42501",
        "read-only" => "25006",
        "in-use" => "2BP01",
        "duplicate-key" => "23505",
        "null" => "23502",
        "value" | "type" => "22000",
        "bad-option" => "22023",
        "encoding" => "22021",
        "unsupported" => "0A000",
        "cancelled" | "timeout" => "57014",
        "memory" => "53200",
        "clients" => "53300",
        "limit" => "54000",
        "login" => "28000",
        "password" => "28P01",
        "protocol" => "08P01",
        "statement-name" => "26000",
        "portal-name" => "34000",
        _ => match error.class {
            Class::Retry => "58000",
            Class::Person => "55000",
            Class::Bug => "XX000",
        },
    }
}

fn fields(severity: &str, state: &str, message: &str) -> Vec<(u8, String)> {
    // A zero byte would end the field.
    [(b'S', severity), (b'V', severity), (b'C', state), (b'M', message)]
        .map(|(kind, text)| (kind, text.replace('\0', "\\0")))
        .into()
}

fn response(severity: &str, error: &Error, text: &str) -> Message {
    let mut fields = fields(severity, sqlstate(error), &format!("{} [{}]", error.message, error.code));
    fields.extend(error.fix.iter().map(|fix| (b'H', fix.replace('\0', "\\0"))));
    if let Some(place) = error.place.as_ref().filter(|place| &*place.file == ORIGIN && !text.is_empty()) {
        let before: usize =
            text.split_inclusive('\n').take(place.line as usize - 1).map(|line| line.chars().count()).sum();
        fields.push((b'P', (before + place.column as usize).to_string()));
    }
    Message::ErrorResponse(ErrorResponse::new(fields))
}

/// `text` is what the client sent, if the error's place is in that.
pub fn error(error: &Error, text: &str) -> Message {
    response("ERROR", error, text)
}

pub fn fatal(error: &Error) -> Message {
    response("FATAL", error, "")
}

pub fn notice(severity: &str, message: &str) -> Message {
    Message::NoticeResponse(NoticeResponse::new(fields(
        severity,
        if severity == "WARNING" { "01000" } else { "00000" },
        message,
    )))
}
