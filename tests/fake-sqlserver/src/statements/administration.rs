//! Statements about whole databases, principals and their rights.

use std::sync::Arc;

use super::{Statement, runs};
use crate::cdc;
use crate::data::collation::{self, Collation};
use crate::database::{Database, Securable};
use crate::error::{Outcome, fail, fault};
use crate::parser::Parser;
use crate::session::Session;

fn as_sysadmin(run: impl Fn(&mut Session) -> Outcome + Send + Sync + 'static) -> Outcome<Statement> {
    runs(move |session| session.require_sysadmin().and_then(|()| run(session)))
}

/// Changes a database whatever its state, outside any transaction.
fn reconfigure(session: &Session, name: &str, change: impl FnOnce(&mut Database) -> Outcome) -> Outcome {
    if session.depth > 0 {
        return fail(226, "This statement is not allowed within a multi-statement transaction.");
    }
    let writer = session.server.database(name)?.write();
    let mut database = Database::clone(&writer.0.read());
    change(&mut database).map(|()| writer.commit(Arc::new(database)))
}

fn disconnect_others(session: &Session, database: i32) {
    session.server.disconnect(|id, client| client.database_id == database && id != session.id);
}

pub fn enter(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.name()?;
    runs(move |session| session.enter(&name))
}

pub fn create_database(parser: &mut Parser) -> Outcome<Statement> {
    let (name, collation) = (parser.name()?, parser.after("COLLATE", |it| Collation::named(&it.name()?))?);
    as_sysadmin(move |session| {
        session.server.create_database(&name, collation.unwrap_or(collation::DEFAULT)).map(drop)
    })
}

pub fn drop_database(parser: &mut Parser) -> Outcome<Statement> {
    let (if_exists, name) = (parser.eat("IF EXISTS"), parser.name()?);
    as_sysadmin(move |session| {
        match session.server.catalog.lock().remove(&name.to_lowercase()) {
            Some(handle) => disconnect_others(session, handle.read().id),
            None if if_exists => {}
            None => {
                return fail(3701, format!("Cannot drop the database '{name}', because it does not exist."));
            }
        }
        Ok(())
    })
}

pub fn alter_database(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.name()?;
    parser.expect("SET")?;
    let option = parser.expect_one_of(&[
        "ALLOW_SNAPSHOT_ISOLATION ON",
        "ALLOW_SNAPSHOT_ISOLATION OFF",
        "ONLINE",
        "OFFLINE",
        "READ_ONLY",
        "READ_WRITE",
        "SINGLE_USER",
        "MULTI_USER",
        "RECOVERY FULL",
        "RECOVERY SIMPLE",
    ])?;
    let ends_others = parser.eat("WITH ROLLBACK IMMEDIATE") || option == "OFFLINE";
    as_sysadmin(move |session| {
        if ends_others {
            disconnect_others(session, session.server.database(&name)?.read().id);
        }
        reconfigure(session, &name, |database| {
            match option {
                "ONLINE" | "OFFLINE" => database.online = option == "ONLINE",
                "READ_ONLY" | "READ_WRITE" => database.read_only = option == "READ_ONLY",
                _ if option.starts_with("ALLOW") => database.allows_snapshot = option.ends_with(" ON"),
                _ => {}
            }
            Ok(())
        })
    })
}

pub fn change_owner(parser: &mut Parser) -> Outcome<Statement> {
    let (name, login) = (parser.name()?, parser.expect("TO").and_then(|()| parser.name())?);
    as_sysadmin(move |session| {
        reconfigure(session, &name, |database| {
            database.owner = login.to_lowercase();
            Ok(())
        })
    })
}

/// A database, a file and the options that follow.
fn backup_clauses(parser: &mut Parser, direction: &str) -> Outcome<(String, String, Vec<&'static str>)> {
    let (name, file) = (parser.name()?, parser.expect(direction).and_then(|()| parser.string())?);
    let option = |it: &mut Parser| it.expect_one_of(&["INIT", "FORMAT", "COPY_ONLY", "REPLACE", "KEEP_CDC"]);
    Ok((name, file, parser.after("WITH", |it| it.list(option))?.unwrap_or_default()))
}

pub fn backup(parser: &mut Parser) -> Outcome<Statement> {
    let (name, file, _) = backup_clauses(parser, "TO DISK =")?;
    as_sysadmin(move |session| {
        let handle = session.server.database(&name)?;
        *handle.last_backup.lock() = Some(handle.read());
        session.server.backups.lock().insert(file.clone(), handle.read());
        Ok(())
    })
}

/// The log goes back with the data, on a new fork.
pub fn restore(parser: &mut Parser) -> Outcome<Statement> {
    let (name, file, options) = backup_clauses(parser, "FROM DISK =")?;
    as_sysadmin(move |session| {
        let saved = session.server.backups.lock().get(&file).cloned();
        let saved = saved.ok_or_else(|| fault(3201, format!("Cannot open backup device '{file}'.")))?;
        let handle = session
            .server
            .database(&name)
            .or_else(|_| session.server.create_database(&name, saved.collation))?;
        disconnect_others(session, handle.read().id);
        reconfigure(session, &name, |database| {
            let (id, own_name) = (database.id, database.name.clone());
            *database = Database::clone(&saved);
            (database.id, database.name, database.fork) = (id, own_name, fastrand::u128(..).to_le_bytes());
            let keeps_cdc = saved.name == database.name || options.contains(&"KEEP_CDC");
            if keeps_cdc { Ok(()) } else { cdc::procedures::disable_database(database) }
        })
    })
}

