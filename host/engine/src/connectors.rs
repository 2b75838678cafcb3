//! The kinds of source.

use weir_core::source::Connector;
use weir_core::{Located, Result};

const ALL: [&Connector; 5] = [
    &weir_delta::CONNECTOR,
    &weir_files::CONNECTOR,
    &weir_kafka::CONNECTOR,
    &weir_postgres::CONNECTOR,
    &weir_sqlserver::CONNECTOR,
];

pub fn find(name: &Located) -> Result<&'static Connector> {
    name.choose("source type", &ALL.map(|connector| (connector.name, connector)))
}
