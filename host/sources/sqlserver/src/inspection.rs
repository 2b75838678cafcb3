//! What `weir check` finds: the flow's tables, and what is missing in the server. It changes nothing.

use weir_core::source::Inspection;
use weir_core::{Class, Error, Result, names};
use weir_database::Selection;

use crate::catalog::Catalog;
use crate::config::{Config, INSTANCE};
use crate::connection::{Connection, identifier};
use crate::position::{DatabaseState, Position};
use crate::pulse::{self, Job, Lineage, Pulse};
use crate::tables::{self, Review};
use crate::{database, instances, script};

pub fn inspect(config: &Config, mut position: Position) -> Result<Inspection> {
    let (address, selection, mut found) =
        (config.address()?, &config.choice.selection, Inspection::default());
    let mut server = Connection::open(&address, None)?;
    let (default_database, mut databases) = tables::databases(&mut server, &config.choice)?;
    // If change data capture is off in the connection's database, that is the likeliest reason for finding nothing.
    let fallback = databases.is_empty() && selection.may_reach(&default_database);
    databases.extend(fallback.then(|| default_database.clone()));
    let (mut instance_names, mut hints) = (Vec::new(), Vec::new());
    for name in databases {
        let known = position.databases.extract_if(.., |state| names::same(&state.name, &name)).next();
        let mut connection = Connection::open(&address, Some(&name))?;
        let catalog =
            examine(&mut connection, config, &default_database, known.unwrap_or_default(), &mut found)?;
        instance_names
            .extend(catalog.tables.iter().flat_map(|table| &table.instances).map(|it| it.id.name.clone()));
        if let Some(rules) = config.choice.mappings() {
            let selected = catalog.tables.iter().filter(|it| it.is_selected_by(rules));
            found.judge(selection.judge(&selected.map(|it| &it.path).collect::<Vec<_>>()));
        }
        let passed_over = catalog
            .tables
            .iter()
            .filter(|it| !it.captured && selection.includes(&it.path, &default_database));
        let passed_over: Vec<String> =
            passed_over.filter(|it| it.path[2] != script::AUDIT_TABLE).map(|it| it.name()).collect();
        hints.extend((!passed_over.is_empty()).then(|| {
            let how = if catalog.enabled { "sys.sp_cdc_enable_table" } else { "sys.sp_cdc_enable_db and sys.sp_cdc_enable_table" };
            let tables = names::list(&passed_over);
            format!("change data capture (CDC) is not enabled for {tables}; each is read once it is, by {how} or `weir setup sqlserver`")
        }));
        hints.extend((!catalog.hidden.is_empty()).then(|| {
            let hidden = names::list(&catalog.hidden.iter().map(|it| &it.name).collect::<Vec<_>>());
            format!("{} may not read the tables of these capture instances in {name}, so the pattern cannot match them: {hidden}", catalog.user)
        }));
    }
    if let Selection::Pattern(_, place) = selection {
        found.warnings.extend(hints);
        if found.tables.is_empty() && found.problems.is_empty() {
            let error = Error::new(
                "unknown-name",
                "no table that has change data capture enabled matches the pattern",
            );
            found
                .problems
                .push(error.at(place).fix("it must match the whole of database.schema.table").waiting());
        }
    }
    for name in
        config.pinned.iter().filter(|name| instance_names.iter().all(|known| !names::same(known, name)))
    {
        let error = Error::unknown("capture instance", name, &instance_names).within(format!("'{INSTANCE}'"));
        found.problems.push(error.at(&name.place));
    }
    found.warnings.extend(replication_size(&mut server)?);
    Ok(found)
}

