//! System procedures, but for those of change data capture.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::definitions::{Alteration, alter};
use super::programs::{Argument, arrange, run_with};
use crate::cdc;
use crate::data::cast::cast;
use crate::data::types::Base;
use crate::data::value::Value;
use crate::database::qualified;
use crate::error::{Outcome, fail, fault, unsupported};
use crate::parser::parse_name;
use crate::server::SETTINGS;
use crate::session::Session;

/// A system procedure's arguments, by name without the `@`.
pub struct Given(HashMap<&'static str, Argument>);

impl Given {
    /// `names` has spaces between them, and the first `required` must be given.
    pub fn new(names: &'static str, required: usize, arguments: &[Argument]) -> Outcome<Self> {
        let names: Vec<&str> = names.split_whitespace().collect();
        let arranged = arrange(&names, arguments)?;
        if let Some(missing) = arranged[..required].iter().position(Option::is_none) {
            return fail(201, format!("The procedure expects the parameter '{}'.", names[missing]));
        }
        Ok(Self(
            names.iter().zip(arranged).filter_map(|(name, it)| Some((&name[1..], it?.clone()))).collect(),
        ))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn value(&self, name: &str) -> Value {
        self.0.get(name).map_or(Value::Null, |it| it.value.clone())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.value(name).text()
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        cast(self.value(name), &self.0.get(name)?.kind, &Base::BigInt.into()).ok()?.int()
    }
}

pub fn call(session: &mut Session, name: &[String], arguments: &[Argument]) -> Outcome {
    let text = |at: usize| arguments.get(at).and_then(|it| it.value.text()).unwrap_or_default();
    match qualified(name).1.to_lowercase().as_str() {
        "sp_executesql" => run_with(session, &text(0), &text(1), arguments.get(2..).unwrap_or_default()),
        "sp_rename" => rename(session, &Given::new("@objname @newname @objtype", 2, arguments)?),
        "sp_simulate" => simulate(session, &Given::new("@name @value", 2, arguments)?),
        "sp_configure" => {
            let given = Given::new("@configname @configvalue", 2, arguments)?;
            session.require_sysadmin()?;
            match (
                given.text("configname").unwrap_or_default().trim_end_matches(" (B)"),
                given.int("configvalue"),
            ) {
                ("max text repl size", Some(size)) => {
                    session.server.max_text_repl_size.store(size, Ordering::Relaxed)
                }
                ("show advanced options", _) => {}
                (other, _) => return unsupported(format!("the option '{other}'")),
            }
            Ok(())
        }
        "rds_cdc_enable_db" | "gcloudsql_cdc_enable_db" if name[0] == "msdb" => {
            cdc::procedures::enable_database(session, &[text(0), String::new(), String::new()])
        }
        own if own.starts_with("sp_cdc_") => cdc::procedures::call(session, own, arguments),
        _ => fail(2812, format!("Could not find stored procedure '{}'.", name.join("."))),
    }
}

fn rename(session: &mut Session, given: &Given) -> Outcome {
    let (mut name, new) =
        (parse_name(&given.text("objname").unwrap_or_default()), given.text("newname").unwrap_or_default());
    let column =
        given.text("objtype").filter(|it| it.eq_ignore_ascii_case("COLUMN")).and_then(|_| name.pop());
    let alteration: Alteration = Box::new(move |_, change, id| {
        let database = &mut change.database;
        let Some(column) = &column else {
            let table = database.table_mut(id);
            let (schema, old) =
                (table.schema.to_lowercase(), std::mem::replace(&mut table.name, new.clone()));
            database.names.remove(&(schema.clone(), old.to_lowercase()));
            let taken = database.names.insert((schema, new.to_lowercase()), id);
            return taken.map_or(Ok(None), |_| fail(15335, format!("The name '{new}' is already in use.")));
        };
        let at = database.tables[&id].column(column)?;
        let captured = database.instances_of(id).any(|instance| instance.columns.contains(&at));
        if captured && change.handle.setting("allow_captured_rename") == 0 {
            return fail(4928, format!("Cannot alter column '{column}' because it is 'REPLICATED'."));
        }
        database.table_mut(id).columns[at].name.clone_from(&new);
        Ok(None)
    });
    alter(session, &name, None, &alteration)
}

fn simulate(session: &mut Session, given: &Given) -> Outcome {
    let (name, handle) = (given.text("name").unwrap_or_default(), &session.handle);
    let value = given.int("value").filter(|_| SETTINGS.contains(&name.as_str()));
    let value =
        value.ok_or_else(|| fault(50001, format!("Give a number and one of: {}.", SETTINGS.join(", "))))?;
    if name == "replica_lag" {
        let states = [None, Some(handle.read()), handle.last_backup.lock().clone()];
        *handle.replica.lock() = states.into_iter().nth(value as usize).flatten();
    }
    handle.settings.lock().insert(name, value);
    Ok(())
}
