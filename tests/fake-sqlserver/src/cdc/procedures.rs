//! The procedures `sys.sp_cdc_*`.

use std::sync::Arc;

use super::capture::{self, LEADING, datetime};
use super::{Cdc, Instance, Lsn, Record};
use crate::data::table::{Column, Table};
use crate::data::types::{Base, Type};
use crate::data::value::Value;
use crate::database::Database;
use crate::error::{Outcome, fail, fault, unsupported};
use crate::parser::parse_name;
use crate::row;
use crate::session::{Change, Session};
use crate::statements::programs::Argument;
use crate::statements::system::Given;
use crate::views::declare;

type Administer = fn(&mut Change, &Given) -> Outcome;

pub fn call(session: &mut Session, name: &str, arguments: &[Argument]) -> Outcome {
    let (parameters, required, administer): (_, _, Administer) = match &name["sp_cdc_".len()..] {
        "enable_db" => return enable_database(session, &[]),
        "help_change_data_capture" => {
            return help(session, &Given::new("@source_schema @source_name", 0, arguments)?);
        }
        "disable_db" => ("", 0, |change, _| disable_database(&mut change.database)),
        "enable_table" => (
            "@source_schema @source_name @capture_instance @supports_net_changes @role_name @index_name \
             @captured_column_list @filegroup_name @allow_partition_switch",
            2,
            enable_table,
        ),
        "disable_table" => ("@source_schema @source_name @capture_instance", 3, disable_table),
        "start_job" => ("@job_type", 0, start_job),
        "stop_job" => ("@job_type", 0, |change, _| {
            change.database.cdc_mut()?.stopped = Some(change.handle.now());
            Ok(())
        }),
        "change_job" => (
            "@job_type @maxtrans @maxscans @continuous @pollinginterval @retention @threshold",
            0,
            change_job,
        ),
        "scan" => ("@maxtrans @maxscans @continuous @pollinginterval", 0, |change, _| {
            capture::scan(&mut change.database, &change.handle);
            Ok(())
        }),
        "cleanup_change_table" => ("@capture_instance @low_water_mark @threshold", 2, clean_table),
        _ => return unsupported(format!("the procedure {name}")),
    };
    let given = Given::new(parameters, required, arguments)?;
    if name == "sp_cdc_enable_table" && !given.has("role_name") {
        return fail(201, "The procedure expects the parameter '@role_name'.");
    }
    let context = session.context()?;
    if !context.database.is_member(&context.user, "db_owner") {
        return fail(
            22902,
            "Caller is not authorized to initiate the requested action. DBO privileges are required.",
        );
    }
    context.database.cdc()?;
    session.write(&[], |_, change| administer(change, &given))
}

pub fn enable_database(session: &mut Session, name: &[String]) -> Outcome {
    session.require_sysadmin()?;
    session.write(name, |_, change| {
        let (database, now) = (&mut change.database, change.handle.change_time());
        if database.cdc.is_some() {
            return Ok(());
        }
        if (1..=3).contains(&change.handle.setting("dtu_tier")) {
            return fail(22830, "Change Data Capture is not supported for this service tier.");
        }
        if database.schema_id("cdc").is_none() {
            database.schemas.push("cdc".into());
        }
        let mut add = |name, columns| database.add_table(declare("cdc", name, columns)?, now);
        let mapping = add(
            "lsn_time_mapping",
            "start_lsn binary(10), tran_begin_time datetime, tran_end_time datetime, tran_id varbinary(10), \
             tran_begin_lsn binary(10)",
        )?;
        let history = add(
            "ddl_history",
            "source_object_id int, object_id int, required_column_update bit, ddl_command nvarchar(max), \
             ddl_lsn binary(10), ddl_time datetime",
        )?;
        let (instances, pending) = Default::default();
        let (polling, retention) = (0, 4320);
        database.cdc = Some(Cdc {
            instances,
            mapping,
            history,
            pending,
            stopped: None,
            polling,
            retention,
            scanned: 0,
            idle: None,
        });
        Ok(())
    })
}

