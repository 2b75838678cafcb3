//! Write plugins for Weir in Rust.
//!
//! A plugin is a `cdylib` for `wasm32-unknown-unknown` that uses an `export_` macro, or one of each kind.
//! The simplest is a [`plain`] function:
//!
//! ```
//! fn initial(name: &str) -> Option<String> {
//!     name.chars().next().map(String::from)
//! }
//!
//! weir_plugin::export_transform!(rows: initial, reads: ["name"], writes: ["initial"]);
//! ```
//!
//! For options, state, or columns chosen at set-up, implement [`Transform`], [`Rule`] or [`Dedup`]:
//!
//! ```
//! use weir_plugin::{Batch, Options, Output, Reads, Result, Setup, Text, Transform, Writes};
//!
//! struct Trim {
//!     input: Reads<Text>,
//!     output: Writes<Text>,
//! }
//!
//! impl Transform for Trim {
//!     const OPTIONS: &[&str] = &["column: The text column to trim. Required."];
//!
//!     fn init(options: &Options, setup: &mut Setup) -> Result<Self> {
//!         let column = options.required("column")?;
//!         Ok(Self { input: setup.read(column)?, output: setup.write(column)? })
//!     }
//!
//!     fn apply(&mut self, batch: &Batch, output: &mut Output) -> Result<()> {
//!         for text in batch.column(self.input).iter() {
//!             output.column(self.output).push(text.map(str::trim));
//!         }
//!         Ok(())
//!     }
//! }
//!
//! weir_plugin::export_transform!(Trim);
//!
//! let table = weir_plugin::testing::Table::new().column("name", weir_plugin::DataType::Text, [" Ada "]);
//! assert_eq!(table.transform::<Trim>(&[("column", "name")]).unwrap().columns, [["Ada".into()]]);
//! ```

mod about;
mod array;
mod batch;
pub mod bindings;
mod builder;
mod column;
mod data_type;
mod decimal;
mod dedup;
mod function;
mod identity;
mod instance;
#[cfg(test)]
mod layout_tests;
pub mod log;
mod options;
pub mod plain;
mod rejection;
mod rule;
mod setup;
pub mod state;
#[cfg(not(target_family = "wasm"))]
pub mod testing;
mod time;
mod transform;
mod types;
mod value;

#[doc(hidden)]
pub use about::{Role, declare};
pub use batch::{Batch, Row};
pub use builder::Builder;
pub use column::{Column, Entries, Record};
pub use data_type::{DataType, Field};
pub use decimal::{Decimal, Fixed};
pub use dedup::{Dedup, Verdicts};
pub use function::{Function, Functions};
#[doc(hidden)]
pub use instance::Export;
pub use options::Options;
pub use rejection::{Rejection, reject};
pub use rule::Rule;
pub use setup::{METADATA, Reads, Setup, Writes};
pub use time::{Date, Timestamp, Utc};
pub use transform::{Output, Transform};
pub use types::{Any, Binary, Exact, Integer, List, Map, Scalar, Struct, Text, TimestampTz, Type};
pub use value::Value;

/// Any error, or a message: `Err("too large".into())`. The host is given its text.
pub type Error = Box<dyn std::error::Error>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Compiles the manual's examples.
#[cfg(doctest)]
#[allow(rustdoc::invalid_codeblock_attributes, reason = "a block of the tutorial has a title")]
#[doc = include_str!("../../../docs/plugins/rust.md")]
struct Manual;
