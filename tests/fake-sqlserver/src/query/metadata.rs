//! Built-in functions that tell about the server, the catalog and the session.

use super::expression::{Binder, Bound};
use super::functions::{lenient, strict, text};
use crate::cdc::Lsn;
use crate::data::cast::cast;
use crate::data::time::MINUTE;
use crate::data::types::{Base, NAMES, Type};
use crate::data::value::Value;
use crate::database::{Database, Securable};
use crate::error::{Outcome, fault, unsupported};
use crate::parser::parse_name;
use crate::session::Context;

type Compute = fn(&Context, &[Value]) -> Outcome<Value>;

fn id(value: &Value) -> i32 {
    value.int().unwrap_or(0) as i32
}

fn variant(value: Value) -> Outcome<Value> {
    let kind = if value.int().is_some() { Base::Int.into() } else { Type::sized(Base::NVarChar, 128) };
    cast(value, &kind, &Base::Variant.into())
}

fn visible_name<'a>(context: &'a Context, object: &Value) -> Option<(&'a str, &'a str)> {
    context.database.name_of(id(object)).filter(|_| context.database.shows(&context.user, id(object)))
}

fn object_id(Context { database, user, .. }: &Context, arguments: &[Value]) -> Outcome<Value> {
    let is_of_type = |id: &i32| {
        arguments
            .get(1)
            .is_none_or(|kind| text(kind) == if database.tables.contains_key(id) { "U" } else { "P" })
    };
    Ok(database
        .object_id(&parse_name(&text(&arguments[0])))
        .filter(is_of_type)
        .filter(|id| database.shows(user, *id))
        .into())
}

fn type_name(Context { database, user, .. }: &Context, arguments: &[Value]) -> Outcome<Value> {
    let alias = database.aliases.get((id(&arguments[0]) - Database::FIRST_ALIAS) as usize);
    let alias = alias.filter(|_| database.shows_aliases(user)).map(|it| it.0.as_str());
    Ok(NAMES.iter().find(|known| known.2 == id(&arguments[0])).map(|it| it.0).or(alias).into())
}

fn has_permission(Context { database, user, .. }: &Context, arguments: &[Value]) -> Outcome<Value> {
    let name = parse_name(&text(&arguments[0]));
    let securable = match text(&arguments[1]).to_uppercase().as_str() {
        "DATABASE" => Some(Securable::Database),
        "SCHEMA" => Some(Securable::Schema(name.concat().to_lowercase())),
        "OBJECT" => database.object_id(&name).map(Securable::Object),
        other => return unsupported(format!("the class {other}")),
    };
    Ok(securable.is_some_and(|on| database.allows(user, &text(&arguments[2]).to_uppercase(), &on)).into())
}

fn server_property(context: &Context, arguments: &[Value]) -> Outcome<Value> {
    variant(match text(&arguments[0]).to_lowercase().as_str() {
        "engineedition" => {
            Some(context.handle.setting("engine_edition")).filter(|&it| it > 0).unwrap_or(3).into()
        }
        "productversion" => "16.0.1000.6".into(),
        other => return unsupported(format!("the property {other}")),
    })
}

fn database_property(context: &Context, arguments: &[Value]) -> Outcome<Value> {
    let Ok(handle) = context.server.database(&text(&arguments[0])) else { return Ok(Value::Null) };
    let tier = handle.setting("dtu_tier");
    variant(match text(&arguments[1]).to_lowercase().as_str() {
        "collation" => handle.read().collation.name.into(),
        "updateability" => if handle.read().read_only { "READ_ONLY" } else { "READ_WRITE" }.into(),
        "serviceobjective" => (tier > 0).then(|| format!("S{}", tier - 1)).into(),
        other => return unsupported(format!("the property {other}")),
    })
}

fn min_lsn(Context { database, user, .. }: &Context, arguments: &[Value]) -> Outcome<Value> {
    let instance = database.cdc()?.instance(&text(&arguments[0])).filter(|it| it.admits(database, user));
    Ok(instance.map_or(Lsn(0), |it| it.start).into())
}

fn time_of_lsn(context: &Context, arguments: &[Value]) -> Outcome<Value> {
    let mut mapping = context.database.tables[&context.database.cdc()?.mapping].rows.values();
    Ok(mapping.find(|row| row[0] == arguments[0]).map(|row| row[2].clone()).into())
}

