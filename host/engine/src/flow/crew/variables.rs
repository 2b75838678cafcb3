//! The options of a flow that the environment fills in. An executor with other values would make other rows.

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, expand_environment};
use weir_sql::Kind;

use crate::catalog::{Catalog, Entry, secrets};
use crate::flow::settings::is_own_option;

/// Each with its name, and a hash of its value if it has one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Variables(Vec<(String, Option<[u8; 16]>)>);

/// An executor may have its own.
fn is_login(key: &str) -> bool {
    secrets::is_secret(key) || ["user", "sasl.username"].contains(&key)
}

impl Variables {
    pub fn of(catalog: &Catalog, flow: &Entry) -> Self {
        let used =
            flow.definition.references().into_iter().filter_map(|(kind, name)| catalog.find(kind, name));
        let mut all = Vec::new();
        for definition in used.chain([flow]).map(|it| &it.definition) {
            let matters = |key: &str| match definition.kind() {
                Kind::Cluster => false,
                Kind::Source => !is_login(key),
                Kind::Flow => !is_login(key) && !is_own_option(key),
                _ => true,
            };
            let options = definition.options().filter(matters);
            let options = secrets::unseal(&options).unwrap_or(options);
            for setting in options.0.iter().filter(|it| it.value.contains("${")) {
                let value = expand_environment(&setting.value).ok();
                all.push((
                    format!("'{}' of `{}`", setting.key.value, definition.name.value),
                    value.map(|it| catalog.hasher().bytes(it.as_bytes()).to_bytes()),
                ));
            }
        }
        Self(all)
    }

    pub fn check_against(&self, of_process: &Self) -> Result<()> {
        let Some((name, _)) = of_process.0.iter().find(|it| !self.0.contains(it)) else { return Ok(()) };
        let message = format!("the environment gives {name} another value than in the flow's process");
        Err(Error::new("environment", message).fix("set the variables that it names alike everywhere"))
    }
}
