//! What a database says at each poll: how far capture has come, and whether its log is still the same one.

use std::time::{Duration, Instant};

use chrono::{DateTime, TimeZone};
use chrono_tz::Tz;
use weir_core::Result;

use crate::config::TIMEZONE;
use crate::connection::{Connection, Ticks};
use crate::lsn::Lsn;
use crate::position::DatabaseState;

/// A healthy idle database gets a commit about every five minutes.
const STALE_SECONDS: i64 = 10 * 60;
const LONGEST_BETWEEN_SCANS: i64 = 5 * 60;
const PROBE_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct Pulse {
    /// The newest commit that has been captured.
    pub newest: Option<(Lsn, Ticks)>,
    pub now: Ticks,
    /// The server's, in minutes.
    offset: i64,
    /// The time of the commit that was asked about, and the oldest commit that is still known.
    marked: Option<Ticks>,
    oldest: Option<Lsn>,
}

/// How a database's log stands to what has been read of it.
#[derive(PartialEq)]
pub enum Lineage {
    Continues,
    /// It may be a replica that lags.
    Behind,
    Restored,
}

impl Pulse {
    pub fn take(connection: &mut Connection, state: &DatabaseState) -> Result<Self> {
        let row = connection.one(
            "DECLARE @newest binary(10) = sys.fn_cdc_get_max_lsn(), @mark binary(10) = @P1; \
             SELECT @newest, (SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = @newest), \
             GETDATE(), DATEPART(tzoffset, SYSDATETIMEOFFSET()), \
             (SELECT tran_end_time FROM cdc.lsn_time_mapping WHERE start_lsn = @mark), \
             (SELECT TOP (1) start_lsn FROM cdc.lsn_time_mapping ORDER BY start_lsn)",
            &[state.mark.unwrap_or_default().0.parameter()],
        )?;
        let (newest, now) = (row.lsn(0).zip(row.time(1)), row.time(2).unwrap_or_default());
        Ok(Self { newest, now, offset: row.number(3), marked: row.time(4), oldest: row.lsn(5) })
    }

    pub fn lsn(&self) -> Lsn {
        self.newest.unwrap_or_default().0
    }

    /// Whether this is surely the database that was read: it has the same fork, or the same last commit.
    pub fn proves(&self, state: &DatabaseState, fork: &str) -> bool {
        (!fork.is_empty() && fork == state.fork)
            || state.mark.is_some_and(|(_, time)| self.marked == Some(time))
    }

    /// `fork` is the database's recovery fork, or empty.
    pub fn lineage(&self, state: &DatabaseState, fork: &str) -> Lineage {
        let forked = !fork.is_empty() && !state.fork.is_empty() && fork != state.fork;
        match (state.mark, self.newest) {
            _ if forked => Lineage::Restored,
            (None, _) => Lineage::Continues,
            (Some((mark, time)), Some((newest, newest_time))) if newest < mark => {
                if newest_time > time {
                    Lineage::Restored
                } else {
                    Lineage::Behind
                }
            }
            (Some(_), None) => Lineage::Behind,
            (Some((mark, time)), _) if self.marked == Some(time) || self.oldest > Some(mark) => {
                Lineage::Continues
            }
            _ => Lineage::Restored,
        }
    }

    /// A time by the server's clock, in microseconds since 1970. `previous` is that of the commit
    /// before, which decides in the hour that comes twice.
    pub fn utc(&self, time: Ticks, zone: Option<Tz>, previous: i64) -> i64 {
        let local = DateTime::from_timestamp_micros(time.micros()).unwrap_or_default().naive_utc();
        let readings = zone.map(|zone| zone.from_local_datetime(&local).map(|it| it.timestamp_micros()));
        match readings.and_then(|it| it.earliest().zip(it.latest())) {
            Some((first, second)) => {
                if first < previous.saturating_sub(60_000_000) {
                    second
                } else {
                    first
                }
            }
            None => time.micros() - self.offset * 60_000_000,
        }
    }