impl Binder<'_> {
    pub fn metadata(&mut self, name: &str, arguments: Vec<Bound>) -> Outcome<Bound> {
        let context = self.context.clone();
        if let (Some(function), [value]) = (name.strip_prefix("$PARTITION."), &arguments[..]) {
            let found =
                context.database.partition_functions.iter().find(|it| it.name.to_uppercase() == function);
            let function =
                found.ok_or_else(|| fault(208, format!("Invalid object name '{function}'.")))?.clone();
            let value = value.clone().to(function.kind);
            return Ok(lenient(Base::Int, vec![value], move |it| Ok(function.partition_of(&it[0]).into())));
        }
        let (now, offset) = (context.handle.now(), context.handle.setting("utc_offset"));
        let clock =
            |base: Base, ticks: i64| Ok(Bound::constant(Base::DateTime2, Value::Time(ticks, 0)).to(base));
        let (sysname, int) = (Type::sized(Base::NVarChar, 128), Type::from(Base::Int));
        let (kind, compute): (Type, Compute) = match (name, arguments.len()) {
            ("GETDATE", 0) => return clock(Base::DateTime, now),
            ("SYSDATETIME", 0) => return clock(Base::DateTime2, now),
            ("GETUTCDATE", 0) => return clock(Base::DateTime, now - offset * MINUTE),
            ("SYSUTCDATETIME", 0) => return clock(Base::DateTime2, now - offset * MINUTE),
            ("SYSDATETIMEOFFSET", 0) => {
                return Ok(Bound::constant(
                    Base::DateTimeOffset,
                    Value::Time(now - offset * MINUTE, offset as i16),
                ));
            }
            ("DB_NAME", 0) => (sysname, |it, _| Ok(it.database.name.as_str().into())),
            ("DB_ID", 0) => (int, |it, _| Ok(it.database.id.into())),
            ("DB_ID", 1) => {
                (int, |it, name| Ok(it.server.database(&text(&name[0])).ok().map(|it| it.read().id).into()))
            }
            ("HAS_DBACCESS", 1) => (int, |it, name| {
                let database = it.server.database(&text(&name[0])).ok().map(|handle| handle.read());
                Ok(database.map(|found| found.online && found.user_of(&it.login).is_some()).into())
            }),
            ("OBJECT_ID", 1 | 2) => (int, object_id),
            ("OBJECT_NAME", 1) => (sysname, |it, id| Ok(visible_name(it, &id[0]).map(|name| name.1).into())),
            ("OBJECT_SCHEMA_NAME", 1) => {
                (sysname, |it, id| Ok(visible_name(it, &id[0]).map(|name| name.0).into()))
            }
            ("SCHEMA_ID", 1) => (int, |it, name| Ok(it.database.schema_id(&text(&name[0])).into())),
            ("SCHEMA_NAME", 1) => {
                (sysname, |it, at| Ok(it.database.schemas.get((id(&at[0]) - 1) as usize).cloned().into()))
            }
            ("TYPE_NAME", 1) => (sysname, type_name),
            ("USER_NAME", 0) => (sysname, |it, _| Ok(it.user.as_str().into())),
            ("SUSER_SNAME" | "ORIGINAL_LOGIN", 0) => (sysname, |it, _| Ok(it.login.as_str().into())),
            ("SUSER_ID", 1) => (int, |it, name| {
                Ok(it
                    .server
                    .logins
                    .lock()
                    .keys()
                    .position(|login| *login == text(&name[0]).to_lowercase())
                    .into())
            }),
            ("DATABASE_PRINCIPAL_ID", 1) => (int, |it, name| {
                Ok(it
                    .database
                    .principals
                    .keys()
                    .position(|user| *user == text(&name[0]).to_lowercase())
                    .into())
            }),
            ("IS_MEMBER", 1) => (int, |it, role| Ok(it.database.is_member(&it.user, &text(&role[0])).into())),
            ("HAS_PERMS_BY_NAME", 3) => (int, has_permission),
            ("SERVERPROPERTY", 1) => (Base::Variant.into(), server_property),
            ("DATABASEPROPERTYEX", 2) => (Base::Variant.into(), database_property),
            ("ERROR_NUMBER", 0) => (int, |it, _| Ok(it.caught.as_ref().map(|it| it.number).into())),
            ("ERROR_MESSAGE", 0) => {
                (Type::sized(Base::NVarChar, 4000), |it, _| Ok(it.caught.clone().map(|it| it.message).into()))
            }
            ("SYS.FN_CDC_GET_MIN_LSN", 1) => (Lsn::kind(), min_lsn),
            ("SYS.FN_CDC_GET_MAX_LSN", 0) => (Lsn::kind(), |it, _| Ok(it.database.max_lsn()?.into())),
            ("SYS.FN_CDC_INCREMENT_LSN", 1) => (Lsn::kind(), |_, lsn| Ok(Lsn(Lsn::of(&lsn[0]).0 + 1).into())),
            ("SYS.FN_CDC_MAP_LSN_TO_TIME", 1) => (Base::DateTime.into(), time_of_lsn),
            (_, count) => return unsupported(format!("the function {name} of {count} argument(s)")),
        };
        Ok(strict(kind, arguments, move |values| compute(&context, values)))
    }
}
