//! Entry points for `tests/fuzz`. Each may refuse its input, and must not panic.

use crate::avro::{schema, transcode};

/// The message as JSON.
pub fn avro(schema: &str, message: &[u8]) -> Option<Vec<u8>> {
    let (kind, mut json) = (schema::Parser::default().parse(schema).ok()?, Vec::new());
    transcode::message(&kind, message, &mut json).ok().map(|()| json)
}
