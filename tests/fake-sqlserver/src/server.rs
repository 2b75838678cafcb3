//! What all connections share: databases, logins and settings.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicI64, Ordering};

use parking_lot::{Condvar, Mutex};

use crate::Options;
use crate::data::collation::{self, Collation};
use crate::data::time::{self, MINUTE};
use crate::database::Database;
use crate::error::{Outcome, fail, fault};

/// What `sp_simulate` sets. tests/fake-sqlserver/README.md says what each does.
pub const SETTINGS: [&str; 18] = [
    "collapse_key_shifts",
    "falling_seqval",
    "case_change_as_update",
    "omit_unchanged_lobs",
    "null_bits_in_deletes",
    "capture_idle_updates",
    "default_fill_is_captured",
    "allow_captured_rename",
    "command_id",
    "clock_minutes",
    "utc_offset",
    "replica_lag",
    "fail_error",
    "fail_count",
    "fail_after_rows",
    "engine_edition",
    "dtu_tier",
    "entra_owner",
];

/// A database through time.
pub struct Handle {
    committed: Mutex<Arc<Database>>,
    being_written: Mutex<bool>,
    released: Condvar,
    pub settings: Mutex<HashMap<String, i64>>,
    /// What a lagging replica shows.
    pub replica: Mutex<Option<Arc<Database>>>,
    pub last_backup: Mutex<Option<Arc<Database>>>,
    last_change: AtomicI64,
}

/// The right to write a database.
pub struct Writer(pub Arc<Handle>);

impl Handle {
    pub fn read(&self) -> Arc<Database> {
        self.committed.lock().clone()
    }

    pub fn write(self: &Arc<Self>) -> Writer {
        let mut busy = self.being_written.lock();
        self.released.wait_while(&mut busy, |busy| *busy);
        *busy = true;
        Writer(self.clone())
    }

    pub fn try_write(self: &Arc<Self>) -> Option<Writer> {
        (!std::mem::replace(&mut *self.being_written.lock(), true)).then(|| Writer(self.clone()))
    }

    pub fn setting(&self, name: &str) -> i64 {
        self.settings.lock().get(name).copied().unwrap_or(0)
    }

    /// The server's local time.
    pub fn now(&self) -> i64 {
        time::now_utc() + (self.setting("clock_minutes") + self.setting("utc_offset")) * MINUTE
    }

    /// The time of a change to the catalog. As a `datetime`, it differs from the last one.
    pub fn change_time(&self) -> i64 {
        let (now, last) = (self.now(), self.last_change.load(Ordering::Relaxed));
        let time = if (now - last).abs() < 100 * time::SECOND { now.max(last + 40_000) } else { now };
        self.last_change.store(time, Ordering::Relaxed);
        time
    }
}

impl Writer {
    pub fn commit(&self, database: Arc<Database>) {
        *self.0.committed.lock() = database;
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        *self.0.being_written.lock() = false;
        self.0.released.notify_one();
    }
}

pub struct Client {
    pub socket: TcpStream,
    pub login: String,
    pub application: String,
    pub database_id: i32,
}

/// Names that are keys are in lower case.
pub struct Server {
    pub options: Options,
    pub tls: Arc<rustls::ServerConfig>,
    pub catalog: Mutex<BTreeMap<String, Arc<Handle>>>,
    /// Each with its password.
    pub logins: Mutex<BTreeMap<String, Option<String>>>,
    /// The logins that are denied `VIEW ANY DATABASE`.
    pub confined: Mutex<Vec<String>>,
    pub backups: Mutex<HashMap<String, Arc<Database>>>,
    pub clients: Mutex<BTreeMap<i32, Client>>,
    pub max_text_repl_size: AtomicI64,
    last_database: AtomicI32,
    pub last_session: AtomicI32,
    log: Option<Mutex<File>>,
}

impl Server {
    pub fn new(options: Options) -> anyhow::Result<Self> {
        let log = options.log.as_ref().map(|path| File::options().create(true).append(true).open(path));
        let server = Self {
            tls: crate::tds::transport::configure(&options)?,
            catalog: Mutex::default(),
            logins: Mutex::new([("sa".to_owned(), options.password.clone())].into()),
            confined: Mutex::default(),
            backups: Mutex::default(),
            clients: Mutex::default(),
            max_text_repl_size: 65_536.into(),
            last_database: 0.into(),
            last_session: 51.into(),
            log: log.transpose()?.map(Mutex::new),
            options,
        };
        for name in ["master", "tempdb", "model", "msdb"] {
            server
                .create_database(name, collation::DEFAULT)
                .map_err(|fault| anyhow::anyhow!(fault.message))?;
        }
        Ok(server)
    }

    pub fn create_database(&self, name: &str, collation: &'static Collation) -> Outcome<Arc<Handle>> {
        let mut catalog = self.catalog.lock();
        if catalog.contains_key(&name.to_lowercase()) {
            return fail(1801, format!("Database '{name}' already exists."));
        }
        let id = self.last_database.fetch_add(1, Ordering::Relaxed) + 1;
        let handle = Arc::new(Handle {
            committed: Mutex::new(Arc::new(Database::new(id, name, collation))),
            being_written: Mutex::default(),
            released: Condvar::new(),
            settings: Mutex::default(),
            replica: Mutex::default(),
            last_backup: Mutex::default(),
            last_change: 0.into(),
        });
        catalog.insert(name.to_lowercase(), handle.clone());
        Ok(handle)
    }

    pub fn database(&self, name: &str) -> Outcome<Arc<Handle>> {
        let found = self.catalog.lock().get(&name.to_lowercase()).cloned();
        found.ok_or_else(|| fault(911, format!("Database '{name}' does not exist.")))
    }

    pub fn databases(&self) -> Vec<Arc<Handle>> {
        self.catalog.lock().values().cloned().collect()
    }

    pub fn disconnect(&self, chosen: impl Fn(i32, &Client) -> bool) {
        for (_, client) in self.clients.lock().iter().filter(|(id, client)| chosen(**id, client)) {
            let _ = client.socket.shutdown(std::net::Shutdown::Both);
        }
    }

    pub fn record(&self, application: &str, database: &str, sql: &str) {
        if let Some(log) = &self.log {
            let line = serde_json::json!({"application": application, "database": database, "sql": sql});
            let _ = log.lock().write_all(format!("{line}\n").as_bytes());
        }
    }
}