pub fn disable_database(database: &mut Database) -> Outcome {
    remove_instances(database, |_| true)?;
    database
        .cdc
        .take()
        .iter()
        .flat_map(|cdc| [cdc.mapping, cdc.history])
        .for_each(|id| database.remove_object(id));
    Ok(())
}

pub fn remove_instances(database: &mut Database, chosen: impl Fn(&Instance) -> bool) -> Outcome {
    let Some(Cdc { instances, history, .. }) = database.cdc.clone() else { return Ok(()) };
    for (key, instance) in instances.into_iter().filter(|(_, it)| chosen(it)) {
        database.cdc_mut()?.instances.remove(&key);
        database.remove_object(instance.table);
        database
            .table_mut(history)
            .rewrite(|row| Ok(Some(row).filter(|row| row[1] != instance.table.into())))?;
    }
    Ok(())
}

fn source_table(database: &Database, given: &Given) -> Outcome<Arc<Table>> {
    let name = ["source_schema", "source_name"].map(|part| given.text(part).unwrap_or_default());
    let missing = |_| {
        fault(22931, format!("Source table '{}' does not exist in the current database.", name.join(".")))
    };
    database.table(&name).cloned().map_err(missing)
}

fn enable_table(change: &mut Change, given: &Given) -> Outcome {
    let (database, now) = (&mut change.database, change.handle.change_time());
    let source = source_table(database, given)?;
    let name = given.text("capture_instance").unwrap_or_else(|| format!("{}_{}", source.schema, source.name));
    let index = given.text("index_name").or_else(|| source.primary_key().map(|key| key.name.clone()));
    let net_changes = given.int("supports_net_changes").map_or(index.is_some(), |it| it == 1);
    let refusals = [
        (
            name.chars().count() > 100,
            22927,
            "The capture instance name exceeds the length limit of 100 characters.",
        ),
        (database.cdc()?.instance(&name).is_some(), 22926, "The capture instance name already exists."),
        (
            database.instances_of(source.id).count() == 2,
            22962,
            "Two capture instances already exist for the table.",
        ),
        (net_changes && index.is_none(), 22939, "Net changes need a primary key or a unique index."),
    ];
    if let Some((_, number, message)) = refusals.into_iter().find(|it| it.0) {
        return fail(number, message);
    }
    let mut columns: Vec<usize> = match given.text("captured_column_list") {
        Some(list) => list
            .split(',')
            .map(|it| source.column(&parse_name(it.trim()).concat()))
            .collect::<Outcome<_>>()?,
        None => source.live().map(|(at, _)| at).collect(),
    };
    columns.sort_unstable();
    let leading = "__$start_lsn binary(10), __$end_lsn binary(10), __$seqval binary(10), __$operation int, \
                   __$update_mask varbinary(128)";
    let mut table = declare("cdc", &format!("{name}_CT"), leading)?;
    for column in columns.iter().map(|&at| &source.columns[at]) {
        let kind =
            if column.kind.base == Base::RowVersion { Type::sized(Base::Binary, 8) } else { column.kind };
        table.columns.push(Column { alias: column.alias, ..Column::new(&column.name, kind) });
    }
    table.order = vec![0, 2, 3];
    if change.handle.setting("command_id") != 1 {
        table.order.insert(1, table.columns.len());
        table.columns.push(Column::new("__$command_id", Base::Int.into()));
    }
    [0, 2, 3].into_iter().for_each(|at| table.columns[at].nullable = false);
    let (table, start, role) =
        (database.add_table(table, now)?, database.next_lsn(), given.text("role_name"));
    role.iter().for_each(|role| _ = database.principals.entry(role.to_lowercase()).or_default());
    let allows_switch = given.int("allow_partition_switch") != Some(0);
    let instance = Instance {
        name,
        table,
        source: source.id,
        columns,
        start,
        created: now,
        role,
        index,
        net_changes,
        allows_switch,
    };
    database.cdc_mut()?.instances.insert((source.id, table), Arc::new(instance));
    change.log.push(Record::Administration);
    Ok(())
}

