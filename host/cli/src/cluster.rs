//! `weir cluster`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;
use weir_engine::remote;

use crate::run;

#[derive(Subcommand)]
pub enum Command {
    /// Hand the tasks of flows to executors, until stopped
    Scheduler {
        /// Where flows and executors reach it
        #[arg(long, value_name = "HOST:PORT", value_parser = run::address, default_value = "127.0.0.1:50050")]
        listen: SocketAddr,
        /// How long an executor may be silent before its tasks go to others
        #[arg(long, value_name = "TIME", value_parser = timeout, default_value = "15s")]
        executor_timeout: Duration,
    },
    /// Do the tasks of flows, until stopped
    Executor {
        /// The scheduler's address
        #[arg(long, value_name = "HOST:PORT", value_parser = scheduler, default_value = "127.0.0.1:50050")]
        scheduler: String,
        /// Where flows fetch its answers. Any address but loopback needs --lake
        #[arg(long, value_name = "HOST:PORT", value_parser = run::address, default_value = "127.0.0.1:50051")]
        listen: SocketAddr,
        /// The name by which they reach it [default: that of --listen, or the address that the scheduler sees]
        #[arg(long, value_name = "HOST", value_parser = run::host)]
        advertise: Option<String>,
        /// How many tasks it does at once [default: one a core]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
        threads: Option<u16>,
        /// For answers and compiled plugins [default: a temporary folder]
        #[arg(long, value_name = "DIR")]
        work_dir: Option<PathBuf>,
    },
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    // A busy executor reports every five seconds, and the scheduler counts in whole ones.
    let is_usable = |time: &Duration| (7..=86_400).contains(&time.as_secs());
    humantime::parse_duration(text).ok().filter(is_usable).ok_or("give a time from 7s to 24h")
}

fn scheduler(text: &str) -> Result<String, &'static str> {
    remote::parse_address(text).map(str::to_owned).ok_or("give a host and a port, such as 127.0.0.1:50050")
}

#[cfg(feature = "cluster")]
pub fn execute(command: Command, project: &Path, lake: Option<&str>) -> Result<()> {
    run::raise_open_file_limit();
    Ok(match command {
        Command::Scheduler { listen, executor_timeout } => weir_cluster::scheduler(listen, executor_timeout),
        Command::Executor { scheduler, listen, advertise, threads, work_dir: work_folder } => {
            let cores = || std::thread::available_parallelism().map_or(1, usize::from);
            let threads = threads.map_or_else(cores, usize::from);
            weir_cluster::executor(weir_cluster::ExecutorOptions {
                scheduler,
                listen,
                advertise,
                threads,
                work_folder,
                project,
                lake,
            })
        }
    }?)
}

#[cfg(not(feature = "cluster"))]
pub fn execute(_: Command, _: &Path, _: Option<&str>) -> Result<()> {
    Ok(remote::connector().map(drop)?)
}
