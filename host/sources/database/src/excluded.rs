//! The columns that a filter has kept out of a table, so that a rename does not let one in.

use serde::{Deserialize, Serialize};
use weir_core::source::restart_advice;
use weir_core::{Error, Result};

use crate::Kept;
use crate::column_filter::OPTION;

/// The code of the error that an excluded column has a name that the filter lets through.
pub const RENAMED: &str = "excluded-renamed";

/// Each with its id in the source. A column that is dropped stays while its name is excluded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Excluded(Vec<(i32, String)>);

impl Excluded {
    /// Takes in the table's `present` columns, and gives those that the filter no longer excludes.
    pub fn follow(
        &mut self,
        kept: &Kept,
        present: &[(i32, &str)],
        path: &[String; 3],
        flow: &str,
    ) -> Result<Vec<(i32, String)>> {
        for (id, old) in &self.0 {
            if let Some((_, new)) = present.iter().find(|it| it.0 == *id && it.1 != old && kept.has(it.1)) {
                let table = path.join(".");
                let error = Error::new(
                    RENAMED,
                    format!(
                        "the excluded column `{old}` of {table} was renamed to `{new}`, which '{OPTION}' lets through"
                    ),
                );
                let fix = format!("exclude `{new}`; or, to replicate it, {}", restart_advice(flow, path));
                return Err(error.fix(fix).of_table(table).waiting());
            }
        }
        self.0.retain(|(id, _)| present.iter().all(|it| it.0 != *id || kept.has(it.1)));
        let returned = self.0.extract_if(.., |(_, name)| kept.has(name)).collect();
        self.0.extend(present.iter().filter(|it| !kept.has(it.1)).map(|it| (it.0, it.1.to_owned())));
        Ok(returned)
    }
}