fn disable_table(change: &mut Change, given: &Given) -> Outcome {
    let (source, name) =
        (source_table(&change.database, given)?.id, given.text("capture_instance").unwrap_or_default());
    let chosen =
        |it: &Instance| it.source == source && (name == "all" || it.name.eq_ignore_ascii_case(&name));
    if !change.database.instances_of(source).any(|it| chosen(it)) {
        return fail(
            22960,
            format!("Change data capture instance '{name}' has not been enabled for the source table."),
        );
    }
    remove_instances(&mut change.database, chosen)
}

fn start_job(change: &mut Change, given: &Given) -> Outcome {
    if given.text("job_type").as_deref() == Some("cleanup") {
        return capture::clean_by_retention(&mut change.database);
    }
    change.database.cdc_mut()?.stopped = None;
    capture::scan(&mut change.database, &change.handle);
    Ok(())
}

fn change_job(change: &mut Change, given: &Given) -> Outcome {
    let cdc = change.database.cdc_mut()?;
    cdc.polling = given.int("pollinginterval").unwrap_or(cdc.polling);
    cdc.retention = given.int("retention").unwrap_or(cdc.retention);
    Ok(())
}

fn clean_table(change: &mut Change, given: &Given) -> Outcome {
    let (name, low) = (given.text("capture_instance").unwrap_or_default(), given.value("low_water_mark"));
    let database = &mut change.database;
    let id = database
        .cdc()?
        .instance(&name)
        .ok_or_else(|| fault(22960, format!("There is no instance '{name}'.")))?
        .table;
    if !low.is_null() && database.tables[&database.cdc()?.mapping].rows.values().all(|row| row[0] != low) {
        return fail(22964, "The new low end point must be a start_lsn of cdc.lsn_time_mapping.");
    }
    capture::clean(database, Lsn::of(&low), |instance| instance.table == id)
}

fn help(session: &mut Session, given: &Given) -> Outcome {
    let context = session.context()?;
    let (database, wanted) = (&context.database, given.text("source_name"));
    if wanted.is_some() != given.text("source_schema").is_some() {
        return fail(22972, "@source_schema and @source_name must both be given, or neither.");
    }
    let wanted = wanted.map(|_| source_table(database, given)).transpose()?;
    let result = declare(
        "",
        "",
        "source_schema sysname, source_table sysname, capture_instance sysname, object_id int, source_object_id int, \
         start_lsn binary(10), end_lsn binary(10), supports_net_changes bit, has_drop_pending bit, role_name sysname, \
         index_name sysname, filegroup_name sysname, create_date datetime, index_column_list nvarchar(max), \
         captured_column_list nvarchar(max)",
    )?;
    let columns: Vec<_> = result.columns.into_iter().map(|it| (it.name, it.kind)).collect();
    session.out.columns(&columns);
    let instances = database.cdc()?.instances.values().filter(|it| it.admits(database, &context.user));
    let instances: Vec<_> =
        instances.filter(|it| wanted.as_ref().is_none_or(|table| table.id == it.source)).collect();
    for it in &instances {
        let (source, table) = (&database.tables[&it.source], &database.tables[&it.table]);
        let list = |columns: Vec<&Column>| {
            columns.iter().map(|it| format!("[{}]", it.name)).collect::<Vec<_>>().join(", ")
        };
        let index = source.indexes.iter().find(|index| Some(&index.name) == it.index.as_ref());
        let key = index.map(|index| list(index.columns.iter().map(|&at| &source.columns[at]).collect()));
        let captured = list(table.columns[LEADING..][..it.columns.len()].iter().collect());
        let first = row![
            &*source.schema,
            &*source.name,
            &*it.name,
            it.table,
            it.source,
            it.start,
            Value::Null,
            it.net_changes
        ];
        let rest = row![
            Value::Null,
            it.role.clone(),
            it.index.clone(),
            Value::Null,
            datetime(it.created),
            key,
            captured
        ];
        session.out.row(&columns, &[first, rest].concat())?;
    }
    session.out.done(instances.len(), true);
    Ok(())
}
