//! The templates, as modules, so that they are formatted, linted and tested with the workspace.

#[path = "../templates/dedup/src/lib.rs"]
mod dedup;
#[path = "../templates/function/src/lib.rs"]
mod function;
#[path = "../templates/rule/src/lib.rs"]
mod rule;
#[path = "../templates/transform/src/lib.rs"]
mod transform;
