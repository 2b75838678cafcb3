//! The script that prepares a database for Weir. It can be run twice.

use weir_core::{Error, Result};
use weir_database::parse_name;

use crate::config::{DEFAULT_SCHEMA, WRAPPERS};
use crate::connection::{identifier, literal};
use crate::instances;

pub(crate) const AUDIT_TABLE: &str = "weir_cdc_audit";
pub(crate) const ENTRA_OWNER_FIX: &str =
    "make a SQL login the owner: ALTER AUTHORIZATION ON DATABASE::[…] TO [login];";
const PASSWORD_VARIABLE: &str = "WEIR_SQLSERVER_PASSWORD";
const LONGEST_NAME: usize = 128;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    OnPremises,
    Rds,
    CloudSql,
    AzureSql,
    AzureManagedInstance,
}

impl Platform {
    pub const ALL: [(&str, Self); 5] = [
        ("onprem", Self::OnPremises),
        ("rds", Self::Rds),
        ("cloudsql", Self::CloudSql),
        ("azure-sql", Self::AzureSql),
        ("azure-mi", Self::AzureManagedInstance),
    ];
}

pub(crate) fn enable_database(platform: Platform, database: &str) -> String {
    match platform {
        Platform::Rds => format!("EXEC msdb.dbo.rds_cdc_enable_db {};", literal(database)),
        Platform::CloudSql => format!("EXEC msdb.dbo.gcloudsql_cdc_enable_db {};", literal(database)),
        _ => "EXEC sys.sp_cdc_enable_db;".into(),
    }
}

fn table_arguments(schema: &str, table: &str, instance: &str) -> String {
    format!(
        "@source_schema = {}, @source_name = {}, @capture_instance = {}",
        literal(schema),
        literal(table),
        literal(instance)
    )
}

pub(crate) fn enable_table(schema: &str, table: &str, instance: &str) -> String {
    format!(
        "EXEC sys.sp_cdc_enable_table {}, @role_name = NULL, @supports_net_changes = 0;",
        table_arguments(schema, table, instance)
    )
}

pub(crate) fn disable_table(schema: &str, table: &str, instance: &str) -> String {
    format!("EXEC sys.sp_cdc_disable_table {};", table_arguments(schema, table, instance))
}

/// Batches, each followed by a line `GO`.
pub fn script(platform: Platform, database: &str, tables: &[String], user: &str) -> Result<String> {
    let table = |text: &String| match &parse_name(text, DEFAULT_SCHEMA)?[..] {
        [schema, table] => Ok([schema.clone(), table.clone()]),
        [own, schema, table] if weir_core::names::same(own, database) => Ok([schema.clone(), table.clone()]),
        _ => Err(Error::new("bad-option", format!("the table {text} is not in the database {database}"))),
    };
    let tables = tables.iter().map(table).collect::<Result<Vec<_>>>()?;
    let names = tables.iter().flatten().map(String::as_str).chain([database, user]);
    // sqlcmd would take these as the end of a batch or as a variable.
    let is_unfit = |name: &&str| {
        name.is_empty()
            || name.encode_utf16().count() > LONGEST_NAME
            || name.contains(char::is_control)
            || name.contains("$(")
    };
    if let Some(name) = names.into_iter().find(is_unfit) {
        let error = Error::new("name", format!("{name:?} cannot be a name in the script"));
        return Err(
            error.fix(format!("give 1 to {LONGEST_NAME} characters, with no control character and no `$(`"))
        );
    }
    let mut batches = vec![introduction(platform, database)];
    batches.extend(server(platform, database, user));
    batches.extend(tables.iter().map(|[schema, table]| capture(schema, table)));
    batches.extend([audit_table(), wrapper(0), wrapper(1), grants(&tables, user)]);
    Ok(batches.iter().map(|batch| format!("{batch}\nGO\n")).collect::<Vec<_>>().join("\n"))
}

fn introduction(platform: Platform, database: &str) -> String {
    let notes = match platform {
        Platform::OnPremises => "-- SQL Server Agent must be running: it runs the capture job.",
        Platform::AzureManagedInstance => {
            "-- A SQL login must own the database, or the wrapper procedures fail with error 33171."
        }
        Platform::Rds => {
            "-- Also set `max text repl size (b)` to -1 in the instance's parameter group, and reboot it."
        }
        Platform::CloudSql => "-- Also set the database flag `max text repl size (b)` to -1.",
        Platform::AzureSql => {
            "-- Connect to that database. Under the DTU model it must be in the tier S3 or higher.\n\
             -- A SQL login must own it, or the wrapper procedures fail with error 33171."
        }
    };
    format!(
        "-- Prepares the database {} for Weir. Run it as an administrator; running it again changes nothing:\n\
         --   sqlcmd -b -i setup.sql -v {PASSWORD_VARIABLE}=\"a password without single quotes\"\n{notes}\n{}",
        identifier(database),
        if platform == Platform::AzureSql { "SET NOCOUNT ON;" } else { "USE master;" }
    )
}

