//! What all rules have: a locator of the source's objects.

use weir_core::Result;

use crate::node::Node;
use crate::sqlite::Target;
use crate::wildcards::Wildcards;

pub struct Locator {
    schema: Wildcards,
    table: Wildcards,
    column: Option<Wildcards>,
    data_type: Option<&'static str>,
    /// As it was written, for messages.
    pub shown: String,
}

impl Locator {
    /// With `is_exact`, its names have no wildcards.
    pub fn parse(rule: &Node, is_exact: bool) -> Result<Self> {
        let node = rule.require("object-locator")?;
        node.refuse_slips(&["schema-name", "table-name", "table-type", "column-name", "data-type"])?;
        let pattern = if is_exact { Wildcards::exactly } else { Wildcards::locator };
        let (schema, table) =
            (node.require("schema-name")?.text()?, node.text_of("table-name")?.unwrap_or("%"));
        Ok(Self {
            schema: pattern(schema),
            table: pattern(table),
            column: node.text_of("column-name")?.map(pattern),
            data_type: node
                .get("data-type")
                .filter(|it| !it.text().is_ok_and(str::is_empty))
                .map(Target::name_of)
                .transpose()?,
            shown: format!("{schema}.{table}"),
        })
    }

    pub fn has_table(&self, [_, schema, table]: &[String; 3]) -> bool {
        self.schema.matches(schema) && self.table.matches(table)
    }

    /// Unless their type has a say.
    pub fn column_names(&self) -> Option<Wildcards> {
        self.column.clone().filter(|_| self.data_type.is_none())
    }

    pub fn names_columns(&self) -> bool {
        self.column.is_some() || self.data_type.is_some()
    }

    pub fn has_column(&self, name: &str, data_type: &str) -> bool {
        self.column.as_ref().is_none_or(|it| it.matches(name))
            && self.data_type.is_none_or(|it| it == data_type)
    }
}
