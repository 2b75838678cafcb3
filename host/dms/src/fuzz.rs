//! Entry points for `tests/fuzz`. Each may refuse its input, and must not panic.

use crate::sqlite::{self, Expression, Target};

/// Its variables are given a text, so all that is steady is also worked out.
pub fn expression(text: &str) -> Option<String> {
    let bound = sqlite::parse(text).ok()?.bind(&|name| Ok(Expression::text(name))).ok()?;
    Some(bound.stored_as(Target::BIGINT))
}
