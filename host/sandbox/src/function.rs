//! A plugin's scalar function.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use weir_core::{Error, Result, names};

use crate::columns::{Batch, lift_column, lift_type};
use crate::contract::exports::weir::plugin::function::{self, Guest, GuestIndices};
use crate::contract::weir::plugin::types as wit;
use crate::instance::Instance;
use crate::pool::Pool;
use crate::trap::shorten;
use crate::{Outcome, Plugin};

const MOST_FUNCTIONS: usize = 500;
const MOST_ARGUMENTS: usize = 100;
const NAME_BYTES: usize = 63;

pub(crate) struct Declared {
    pub name: String,
    pub arguments: Vec<DataType>,
    pub returns: DataType,
}

/// Names come out in lower case.
pub(crate) fn declared(signatures: Vec<function::Signature>) -> Result<Vec<Declared>, String> {
    let mut all: Vec<Declared> = Vec::new();
    for function::Signature { name, arguments, returns } in signatures {
        let refusal = |why: String| format!("its function `{}`: {why}", shorten(&name));
        let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_word || name.len() > NAME_BYTES || name.chars().next().is_none_or(|c| c.is_ascii_digit()) {
            return Err(refusal(format!("a name is up to {NAME_BYTES} letters, digits and `_`")));
        }
        if all.iter().any(|other| names::same(&other.name, &name)) {
            return Err(refusal("it has two of that name".into()));
        }
        if all.len() >= MOST_FUNCTIONS || arguments.len() > MOST_ARGUMENTS {
            return Err(refusal(format!("it may have {MOST_FUNCTIONS}, of {MOST_ARGUMENTS} arguments each")));
        }
        let arguments =
            arguments.iter().map(|it| lift_type(it)).collect::<Result<_, _>>().map_err(refusal)?;
        all.push(Declared {
            name: name.to_lowercase(),
            arguments,
            returns: lift_type(&returns).map_err(refusal)?,
        });
    }
    Ok(all)
}

pub struct Function {
    pub name: String,
    pub arguments: Vec<DataType>,
    pub returns: DataType,
    index: u32,
    pool: Pool<Guest>,
}

fn start(plugin: &Arc<Plugin>) -> Result<(Instance, (Guest, Vec<Declared>))> {
    plugin.start(|store, running| {
        let guest = GuestIndices::new(&plugin.code.ready)?.load(&mut *store, running)?;
        Ok(declared(guest.call_signatures(store)?).map(|all| (guest, all)))
    })
}

impl Function {
    pub fn new(plugin: Arc<Plugin>, name: &str) -> Result<Self> {
        let (instance, (guest, all)) = start(&plugin)?;
        let found = all.into_iter().zip(0..).find(|(it, _)| names::same(&it.name, name));
        let lost = || Error::new("plugin", format!("plugin `{}`: its functions changed", plugin.name));
        let (Declared { name, arguments, returns }, index) = found.ok_or_else(lost)?;
        Ok(Self { name, arguments, returns, index, pool: Pool::new(plugin, (instance, guest)) })
    }

    pub fn most_rows(&self) -> usize {
        self.pool.most_rows()
    }

    /// `arguments` have the declared types.
    pub fn call(&self, arguments: &[ArrayRef], rows: usize) -> Outcome<ArrayRef> {
        let plugin = &self.pool.plugin;
        let another = || start(plugin).map(|(instance, (guest, _))| (instance, guest));
        let call = || {
            self.pool.call((arguments, rows), None, another, |guest, store, batch| {
                let call = guest
                    .func_call()
                    .func()
                    .typed::<(u32, Batch), (Result<wit::Column, String>,)>(&*store)?;
                Ok(call.call(store, (self.index, batch))?.0.and_then(|column| {
                    crate::columns::limit(column.iter(), 0, plugin.limits.output)?;
                    lift_column(&self.returns, column, rows)
                        .map_err(|why| format!("it returned a bad column: {why}"))
                }))
            })
        };
        if tokio::runtime::Handle::try_current().is_err() {
            return call();
        }
        // WASI waits on a runtime of its own, which a query's thread may not.
        std::thread::scope(|scope| scope.spawn(call).join())
            .map_err(|_| Error::bug("calling a plugin panicked"))?
    }
}
