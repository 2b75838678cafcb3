//! The SDKs and templates that are in the binary, and new plugins made from them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use weir_engine::Role;

use crate::output::say;
use crate::scaffold::write;

/// Each with its path within `guest-sdk/`.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk_files.rs"));
const WIT: &str = include_str!("../../../../wit/plugin.wit");
const TEMPLATES: &str = "templates/";
/// Stands for the plugin's name in a template.
const PLACEHOLDER: &str = "my_plugin";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
    #[value(alias = "javascript", alias = "ts", alias = "typescript")]
    Js,
    Go,
    C,
}

impl Language {
    /// Each with the file by which a folder is known to be written in it.
    pub const MARKS: [(&str, Self); 5] = [
        ("Cargo.toml", Self::Rust),
        ("go.mod", Self::Go),
        ("package.json", Self::Js),
        ("plugin.py", Self::Python),
        ("plugin.c", Self::C),
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
            Self::Go => "go",
            Self::C => "c",
        }
    }

    fn files(self, folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let prefix = format!("{}/{folder}", self.name());
        FILES.iter().filter_map(move |(path, text)| Some((path.strip_prefix(&prefix)?, *text)))
    }

    pub fn recipe(self) -> &'static str {
        self.files("recipe.json").next().map_or("", |(_, text)| text)
    }

    /// Writes the SDK and the contract to `weir/` in a plugin's folder.
    pub fn install(self, folder: &Path) -> Result<()> {
        write(folder, "weir/wit/plugin.wit", WIT.as_bytes())?;
        for (path, text) in self.files("").filter(|(path, _)| !path.starts_with(TEMPLATES)) {
            // There the crate belongs to no workspace of Weir's.
            let lines = text
                .split_inclusive('\n')
                .filter(|line| path != "Cargo.toml" || !line.starts_with("workspace ="));
            write(folder, &format!("weir/sdk/{}/{path}", self.name()), lines.collect::<String>().as_bytes())?;
        }
        Ok(())
    }
}

pub fn new(project: &Path, path: &str, language: Language, role: Role) -> Result<()> {
    let folder = project.join(path);
    let name =
        Path::new(path).file_name().and_then(|name| name.to_str()).context("give the plugin a name")?;
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
    ensure!(
        is_plain && name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_lowercase()),
        "`{name}` cannot name a plugin in every language\n  fix: use up to 63 lower-case letters, digits and `_`, starting with a letter"
    );
    ensure!(
        role != Role::Function || !weir_engine::is_sql_function(name),
        "SQL has a function `{name}` already\n  fix: choose another name"
    );
    ensure!(
        !matches!(path, "lake" | "plugins"),
        "a project needs the folder `{path}` for itself\n  fix: choose another name"
    );
    let is_free = folder.read_dir().map_or(!folder.exists(), |mut entries| entries.next().is_none());
    ensure!(is_free, "{} already exists\n  fix: name a new folder", folder.display());
    for part in ["common", role.name()] {
        for (file, text) in language.files(&format!("{TEMPLATES}{part}/")) {
            let file = if file == "gitignore" { ".gitignore" } else { file };
            write(&folder, file, text.replace(PLACEHOLDER, name).as_bytes())?;
        }
    }
    language.install(&folder)?;
    let weir =
        if project == Path::new(".") { "weir".into() } else { format!("weir -C {}", project.display()) };
    say(format_args!(
        "Made the {} `{name}` in {}. Next:\n  {weir} plugin build {path}\n  {weir} plugin test {name} --input {path}/sample.jsonl",
        role.name(),
        folder.strip_prefix(".").unwrap_or(&folder).display()
    ))
}
