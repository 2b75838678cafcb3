//! The conformance plugin, as `tests/plugins/README.md` specifies it.

#![forbid(unsafe_code)]

mod cases;
mod dedup;
mod functions;
mod rule;
