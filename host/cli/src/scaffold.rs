//! New projects, with the bundled plugins.

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::output::say;

const PLUGINS: [(&str, &[u8]); 3] = [
    ("plugins/mask_email.wasm", include_bytes!("../../../plugins/dist/mask_email.wasm")),
    ("plugins/luhn.wasm", include_bytes!("../../../plugins/dist/luhn.wasm")),
    ("plugins/changed_only.wasm", include_bytes!("../../../plugins/dist/changed_only.wasm")),
];

pub fn write(folder: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = folder.join(name);
    let created = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    created
        .and_then(|()| std::fs::write(&path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes `files` and the plugins, unless that would replace anything.
pub fn create(folder: &Path, files: &[(&str, &[u8])]) -> Result<()> {
    if let Some((name, _)) = files.iter().chain(&PLUGINS).find(|(name, _)| folder.join(name).exists()) {
        bail!("{} already exists\n  fix: name a new folder", folder.join(name).display());
    }
    if !folder.join(".gitignore").exists() {
        write(folder, ".gitignore", b"/.weir/\n/lake/\n")?;
    }
    files.iter().chain(&PLUGINS).try_for_each(|(name, content)| write(folder, name, content))
}

pub fn init(folder: &Path) -> Result<()> {
    let files: [(&str, &[u8]); 2] = [
        ("orders.sql", include_bytes!("../templates/orders.sql")),
        ("in/orders-1.csv", include_bytes!("../templates/orders-1.csv")),
    ];
    create(folder, &files)?;
    let folder = folder.strip_prefix(".").unwrap_or(folder).display();
    say(format_args!(
        "Made a project in {folder}. Next:\n  weir -C {folder} run --once\n  weir -C {folder} sql \
         \"SELECT * FROM orders\""
    ))
}