fn examine(
    connection: &mut Connection,
    config: &Config,
    default_database: &str,
    mut state: DatabaseState,
    found: &mut Inspection,
) -> Result<Catalog> {
    let pulse = match Pulse::take(connection, &state) {
        Err(error) if error.class != Class::Retry => None,
        pulse => Some(pulse?),
    };
    let (newest, fork) =
        (pulse.as_ref().map(Pulse::lsn).unwrap_or_default(), pulse::recovery_fork(connection)?);
    if pulse.as_ref().is_some_and(|pulse| pulse.lineage(&state, &fork) == Lineage::Restored) {
        state.lose_log();
    }
    let review =
        Review { config, default_database, paused: &[], announce: &|table| Ok(table.key.clone()), newest };
    let catalog = review.catalog(connection, &state)?;
    let (reviewed, user) = (review.run(&catalog, &mut state)?, identifier(&catalog.user));
    if reviewed.active.is_empty() && reviewed.problems.is_empty() && catalog.enabled {
        return Ok(catalog);
    }
    found.problems.extend(reviewed.problems);
    for active in &reviewed.active {
        let (reading, name) = (&active.reading, &active.reading.changes.name);
        found.tables.push(reading.announcement(&reading.changes, &state.tables[active.index]));
        found.warnings.extend(reading.warnings.iter().cloned());
        let obstacle = instances::obstacle(reading, config, &catalog.wrappers)
            .filter(|_| !reading.uncaptured.is_empty());
        found.warnings.extend(obstacle.map(|why| instances::warning(reading, &why)));
        let hidden: Vec<&String> =
            reading.table.columns.iter().filter(|it| it.hidden_type).map(|it| &it.name).collect();
        found.warnings.extend((!hidden.is_empty()).then(|| {
            format!(
                "{name}: the alias types of {} are hidden from {user}, so those columns are read as their base types; \
                 show them with: GRANT VIEW DEFINITION TO {user};",
                names::list(&hidden)
            )
        }));
    }
    let database = &catalog.database;
    if let Some(pulse) = pulse.filter(|_| !reviewed.active.is_empty()) {
        let mut job = Job::default();
        job.probe(connection, true)?;
        found
            .warnings
            .extend(job.warning(database, &pulse).into_iter().chain(pulse.zone_warning(config.timezone)));
        found.warnings.extend(
            (config.snapshot_isolation && !catalog.allows_snapshot)
                .then(|| database::isolation_warning(database)),
        );
        found.warnings.extend(catalog.wrappers.contains(&None).then(|| {
            format!("{user} can run no wrapper procedures in {database}, so a new column waits for a DBA; `weir setup sqlserver` makes them")
        }));
    }
    examine_azure(connection, &catalog, found).map(|()| catalog)
}

fn examine_azure(connection: &mut Connection, catalog: &Catalog, found: &mut Inspection) -> Result<()> {
    let database = &catalog.database;
    let row = connection.one(
        "SELECT CAST(DATABASEPROPERTYEX(DB_NAME(), 'ServiceObjective') AS nvarchar(128)), \
         (SELECT COUNT(*) FROM sys.database_principals WHERE name = N'dbo' AND type IN ('E', 'X'))",
        &[],
    )?;
    let tier = row.text(0);
    if catalog.platform == script::Platform::AzureSql && ["Basic", "S0", "S1", "S2"].contains(&tier.as_str())
    {
        let error = Error::new(
            "setup",
            format!(
                "the database {database} is in the tier {tier}, and change data capture needs S3 or higher, or vCores"
            ),
        );
        found.problems.push(
            error.fix(format!("ALTER DATABASE {} MODIFY (SERVICE_OBJECTIVE = 'S3');", identifier(database))),
        );
    }
    found.warnings.extend(row.flag(1).then(|| {
        format!("an Entra principal owns the database {database}, so the wrapper procedures fail with error 33171; {}", script::ENTRA_OWNER_FIX)
    }));
    Ok(())
}

fn replication_size(connection: &mut Connection) -> Result<Option<String>> {
    let sql =
        "SELECT CAST(value_in_use AS int) FROM sys.configurations WHERE name = N'max text repl size (B)'";
    let limit = connection
        .probe(sql)?
        .map(|row| row.number(0))
        .filter(|limit| (1..i64::from(i32::MAX)).contains(limit));
    Ok(limit.map(|limit| {
        format!(
            "'max text repl size' is {limit} bytes, so an application's write of a larger value to a captured table fails; lift it with: \
             EXEC sp_configure 'max text repl size', -1; RECONFIGURE; (on RDS, in a parameter group and with a reboot)"
        )
    }))
}
