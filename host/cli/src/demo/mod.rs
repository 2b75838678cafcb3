//! The demo: a shop whose orders change, run through a project of its own.

mod shop;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use weir_engine::{Project, Runner};

use self::shop::Shop;
use crate::output::{Format, Printer, say};
use crate::run::{self, Serving};
use crate::scaffold;

const DEFINITIONS: &[u8] = include_bytes!("../../templates/shop.sql");
const VIEW: (&str, &[u8]) = ("revenue.sql", include_bytes!("../../templates/revenue.sql"));
const FILES_A_RUN: usize = 3;
const EVENTS_A_FILE: usize = 2000;
const LIVE_EVERY: Duration = Duration::from_secs(1);
const QUERIES: [&str; 4] = [
    "SELECT id, email, status, amount FROM orders ORDER BY id LIMIT 5",
    "SELECT status, count(*) AS orders, sum(amount) AS amount FROM orders GROUP BY status ORDER BY status",
    "SELECT stage, rule, state, count(*) AS entries FROM quarantine.orders GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
    "SELECT id, status, _op, _commit_time FROM status_history ORDER BY id, _commit_time LIMIT 5",
];

/// The shop, and the folder that takes its events.
struct Day {
    shop: Shop,
    folder: PathBuf,
    files: usize,
}

impl Day {
    /// In a folder that has run before, the shop's day goes on.
    fn open(project: &Path) -> Result<Self> {
        if std::fs::read(project.join("shop.sql")).ok().as_deref() != Some(DEFINITIONS) {
            let others = std::fs::read_dir(project).is_ok_and(|mut entries| entries.next().is_some());
            anyhow::ensure!(!others, "{} is not empty\n  fix: name a new folder", project.display());
            scaffold::create(project, &[("shop.sql", DEFINITIONS)])?;
        }
        let folder = project.join("changes");
        let paths = (1..).map(|number| folder.join(Self::name(number))).take_while(|path| path.exists());
        let paths: Vec<PathBuf> = paths.collect();
        let shop = std::fs::create_dir_all(&folder)
            .and_then(|()| Shop::after(paths.iter().map(std::fs::read_to_string)));
        Ok(Self {
            shop: shop.with_context(|| format!("cannot read {}", folder.display()))?,
            folder,
            files: paths.len(),
        })
    }

    /// Files are read in the order of their names.
    fn name(number: usize) -> String {
        if number < 10_000 { format!("{number:04}.json") } else { format!("later-{number:09}.json") }
    }

    fn write(&mut self, events: usize, gap_ms: i64) -> Result<()> {
        self.files += 1;
        let (staged, path) = (".next", self.folder.join(Self::name(self.files)));
        scaffold::write(&self.folder, staged, self.shop.events(events, gap_ms).as_bytes())?;
        std::fs::rename(self.folder.join(staged), &path)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Business comes in waves of some minutes.
    fn go_on(&mut self) -> Result<()> {
        loop {
            self.shop.clock_ms = chrono::Utc::now().timestamp_millis();
            let wave = (self.shop.clock_ms as f64 / 40_000.0).sin();
            self.write((40.0 + 20.0 * wave) as usize + fastrand::usize(..10), 0)?;
            std::thread::sleep(LIVE_EVERY);
        }
    }
}

fn shown(folder: &Path) -> std::path::Display<'_> {
    folder.strip_prefix(".").unwrap_or(folder).display()
}

pub fn run(folder: &Path) -> Result<ExitCode> {
    let (mut day, shown) = (Day::open(folder)?, shown(folder));
    let project = Project::open(folder, None, false)?;
    // A live demo in the same folder would write files of the same names.
    drop(Runner::new(project.clone())?);
    (0..FILES_A_RUN).try_for_each(|_| day.write(EVENTS_A_FILE, 2000))?;
    say(format_args!(
        "Wrote {} changes to orders in {shown}/changes. Running {shown}/shop.sql:\n",
        FILES_A_RUN * EVENTS_A_FILE
    ))?;
    let code = run::run(&project, None, |_| Ok(()))?;
    for query in QUERIES {
        say(format_args!("\n{query}"))?;
        weir_engine::Session::new(project.clone()).execute_all("demo", query, &mut Printer(Format::Table))?;
    }
    say(format_args!(
        "\nThe Delta tables are in {shown}/lake. Ask your own questions with:\n  weir -C {shown} sql \
         \"SELECT count(*) FROM orders\"\nor watch the orders come in with:\n  weir demo --live {shown}"
    ))?;
    Ok(code)
}

/// Until it is stopped.
pub fn run_live(folder: &Path, serving: Serving) -> Result<ExitCode> {
    let mut day = Day::open(folder)?;
    if !folder.join(VIEW.0).exists() {
        scaffold::write(folder, VIEW.0, VIEW.1)?;
    }
    let password = match std::env::var("WEIR_PASSWORD") {
        Ok(password) if !password.is_empty() => "WEIR_PASSWORD".into(),
        _ => format!("{}/.weir/password", shown(folder)),
    };
    run::run(&Project::open(folder, None, false)?, Some(serving), |console| {
        std::thread::Builder::new()
            .spawn(move || day.go_on().map_err(|error| tracing::error!("{error:#}")))?;
        say(format_args!(
            "\nThe shop is open, and its orders keep coming. Watch them in the console:\n  {console}\n\
             The password is in {password}. Ctrl-C stops.\n"
        ))
    })
}
