//! A flow's clauses and `flow.*` options, checked and typed.

use std::time::Duration;

use weir_core::source::SourceTable;
use weir_core::{Error, Located, Options, Result};
use weir_dms::mappings::{self, Mappings};
use weir_lake::Store;
use weir_lake::files::Format;
use weir_sql::{Clause, DEFAULT_DATABASE, FlowDefinition, INTAKE_PREFIX};

use super::notify;
use super::schedule::Schedule;
use crate::Project;
use crate::tables::TableName;

const TARGET_DATABASE: &str = "source.targetDatabase";
const RATE: &str = "source.maxRowsPerSecond";
const POLICY: &str = "flow.deduplicationPolicy";
const POLICY_PREFIX: &str = "flow.deduplication.";
const WINDOW: &str = "flow.deduplicationWindow";
const SOFT_DELETES: &str = "flow.softDeletes";
pub const INTERVAL: &str = "flow.syncIntervalMs";
pub const RETENTION: &str = "flow.retention";
const BATCH_ROWS: &str = "flow.batchRows";
const SCHEDULE: &str = "flow.mergeSchedule";
const JOURNAL_RETENTION: &str = "flow.journalRetention";
const DELAY: &str = "flow.delayThreshold.numSyncIntervals";
const QUARANTINE_RETENTION: &str = "flow.quarantine.retention";
pub const MAX_RATIO: &str = "flow.quarantine.maxRatio";

/// Whether the engine reads this option, given in lower case; the others go to the source.
pub fn is_own_option(key: &str) -> bool {
    key.starts_with("flow.") || [TARGET_DATABASE, RATE].iter().any(|own| own.eq_ignore_ascii_case(key))
}

