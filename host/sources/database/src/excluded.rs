//! The columns that a filter has kept out of a table, or a rule has hidden, so that a rename does not let one in.

use serde::{Deserialize, Serialize};
use weir_core::source::restart_advice;
use weir_core::{Error, Result};

use crate::Kept;
use crate::column_filter::OPTION;

/// The code of the error that an excluded column has a name that the filter lets through.
pub const RENAMED: &str = "excluded-renamed";

/// Each with its id in the source. A column that is dropped stays while its name is excluded.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Excluded(Vec<Column>);

/// With true, it is read, and only then removed or masked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Column(i32, String, #[serde(default)] bool);

impl Excluded {
    /// Takes in the table's `present` columns, and gives those that the filter no longer excludes.
    pub fn follow(
        &mut self,
        kept: &Kept,
        present: &[(i32, &str)],
        path: &[String; 3],
        flow: &str,
    ) -> Result<Vec<(i32, String)>> {
        let shows = |name: &str| kept.has(name) && !kept.hiding.hides(name);
        for Column(id, old, by_rule) in &self.0 {
            if let Some((_, new)) = present.iter().find(|it| it.0 == *id && it.1 != old && shows(it.1)) {
                let table = path.join(".");
                let (what, guard, remedy) = match by_rule {
                    true => ("removed or masked", "the table mappings let".into(), "add such a rule for"),
                    false => ("excluded", format!("'{OPTION}' lets"), "exclude"),
                };
                let message = format!(
                    "the {what} column `{old}` of {table} was renamed to `{new}`, which {guard} through"
                );
                let (error, advice) = (Error::new(RENAMED, message), restart_advice(flow, path));
                let fix = format!("{remedy} `{new}`; or, to replicate it, {advice}");
                return Err(error.fix(fix).of_table(table).waiting());
            }
        }
        self.0.retain(|Column(id, _, by_rule)| {
            !by_rule && present.iter().all(|it| it.0 != *id || kept.has(it.1))
        });
        let returned = self.0.extract_if(.., |it| kept.has(&it.1)).map(|it| (it.0, it.1)).collect();
        self.0.extend(
            present.iter().filter(|it| !shows(it.1)).map(|it| Column(it.0, it.1.to_owned(), kept.has(it.1))),
        );
        Ok(returned)
    }
}
