//! What a plugin exports, and what it says of itself.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result, types};

use crate::contract::exports::weir::plugin::{about, dedup, function, rule, transform};
use crate::trap::shorten;
use crate::{Plugin, function::declared};

const PACKAGE: &str = "weir:plugin/";
/// The versions of the contract that load.
const SERIES: &str = "0.1.";
const MOST_OPTIONS: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Transform,
    Rule,
    Dedup,
    Function,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Transform, Self::Rule, Self::Dedup, Self::Function];

    pub fn name(self) -> &'static str {
        match self {
            Self::Transform => "transform",
            Self::Rule => "rule",
            Self::Dedup => "dedup",
            Self::Function => "function",
        }
    }
}

impl From<about::Role> for Role {
    fn from(role: about::Role) -> Self {
        match role {
            about::Role::Transform => Self::Transform,
            about::Role::Rule => Self::Rule,
            about::Role::Dedup => Self::Dedup,
            about::Role::Function => Self::Function,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setting {
    pub role: Role,
    pub name: String,
    pub help: String,
}

/// Of a function, with its types as SQL spells them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub arguments: Vec<String>,
    pub returns: String,
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({}) -> {}", self.name, self.arguments.join(", "), self.returns)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The version of the contract that it was built against.
    pub wit: String,
    pub roles: Vec<Role>,
    /// `None` if it does not say.
    pub options: Option<Vec<Setting>>,
    pub functions: Vec<Signature>,
}

impl Manifest {
    /// Starts an instance to ask it, and checks that its exports have the contract's types.
    pub fn of(plugin: &Arc<Plugin>) -> Result<Self> {
        let ready = &plugin.code.ready;
        let component = ready.component().component_type();
        let exports = component.exports(ready.engine());
        let exports: Vec<_> =
            exports.filter_map(|(name, _)| name.strip_prefix(PACKAGE)?.split_once('@')).collect();
        if let Some((_, version)) = exports.iter().find(|(_, version)| !version.starts_with(SERIES)) {
            let message = format!("it is built against weir:plugin@{version}, and this Weir has {SERIES}x");
            return Err(Error::new("plugin", message).fix("upgrade Weir, or build it with this one's SDK"));
        }
        let has = |interface: &str| exports.iter().any(|(name, _)| *name == interface);
        let mut manifest = Self {
            wit: exports.first().map_or(String::new(), |(_, version)| (*version).to_owned()),
            roles: Role::ALL.into_iter().filter(|role| has(role.name())).collect(),
            options: None,
            functions: Vec::new(),
        };
        plugin.start(|store, running| {
            if has("about") {
                let about = about::GuestIndices::new(ready)?.load(&mut *store, running)?;
                let about::Description { options, unused } = about.call_describe(&mut *store)?;
                manifest.roles.retain(|role| !unused.iter().any(|it| Role::from(*it) == *role));
                let setting = |it: &about::Setting| Setting {
                    role: it.role.into(),
                    name: shorten(&it.name),
                    help: shorten(&it.help),
                };
                manifest.options = Some(options.iter().take(MOST_OPTIONS).map(setting).collect());
            }
            let mut functions = Ok(Vec::new());
            for role in &manifest.roles {
                match role {
                    Role::Transform => _ = transform::GuestIndices::new(ready)?.load(&mut *store, running)?,
                    Role::Rule => _ = rule::GuestIndices::new(ready)?.load(&mut *store, running)?,
                    Role::Dedup => _ = dedup::GuestIndices::new(ready)?.load(&mut *store, running)?,
                    Role::Function => {
                        let guest = function::GuestIndices::new(ready)?.load(&mut *store, running)?;
                        functions = declared(guest.call_signatures(&mut *store)?);
                    }
                }
            }
            Ok(functions.map(|all| {
                manifest.functions.extend(all.into_iter().map(|it| Signature {
                    name: it.name,
                    arguments: it.arguments.iter().map(types::name).collect(),
                    returns: types::name(&it.returns),
                }));
            }))
        })?;
        if manifest.roles.is_empty() {
            let error = Error::new("plugin", "it exports no transform, rule, dedup or function");
            return Err(error.fix("copy the whole file again, or start from `weir plugin new`"));
        }
        Ok(manifest)
    }

    pub fn require(&self, plugin: &str, role: Role) -> Result<()> {
        if self.roles.contains(&role) {
            return Ok(());
        }
        let error =
            Error::new("plugin", format!("the plugin `{plugin}` does not export {PACKAGE}{}", role.name()));
        Err(error.fix(format!("use it as what it exports: {}", self.exports())))
    }

    pub fn exports(&self) -> String {
        self.roles.iter().map(|role| role.name()).collect::<Vec<_>>().join(", ")
    }
}
