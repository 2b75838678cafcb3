//! Builds a plugin's folder by the recipe of the SDK in it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use weir_engine::Project;

use super::sdk::Language;
use crate::output::say;

const OUT: &str = "{out}";

#[derive(Deserialize)]
struct Recipe {
    /// Commands that succeed if a tool is there.
    #[serde(default)]
    needs: Vec<Need>,
    /// Without [`OUT`], it names its result as cargo does. `folder/*.ext` stands for those files.
    run: Vec<String>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
    #[serde(default)]
    hints: Vec<Hint>,
}

#[derive(Deserialize)]
struct Need {
    run: Vec<String>,
    fix: String,
}

/// What to do if a failed build has said `when`.
#[derive(Deserialize)]
struct Hint {
    when: String,
    fix: String,
}

fn expand(argument: &str, folder: &Path, out: &str) -> Vec<String> {
    let Some((within, ending)) =
        argument.split_once('*').filter(|(start, _)| start.is_empty() || start.ends_with('/'))
    else {
        return vec![argument.replace(OUT, out)];
    };
    let entries = folder.join(within).read_dir().into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    // With `./`, a name that starts with `-` is no option.
    let mut paths: Vec<_> = names
        .filter(|it| it.ends_with(ending) && !it.starts_with('.'))
        .map(|it| format!("./{within}{it}"))
        .collect();
    paths.sort();
    paths
}

/// The module that one of cargo's JSON messages names.
fn artifact(line: &str) -> Option<Option<PathBuf>> {
    let message: serde_json::Value =
        serde_json::from_str(line).ok().filter(|it: &serde_json::Value| it["reason"].is_string())?;
    if let Some(text) = message["message"]["rendered"].as_str() {
        eprint!("{text}");
    }
    let files = message["filenames"].as_array().into_iter().flatten().filter_map(|name| name.as_str());
    Some(files.filter(|name| name.ends_with(".wasm")).map(PathBuf::from).next())
}

impl Recipe {
    fn command(&self, words: &[String], folder: &Path, out: &str) -> Result<Command> {
        let mut words = words.iter().flat_map(|word| expand(word, folder, out));
        let mut command = Command::new(words.next().context("the recipe has an empty command")?);
        command.args(words).current_dir(folder).envs(&self.environment).stdin(Stdio::null());
        Ok(command)
    }

    /// Shows what the tools say on standard error, and gives the bytes that they made.
    fn build(&self, folder: &Path) -> Result<Vec<u8>> {
        let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
        let mut made = scratch.path().join("plugin.wasm");
        let out = made.to_string_lossy().into_owned();
        for Need { run, fix } in &self.needs {
            let (tried, tool) = (self.command(run, folder, &out)?.output(), &run[0]);
            ensure!(tried.is_ok(), "building it needs `{tool}`, which is not on PATH\n  fix: {fix}");
            ensure!(tried?.status.success(), "`{tool}` lacks something that building it needs\n  fix: {fix}");
        }
        let (output, writer) = std::io::pipe()?;
        let child = self.command(&self.run, folder, &out)?.stdout(writer.try_clone()?).stderr(writer).spawn();
        let (mut child, mut said) =
            (child.with_context(|| format!("cannot run `{}`", self.run[0]))?, String::new());
        for line in BufReader::new(output).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            match artifact(&line) {
                Some(module) => made = module.unwrap_or(made),
                None => eprintln!("{line}"),
            }
            said.extend([&line, "\n"]);
        }
        if !child.wait()?.success() {
            let hint = self.hints.iter().find(|hint| said.contains(&hint.when));
            bail!(
                "`{}` failed\n  fix: {}",
                self.run[0],
                hint.map_or("mend what it says above", |hint| &hint.fix)
            );
        }
        std::fs::read(&made).with_context(|| format!("`{}` made no WebAssembly module", self.run[0]))
    }
}

fn recipe(folder: &Path) -> Result<Recipe> {
    let Some((mark, language)) = Language::MARKS.into_iter().find(|(mark, _)| folder.join(mark).is_file())
    else {
        let marks = Language::MARKS.map(|(mark, _)| mark).join(", ");
        bail!(
            "{} has none of {marks}\n  fix: make a plugin's folder with `weir plugin new`",
            folder.display()
        );
    };
    let path = folder.join(format!("weir/sdk/{}/recipe.json", language.name()));
    if !path.exists() {
        // A crate may have the SDK from elsewhere.
        if matches!(language, Language::Rust)
            && !std::fs::read_to_string(folder.join(mark))?.contains("weir/sdk/rust")
        {
            return Ok(serde_json::from_str(language.recipe())?);
        }
        language.install(folder)?;
    }
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_str(&text)
        .with_context(|| format!("{} is damaged; delete the folder weir/ to get it anew", path.display()))
}

pub fn run(project: &Project, folder: &Path) -> Result<()> {
    let whole = folder.canonicalize().with_context(|| format!("there is no folder {}", folder.display()))?;
    let name = whole.file_name().and_then(|name| name.to_str()).context("the folder needs a name")?;
    let mut bytes = recipe(folder)?.build(&whole)?;
    weir_engine::embed_world(&mut bytes, &whole.join("weir/wit"))?;
    let unfit = |error: weir_core::Error| error.within(format!("plugins/{name}.wasm is not written"));
    project.examine_plugin(name, &bytes).map_err(unfit)?;
    let (plugins, size) = (project.plugins_folder(), bytes.len().div_ceil(1024));
    let path = plugins.join(format!("{name}.wasm"));
    // A running Weir must never see part of it.
    let staged = plugins.join(format!(".{name}.{}.tmp", std::process::id()));
    std::fs::create_dir_all(&plugins)
        .and_then(|()| std::fs::File::create(&staged)?.write_all(&bytes))
        .and_then(|()| std::fs::rename(&staged, &path))
        .with_context(|| format!("cannot write {}", path.display()))?;
    say(format_args!("built plugins/{name}.wasm ({size} KB)"))
}
