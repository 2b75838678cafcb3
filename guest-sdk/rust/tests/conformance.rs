//! The conformance plugin, as a module, so that it is formatted and linted with the workspace.

#[path = "../../../tests/plugins/conformance/rust/src/lib.rs"]
mod plugin;
