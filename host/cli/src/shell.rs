//! `weir sql`: statements through the project's server if there is one, and a shell for typing them.

use std::fs::{File, Permissions};
use std::io::{IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use weir_engine::{Project, Session};
use weir_server::client::{RELAYED, Remote};

use crate::output::{Format, Printer};

const MAX_BYTES: u64 = 16 << 20;
/// A statement with one of these may hold a password, and stays out of the history.
const SECRET_WORDS: [&str; 9] =
    ["password", "pwd", "secret", "token", "user.info", "key.pem", "jaas", "://", "purge"];

pub fn run(project: &Project, statements: Option<String>, format: Format) -> Result<()> {
    let text = match statements {
        Some(text) => text,
        None if std::io::stdin().is_terminal() => return shell(project, format),
        None => read_standard_input()?,
    };
    execute(project, &text, format, &Arc::default())
}

fn read_standard_input() -> Result<String> {
    let mut text = String::new();
    std::io::stdin().take(MAX_BYTES + 1).read_to_string(&mut text).context("cannot read standard input")?;
    anyhow::ensure!(text.len() as u64 <= MAX_BYTES, "the statements are longer than {} MiB", MAX_BYTES >> 20);
    Ok(text)
}

fn execute(project: &Project, text: &str, format: Format, cancelled: &Arc<AtomicBool>) -> Result<()> {
    let outcome = match Remote::find(project)? {
        Some(server) => server.execute(text, &mut Printer(format), cancelled),
        None => {
            let mut session = Session::new(project.clone());
            session.cancelled = cancelled.clone();
            session.execute_all("statement", text, &mut Printer(format))
        }
    };
    outcome.map_err(|error| {
        if error.code == RELAYED { anyhow::Error::msg(error.message.clone()) } else { error.into() }
    })
}

fn shell(project: &Project, format: Format) -> Result<()> {
    let (cancelled, history) = (Arc::new(AtomicBool::new(false)), project.private_folder().join("history"));
    let mut editor =
        DefaultEditor::with_config(rustyline::Config::builder().max_history_size(1000)?.build())?;
    signal_hook::flag::register(signal_hook::consts::SIGINT, cancelled.clone())?;
    let _ = editor.load_history(&history);
    tracing::info!("a statement ends at `;`, and \\q leaves; try SHOW FLOWS;");
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { "weir> " } else { "   -> " }) {
            Ok(line) if line.trim() == "\\q" => return Ok(()),
            Ok(line) if text.is_empty() && line.trim().is_empty() => {}
            Ok(line) => text.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error).context("cannot read from the terminal"),
        }
        if !weir_sql::is_complete(&text) {
            continue;
        }
        let (statements, lowered) = (text.clone(), std::mem::take(&mut text).to_lowercase());
        if !SECRET_WORDS.iter().any(|word| lowered.contains(word)) {
            editor.add_history_entry(statements.trim_end())?;
            // A folder that cannot be written only costs the history.
            let made = std::fs::create_dir_all(project.private_folder())
                .and_then(|()| File::options().create(true).append(true).open(&history));
            let _ = made
                .and_then(|file| file.set_permissions(Permissions::from_mode(0o600)))
                .map(|()| editor.save_history(&history));
        }
        cancelled.store(false, Ordering::Relaxed);
        if let Err(error) = execute(project, &statements, format, &cancelled) {
            tracing::error!("{error:#}");
        }
    }
}