fn password(parser: &mut Parser) -> Outcome<String> {
    let password = parser.string()?;
    parser.one_of(&[", CHECK_POLICY = OFF", ", CHECK_POLICY = ON"]);
    Ok(password)
}

pub fn define_login(parser: &mut Parser, exists: bool) -> Outcome<Statement> {
    let name = parser.name()?.to_lowercase();
    let password = parser.expect("WITH PASSWORD =").and_then(|()| password(parser))?;
    as_sysadmin(move |session| {
        let mut logins = session.server.logins.lock();
        if logins.contains_key(&name) != exists {
            return fail(15025, format!("The server principal '{name}' already exists, or does not."));
        }
        logins.insert(name.clone(), Some(password.clone()));
        Ok(())
    })
}

pub fn drop_login(parser: &mut Parser) -> Outcome<Statement> {
    let name = parser.name()?.to_lowercase();
    as_sysadmin(move |session| {
        let dropped = session.server.logins.lock().remove(&name);
        dropped.map(drop).ok_or_else(|| fault(15151, format!("Cannot drop the login '{name}'.")))
    })
}

/// A user with a password of its own gets a login of its name.
pub fn create_principal(parser: &mut Parser, is_user: bool) -> Outcome<Statement> {
    let name = parser.name()?.to_lowercase();
    let login = parser
        .one_of(&["FOR LOGIN", "FROM LOGIN"])
        .map_or(Ok(name.clone()), |_| parser.name())?
        .to_lowercase();
    let password = parser.after("WITH PASSWORD =", password)?;
    runs(move |session| {
        session.administer(&[], |session, change| {
            if change.database.principals.insert(name.clone(), Default::default()).is_some() {
                return fail(
                    15023,
                    format!("User, group, or role '{name}' already exists in the current database."),
                );
            }
            let mut logins = session.server.logins.lock();
            logins.extend(password.clone().map(|password| (login.clone(), Some(password))));
            if is_user && !logins.contains_key(&login) {
                return fail(15007, format!("'{login}' is not a valid login."));
            }
            change.database.users.extend(is_user.then(|| (login.clone(), name.clone())));
            Ok(())
        })
    })
}

fn require_principal(database: &Database, name: &str) -> Outcome {
    if database.principals.contains_key(name) {
        Ok(())
    } else {
        fail(15151, format!("Cannot find the principal '{name}'."))
    }
}

pub fn alter_role(parser: &mut Parser) -> Outcome<Statement> {
    let role = parser.name()?.to_lowercase();
    let (adds, member) = (
        parser.expect_one_of(&["ADD MEMBER", "DROP MEMBER"])? == "ADD MEMBER",
        parser.name()?.to_lowercase(),
    );
    runs(move |session| {
        session.administer(&[], |_, change| {
            [&role, &member].iter().try_for_each(|name| require_principal(&change.database, name))?;
            let roles = change.database.principals.entry(member.clone()).or_default();
            _ = if adds { roles.insert(role.clone()) } else { roles.remove(&role) };
            Ok(())
        })
    })
}

/// Grants, denies or, with `None`, revokes.
pub fn permit(parser: &mut Parser, verdict: Option<bool>) -> Outcome<Statement> {
    let known = [
        "SELECT",
        "INSERT",
        "UPDATE",
        "DELETE",
        "EXECUTE",
        "ALTER",
        "UNMASK",
        "VIEW DEFINITION",
        "VIEW DATABASE STATE",
    ];
    let permissions = parser.list(|it| it.expect_one_of(&known))?;
    let class = parser.one_of(&["ON SCHEMA ::", "ON OBJECT ::", "ON"]);
    let name = class.map_or(Ok(Vec::new()), |_| parser.dotted_name())?;
    let grantee = parser.expect_one_of(&["TO", "FROM"]).and_then(|_| parser.name())?.to_lowercase();
    runs(move |session| {
        session.administer(&[], |_, change| {
            let database = &mut change.database;
            require_principal(database, &grantee)?;
            let on = match class {
                None => Some(Securable::Database),
                Some("ON SCHEMA ::") => {
                    database.schema_id(&name[0]).map(|_| Securable::Schema(name[0].to_lowercase()))
                }
                Some(_) => database.object_id(&name).map(Securable::Object),
            };
            let on =
                on.ok_or_else(|| fault(15151, format!("Cannot find the object '{}'.", name.join("."))))?;
            for key in permissions.iter().map(|it| (grantee.clone(), (*it).to_owned(), on.clone())) {
                database.grants.remove(&key);
                database.grants.extend(verdict.map(|verdict| (key, verdict)));
            }
            Ok(())
        })
    })
}

pub fn hide_databases(parser: &mut Parser) -> Outcome<Statement> {
    let login = parser.name()?.to_lowercase();
    as_sysadmin(move |session| {
        session.server.confined.lock().push(login.clone());
        Ok(())
    })
}

pub fn kill(parser: &mut Parser) -> Outcome<Statement> {
    let victim = parser.integer()?;
    as_sysadmin(move |session| {
        if !session.server.clients.lock().contains_key(&victim) {
            return fail(6106, format!("Process ID {victim} is not an active process ID."));
        }
        session.server.disconnect(|id, _| id == victim);
        Ok(())
    })
}
