//! The kinds of source.

use weir_core::source::Connector;
use weir_core::{Located, Result};

const ALL: [&Connector; 2] = [&weir_files::CONNECTOR, &weir_postgres::CONNECTOR];

pub fn find(name: &Located) -> Result<&'static Connector> {
    name.choose("source type", &ALL.map(|connector| (connector.name, connector)))
}