enum Target {
    One(TableName),
    /// The database, with `{database}` and `{schema}` to fill in.
    Many(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tuning {
    FastestWrite,
    Balanced,
    FastestRead,
}

pub enum DedupPolicy {
    None,
    Drop,
    Plugin(Located, Options),
}

pub struct Settings {
    target: Target,
    /// `None`: if there is a key.
    pub mutable: Option<bool>,
    pub key: Vec<Located>,
    pub precombine: Option<Located>,
    pub partitions: Vec<Located>,
    pub sorting: Vec<Located>,
    pub copy_on_write: bool,
    pub format: Format,
    pub mappings: Option<Mappings>,
    pub tuning: Tuning,
    pub quarantine: bool,
    pub max_rejected: Option<f64>,
    pub quarantine_retention: Option<Duration>,
    pub journal: bool,
    pub journal_retention: Duration,
    pub schedule: Option<Schedule>,
    /// Whether the source copies a table's rows when it starts.
    pub snapshot: bool,
    /// It only copies them.
    pub is_full_load: bool,
    pub soft_deletes: bool,
    pub dedup: DedupPolicy,
    pub dedup_window: Option<Duration>,
    pub interval: Duration,
    /// The least time between syncs, which a restart does not shorten.
    pub least_interval: Duration,
    /// A sync that lasts longer is late.
    pub delay_threshold: Option<Duration>,
    /// While more is waiting, fewer and larger syncs are quicker.
    pub backlog_interval: Duration,
    pub rows_per_second: Option<u64>,
    pub retention: Duration,
    pub batch_rows: usize,
    pub warnings: Vec<String>,
}

impl Settings {
    pub fn parse(
        project: &Project,
        name: &Located,
        flow: &FlowDefinition,
        is_database: bool,
    ) -> Result<Self> {
        let options = &flow.options;
        let choose = |clause: Clause, choices: &[(&str, bool)]| {
            flow.value(clause).map(|it| it.choose(clause.name(), choices)).transpose()
        };
        let flag = |clause| choose(clause, &[("true", true), ("false", false)]);
        refuse_other_lake(project, flow)?;
        notify::url(options)?;
        let (is_full_load, mappings) =
            (options.flag("source.changes")? == Some(false), Mappings::of(options)?);
        let journal = flag(Clause::JournalEnabled)?.unwrap_or(is_database && !is_full_load);
        let (format, copy_on_write) = table_type(flow)?;
        if let Some(setting) =
            [SCHEDULE, JOURNAL_RETENTION].iter().find_map(|key| options.find(key)).filter(|_| !journal)
        {
            let error = Error::new("bad-option", format!("'{}' needs the journal", setting.key.value));
            return Err(error.at(&setting.key.place).fix("set JOURNAL_ENABLED = 'true'"));
        }
        let known = [
            POLICY,
            WINDOW,
            SOFT_DELETES,
            INTERVAL,
            RETENTION,
            BATCH_ROWS,
            SCHEDULE,
            JOURNAL_RETENTION,
            DELAY,
            MAX_RATIO,
            QUARANTINE_RETENTION,
            notify::OPTION,
        ];
        let own = options.filter(|key| key.starts_with("flow.") && !key.starts_with(POLICY_PREFIX));
        let explicit = options.number(INTERVAL, 0..=86_400_000)?.map(Duration::from_millis);
        let least_interval = least_interval(flow)?;
        let interval = explicit.unwrap_or(Duration::from_secs(1)).max(least_interval);
        let tunings = [
            ("FASTEST_WRITE", Tuning::FastestWrite),
            ("BALANCED", Tuning::Balanced),
            ("FASTEST_READ", Tuning::FastestRead),
        ];
        let tuning =
            flow.value(Clause::PerformanceProfile).map(|it| it.choose("performance profile", &tunings));
        let share = |text: &str| text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
        let rows_per_second = options.number(RATE, 0..=1_000_000_000)?.filter(|&rate| rate > 0);
        let batch_rows = options.number(BATCH_ROWS, 1..=1 << 20)?.unwrap_or(8192);
        let settings = Self {
            target: target(name, flow)?,
            mutable: choose(Clause::WriteMode, &[("MUTABLE", true), ("IMMUTABLE", false)])?
                .or((!format.is_delta()).then_some(false)),
            key: flow.list(Clause::RecordKeyFields).to_vec(),
            precombine: flow.value(Clause::PrecombineKeyField).cloned(),
            partitions: flow.list(Clause::PartitionKeyFields).to_vec(),
            sorting: flow.list(Clause::SortingKeyFields).to_vec(),
            copy_on_write,
            format,
            is_full_load,
            quarantine: flag(Clause::QuarantineEnabled)?.unwrap_or(true),
            tuning: tuning.transpose()?.unwrap_or(Tuning::Balanced),
            max_rejected: options.parsed(MAX_RATIO, "a share from 0 to 1, such as 0.05", share)?,
            quarantine_retention: options.duration(QUARANTINE_RETENTION)?,
            least_interval,
            delay_threshold: options
                .number(DELAY, 0..=1_000_000)?
                .filter(|&intervals| intervals > 0)
                .map(|intervals| interval.max(Duration::from_millis(1)) * intervals as u32),
            journal,
            journal_retention: options
                .duration(JOURNAL_RETENTION)?
                .unwrap_or(Duration::from_secs(30 * 86_400)),
            schedule: options.text(SCHEDULE)?.as_ref().map(Schedule::parse).transpose()?,
            snapshot: options.flag("source.snapshot")?.unwrap_or(true),
            soft_deletes: options.flag(SOFT_DELETES)?.unwrap_or(false),
            dedup: dedup_policy(options)?,
            dedup_window: options.duration(WINDOW)?,
            interval,
            backlog_interval: if explicit.or(rows_per_second.map(|_| interval)).is_some() {
                interval
            } else {
                interval.max(Duration::from_secs(3))
            },
            rows_per_second,
            retention: options.duration(RETENTION)?.unwrap_or(Duration::from_secs(3600)),
            batch_rows: rows_per_second.map_or(batch_rows, |rate| batch_rows.min(rate.div_ceil(10))) as usize,
            warnings: own
                .unknown(&known)
                .map(|error| format!("{error}\n  it is kept, and has no effect"))
                .chain(mappings.iter().flat_map(|rules| rules.remarks(is_full_load)))
                .collect(),
            mappings,
        };
        let keyed = !settings.key.is_empty() && matches!(settings.dedup, DedupPolicy::None);
        settings.check_tuning(settings.mutable.unwrap_or(keyed))?;
        let needs_policy = options.0.iter().find(|setting| match settings.dedup {
            DedupPolicy::Plugin(..) => false,
            DedupPolicy::None if setting.key.eq_ignore_ascii_case(WINDOW) => true,
            _ => setting.key.to_lowercase().starts_with(POLICY_PREFIX),
        });
        if let Some(setting) = needs_policy {
            let error = Error::new(
                "bad-option",
                format!("'{}' has no effect with this '{POLICY}'", setting.key.value),
            );
            return Err(error
                .at(&setting.key.place)
                .fix(format!("remove it, or set '{POLICY}' to 'drop' or 'plugin:NAME'")));
        }
        Ok(settings)
    }

    pub fn check_tuning(&self, mutable: bool) -> Result<()> {
        if !mutable || self.tuning == Tuning::Balanced {
            return Ok(());
        }
        let error =
            Error::new("mode", "PERFORMANCE_PROFILE is for append-only flows, and this one is mutable");
        Err(error.fix("leave it out; TABLE_TYPE = 'COPY_ON_WRITE' makes a mutable table quicker to read"))
    }

    /// Whether a reload of such a table makes its earlier changes pointless.
    pub fn replaces_on_reload(&self, mutable: bool) -> bool {
        mutable && !self.soft_deletes
    }

    pub fn upkeep_every(&self) -> Duration {
        self.retention.min(self.journal_retention).min(self.quarantine_retention.unwrap_or(Duration::MAX)) / 4
    }

    pub fn single_table(&self) -> Option<&TableName> {
        match &self.target {
            Target::One(table) => Some(table),
            Target::Many(_) => None,
        }
    }

    pub fn destination(&self, table: &SourceTable) -> Result<TableName> {
        match (&self.target, &table.path) {
            (Target::One(name), _) => Ok(name.clone()),
            (Target::Many(template), Some(path)) => {
                let mapped = self.mappings.as_ref().map(|rules| rules.target(path)).transpose()?;
                let (database, [schema, table]) =
                    (&path[0], &mapped.unwrap_or_else(|| [path[1].clone(), path[2].clone()]));
                let filled: Vec<String> =
                    template.split("{database}").map(|part| part.replace("{schema}", schema)).collect();
                TableName::destination(&filled.join(database), table)
            }
            (Target::Many(_), None) => Err(Error::bug("a source of many tables gave one without a path")),
        }
    }
}

fn refuse_other_lake(project: &Project, flow: &FlowDefinition) -> Result<()> {
    let own = project.lake.location();
    let is_own = |lake: &str| {
        own.rsplit('/').next() == Some(lake)
            || Store::open(lake, &project.folder).is_ok_and(|it| it.location() == own)
    };
    match flow.value(Clause::Lake).filter(|lake| !is_own(lake)) {
        Some(lake) => Err(Error::new("unsupported", "writing to another lake is not supported")
            .at(&lake.place)
            .fix(format!("LAKE may only name the project's lake, {own}"))),
        None => Ok(()),
    }
}

/// The format, and whether it is copy-on-write.
fn table_type(flow: &FlowDefinition) -> Result<(Format, bool)> {
    let types = [
        ("MERGE_ON_READ", (Format::Delta, false)),
        ("COPY_ON_WRITE", (Format::Delta, true)),
        ("CSV", (Format::Csv, false)),
        ("PARQUET", (Format::Parquet, false)),
    ];
    let Some(given) = flow.value(Clause::TableType) else { return Ok(types[0].1) };
    let chosen = given.choose(Clause::TableType.name(), &types)?;
    let is_mutable = flow.value(Clause::WriteMode).is_some_and(|mode| mode.eq_ignore_ascii_case("MUTABLE"));
    let clauses = [Clause::PartitionKeyFields, Clause::SortingKeyFields, Clause::PerformanceProfile];
    let unfit = clauses
        .into_iter()
        .chain(is_mutable.then_some(Clause::WriteMode))
        .find_map(|it| Some((it, &flow.value(it)?.place)));
    match unfit.filter(|_| !chosen.0.is_delta()) {
        Some((clause, place)) => {
            let message = format!(
                "{} files have every change as a row, in order, and so take no {}",
                given.value,
                clause.name()
            );
            Err(Error::new("mode", message).at(place).fix("remove it, or TABLE_TYPE"))
        }
        None => Ok(chosen),
    }
}

fn least_interval(flow: &FlowDefinition) -> Result<Duration> {
    let Some(text) = flow.value(Clause::MinSyncFrequencyMins) else { return Ok(Duration::ZERO) };
    let minutes = text.trim().parse::<f64>().ok().filter(|minutes| (0.0..=10_080.0).contains(minutes));
    minutes.map(|minutes| Duration::from_secs_f64(minutes * 60.0)).ok_or_else(|| {
        let error = Error::new("bad-option", format!("MIN_SYNC_FREQUENCY_MINS cannot be '{}'", text.value));
        error.at(&text.place).fix("give minutes from 0 to 10080")
    })
}

fn target(name: &Located, flow: &FlowDefinition) -> Result<Target> {
    let database = flow.value(Clause::Database);
    let is_own =
        |source: &&str| flow.value(Clause::Source).is_some_and(|it| weir_core::names::same(it, source));
    if let Some(source) =
        name.strip_prefix(INTAKE_PREFIX).filter(is_own).filter(|_| flow.value(Clause::TableName).is_none())
    {
        return Ok(Target::One(TableName::intake(source)));
    }
    let template = flow.options.text(TARGET_DATABASE)?;
    let usual =
        if flow.options.find(mappings::OPTION).is_some() { "{schema}" } else { "{database}_{schema}" };
    if ["source.tables", "source.tablePattern", mappings::OPTION]
        .iter()
        .all(|key| flow.options.find(key).is_none())
    {
        if let Some(template) = template {
            let error = Error::new("bad-option", format!("'{TARGET_DATABASE}' is for a flow of many tables"));
            return Err(error.at(&template.place).fix("use DATABASE = '…' for one table"));
        }
        let table = flow.value(Clause::TableName).unwrap_or(name);
        let destination = TableName::destination(database.map_or(DEFAULT_DATABASE, |name| name), table);
        return destination.map(Target::One).map_err(|error| error.at(&database.unwrap_or(table).place));
    }
    use Clause::{
        Database, PartitionKeyFields, PrecombineKeyField, RecordKeyFields, SortingKeyFields,
        TableName as Name,
    };
    for clause in [Database, Name, RecordKeyFields, PrecombineKeyField, PartitionKeyFields, SortingKeyFields]
    {
        if let Some(place) = flow.place(clause) {
            let error = Error::new("bad-option", format!("{} is for a flow of one table", clause.name()));
            return Err(error
                .at(place)
                .fix(format!("remove it; '{TARGET_DATABASE}' says where many tables land")));
        }
    }
    match template {
        Some(text) if text.replace("{database}", "").replace("{schema}", "").contains(['{', '}']) => {
            let error = Error::new("bad-option", format!("'{TARGET_DATABASE}' cannot be '{}'", text.value));
            Err(error.at(&text.place).fix("it may hold {database} and {schema}"))
        }
        template => Ok(Target::Many(template.map_or(usual.into(), |text| text.value))),
    }
}

/// The plugin that a flow with these options deduplicates by.
pub fn policy_plugin(options: &Options) -> Option<Located> {
    let policy = options.text(POLICY).ok()??;
    let (_, plugin) = policy.split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("plugin"))?;
    Some(Located { value: plugin.trim().to_owned(), place: policy.place.clone() })
}

fn dedup_policy(options: &Options) -> Result<DedupPolicy> {
    let Some(policy) = options.text(POLICY)? else { return Ok(DedupPolicy::None) };
    if let Some(plugin) = policy_plugin(options) {
        let mut own = options.filter(|key| key.starts_with(POLICY_PREFIX));
        own.0.iter_mut().for_each(|setting| drop(setting.key.value.drain(..POLICY_PREFIX.len())));
        return Ok(DedupPolicy::Plugin(plugin, own));
    }
    let drops =
        policy.choose("deduplication policy", &[("none", false), ("drop", true), ("plugin:NAME", false)])?;
    Ok(if drops { DedupPolicy::Drop } else { DedupPolicy::None })
}
