//! `weir plugin`: tools for those who write plugins.

mod build;
mod sdk;
mod trial;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use weir_core::names;
use weir_engine::{Project, Role};

use self::sdk::Language;
use crate::output::Format;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    /// Adds or replaces columns
    Transform,
    /// Names the rows that break it
    Rule,
    /// Keeps or drops a row, given what it stored for its key
    Dedup,
    /// Scalar functions for SQL
    Function,
}

impl From<Kind> for Role {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Transform => Self::Transform,
            Kind::Rule => Self::Rule,
            Kind::Dedup => Self::Dedup,
            Kind::Function => Self::Function,
        }
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a folder NAME with a working plugin, its SDK and a sample
    New {
        name: String,
        #[arg(long, value_enum)]
        lang: Language,
        #[arg(long, value_enum, default_value = "transform")]
        kind: Kind,
    },
    /// Build a plugin's folder into the project's plugins/
    Build { dir: PathBuf },
    /// Run a plugin on a sample, and show its rows, its log and its time per row
    Test(trial::Arguments),
    /// Show a plugin's exports, options, hash, limits and users
    Inspect {
        name: String,
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
}

/// A path from the command line is taken from the project's folder, or else from the current one.
fn locate(project: &Path, path: &Path) -> PathBuf {
    let within = project.join(path);
    let chosen = if within.exists() || !path.exists() { &within } else { path };
    chosen.strip_prefix(".").ok().filter(|rest| *rest != Path::new("")).unwrap_or(chosen).to_owned()
}

pub fn execute(command: Command, folder: &Path, open: impl Fn() -> Result<Project>) -> Result<ExitCode> {
    match command {
        Command::New { name, lang, kind } => sdk::new(folder, &name, lang, kind.into())?,
        Command::Build { dir } => build::run(&open()?, &locate(folder, &dir))?,
        Command::Test(arguments) => return trial::run(&open()?, folder, arguments),
        Command::Inspect { name, format } => {
            crate::shell::run(&open()?, Some(format!("DESCRIBE PLUGIN {}", names::literal(&name))), format)?
        }
    }
    Ok(ExitCode::SUCCESS)
}
