//! Follows the tables of one database, a round at a time: look, read changes, copy a little.

mod round;
mod status;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::{Class, Error, Op, Result};

use crate::catalog;
use crate::config::ISOLATION;
use crate::connection::{Connection, LOCKED};
use crate::decode::{Moment, Rows, job};
use crate::instances::{Keeper, Step};
use crate::lsn::Lsn;
use crate::position::{DatabaseState, Settling};
use crate::pulse::{self, Job, Lineage, Pulse};
use crate::reader::Shared;
use crate::refetch::Lookup;
use crate::script::Platform;
use crate::snapshot::Pool;
use crate::tables::{Active, Review};

const STAMP_EVERY: Duration = Duration::from_secs(1);
/// A change of rights, and a call of a wrapper that failed, do not show in the catalog's stamp.
const REVIEW_EVERY: Duration = Duration::from_secs(60);
const REVIEW_WHILE_TROUBLED: Duration = Duration::from_secs(5);
const AFTER_A_LOCK: Duration = Duration::from_secs(10);

/// What a database has while it is connected.
struct Link {
    connection: Connection,
    pool: Pool,
    lookup: Arc<Lookup>,
    fork: String,
    job: Job,
}

/// What is known of a table only in this run.
#[derive(Default)]
struct Condition {
    /// Its queries have failed this often in a row, the last time so.
    trouble: Option<(u32, Error)>,
    /// It is left alone until the next review.
    resting: bool,
    behind_since: Option<i64>,
    /// Why it lacks columns, and when Weir last tried to get them.
    blocked: Option<String>,
    tended: Option<Instant>,
    /// Calls of a wrapper that have failed in a row. Each leaves rows in the audit table.
    refusals: u32,
    /// That of the catalog then.
    stamp: String,
    nulled: Option<String>,
    /// The server's count of its rows, with the table's position then and since when both have stood.
    counted: Option<(i64, Lsn, Instant)>,
    imbalance: Option<String>,
}

pub struct Database {
    pub state: DatabaseState,
    link: Option<Link>,
    /// Why it cannot be reached, and since when it has been left alone.
    pub outage: Option<(Error, Instant)>,
    active: Vec<Active>,
    problems: Vec<Error>,
    /// By place in the state.
    conditions: HashMap<usize, Condition>,
    wrappers: [Option<String>; 2],
    allows_snapshot: bool,
    platform: Platform,
    stamp: String,
    stamped: Instant,
    catalog_rests_until: Instant,
    /// `None`: a review is due.
    reviewed: Option<Instant>,
    pulse: Pulse,
    /// When the newest commit last changed, or something began to wait for it to.
    quiet_since: Instant,
    is_behind: bool,
    /// The newest commit when the run began.
    target: Option<Lsn>,
    /// Where the tables were then.
    origin: Option<Lsn>,
    /// How many transactions are read at a time.
    window: usize,
    /// An old capture instance waits for this flow's next commit.
    pub awaits_commit: bool,
}

impl Database {
    pub fn new(state: DatabaseState) -> Self {
        Self {
            origin: state
                .tables
                .iter()
                .filter(|it| it.loss.is_none() && !it.stay.left)
                .map(|it| it.lsn)
                .min(),
            state,
            link: None,
            outage: None,
            active: Vec::new(),
            problems: Vec::new(),
            conditions: HashMap::new(),
            wrappers: [None, None],
            allows_snapshot: false,
            platform: Platform::default(),
            stamp: String::new(),
            stamped: Instant::now(),
            catalog_rests_until: Instant::now(),
            reviewed: None,
            pulse: Pulse::default(),
            quiet_since: Instant::now(),
            is_behind: false,
            target: None,
            window: 64,
            awaits_commit: false,
        }
    }

    fn connect(&self, shared: &Shared) -> Result<Link> {
        let (config, mut connection) =
            (&shared.config, Connection::open(&shared.address, Some(&self.state.name))?);
        let address = connection.sibling_address();
        Ok(Link {
            lookup: Arc::new(Lookup {
                config: config.clone(),
                address: address.clone(),
                connection: None.into(),
            }),
            pool: Pool::new(config, address, false, shared.request.executors.clone()),
            fork: pulse::recovery_fork(&mut connection)?,
            job: Job::default(),
            connection,
        })
    }

