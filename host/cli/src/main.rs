//! The `weir` command.

mod demo;
mod output;
mod scaffold;
mod terminal;

use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{CommandFactory, Parser, Subcommand};
use signal_hook::consts::{SIGINT, SIGTERM};
use weir_engine::sqlserver_setup::{self, Platform};
use weir_engine::{Change, Difference, Project, RunOptions};

use crate::output::{Format, Printer, say};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps Delta Lake tables in step with databases and files, exactly once.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Arguments {
    /// The project's folder
    #[arg(short = 'C', value_name = "DIR", global = true, default_value = ".")]
    project: PathBuf,
    /// The lake: a folder, taken from the project's, or a file:// URL [default: lake]
    #[arg(long, value_name = "URL", global = true, env = "WEIR_LAKE")]
    lake: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a shop project with a stream of changing orders, run it and show the results
    Demo {
        #[arg(default_value = "weir-demo")]
        dir: PathBuf,
    },
    /// Make a small project to edit
    Init { dir: PathBuf },
    /// Apply the definitions and run the flows until stopped
    Run {
        /// Stop when every flow has caught up; exit 1 if one failed
        #[arg(long)]
        once: bool,
    },
    /// Run statements
    Sql {
        /// Separated by `;`. Without them, they are read from standard input
        #[arg(allow_hyphen_values = true)]
        statements: Option<String>,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Check definitions, plugins, connections and rights; change nothing
    Check,
    /// Show the changes that bring the catalog in line with the files
    Plan,
    /// Make those changes
    Apply {
        /// Also drop what the files no longer define
        #[arg(long)]
        prune: bool,
    },
    /// Print a script that prepares a source
    #[command(subcommand)]
    Setup(Setup),
}

#[derive(Subcommand)]
enum Setup {
    /// Change data capture, a user with the least rights, and the procedures for schema changes
    Sqlserver {
        #[arg(long, value_parser = PossibleValuesParser::new(Platform::ALL.map(|(name, _)| name)), default_value = "onprem")]
        platform: String,
        #[arg(long)]
        database: String,
        /// As schema.table; give any number
        #[arg(long = "table", value_name = "TABLE", required = true, num_args = 1..)]
        tables: Vec<String>,
        /// The login that Weir will use
        #[arg(long)]
        user: String,
    },
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    terminal::start_logging();
    match execute(arguments) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(Arguments { project: folder, lake, command }: Arguments) -> Result<ExitCode> {
    let lake = lake.as_deref().filter(|lake| !lake.is_empty());
    let open = |read_only| Project::open(&folder, lake, read_only);
    match command {
        Command::Demo { dir } => return demo::run(&folder.join(dir)),
        Command::Init { dir } => scaffold::init(&folder.join(dir))?,
        Command::Run { once } => return run(&open(false)?, once),
        Command::Sql { statements, format } => {
            let text = statements.map_or_else(read_standard_input, Ok)?;
            open(true)?.execute("statement", &text, &mut Printer(format))?;
        }
        Command::Check => {
            let (flows, findings) = open(true)?.check()?;
            findings.into_result()?;
            anyhow::ensure!(
                flows > 0,
                "{} defines no flows\n  fix: write one in a .sql file there",
                folder.display()
            );
            say(format_args!("ok: {flows} flow(s) checked"))?;
        }
        Command::Plan => {
            let (differences, findings) = open(true)?.plan()?;
            show(&differences, false)?;
            findings.into_result()?;
        }
        Command::Apply { prune } => {
            let (differences, findings) = open(false)?.apply(prune)?;
            findings.into_result()?;
            show(&differences, prune)?;
        }
        Command::Setup(Setup::Sqlserver { platform, database, tables, user }) => {
            let (_, platform) =
                Platform::ALL.into_iter().find(|(name, _)| *name == platform).context("unknown platform")?;
            say(sqlserver_setup::script(platform, &database, &tables, &user)?.trim_end())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read_standard_input() -> Result<String> {
    const MAX_BYTES: u64 = 16 << 20;
    if std::io::stdin().is_terminal() {
        let message = "give the statements, as in: weir sql \"SHOW FLOWS\"";
        Arguments::command().error(clap::error::ErrorKind::MissingRequiredArgument, message).exit();
    }
    let mut text = String::new();
    std::io::stdin().take(MAX_BYTES + 1).read_to_string(&mut text).context("cannot read standard input")?;
    anyhow::ensure!(text.len() as u64 <= MAX_BYTES, "the statements are longer than {} MiB", MAX_BYTES >> 20);
    Ok(text)
}

fn show(differences: &[Difference], pruned: bool) -> Result<()> {
    for Difference { change, kind, name } in differences {
        match change {
            Change::Create => say(format_args!("+ create {kind} {name}")),
            Change::Replace => say(format_args!("~ replace {kind} {name}")),
            Change::Drift => say(format_args!(
                "! drift: {kind} {name} was changed by a statement, and stays so until its file changes"
            )),
            Change::Extra if pruned => say(format_args!("- drop {kind} {name}")),
            Change::Extra => {
                say(format_args!("? {kind} {name} is not in the files; `weir apply --prune` drops it"))
            }
        }?;
    }
    if differences.is_empty() { say("no changes") } else { Ok(()) }
}

fn run(project: &Project, once: bool) -> Result<ExitCode> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // A second signal ends the process at once, which loses nothing that was committed.
        signal_hook::flag::register_conditional_shutdown(signal, 1, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    raise_open_file_limit();
    if !once {
        tracing::info!("running with the lake {}; Ctrl-C stops", project.lake_location());
    }
    let mut progress = terminal::Progress::default();
    let reports =
        project.run(RunOptions { once, stop: &stop, progress: &mut |reports| progress.show(reports) });
    drop(progress);
    let reports = reports?;
    for report in &reports {
        say(format_args!(
            "{}: {}{}",
            report.flow,
            report.committed,
            match (report.has_failed(), report.is_waiting()) {
                (true, _) => " (FAILED)",
                (_, true) => " (no table can start)",
                _ => "",
            }
        ))?;
    }
    Ok(if once && reports.iter().any(|report| report.has_failed() || report.is_waiting()) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

/// Each table keeps a few index files open, and a flow may have hundreds of tables.
#[allow(unsafe_code, reason = "the standard library has no call for resource limits")]
fn raise_open_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(65_536));
            libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        }
    }
}
