//! One connection's state: who it is, its variables and its transaction.

use std::collections::HashMap;
use std::sync::Arc;

use crate::cdc::{self, Record};
use crate::data::types::Type;
use crate::data::value::Value;
use crate::database::Database;
use crate::error::{Fault, Outcome, fail, unsupported};
use crate::server::{Handle, Server, Writer};
use crate::tds::response::Response;

/// By name in lower case.
pub type Variables = HashMap<String, (Type, Value)>;

/// What an expression may ask about.
#[derive(Clone)]
pub struct Context {
    pub server: Arc<Server>,
    pub handle: Arc<Handle>,
    pub database: Arc<Database>,
    pub login: String,
    pub user: String,
    /// The error that a `CATCH` block has caught.
    pub caught: Option<Fault>,
}

/// A statement's change to a database.
pub struct Change {
    pub database: Database,
    pub log: Vec<Record>,
    pub handle: Arc<Handle>,
}

struct Transaction {
    writer: Writer,
    database: Arc<Database>,
    log: Vec<Record>,
}

pub struct Session {
    pub server: Arc<Server>,
    pub id: i32,
    pub login: String,
    pub application: String,
    pub handle: Arc<Handle>,
    pub out: Response,
    pub variables: Variables,
    /// Within a procedure that runs as its owner.
    pub acting_as: Option<String>,
    pub caught: Option<Fault>,
    pub snapshot_isolation: bool,
    pub rows_affected: usize,
    /// Of `BEGIN TRANSACTION`.
    pub depth: usize,
    /// From the first write on.
    transaction: Option<Transaction>,
    /// What a transaction under SNAPSHOT isolation sees until then.
    moment: Option<Arc<Database>>,
}

impl Session {
    pub fn new(
        server: &Arc<Server>,
        id: i32,
        login: &str,
        application: &str,
        out: Response,
    ) -> Outcome<Self> {
        Ok(Self {
            handle: server.database("master")?,
            server: server.clone(),
            id,
            login: login.to_lowercase(),
            application: application.into(),
            out,
            variables: Variables::new(),
            acting_as: None,
            caught: None,
            snapshot_isolation: false,
            rows_affected: 0,
            depth: 0,
            transaction: None,
            moment: None,
        })
    }

    pub fn enter(&mut self, name: &str) -> Outcome {
        let handle = self.server.database(name)?;
        let database = self.context_in(&handle)?.database;
        self.server.clients.lock().entry(self.id).and_modify(|client| client.database_id = database.id);
        self.handle = handle;
        self.out.entered(&database);
        Ok(())
    }

    pub fn context(&self) -> Outcome<Context> {
        self.context_in(&self.handle)
    }

    /// That of the database that a name of three parts has, else the session's.
    pub fn context_of(&self, name: &[String]) -> Outcome<Context> {
        match name {
            [database, _, _] => self.context_in(&self.server.database(database)?),
            _ => self.context(),
        }
    }

    fn context_in(&self, handle: &Arc<Handle>) -> Outcome<Context> {
        let own = self.transaction.as_ref().filter(|it| Arc::ptr_eq(&it.writer.0, handle));
        let moment = || self.moment.clone().filter(|it| self.depth > 0 && it.id == handle.read().id);
        let replica = || handle.replica.lock().clone().filter(|_| self.login != "sa");
        let database = own
            .map(|it| it.database.clone())
            .or_else(moment)
            .or_else(replica)
            .unwrap_or_else(|| handle.read());
        if !database.online {
            return fail(
                942,
                format!("Database '{}' cannot be opened because it is offline.", database.name),
            );
        }
        let Some(user) = self.acting_as.clone().or_else(|| database.user_of(&self.login)) else {
            return fail(
                916,
                format!("The login '{}' cannot access the database '{}'.", self.login, database.name),
            );
        };
        let (server, handle, login) = (self.server.clone(), handle.clone(), self.login.clone());
        Ok(Context { server, handle, database, login, user, caught: self.caught.clone() })
    }

    /// Makes a change to the database of `name` whole or not at all.
    pub fn write(&mut self, name: &[String], make: impl FnOnce(&Self, &mut Change) -> Outcome) -> Outcome {
        let Context { handle, database, .. } = self.context_of(name)?;
        if database.read_only {
            return fail(
                3906,
                format!("Failed to update database \"{}\" because it is read-only.", database.name),
            );
        }
        let transaction = self.transaction.get_or_insert_with(|| {
            let writer = handle.write();
            Transaction { database: handle.read(), writer, log: Vec::new() }
        });
        if !Arc::ptr_eq(&transaction.writer.0, &handle) {
            return unsupported("a transaction that writes two databases");
        }
        let mut change = Change { database: Database::clone(&transaction.database), log: Vec::new(), handle };
        let outcome = make(self, &mut change);
        if let (Ok(()), Some(transaction)) = (&outcome, &mut self.transaction) {
            transaction.database = Arc::new(change.database);
            transaction.log.append(&mut change.log);
        }
        if self.depth == 0 {
            self.publish();
        }
        outcome
    }

    /// As [`Self::write`], for what only an owner of the database may do.
    pub fn administer(
        &mut self,
        name: &[String],
        make: impl FnOnce(&Self, &mut Change) -> Outcome,
    ) -> Outcome {
        let Context { database, user, .. } = self.context_of(name)?;
        if !database.is_member(&user, "db_owner") {
            return fail(15247, "User does not have permission to perform this action.");
        }
        self.write(name, make)
    }

    pub fn require_sysadmin(&self) -> Outcome {
        if self.login == "sa" {
            Ok(())
        } else {
            fail(15247, "User does not have permission to perform this action.")
        }
    }

    fn publish(&mut self) {
        if let Some(Transaction { writer, database, log }) = self.transaction.take() {
            let mut database = Arc::unwrap_or_clone(database);
            cdc::capture::commit(&mut database, log, &writer.0);
            writer.commit(Arc::new(database));
        }
    }

    pub fn begin(&mut self) {
        self.depth += 1;
        if self.depth == 1 {
            self.moment = self.snapshot_isolation.then(|| self.handle.read());
            self.out.transaction(8);
        }
    }

    pub fn commit(&mut self) -> Outcome {
        match self.depth {
            0 => return fail(3902, "The COMMIT TRANSACTION request has no corresponding BEGIN TRANSACTION."),
            1 => {
                self.publish();
                self.out.transaction(9);
            }
            _ => {}
        }
        self.depth -= 1;
        Ok(())
    }

    pub fn rollback(&mut self) -> Outcome {
        if std::mem::take(&mut self.depth) == 0 {
            return fail(3903, "The ROLLBACK TRANSACTION request has no corresponding BEGIN TRANSACTION.");
        }
        self.transaction = None;
        self.out.transaction(10);
        Ok(())
    }
}