    /// Asks how the database stands. It hands on nothing, so an error here concerns no other database.
    pub fn look(&mut self, shared: &Shared) -> Result<Option<catalog::Catalog>> {
        let mut link = match self.link.take().filter(|link| !link.connection.is_broken()) {
            Some(link) => link,
            None => {
                self.reviewed = None;
                self.connect(shared)?
            }
        };
        let settles = self.state.tables.iter().any(|it| matches!(it.settling, Some(Settling::Capturing(_))));
        if !self.active.is_empty() || self.reviewed.is_none() {
            link.job.probe(&mut link.connection, settles)?;
        }
        // Where change data capture is off or forbidden these fail, and the review says so.
        let pulse = Pulse::take(&mut link.connection, &self.state);
        let (readable, was_readable) = (pulse.as_ref().is_ok(), !self.stamp.is_empty());
        match pulse {
            Err(error) if error.class == Class::Retry => return Err(error),
            Err(_) => {}
            Ok(pulse) => self.take_pulse(pulse, &link.fork),
        }
        let rests = Instant::now() < self.catalog_rests_until;
        if readable != was_readable {
            self.reviewed = None;
        } else if readable && !rests && self.stamped.elapsed() >= STAMP_EVERY {
            self.stamped = Instant::now();
            let stamp = self.unless_locked(catalog::stamp(&mut link.connection))?;
            self.reviewed.take_if(|_| stamp.is_some_and(|stamp| stamp != self.stamp));
        }
        let troubled = !self.problems.is_empty()
            || self.conditions.values().any(|it| it.resting || it.blocked.is_some());
        let period = if troubled { REVIEW_WHILE_TROUBLED } else { REVIEW_EVERY };
        let due = !self.is_behind
            && Instant::now() >= self.catalog_rests_until
            && self.reviewed.is_none_or(|last| last.elapsed() >= period);
        let catalog = due.then(|| self.reviewer(shared).catalog(&mut link.connection, &self.state));
        let catalog = catalog.map_or(Ok(None), |catalog| self.unless_locked(catalog))?;
        if let Some(catalog) = catalog.as_ref().filter(|catalog| catalog.is_readable() && !readable) {
            // It may have been enabled a moment ago; else this says what is wrong.
            self.take_pulse(
                Pulse::take(&mut link.connection, &self.state)
                    .map_err(|error| error.within(&catalog.database))?,
                &link.fork,
            );
        }
        self.link = Some(link);
        Ok(catalog)
    }

    /// A statement that is not yet committed locks the catalog. Tables that are being read go on without it for a while.
    fn unless_locked<T>(&mut self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.code == LOCKED && !self.active.is_empty() => {
                self.catalog_rests_until = Instant::now() + AFTER_A_LOCK;
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn take_pulse(&mut self, pulse: Pulse, fork: &str) {
        let lineage = pulse.lineage(&self.state, fork);
        if lineage == Lineage::Restored {
            self.state.lose_log();
            self.reviewed = None;
        }
        if pulse.lsn() != self.pulse.lsn() {
            self.quiet_since = Instant::now();
        }
        // A table that has lost its changes needs nothing of the old log, and its restart must not wait for it.
        self.is_behind = lineage == Lineage::Behind
            && self.state.tables.iter().any(|it| it.loss.is_none() && !it.stay.left);
        if !self.is_behind {
            (self.state.mark, self.state.fork) = (pulse.newest, fork.into());
        }
        self.target.get_or_insert(pulse.lsn());
        self.pulse = pulse;
    }

    fn reviewer<'a>(&self, shared: &'a Shared) -> Review<'a> {
        Review {
            config: &shared.config,
            default_database: &shared.default_database,
            paused: &shared.request.paused,
            announce: &*shared.request.announce,
            newest: self.pulse.lsn(),
        }
    }

