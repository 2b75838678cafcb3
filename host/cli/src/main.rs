//! The `weir` command.

mod allocator;
mod cluster;
mod demo;
mod log;
mod output;
mod plan;
mod plugin;
mod run;
mod scaffold;
mod shell;
mod terminal;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use clap::{ArgGroup, CommandFactory, Parser, Subcommand};
use weir_engine::Project;
use weir_engine::sqlserver_setup::{self, Platform};

use crate::output::{Format, say};

#[global_allocator]
static ALLOCATOR: allocator::BySize = allocator::BySize;

/// SQL is parsed and planned by recursion. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;
const PANICKED: u8 = 101;

/// Keeps Delta Lake tables in step with databases, topics and files, exactly once.
#[derive(Parser)]
#[command(name = "weir", version)]
struct Arguments {
    /// The project's folder
    #[arg(short = 'C', value_name = "DIR", global = true, default_value = ".")]
    project: PathBuf,
    /// The lake: a folder, taken from the project's, or an s3://, az://, abfss:// or gs:// URL [default: lake]
    #[arg(long, value_name = "URL", global = true, env = "WEIR_LAKE")]
    lake: Option<String>,
    /// Of the log, on standard error
    #[arg(long, value_name = "FORMAT", global = true, env = "WEIR_LOG_FORMAT", value_enum, default_value_t)]
    log_format: log::Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a shop project with a stream of changing orders, run it and show the results
    #[command(mut_group(run::SERVING, |group: ArgGroup| group.requires("live")))]
    Demo {
        /// The folder to make it in
        #[arg(default_value = "weir-demo")]
        dir: PathBuf,
        /// Keep the orders coming and serve the console, until stopped
        #[arg(long)]
        live: bool,
        #[command(flatten)]
        serving: run::Serving,
    },
    /// Make a small project to edit
    Init { dir: PathBuf },
    /// Apply the definitions, run the flows and serve SQL and the console until stopped
    Run {
        /// Serve nothing, and stop when every flow has caught up; exit 1 if one failed
        #[arg(long, conflicts_with = run::SERVING)]
        once: bool,
        /// Run only the flows of this cluster, beside the processes of others. Views and sinks are in `default`
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
        #[command(flatten)]
        serving: run::Serving,
    },
    /// Run statements, through the running server if there is one
    Sql {
        /// Separated by `;`. Without them, a shell, or they are read from standard input
        #[arg(allow_hyphen_values = true)]
        statements: Option<String>,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Check definitions, plugins, connections and rights; change nothing
    Check,
    /// Show the changes that bring the catalog in line with the files
    Plan {
        #[arg(long, value_enum, default_value_t)]
        format: plan::Format,
        /// Exit 3 if the files and the catalog differ
        #[arg(long)]
        exit_code: bool,
    },
    /// Make those changes
    Apply {
        /// Also drop what the files no longer define
        #[arg(long)]
        prune: bool,
    },
    /// Compare a flow's tables with its database, and print the keys that differ; exit 3 if any do
    Verify(verify::Arguments),
    /// Make, build, try and inspect plugins
    #[command(subcommand)]
    Plugin(plugin::Command),
    /// Run the scheduler or an executor of a cluster of several machines
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Print a script that prepares a source
    #[command(subcommand)]
    Setup(Setup),
    /// Print the script with which a shell completes these commands
    Completions { shell: clap_complete::Shell },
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

fn main() {
    allocator::tune();
    let arguments = Arguments::parse();
    log::start(arguments.log_format);
    #[cfg(feature = "cluster")]
    weir_cluster::register();
    let thread = std::thread::Builder::new().name("weir".into()).stack_size(STACK_BYTES);
    let outcome = match thread.spawn(|| execute(arguments)) {
        Ok(thread) => thread.join().unwrap_or_else(|_| exit_at_once(PANICKED.into())),
        Err(error) => {
            Err(anyhow::anyhow!("cannot start a thread: {error}\n  fix: raise `ulimit -v` and `ulimit -u`"))
        }
    };
    exit_at_once(match outcome {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    })
}

/// Threads may still be at work, and would crash on what the C libraries' exit handlers free.
#[allow(unsafe_code, reason = "the standard library always runs those handlers")]
fn exit_at_once(code: ExitCode) -> ! {
    let status = (0..=u8::MAX).find(|&it| ExitCode::from(it) == code).unwrap_or(1);
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: it takes a number, and ends the process.
    unsafe { libc::_exit(status.into()) }
}

fn execute(Arguments { project: folder, lake, command, .. }: Arguments) -> Result<ExitCode> {
    let lake = lake.as_deref().filter(|lake| !lake.is_empty());
    let open = |read_only| Project::open(&folder, lake, read_only);
    match command {
        Command::Demo { dir, live: false, .. } => return demo::run(&folder.join(dir)),
        Command::Demo { dir, serving, .. } => return demo::run_live(&folder.join(dir), serving),
        Command::Init { dir } => scaffold::init(&folder.join(dir))?,
        Command::Run { once, cluster, serving } => {
            return run::run(
                &open(false)?.for_cluster(cluster.as_deref()),
                (!once).then_some(serving),
                |_| Ok(()),
            );
        }
        Command::Sql { statements, format } => shell::run(&open(false)?, statements, format)?,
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
        Command::Plan { format, exit_code } => return plan::plan(&open(true)?, format, exit_code),
        Command::Apply { prune } => {
            let (differences, findings) = open(false)?.apply(prune)?;
            findings.into_result()?;
            plan::show(&differences, prune)?;
        }
        Command::Verify(arguments) => return verify::verify(&open(true)?, arguments),
        Command::Plugin(command) => return plugin::execute(command, &folder, || Ok(open(false)?)),
        Command::Cluster(command) => cluster::execute(command, &folder, lake)?,
        Command::Setup(Setup::Sqlserver { platform, database, tables, user }) => {
            let (_, platform) =
                Platform::ALL.into_iter().find(|(name, _)| *name == platform).context("unknown platform")?;
            say(sqlserver_setup::script(platform, &database, &tables, &user)?.trim_end())?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "weir", &mut script);
            say(String::from_utf8_lossy(&script).trim_end())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