    pub fn zone_warning(&self, zone: Option<Tz>) -> Option<String> {
        let (offset, implied) = (
            self.offset,
            (self.now.micros() - self.utc(self.now, zone, chrono::Utc::now().timestamp_micros()))
                / 60_000_000,
        );
        match zone {
            None if offset != 0 => Some(format!(
                "the server's clock is {offset} minutes from UTC, and `_commit_time` assumes that it always was; set '{TIMEZONE}'"
            )),
            Some(zone) if implied != offset => Some(format!(
                "the server's clock is {offset} minutes from UTC, and that of '{TIMEZONE}' = '{zone}' is {implied}"
            )),
            _ => None,
        }
    }
}

/// What can be learnt of the capture job by a user with more rights than a reader needs.
#[derive(Default)]
pub struct Job {
    probed: Option<Instant>,
    /// Whether the scans, and the Agent's jobs, have been refused.
    refused: [bool; 2],
    stopped: bool,
    last_scan: Option<Ticks>,
    /// When a scan last found nothing to capture.
    pub idle: Option<Ticks>,
}

impl Job {
    /// Asks again if that is due, or `now`.
    pub fn probe(&mut self, connection: &mut Connection, now: bool) -> Result<()> {
        const QUERIES: [&str; 2] = [
            "SELECT MAX(end_time), MAX(CASE WHEN tran_count = 0 THEN end_time END) FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0",
            "SELECT TOP (1) a.stop_execution_date FROM msdb.dbo.cdc_jobs j JOIN msdb.dbo.sysjobactivity a ON a.job_id = j.job_id \
             WHERE j.database_id = DB_ID() AND j.job_type = N'capture' ORDER BY a.session_id DESC",
        ];
        if !now && self.probed.is_some_and(|last| last.elapsed() < PROBE_EVERY) {
            return Ok(());
        }
        let mut answers = [None, None];
        for ((answer, refused), query) in
            answers.iter_mut().zip(&mut self.refused).zip(QUERIES).filter(|it| !*it.0.1)
        {
            *answer = connection.probe(query)?;
            *refused = answer.is_none();
        }
        let time = |answer: usize, column| answers[answer].as_ref().and_then(|row| row.time(column));
        (self.last_scan, self.idle, self.stopped, self.probed) =
            (time(0, 0), time(0, 1), time(1, 0).is_some(), Some(Instant::now()));
        Ok(())
    }

    /// Stopped capture raises no error and loses nothing, but no change arrives and the log grows.
    pub fn warning(&self, database: &str, pulse: &Pulse) -> Option<String> {
        let is_older = |time: Ticks, seconds| pulse.now.seconds_since(time) > seconds;
        let sign = match pulse.newest {
            _ if self.stopped => "is stopped",
            _ if self.last_scan.is_some_and(|time| is_older(time, LONGEST_BETWEEN_SCANS)) => {
                "seems to be stopped: it has not scanned the log for minutes"
            }
            _ if self.idle.is_some_and(|time| !is_older(time, LONGEST_BETWEEN_SCANS)) => return None,
            None => "may be stopped: it has captured nothing yet",
            Some((_, time)) if is_older(time, STALE_SECONDS) => {
                "may be stopped or far behind: its newest commit is over ten minutes old"
            }
            Some(_) => return None,
        };
        Some(format!(
            "the capture job of the database {database} {sign}. Nothing is lost, but changes wait in the log; \
             check that SQL Server Agent runs, and run: EXEC sys.sp_cdc_start_job @job_type = N'capture';"
        ))
    }
}

/// Empty where the user or the edition cannot see it.
pub fn recovery_fork(connection: &mut Connection) -> Result<String> {
    let sql = "SELECT CAST(recovery_fork_guid AS nvarchar(36)) FROM sys.database_recovery_status WHERE database_id = DB_ID()";
    Ok(connection.probe(sql)?.map(|row| row.text(0)).unwrap_or_default())
}