    pub fn review(&mut self, catalog: catalog::Catalog, shared: &Shared) -> Result<()> {
        let reviewed = self.reviewer(shared).run(&catalog, &mut self.state)?;
        reviewed.notes.iter().for_each(|note| tracing::warn!("flow `{}`: {note}", shared.config.choice.flow));
        (self.active, self.problems) = (reviewed.active, reviewed.problems);
        for active in &self.active {
            active
                .marker
                .map_or(Ok(()), |op| mark(active, op, self.state.tables[active.index].lsn, shared))?;
            self.conditions.entry(active.index).or_default().resting = false;
        }
        if let Some(link) = &mut self.link {
            let isolated = shared.config.snapshot_isolation && catalog.allows_snapshot;
            if std::mem::replace(&mut link.pool.snapshot_isolation, isolated) != isolated {
                link.pool.connections.fill_with(|| None);
            }
        }
        (self.state.name, self.wrappers, self.allows_snapshot) =
            (catalog.database, catalog.wrappers, catalog.allows_snapshot);
        (self.stamp, self.stamped, self.reviewed) = (catalog.stamp, Instant::now(), Some(Instant::now()));
        self.platform = catalog.platform;
        self.compare_counts(shared);
        Ok(())
    }

    /// Makes and drops capture instances.
    pub fn tend(&mut self, shared: &Shared, durable: Option<&serde_json::Value>) -> Result<()> {
        let Some(Link { connection, .. }) =
            self.link.as_mut().filter(|_| self.reviewed.is_some() && !self.is_behind)
        else {
            return Ok(());
        };
        let mut keeper = Keeper {
            connection,
            config: &shared.config,
            wrappers: &self.wrappers,
            stamp: &self.stamp,
            peers: &shared.request.peers,
            durable,
        };
        self.awaits_commit = false;
        for active in &self.active {
            let condition = self.conditions.entry(active.index).or_default();
            let pause = REVIEW_WHILE_TROUBLED * (1 << condition.refusals.saturating_sub(1).min(6));
            let is_fresh = |last: Instant| {
                Some(last) > self.reviewed || (condition.refusals > 0 && self.stamp == condition.stamp)
            };
            if condition.tended.is_some_and(|last| last.elapsed() < pause && is_fresh(last)) {
                continue;
            }
            condition.stamp.clone_from(&self.stamp);
            let refusals = std::mem::take(&mut condition.refusals);
            (condition.tended, condition.blocked) = (Some(Instant::now()), None);
            match keeper.tend(&self.state.tables[active.index], &active.reading)? {
                Step::Nothing => {}
                Step::Blocked(warning) => condition.blocked = Some(warning),
                Step::Failed(warning) => (condition.blocked, condition.refusals) = (warning, refusals + 1),
                Step::Commit => (self.awaits_commit, condition.tended) = (true, None),
                Step::Changed => (self.reviewed, self.quiet_since) = (None, Instant::now()),
            }
        }
        Ok(())
    }

    /// Whether a review is due at once.
    pub fn is_unsettled(&self) -> bool {
        self.reviewed.is_none()
            && Instant::now() >= self.catalog_rests_until
            && !self.is_behind
            && self.outage.is_none()
    }

    /// Longer than capture's usual pause. With no other sign, so long a silence means that it has caught up.
    fn quiet(&self) -> Duration {
        Duration::from_secs(if self.platform == Platform::AzureSql { 25 } else { 6 })
    }

    fn isolation_warning(&self, shared: &Shared) -> Option<String> {
        (shared.config.snapshot_isolation && !self.allows_snapshot)
            .then(|| isolation_warning(&self.state.name))
    }
}

pub fn isolation_warning(database: &str) -> String {
    format!(
        "'{ISOLATION}' is set, and the database {database} does not allow SNAPSHOT isolation, so tables are copied under \
         READ COMMITTED; allow it with: ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON;",
        crate::connection::identifier(database)
    )
}

/// Tells the flow of a change that concerns the whole table.
fn mark(table: &Active, op: Op, commit: Lsn, shared: &Shared) -> Result<()> {
    let mut rows = Rows::new(&table.reading.changes, 1);
    rows.end_row(
        op,
        Moment { commit, number: crate::snapshot::FIRST_NUMBER, time: chrono::Utc::now().timestamp_micros() },
    );
    shared.send_job(job(rows.take()?))
}
