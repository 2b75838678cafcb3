//! What teams bring from AWS DMS and Amorphic: table mappings, their expressions, and resource files.
//! All of it is compiled to Weir's definitions and SQL.

#[doc(hidden)]
pub mod fuzz;
pub mod mappings;
mod node;
pub mod resources;
pub mod sqlite;
mod wildcards;
