//! What SQL may name beside its rows and the built-in functions.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use weir_core::Result;
use weir_sandbox::Function;

pub trait Scope {
    /// The function that a plugin has by this name, which is in lower case.
    fn function(&self, name: &str) -> Result<Option<Function>>;

    /// Of all the plugins' functions.
    fn function_names(&self) -> Vec<String>;

    /// The table that a `LEFT JOIN` means by these parts of a name.
    fn table(&self, name: &[String]) -> Result<Arc<dyn Lookup>>;
}

/// A table whose rows can be found by its key.
pub trait Lookup: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// Columns of the schema.
    fn key(&self) -> &[usize];

    /// The table's rows that have the keys, in the shape of `columns`; and for each, the row of
    /// `keys` that it is for, never descending.
    fn find(&self, keys: &[ArrayRef], columns: &SchemaRef) -> Result<(RecordBatch, Vec<u32>)>;
}