/// Makes a login or user with the password of the sqlcmd variable. Run by another tool, the
/// variable's name would itself be the password, so then it gets one that nobody knows.
fn principal(kind: &str, lookup: &str, user: &str) -> String {
    format!(
        "IF {lookup}({name}) IS NULL
BEGIN
    DECLARE @password nvarchar(128) = N'$({PASSWORD_VARIABLE})';
    IF @password = N'$' + N'({PASSWORD_VARIABLE})'
    BEGIN
        SET @password = N'Aa1-' + CAST(NEWID() AS nvarchar(36));
        PRINT N'The password is random. Set it with ALTER {kind} ... WITH PASSWORD.';
    END;
    DECLARE @create nvarchar(max) = N'CREATE {kind} ' + QUOTENAME({name}) + N' WITH PASSWORD = ' + QUOTENAME(@password, N'''');
    EXEC (@create);
END;",
        name = literal(user)
    )
}

fn server(platform: Platform, database: &str, user: &str) -> Vec<String> {
    let (name, quoted, mut batches) = (literal(database), identifier(database), Vec::new());
    if platform == Platform::AzureSql {
        batches.push(format!(
            "IF DB_NAME() <> {name}\n    THROW 50000, N'This script is for another database.', 1;"
        ));
        batches.push(principal("USER", "DATABASE_PRINCIPAL_ID", user));
    } else {
        batches.push(principal("LOGIN", "SUSER_ID", user));
        if [Platform::OnPremises, Platform::AzureManagedInstance].contains(&platform) {
            batches.push("-- With the default, an application cannot write a value over 64 KB to a captured table.\nEXEC sp_configure 'max text repl size', -1;\nRECONFIGURE;".into());
        }
        batches.push(format!("USE {quoted};"));
        let own = identifier(user);
        batches.push(format!(
            "IF DATABASE_PRINCIPAL_ID({}) IS NULL\n    CREATE USER {own} FOR LOGIN {own};",
            literal(user)
        ));
    }
    let unless = |condition: &str| {
        format!("IF NOT EXISTS (SELECT 1 FROM sys.databases WHERE name = {name} AND {condition})")
    };
    batches.push(format!("{}\n    {}", unless("is_cdc_enabled = 1"), enable_database(platform, database)));
    batches.push(format!(
        "{}\n    ALTER DATABASE {quoted} SET ALLOW_SNAPSHOT_ISOLATION ON;",
        unless("snapshot_isolation_state = 1")
    ));
    batches
}

fn capture(schema: &str, table: &str) -> String {
    format!(
        "IF NOT EXISTS (SELECT 1 FROM cdc.change_tables WHERE source_object_id = OBJECT_ID({}))\n    {}",
        literal(&format!("{}.{}", identifier(schema), identifier(table))),
        enable_table(schema, table, &instances::name(schema, table, ""))
    )
}

fn audit_table() -> String {
    format!(
        "IF OBJECT_ID(N'dbo.{AUDIT_TABLE}') IS NULL
    CREATE TABLE dbo.{AUDIT_TABLE} (
        id bigint IDENTITY PRIMARY KEY,
        [at] datetime2(3) NOT NULL DEFAULT SYSUTCDATETIME(),
        login_name nvarchar(128) NOT NULL DEFAULT ORIGINAL_LOGIN(),
        [action] nvarchar(10) NOT NULL,
        source_schema nvarchar(4000) NULL,
        source_name nvarchar(4000) NULL,
        capture_instance nvarchar(4000) NULL,
        [status] nvarchar(10) NOT NULL,
        error_number int NULL,
        error_message nvarchar(4000) NULL
    );"
    )
}

/// The procedure that enables (0) or disables (1) an instance. It can neither start the capture of
/// a table nor end it, and a new instance keeps the gating role of the old and leaves out what that did.
fn wrapper(which: usize) -> String {
    const CAPTURED: &str = "FROM cdc.captured_columns c JOIN cdc.change_tables i ON i.object_id = c.object_id\n                \
                            WHERE i.source_object_id = @table";
    let (action, arguments) = (
        ["enable", "disable"][which],
        "@source_schema = @source_schema, @source_name = @source_name, @capture_instance = @capture_instance",
    );
    let audit = |status: &str, columns: &str, values: &str| {
        format!(
            "INSERT INTO dbo.{AUDIT_TABLE} ([action], source_schema, source_name, capture_instance, [status]{columns})\n            \
             VALUES (N'{action}', @source_schema, @source_name, @capture_instance, N'{status}'{values});"
        )
    };
    let work = match which {
        0 => format!(
            "DECLARE @role sysname = (SELECT MAX(role_name) FROM cdc.change_tables WHERE source_object_id = @table);
        DECLARE @filegroup sysname = (SELECT MAX(filegroup_name) FROM cdc.change_tables WHERE source_object_id = @table);
        DECLARE @switch bit = (SELECT MIN(CAST(partition_switch AS int)) FROM cdc.change_tables WHERE source_object_id = @table);
        -- The columns that are captured now, and those after them.
        DECLARE @columns nvarchar(max), @column int = (SELECT MIN(column_id) FROM sys.columns WHERE object_id = @table);
        WHILE @column IS NOT NULL
        BEGIN
            IF ISNULL((SELECT MIN(c.column_id) {CAPTURED} AND c.column_id >= @column), @column) = @column
                SET @columns = ISNULL(@columns + N',', N'')
                    + (SELECT QUOTENAME(name) FROM sys.columns WHERE object_id = @table AND column_id = @column);
            SET @column = (SELECT MIN(column_id) FROM sys.columns WHERE object_id = @table AND column_id > @column);
        END;
        IF NOT EXISTS (SELECT 1 FROM sys.columns s WHERE s.object_id = @table
            AND s.column_id <> (SELECT MIN(c.column_id) {CAPTURED} AND c.column_id >= s.column_id))
            SET @columns = NULL;
        EXEC sys.sp_cdc_enable_table {arguments},
            @role_name = @role, @filegroup_name = @filegroup, @captured_column_list = @columns,
            @supports_net_changes = 0, @allow_partition_switch = @switch;"
        ),
        _ => format!(
            "IF NOT EXISTS (SELECT 1 FROM cdc.change_tables WHERE source_object_id = @table AND capture_instance = @capture_instance)
            THROW 50000, N'The table has no such capture instance.', 1;
        IF (SELECT COUNT(*) FROM cdc.change_tables WHERE source_object_id = @table) < 2
            THROW 50000, N'That is the only capture instance of the table.', 1;
        EXEC sys.sp_cdc_disable_table {arguments};"
        ),
    };
    format!(
        "CREATE OR ALTER PROCEDURE dbo.{name}
    @source_schema nvarchar(4000), @source_name nvarchar(4000), @capture_instance nvarchar(4000)
WITH EXECUTE AS OWNER
AS
BEGIN
    SET NOCOUNT ON;
    {attempt}
    BEGIN TRY
        DECLARE @table int = OBJECT_ID(QUOTENAME(@source_schema) + N'.' + QUOTENAME(@source_name), N'U');
        IF NOT EXISTS (SELECT 1 FROM cdc.change_tables WHERE source_object_id = @table)
            THROW 50000, N'There is no such table with change data capture enabled.', 1;
        IF @capture_instance IS NULL OR LEN(@capture_instance) NOT BETWEEN 1 AND 100 OR @capture_instance = N'all'
            THROW 50000, N'The name of a capture instance takes 1 to 100 characters, and is not ''all''.', 1;
        {work}
        {success}
    END TRY
    BEGIN CATCH
        IF @@TRANCOUNT > 0 ROLLBACK TRANSACTION;
        {failure}
        THROW;
    END CATCH;
END;",
        name = WRAPPERS[which][0],
        attempt = audit("attempt", "", ""),
        success = audit("success", "", ""),
        failure = audit("failure", ", error_number, error_message", ", ERROR_NUMBER(), ERROR_MESSAGE()"),
    )
}

fn grants(tables: &[[String; 2]], user: &str) -> String {
    let user = identifier(user);
    let tables = tables.iter().map(|[schema, table]| {
        format!("GRANT SELECT ON {}.{} TO {user};", identifier(schema), identifier(table))
    });
    let wrappers = WRAPPERS.iter().map(|names| format!("GRANT EXECUTE ON dbo.{} TO {user};", names[0]));
    let others = [
        format!("GRANT SELECT ON SCHEMA::cdc TO {user};"),
        format!(
            "-- Not needed, but they let Weir name alias types and see that capture has stopped.\nGRANT VIEW DEFINITION, VIEW DATABASE STATE TO {user};"
        ),
        format!(
            "-- Only the wrappers write the audit table, and they only add to it.\nDENY INSERT, UPDATE, DELETE, ALTER ON dbo.{AUDIT_TABLE} TO public;"
        ),
    ];
    tables.chain(wrappers).chain(others).collect::<Vec<_>>().join("\n")
}
